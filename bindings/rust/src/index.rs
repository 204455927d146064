//! Making, changing and sizing an index.

use std::ffi::CString;
use std::mem::size_of;
use std::os::raw::{c_int, c_uint};
use std::ptr;

use crate::callbacks::not_reentered;
use crate::error::{c_string, check, signed, Error, Result};
use crate::handle::Handle;
use crate::vectors::{one_id_each, Rows};
use crate::{ffi, Device, IndexStatistics, Options, Placement, Progress, Selector, Vectors};

/// How vectors are compared. Every index takes the first two; the others are for Flat on the CPU.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Metric {
    /// The sum of squared differences, with no root taken.
    L2,
    /// The sum of products, of which more is better. After the transform `L2norm` it is cosine similarity.
    InnerProduct,
    /// The sum of absolute differences.
    L1,
    /// The largest absolute difference.
    Linf,
    /// The sum of absolute differences to a power, which only a file can set.
    Lp,
    /// The Canberra distance.
    Canberra,
    /// The Bray-Curtis dissimilarity.
    BrayCurtis,
    /// The Jensen-Shannon divergence.
    JensenShannon,
    /// Makes an index of [`InnerProduct`](Self::InnerProduct) with `L2norm` added to its description.
    Cosine,
}

impl Metric {
    pub(crate) fn to_c(self) -> c_uint {
        match self {
            Self::L2 => ffi::METRIC_L2,
            Self::InnerProduct | Self::Cosine => ffi::METRIC_INNER_PRODUCT,
            Self::L1 => ffi::METRIC_L1,
            Self::Linf => ffi::METRIC_Linf,
            Self::Lp => ffi::METRIC_Lp,
            Self::Canberra => ffi::METRIC_Canberra,
            Self::BrayCurtis => ffi::METRIC_BrayCurtis,
            Self::JensenShannon => ffi::METRIC_JensenShannon,
        }
    }

    /// The description that the library takes for an index with this metric.
    pub(crate) fn describe(self, description: &str) -> Result<CString> {
        let at = if description.starts_with("IDMap") { description.find(',').map_or(0, |at| at + 1) } else { 0 };
        let (ids, rest) = description.split_at(at);
        let scaling = if self == Self::Cosine && !rest.starts_with("L2") { "L2norm," } else { "" };
        c_string("description", format!("{ids}{scaling}{rest}"))
    }

    fn from_c(code: c_uint) -> Result<Self> {
        use Metric::*;
        [L2, InnerProduct, L1, Linf, Lp, Canberra, BrayCurtis, JensenShannon]
            .into_iter()
            .find(|metric| metric.to_c() == code)
            .ok_or_else(|| Error::Unsupported(format!("the index has metric {code}, which is newer than this crate")))
    }
}

/// What [`Index::estimate`] tells.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Footprint {
    /// Against the device budget.
    pub device_bytes: usize,
    /// Against the host budget.
    pub host_bytes: usize,
}

/// An index of vectors of numbers, on the CPU or a GPU.
///
/// Any number of threads may use it at once. A search sees it before or after a change, never between, and small
/// searches that overlap in time share one pass over it. A call from one of its own callbacks is refused.
#[derive(Debug)]
pub struct Index {
    handle: Handle<ffi::FaissIndex>,
    dim: usize,
    metric: Metric,
    device: Device,
}

impl Index {
    /// Makes an empty index for vectors of `dim` elements, from a description such as "Flat", "IDMap2,Flat" or
    /// "OPQ16,IVF1024,PQ16,RFlat".
    pub fn new<'a>(dim: usize, description: &str, metric: Metric, place: impl Into<Placement<'a>>) -> Result<Self> {
        let (dim, description) = (signed("dim", dim)?, metric.describe(description)?);
        let (device, resources) = place.into().to_c()?;
        // SAFETY: It makes an index, and the arguments outlive the call.
        unsafe {
            Self::adopt(|out| ffi::nearside_index_new(out, dim, description.as_ptr(), metric.to_c(), device, resources))
        }
    }

    /// Makes an independent copy, on any device.
    pub fn copy_to<'a>(&self, place: impl Into<Placement<'a>>) -> Result<Self> {
        let (source, (device, resources)) = (self.raw()?, place.into().to_c()?);
        // SAFETY: It makes an index, and the handles are live.
        unsafe { Self::adopt(|out| ffi::nearside_index_copy(out, source, device, resources)) }
    }

    /// The number of elements in a vector.
    pub fn dim(&self) -> usize {
        self.dim
    }

    /// How it compares vectors.
    pub fn metric(&self) -> Metric {
        self.metric
    }

    /// Where it lies, which is never [`Device::Auto`].
    pub fn device(&self) -> Device {
        self.device
    }

    /// The number of vectors. It does not wait for a change that is under way.
    pub fn len(&self) -> usize {
        // SAFETY: The handle is live.
        unsafe { ffi::faiss_Index_ntotal(self.handle.raw()) as usize }
    }

    /// Whether it has no vectors.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether it is ready for vectors, as a Flat index always is.
    pub fn is_trained(&self) -> bool {
        // SAFETY: The handle is live.
        unsafe { ffi::faiss_Index_is_trained(self.handle.raw()) != 0 }
    }

    /// Appends vectors with the ids `len()`, `len() + 1`, ..., or in an IVF index those past its greatest id if that
    /// is more. All are refused if one has NaN or infinity. An IDMap refuses this call.
    pub fn add<'a>(&self, vectors: impl Into<Vectors<'a>>) -> Result<()> {
        self.add_with(vectors, None, Options::new())
    }

    /// Appends vectors with the caller's ids, which may repeat but may not be -1. It needs an IDMap or an IVF index.
    pub fn add_with_ids<'a>(&self, vectors: impl Into<Vectors<'a>>, ids: &[i64]) -> Result<()> {
        self.add_with(vectors, Some(ids), Options::new())
    }

    /// Either of those, with options.
    pub fn add_with<'a>(
        &self,
        vectors: impl Into<Vectors<'a>>,
        ids: Option<&[i64]>,
        options: Options<'_>,
    ) -> Result<()> {
        let rows = self.rows(vectors.into())?;
        let ids = ids.map_or(Ok(ptr::null()), |ids| one_id_each(ids, rows.count))?;
        // SAFETY: The lengths were checked, and the call has read both arrays when it returns.
        self.call_on(&rows, None, options, |index, options| unsafe {
            ffi::nearside_index_add(index, rows.count as i64, rows.data, ids, options)
        })
    }

    /// [`add_with`](Self::add_with) as one change for each 65,536 vectors, with a report of the stage "adding" after
    /// each. If the call then fails or is cancelled, the vectors that it has reported stay.
    pub fn add_in_steps<'a>(
        &self,
        vectors: impl Into<Vectors<'a>>,
        ids: Option<&[i64]>,
        mut options: Options<'_>,
    ) -> Result<()> {
        const STEP: usize = 1 << 16;
        let vectors = vectors.into();
        let total = self.rows(vectors)?.count;
        ids.map(|ids| one_id_each(ids, total)).transpose()?;
        for start in (0..total.max(1)).step_by(STEP) {
            let end = total.min(start + STEP);
            let some = vectors.part(start * self.dim..end * self.dim);
            self.add_with(some, ids.map(|ids| &ids[start..end]), options.without_progress())?;
            let progress = Progress { stage: "adding", done: end as u64, total: Some(total as u64) };
            if options.report(progress).is_break() && end < total {
                return Err(Error::Cancelled(format!("the add was cancelled after {end} of {total} vectors")));
            }
        }
        Ok(())
    }

    /// Replaces the vector of each of the distinct `ids` that the index has, and appends the others, in one change.
    /// Afterwards each has exactly one vector. Where ids are positions, new ones other than `len()`, `len() + 1`, ...
    /// in that order are refused.
    pub fn upsert<'a>(&self, vectors: impl Into<Vectors<'a>>, ids: &[i64]) -> Result<()> {
        self.upsert_with(vectors, ids, Options::new())
    }

    /// [`upsert`](Self::upsert) with options.
    pub fn upsert_with<'a>(&self, vectors: impl Into<Vectors<'a>>, ids: &[i64], options: Options<'_>) -> Result<()> {
        let rows = self.rows(vectors.into())?;
        let ids = one_id_each(ids, rows.count)?;
        // SAFETY: The lengths were checked, and the call has read both arrays when it returns.
        self.call_on(&rows, None, options, |index, options| unsafe {
            ffi::nearside_index_upsert(index, rows.count as i64, rows.data, ids, options)
        })
    }

    /// Removes the selected vectors, and tells how many. An IDMap or an IVF index keeps the ids of the rest; the others
    /// number them from 0 again.
    pub fn remove(&self, selector: &Selector) -> Result<usize> {
        let mut removed = 0;
        // SAFETY: The handles are live.
        check(unsafe { ffi::faiss_Index_remove_ids(self.raw()?, selector.raw(), &mut removed) })?;
        Ok(removed)
    }

    /// Drops every vector and frees its memory.
    pub fn clear(&self) -> Result<()> {
        // SAFETY: The handle is live.
        check(unsafe { ffi::faiss_Index_reset(self.raw()?) })
    }

    /// The stored vector with this id, decoded. A plain IDMap refuses this call.
    pub fn reconstruct(&self, id: i64) -> Result<Vec<f32>> {
        let mut vector = vec![0.0; self.dim];
        // SAFETY: There is room for one vector.
        check(unsafe { ffi::faiss_Index_reconstruct(self.raw()?, id, vector.as_mut_ptr()) })?;
        Ok(vector)
    }

    /// Changes a setting by Faiss's name for it: "nprobe", "max_codes", "k_factor_rf", "efSearch", "efConstruction" or
    /// `"quantizer_<name>"`. One that the index does not have is an error.
    pub fn set_parameter(&self, name: &str, value: f64) -> Result<()> {
        let (space, name) = (parameter_space()?, c_string("name", name)?);
        // SAFETY: The handles and the name are live.
        check(unsafe { ffi::faiss_ParameterSpace_set_index_parameter(space.raw(), self.raw()?, name.as_ptr(), value) })
    }

    /// Sets how many small searches may wait for their batch, at first 16,384. One more gets [`Error::Busy`].
    pub fn set_queue_limit(&self, calls: usize) -> Result<()> {
        // SAFETY: The handle is live.
        check(unsafe { ffi::nearside_index_set_queue_limit(self.raw()?, calls) })
    }

    /// Moves the float32 vectors of an RFlat index to host memory, or back to its GPU. The results stay the same.
    pub fn set_rerank_on_host(&self, on_host: bool) -> Result<()> {
        // SAFETY: The handle is live.
        check(unsafe { ffi::nearside_index_rerank_on_host(self.raw()?, on_host.into()) })
    }

    /// What it holds against its budgets once it has reserved this many vectors. Scratch and filters come on top.
    pub fn estimate(&self, vectors: usize) -> Result<Footprint> {
        let (index, count) = (self.raw()?, signed("vectors", vectors)?);
        let mut bytes = Footprint { device_bytes: 0, host_bytes: 0 };
        // SAFETY: The handle is live.
        check(unsafe { ffi::nearside_index_estimate(index, count, &mut bytes.device_bytes, &mut bytes.host_bytes) })?;
        Ok(bytes)
    }

    /// Makes room for this many vectors in all; unlike `Vec::reserve`, it counts those that are there.
    pub fn reserve(&self, vectors: usize) -> Result<()> {
        // SAFETY: The handle is live.
        check(unsafe { ffi::nearside_index_reserve(self.raw()?, signed("vectors", vectors)?) })
    }

    /// Merges away the dead rows, and frees what it can of the room that reserving, growth and removals left unused.
    pub fn trim(&self) -> Result<()> {
        // SAFETY: The handle is live.
        check(unsafe { ffi::nearside_index_trim(self.raw()?) })
    }

    /// Reads the counts as of the last finished change, without waiting for one.
    pub fn statistics(&self) -> Result<IndexStatistics> {
        let mut read =
            ffi::nearside_index_counts { size: size_of::<ffi::nearside_index_counts>(), ..Default::default() };
        // SAFETY: The handle is live, and the struct has its size set.
        check(unsafe { ffi::nearside_index_statistics(self.raw()?, &mut read) })?;
        Ok(IndexStatistics::from_c(&read))
    }

    /// Runs a made-up search, so that the first real one of that shape finds its kernels and scratch ready.
    pub fn warm_up(&self, queries: usize, k: usize) -> Result<()> {
        // SAFETY: The handle is live.
        check(unsafe { ffi::nearside_index_warm_up(self.raw()?, signed("queries", queries)?, signed("k", k)?) })
    }

    /// # Safety
    /// `make` stores a new index if it returns 0, and otherwise nothing.
    pub(crate) unsafe fn adopt(make: impl FnOnce(*mut *mut ffi::FaissIndex) -> c_int) -> Result<Self> {
        // SAFETY: By the caller. No call of this crate changes the three facts, so they are read once.
        unsafe {
            let handle = Handle::new(ffi::faiss_Index_free, make)?;
            let mut device = 0;
            check(ffi::nearside_index_device(handle.raw(), &mut device))?;
            let dim = ffi::faiss_Index_d(handle.raw()) as usize;
            let metric = Metric::from_c(ffi::faiss_Index_metric_type(handle.raw()))?;
            Ok(Self { handle, dim, metric, device: Device::from_c(device) })
        }
    }

    pub(crate) fn raw(&self) -> Result<*mut ffi::FaissIndex> {
        not_reentered(self.handle.raw())
    }

    pub(crate) fn rows<'a>(&self, vectors: Vectors<'a>) -> Result<Rows<'a>> {
        vectors.rows(self.dim)
    }

    /// Makes a call that takes `rows` and may report progress. It may use an `other` index too.
    pub(crate) fn call_on(
        &self,
        rows: &Rows<'_>,
        other: Option<*mut ffi::FaissIndex>,
        options: Options<'_>,
        call: impl FnOnce(*mut ffi::FaissIndex, &ffi::nearside_call_options) -> c_int,
    ) -> Result<()> {
        let index = self.raw()?;
        let (mut options, callbacks) = options.into_c();
        options.element = rows.element;
        callbacks.during([index as usize, other.unwrap_or(index) as usize], || check(call(index, &options)))
    }
}

pub(crate) fn parameter_space() -> Result<Handle<ffi::FaissParameterSpace>> {
    // SAFETY: The two functions are a pair.
    unsafe { Handle::new(ffi::faiss_ParameterSpace_free, |out| ffi::faiss_ParameterSpace_new(out)) }
}

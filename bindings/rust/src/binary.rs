//! Indexes of bits.

use std::os::raw::c_int;

use crate::callbacks::not_reentered;
use crate::error::{c_string, check, signed, Result};
use crate::handle::Handle;
use crate::index::parameter_space;
use crate::vectors::{one_id_each, whole_rows};
use crate::{ffi, Neighbours, Placement, RangeHits, SearchOptions, Selector};

/// An index of vectors of bits, eight to a byte, by Hamming distance. What [`Index`](crate::Index) says about threads
/// and ids holds here too.
#[derive(Debug)]
pub struct BinaryIndex {
    handle: Handle<ffi::FaissIndexBinary>,
    bits: usize,
}

impl BinaryIndex {
    /// Makes an empty index for vectors of `bits` bits, a multiple of 8. The description is a binary one, such as
    /// "BFlat", "BIVF1024" or "BHNSW16".
    pub fn new<'a>(bits: usize, description: &str, place: impl Into<Placement<'a>>) -> Result<Self> {
        let (bits, description) = (signed("bits", bits)?, c_string("description", description)?);
        // SAFETY: It makes an index, and the description outlives the call.
        unsafe { Self::adopt(|out| ffi::faiss_index_binary_factory(out, bits, description.as_ptr())) }?.copy_to(place)
    }

    /// Makes an independent copy, on any device.
    pub fn copy_to<'a>(&self, place: impl Into<Placement<'a>>) -> Result<Self> {
        let (source, (device, resources)) = (self.raw()?, place.into().to_c()?);
        // SAFETY: It makes an index, and the handles are live.
        unsafe { Self::adopt(|out| ffi::nearside_binary_index_copy(out, source, device, resources)) }
    }

    /// The number of bits in a vector.
    pub fn bits(&self) -> usize {
        self.bits
    }

    /// The number of vectors. It does not wait for a change that is under way.
    pub fn len(&self) -> usize {
        // SAFETY: The handle is live.
        unsafe { ffi::faiss_IndexBinary_ntotal(self.handle.raw()) as usize }
    }

    /// Whether it has no vectors.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether it is ready for vectors, as BFlat always is.
    pub fn is_trained(&self) -> bool {
        // SAFETY: The handle is live.
        unsafe { ffi::faiss_IndexBinary_is_trained(self.handle.raw()) != 0 }
    }

    /// Learns the centroids of a BIVF index from a sample of vectors.
    pub fn train(&self, sample: &[u8]) -> Result<()> {
        // SAFETY: The count is that of the slice.
        check(unsafe { ffi::faiss_IndexBinary_train(self.raw()?, self.count(sample)? as i64, sample.as_ptr()) })
    }

    /// Appends vectors with the ids `len()`, `len() + 1`, ...
    pub fn add(&self, vectors: &[u8]) -> Result<()> {
        // SAFETY: The count is that of the slice.
        check(unsafe { ffi::faiss_IndexBinary_add(self.raw()?, self.count(vectors)? as i64, vectors.as_ptr()) })
    }

    /// Appends vectors with the caller's ids, which may repeat. It needs a BIVF index.
    pub fn add_with_ids(&self, vectors: &[u8], ids: &[i64]) -> Result<()> {
        let count = self.count(vectors)?;
        let ids = one_id_each(ids, count)?;
        // SAFETY: The count is that of both slices.
        check(unsafe { ffi::faiss_IndexBinary_add_with_ids(self.raw()?, count as i64, vectors.as_ptr(), ids) })
    }

    /// Removes the selected vectors, and tells how many. BFlat numbers the rest from 0 again.
    pub fn remove(&self, selector: &Selector) -> Result<usize> {
        let mut removed = 0;
        // SAFETY: The handles are live.
        check(unsafe { ffi::faiss_IndexBinary_remove_ids(self.raw()?, selector.raw(), &mut removed) })?;
        Ok(removed)
    }

    /// Drops every vector and frees its memory.
    pub fn clear(&self) -> Result<()> {
        // SAFETY: The handle is live.
        check(unsafe { ffi::faiss_IndexBinary_reset(self.raw()?) })
    }

    /// The stored vector with this id.
    pub fn reconstruct(&self, id: i64) -> Result<Vec<u8>> {
        let mut vector = vec![0; self.bits / 8];
        // SAFETY: There is room for one vector.
        check(unsafe { ffi::faiss_IndexBinary_reconstruct(self.raw()?, id, vector.as_mut_ptr()) })?;
        Ok(vector)
    }

    /// Changes "nprobe" or "max_codes" of a BIVF index.
    pub fn set_parameter(&self, name: &str, value: f64) -> Result<()> {
        let (index, space, name) = (self.raw()?, parameter_space()?, c_string("name", name)?);
        // SAFETY: The handles and the name are live.
        check(unsafe { ffi::faiss_ParameterSpace_set_index_parameter_binary(space.raw(), index, name.as_ptr(), value) })
    }

    /// Finds the `k` nearest vectors for each query.
    pub fn search(&self, queries: &[u8], k: usize) -> Result<Neighbours<i32>> {
        self.search_with(queries, k, SearchOptions::new())
    }

    /// [`search`](Self::search) with a selector or `nprobe`. A deadline or a filter is refused as unsupported.
    pub fn search_with(&self, queries: &[u8], k: usize, options: SearchOptions<'_>) -> Result<Neighbours<i32>> {
        options.require_binary()?;
        let (index, count, x) = (self.raw()?, self.count(queries)?, queries.as_ptr());
        // SAFETY: The count is that of the slice. `collect` checks `k` and makes the room, which a search fills.
        options.lend(count, ffi::NEARSIDE_ELEMENT_U8, |options| unsafe {
            Neighbours::collect(count, k, i32::MAX, |distances, ids| {
                let (n, k) = (count as i64, k as i64);
                check(ffi::faiss_IndexBinary_search_with_params(index, n, x, k, options.params, distances, ids))
            })
        })
    }

    /// Finds, for each query, every vector that differs from it in fewer than `radius` bits.
    pub fn range_search(&self, queries: &[u8], radius: i32) -> Result<RangeHits<i32>> {
        let (index, count, x) = (self.raw()?, self.count(queries)?, queries.as_ptr());
        let search = |result| {
            // SAFETY: The count is that of the slice.
            unsafe { ffi::faiss_IndexBinary_range_search(index, count as i64, x, radius, result) }
        };
        // SAFETY: The search is of that many queries.
        unsafe { RangeHits::collect(count, |distance| distance as i32, search) }
    }

    /// # Safety
    /// `make` stores a new binary index if it returns 0, and otherwise nothing.
    pub(crate) unsafe fn adopt(make: impl FnOnce(*mut *mut ffi::FaissIndexBinary) -> c_int) -> Result<Self> {
        // SAFETY: By the caller.
        unsafe {
            let handle = Handle::new(ffi::faiss_IndexBinary_free, make)?;
            Ok(Self { bits: ffi::faiss_IndexBinary_d(handle.raw()) as usize, handle })
        }
    }

    pub(crate) fn raw(&self) -> Result<*mut ffi::FaissIndexBinary> {
        not_reentered(self.handle.raw())
    }

    fn count(&self, vectors: &[u8]) -> Result<usize> {
        whole_rows(vectors.len(), self.bits / 8)
    }
}

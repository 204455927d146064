//! Training an index, and finding its search settings.

use std::mem::size_of;
use std::ptr;
use std::time::Duration;

use crate::error::{signed, Result};
use crate::{ffi, Index, Options, Vectors};

/// What [`Index::tune`] found.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Tuning {
    /// `None` for an index with no lists to choose from.
    pub nprobe: Option<usize>,
    /// `None` for one that is not a graph.
    pub ef_search: Option<usize>,
    /// `None` for one that does not re-rank.
    pub rerank_factor: Option<f64>,
    /// With these settings. It is below the goal if no settings reach that.
    pub recall: f64,
    /// For a search of all the queries with them.
    pub time: Duration,
}

impl Tuning {
    pub(crate) fn collect(tune: impl FnOnce(&mut ffi::nearside_tuning) -> Result<()>) -> Result<Self> {
        let mut found = ffi::nearside_tuning { size: size_of::<ffi::nearside_tuning>(), ..Default::default() };
        tune(&mut found)?;
        Ok(Self {
            nprobe: Some(found.nprobe).filter(|&lists| lists > 0),
            ef_search: Some(found.ef_search).filter(|&width| width > 0),
            rerank_factor: Some(found.rerank_factor).filter(|&factor| factor > 0.0),
            recall: found.recall,
            time: Duration::from_nanos((found.seconds * 1e9) as u64),
        })
    }
}

impl Index {
    /// Learns the transforms, centroids and codes that the index needs from a sample of vectors. An index that needs
    /// none, or that holds vectors, stays as it is.
    pub fn train<'a>(&self, sample: impl Into<Vectors<'a>>) -> Result<()> {
        self.train_with(sample, Options::new())
    }

    /// [`train`](Self::train) with options.
    pub fn train_with<'a>(&self, sample: impl Into<Vectors<'a>>, options: Options<'_>) -> Result<()> {
        let rows = self.rows(sample.into())?;
        // SAFETY: The rows were checked, and the call has read them when it returns.
        self.call_on(&rows, None, options, |index, options| unsafe {
            ffi::nearside_index_train(index, rows.count as i64, rows.data, options)
        })
    }

    /// Finds the quickest `nprobe` or `ef_search`, and re-rank factor, with which `queries` find at least the share
    /// `recall` of their true `k` best, and makes them the index's settings. If none do, it reports the nearest and
    /// changes nothing.
    ///
    /// The true neighbours come from `exact`, a Flat index of the same vectors and ids. IVF-Flat, HNSW and RFlat
    /// indexes need none.
    pub fn tune<'a>(
        &self,
        queries: impl Into<Vectors<'a>>,
        k: usize,
        recall: f64,
        exact: Option<&Index>,
        options: Options<'_>,
    ) -> Result<Tuning> {
        let (rows, k) = (self.rows(queries.into())?, signed("k", k)?);
        let exact = exact.map(Index::raw).transpose()?;
        // SAFETY: The rows were checked, the handles are live, and the struct gives its own size.
        Tuning::collect(|found| {
            self.call_on(&rows, exact, options, |index, options| unsafe {
                let exact = exact.unwrap_or(ptr::null_mut());
                ffi::nearside_index_tune(index, rows.count as i64, rows.data, k, recall, exact, found, options)
            })
        })
    }
}

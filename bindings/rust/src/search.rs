//! Searching an index.

use crate::error::{check, require, Result};
use crate::handle::Handle;
use crate::results::result_count;
use crate::vectors::Rows;
use crate::{ffi, Filter, Index, Metric, Neighbours, RangeHits, SearchOptions, Selector, Vectors};

impl Index {
    /// Finds the `k` best vectors for each query; of equal ones, that stored earlier comes first. A query with NaN or
    /// infinity finds nothing.
    pub fn search<'a>(&self, queries: impl Into<Vectors<'a>>, k: usize) -> Result<Neighbours> {
        self.search_with(queries, k, SearchOptions::new())
    }

    /// [`search`](Self::search) with options.
    pub fn search_with<'a>(
        &self,
        queries: impl Into<Vectors<'a>>,
        k: usize,
        options: SearchOptions<'_>,
    ) -> Result<Neighbours> {
        let rows = self.rows(queries.into())?;
        let padding = self.padding();
        // SAFETY: `collect` checks `k` and makes the room, which a search fills.
        unsafe {
            Neighbours::collect(rows.count, k, padding, |distances, ids| self.fill(&rows, k, distances, ids, options))
        }
    }

    /// [`search_with`](Self::search_with) into the caller's memory: `k` entries of each slice for each query, padded
    /// as in [`Neighbours`]. After a failure they hold nothing of use.
    pub fn search_into<'a>(
        &self,
        queries: impl Into<Vectors<'a>>,
        k: usize,
        ids: &mut [i64],
        distances: &mut [f32],
        options: SearchOptions<'_>,
    ) -> Result<()> {
        let rows = self.rows(queries.into())?;
        let count = result_count(rows.count, k)?;
        for (name, len) in [("ids", ids.len()), ("distances", distances.len())] {
            require!(len == count, "{name} has {len} entries; {} queries with k = {k} need {count}", rows.count);
        }
        // SAFETY: Just checked.
        unsafe { self.fill(&rows, k, distances.as_mut_ptr(), ids.as_mut_ptr(), options) }
    }

    /// Finds, for each query, every vector whose distance is below `radius`, or whose inner product is above it.
    pub fn range_search<'a>(&self, queries: impl Into<Vectors<'a>>, radius: f32) -> Result<RangeHits> {
        self.range_search_with(queries, radius, SearchOptions::new())
    }

    /// [`range_search`](Self::range_search) with options.
    pub fn range_search_with<'a>(
        &self,
        queries: impl Into<Vectors<'a>>,
        radius: f32,
        options: SearchOptions<'_>,
    ) -> Result<RangeHits> {
        let (index, rows) = (self.raw()?, self.rows(queries.into())?);
        // SAFETY: The rows were checked, and the result is made for as many.
        options.lend(rows.count, rows.element, |options| unsafe {
            RangeHits::collect(rows.count, std::convert::identity, |result| {
                ffi::nearside_index_range_search(index, rows.count as i64, rows.data, radius, result, options)
            })
        })
    }

    /// Works `selector` out for this index, so that searches need not do so each time.
    pub fn prepare(&self, selector: &Selector) -> Result<Filter> {
        let index = self.raw()?;
        // SAFETY: The filter copies what it needs, bitmaps too, and may outlive the index.
        unsafe { Handle::new(ffi::nearside_filter_free, |out| ffi::nearside_filter_new(out, index, selector.raw())) }
            .map(Filter)
    }

    /// The distance that pads a short row of results.
    pub(crate) fn padding(&self) -> f32 {
        if self.metric() == Metric::InnerProduct {
            f32::MIN
        } else {
            f32::MAX
        }
    }

    /// # Safety
    /// `distances` and `ids` each have room for `rows.count * k` entries, in host memory.
    unsafe fn fill(
        &self,
        rows: &Rows<'_>,
        k: usize,
        distances: *mut f32,
        ids: *mut i64,
        options: SearchOptions<'_>,
    ) -> Result<()> {
        let (index, count) = (self.raw()?, rows.count as i64);
        options.lend(rows.count, rows.element, |options| {
            // SAFETY: By the caller. With outputs on the host, the search is complete on return.
            check(unsafe { ffi::nearside_index_search(index, count, rows.data, k as i64, distances, ids, options) })
        })
    }
}

//! What searches find.

use std::ops::Range;
use std::os::raw::c_int;
use std::{ptr, slice};

use crate::error::{check, require, room_for, Result};
use crate::ffi;
use crate::handle::Handle;

/// The library's limit, which must be known before the results are allocated.
const MOST_K: usize = 1 << 24;

/// One vector that a query found.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Hit<D = f32> {
    /// The vector's id.
    pub id: i64,
    /// By the index's metric: for L2, the squared distance.
    pub distance: D,
}

fn hits<'a, D: Copy>(ids: &'a [i64], distances: &'a [D], row: Range<usize>) -> impl Iterator<Item = Hit<D>> + 'a {
    ids[row.clone()].iter().zip(&distances[row]).map(|(&id, &distance)| Hit { id, distance })
}

/// The number of results for `queries` queries.
pub(crate) fn result_count(queries: usize, k: usize) -> Result<usize> {
    require!((1..=MOST_K).contains(&k), "k is {k}; it must be from 1 to {MOST_K}");
    Ok(queries.saturating_mul(k))
}

/// The `k` best vectors of each query, best first.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Neighbours<D = f32> {
    k: usize,
    ids: Vec<i64>,
    distances: Vec<D>,
    /// The distance that marks padding, together with the id -1.
    padding: D,
}

impl<D: Copy + PartialEq> Neighbours<D> {
    /// # Safety
    /// If `search` succeeds, it has written `queries * k` distances and ids.
    pub(crate) unsafe fn collect(
        queries: usize,
        k: usize,
        padding: D,
        search: impl FnOnce(*mut D, *mut i64) -> Result<()>,
    ) -> Result<Self> {
        let count = result_count(queries, k)?;
        let (mut ids, mut distances) = (room_for(count)?, room_for(count)?);
        search(distances.as_mut_ptr(), ids.as_mut_ptr())?;
        // SAFETY: By the caller.
        unsafe {
            ids.set_len(count);
            distances.set_len(count);
        }
        Ok(Self { k, ids, distances, padding })
    }

    /// The number of queries.
    pub fn queries(&self) -> usize {
        self.ids.len() / self.k
    }

    /// The length of a row of [`ids`](Self::ids) and [`distances`](Self::distances).
    pub fn k(&self) -> usize {
        self.k
    }

    /// What one query found, without padding.
    ///
    /// # Panics
    /// If there is no such query.
    pub fn hits(&self, query: usize) -> impl Iterator<Item = Hit<D>> + '_ {
        assert!(query < self.queries(), "query is {query}, but there are {}", self.queries());
        let padding = Hit { id: -1, distance: self.padding };
        hits(&self.ids, &self.distances, query * self.k..(query + 1) * self.k).filter(move |hit| *hit != padding)
    }

    /// A row of `k` for each query. A short row is padded with -1.
    pub fn ids(&self) -> &[i64] {
        &self.ids
    }

    /// A row of `k` for each query. A short row is padded with the worst finite value.
    pub fn distances(&self) -> &[D] {
        &self.distances
    }

    /// The ids and the distances, with no copy.
    pub fn into_parts(self) -> (Vec<i64>, Vec<D>) {
        (self.ids, self.distances)
    }
}

/// All vectors within a radius of each query, best first.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct RangeHits<D = f32> {
    limits: Vec<usize>,
    ids: Vec<i64>,
    distances: Vec<D>,
}

/// # Safety
/// `values` points to `count` values, or `count` is 0.
unsafe fn copied<T: Copy, U>(values: *const T, count: usize, convert: impl Fn(T) -> U) -> Result<Vec<U>> {
    let mut copy = room_for(count)?;
    if count > 0 {
        // SAFETY: By the caller.
        copy.extend(unsafe { slice::from_raw_parts(values, count) }.iter().copied().map(convert));
    }
    Ok(copy)
}

impl<D: Copy> RangeHits<D> {
    /// # Safety
    /// `search` is a range search of `queries` queries into the result that it is given.
    pub(crate) unsafe fn collect(
        queries: usize,
        convert: fn(f32) -> D,
        search: impl FnOnce(*mut ffi::FaissRangeSearchResult) -> c_int,
    ) -> Result<Self> {
        let (mut limits, mut ids, mut distances) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
        // SAFETY: The result lends `queries + 1` limits, the last of which is the number of hits, until it is freed.
        unsafe {
            let result = Handle::new(ffi::faiss_RangeSearchResult_free, |out| {
                ffi::faiss_RangeSearchResult_new(out, queries as i64)
            })?;
            check(search(result.raw()))?;
            ffi::faiss_RangeSearchResult_lims(result.raw(), &mut limits);
            ffi::faiss_RangeSearchResult_labels(result.raw(), &mut ids, &mut distances);
            let limits = copied(limits, queries + 1, |limit| limit)?;
            let count = limits[queries];
            Ok(Self { limits, ids: copied(ids, count, |id| id)?, distances: copied(distances, count, convert)? })
        }
    }

    /// The number of queries.
    pub fn queries(&self) -> usize {
        self.limits.len() - 1
    }

    /// What one query found.
    ///
    /// # Panics
    /// If there is no such query.
    pub fn hits(&self, query: usize) -> impl Iterator<Item = Hit<D>> + '_ {
        assert!(query < self.queries(), "query is {query}, but there are {}", self.queries());
        hits(&self.ids, &self.distances, self.limits[query]..self.limits[query + 1])
    }

    /// The hits of query `i` are the entries `limits[i]..limits[i + 1]` of the ids and the distances.
    pub fn limits(&self) -> &[usize] {
        &self.limits
    }

    /// The ids of all hits, query by query.
    pub fn ids(&self) -> &[i64] {
        &self.ids
    }

    /// The distances of all hits, query by query.
    pub fn distances(&self) -> &[D] {
        &self.distances
    }
}

#[cfg(test)]
mod tests {
    use super::MOST_K;
    use crate::{Device, Index, Metric};

    #[test]
    fn the_limit_on_k_is_the_librarys() {
        let index = Index::new(1, "Flat", Metric::L2, Device::Cpu).unwrap();
        assert!(index.warm_up(0, MOST_K).is_ok());
        assert!(index.warm_up(0, MOST_K + 1).is_err());
    }
}

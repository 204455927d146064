//! Documents: the vectors of an index that share an id.

use std::mem::size_of;
use std::ptr;

use crate::error::{check, require, room_for, signed, Result};
use crate::results::result_count;
use crate::vectors::{one_id_each, Rows};
use crate::{ffi, Index, Neighbours, Options, SearchOptions, Tuning, Vectors};

/// Queries of up to 4,096 vectors each. A document's score is the sum, over a query's vectors, of the best distance to
/// any of its own.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct DocumentQueries<'a> {
    vectors: Vectors<'a>,
    lengths: &'a [usize],
    weights: Option<&'a [f32]>,
    candidates: Option<&'a [&'a [i64]]>,
}

impl<'a> DocumentQueries<'a> {
    /// The first query has the first `lengths[0]` of the vectors, and so on.
    pub fn new(vectors: impl Into<Vectors<'a>>, lengths: &'a [usize]) -> Self {
        Self { vectors: vectors.into(), lengths, weights: None, candidates: None }
    }

    /// A factor for each vector's distance, which may not be negative.
    pub fn weights(self, weights: &'a [f32]) -> Self {
        Self { weights: Some(weights), ..self }
    }

    /// For each query, the ids of the only documents that it ranks.
    pub fn candidates(self, candidates: &'a [&'a [i64]]) -> Self {
        Self { candidates: Some(candidates), ..self }
    }
}

/// Queries that were checked against an index, with the arrays that their C struct points to.
struct Checked<'a> {
    rows: Rows<'a>,
    limits: Vec<i64>,
    weights: Option<&'a [f32]>,
    candidates: Option<(Vec<i64>, Vec<i64>)>,
}

fn limits_of(lengths: impl ExactSizeIterator<Item = usize>) -> Result<Vec<i64>> {
    let mut limits = room_for(lengths.len() + 1)?;
    limits.push(0_i64);
    for length in lengths {
        limits.push(limits[limits.len() - 1].saturating_add(signed("a length", length)?));
    }
    Ok(limits)
}

impl<'a> Checked<'a> {
    fn new(index: &Index, queries: DocumentQueries<'a>) -> Result<Self> {
        let (rows, limits) = (index.rows(queries.vectors)?, limits_of(queries.lengths.iter().copied())?);
        let (count, total) = (queries.lengths.len(), limits[queries.lengths.len()]);
        require!(total == rows.count as i64, "the lengths add up to {total}, but there are {} vectors", rows.count);
        let weights = queries.weights.map_or(rows.count, <[f32]>::len);
        require!(weights == rows.count, "there are {weights} weights for {} vectors", rows.count);
        let mut candidates = None;
        if let Some(lists) = queries.candidates {
            require!(lists.len() == count, "there are {} lists of candidates for {count} queries", lists.len());
            let limits = limits_of(lists.iter().map(|list| list.len()))?;
            let mut ids = room_for(limits[count] as usize)?;
            ids.extend(lists.iter().copied().flatten());
            candidates = Some((ids, limits));
        }
        Ok(Self { rows, limits, weights: queries.weights, candidates })
    }

    fn count(&self) -> usize {
        self.limits.len() - 1
    }

    fn described(&self) -> ffi::nearside_document_queries {
        ffi::nearside_document_queries {
            size: size_of::<ffi::nearside_document_queries>(),
            count: self.count() as i64,
            vectors: self.rows.data,
            limits: self.limits.as_ptr(),
            weights: self.weights.map_or(ptr::null(), <[f32]>::as_ptr),
            candidates: self.candidates.as_ref().map_or(ptr::null(), |(ids, _)| ids.as_ptr()),
            candidate_limits: self.candidates.as_ref().map_or(ptr::null(), |(_, limits)| limits.as_ptr()),
        }
    }
}

impl Index {
    /// Finds the `k` best documents for each query, with their scores as distances; of equal ones, the lower id comes
    /// first. A query with no vectors, or with NaN or infinity, finds nothing.
    pub fn search_documents(
        &self,
        queries: DocumentQueries<'_>,
        k: usize,
        options: SearchOptions<'_>,
    ) -> Result<Neighbours> {
        // SAFETY: There are no matches to write.
        unsafe { self.rank_documents(&Checked::new(self, queries)?, k, ptr::null_mut(), options) }
    }

    /// [`search_documents`](Self::search_documents), and `k` numbers for each vector: which vector of each of its
    /// query's documents is its best match, counting from 0, or -1 for padding.
    pub fn match_documents(
        &self,
        queries: DocumentQueries<'_>,
        k: usize,
        options: SearchOptions<'_>,
    ) -> Result<(Neighbours, Vec<i64>)> {
        let queries = Checked::new(self, queries)?;
        let count = result_count(queries.rows.count, k)?;
        let mut matches = room_for(count)?;
        matches.resize(count, -1);
        // SAFETY: There is room for the matches.
        let found = unsafe { self.rank_documents(&queries, k, matches.as_mut_ptr(), options) }?;
        Ok((found, matches))
    }

    /// Replaces whole documents, in one change: removes every vector that has one of the `ids`, which may repeat, and
    /// adds these.
    pub fn upsert_documents<'a>(
        &self,
        vectors: impl Into<Vectors<'a>>,
        ids: &[i64],
        options: Options<'_>,
    ) -> Result<()> {
        let rows = self.rows(vectors.into())?;
        let ids = one_id_each(ids, rows.count)?;
        // SAFETY: The lengths were checked, and the call has read both arrays when it returns.
        self.call_on(&rows, None, options, |index, options| unsafe {
            ffi::nearside_index_upsert_documents(index, rows.count as i64, rows.data, ids, options)
        })
    }

    /// [`tune`](Self::tune) for document searches. With no `exact` index, the true documents are the best by the
    /// vectors as this one stores them.
    pub fn tune_documents(
        &self,
        queries: DocumentQueries<'_>,
        k: usize,
        recall: f64,
        exact: Option<&Index>,
        options: Options<'_>,
    ) -> Result<Tuning> {
        let (queries, k) = (Checked::new(self, queries)?, signed("k", k)?);
        let exact = exact.map(Index::raw).transpose()?;
        // SAFETY: The queries were checked, the handles are live, and the structs give their own sizes.
        Tuning::collect(|found| {
            self.call_on(&queries.rows, exact, options, |index, options| unsafe {
                let exact = exact.unwrap_or(ptr::null_mut());
                ffi::nearside_index_tune_documents(index, &queries.described(), k, recall, exact, found, options)
            })
        })
    }

    /// # Safety
    /// `matches` is null, or has room for `k` entries for each vector.
    unsafe fn rank_documents(
        &self,
        queries: &Checked<'_>,
        k: usize,
        matches: *mut i64,
        options: SearchOptions<'_>,
    ) -> Result<Neighbours> {
        let (index, described) = (self.raw()?, queries.described());
        // SAFETY: By the caller, and `collect` checks `k` and makes the room, which a search fills.
        unsafe {
            Neighbours::collect(queries.count(), k, self.padding(), |scores, ids| {
                options.lend(queries.count(), queries.rows.element, |options| {
                    check(ffi::nearside_index_search_documents(
                        index, &described, k as i64, scores, ids, matches, options,
                    ))
                })
            })
        }
    }
}

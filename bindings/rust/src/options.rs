//! The options of one call.

use std::fmt;
use std::mem::size_of;
use std::ops::ControlFlow;
use std::os::raw::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use crate::callbacks::{self, Callbacks, OnProgress};
use crate::error::{require, room_for, signed, Error, Result};
use crate::handle::Handle;
use crate::{ffi, Filter, Selector};

/// How far a long call has come.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// "transform", "centroids", "codebooks", "tuning" or "adding"; or "reading" or "writing", whose steps are bytes.
    pub stage: &'a str,
    /// The steps of the stage that are done.
    pub done: u64,
    /// All its steps, once that is known.
    pub total: Option<u64>,
}

unsafe extern "C" fn is_set(flag: *mut c_void) -> c_int {
    // SAFETY: The options borrow the flag for longer than the call.
    unsafe { &*flag.cast::<AtomicBool>() }.load(Ordering::Relaxed).into()
}

fn with_stops(deadline: Option<Instant>, cancel: Option<&AtomicBool>) -> ffi::nearside_call_options {
    let timeout_ns = match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()).as_nanos()) {
        None => 0,
        Some(0) => -1,
        Some(left) => i64::try_from(left).unwrap_or(i64::MAX),
    };
    let mut options =
        ffi::nearside_call_options { size: size_of::<ffi::nearside_call_options>(), timeout_ns, ..Default::default() };
    if let Some(flag) = cancel {
        options.interrupt = Some(is_set);
        options.interrupt_context = flag as *const AtomicBool as *mut c_void;
    }
    options
}

/// The options of a call that trains, changes, saves or loads an index.
#[derive(Default)]
#[must_use]
pub struct Options<'a> {
    deadline: Option<Instant>,
    cancel: Option<&'a AtomicBool>,
    progress: Option<OnProgress<'a>>,
}

impl<'a> Options<'a> {
    /// No deadline and no callback.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives up then with [`Error::DeadlinePassed`]. Work under way on a device is not interrupted.
    pub fn deadline(mut self, deadline: Instant) -> Self {
        self.deadline = Some(deadline);
        self
    }

    /// Gives up with [`Error::Cancelled`] soon after any thread sets `flag`, and changes nothing.
    pub fn cancel_on(mut self, flag: &'a AtomicBool) -> Self {
        self.cancel = Some(flag);
        self
    }

    /// Has training, tuning, saving, loading and [`add_in_steps`](crate::Index::add_in_steps) report to `progress`, on
    /// the calling thread. `Break` ends the call with [`Error::Cancelled`]. A panic ends it in the same way, and then
    /// goes on in the caller.
    pub fn progress(mut self, progress: impl FnMut(Progress<'_>) -> ControlFlow<()> + 'a) -> Self {
        self.progress = Some(Box::new(progress));
        self
    }

    pub(crate) fn without_progress(&self) -> Self {
        Self { deadline: self.deadline, cancel: self.cancel, progress: None }
    }

    pub(crate) fn report(&mut self, progress: Progress<'_>) -> ControlFlow<()> {
        self.progress.as_mut().map_or(ControlFlow::Continue(()), |report| report(progress))
    }

    /// The C options are for a call inside [`Callbacks::during`].
    pub(crate) fn into_c(self) -> (ffi::nearside_call_options, Callbacks<'a>) {
        let mut options = with_stops(self.deadline, self.cancel);
        if self.progress.is_some() {
            options.progress = Some(callbacks::progress);
        }
        (options, Callbacks::new(self.progress))
    }
}

impl fmt::Debug for Options<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("deadline", &self.deadline)
            .field("cancel", &self.cancel)
            .field("progress", &self.progress.is_some())
            .finish()
    }
}

#[derive(Clone, Copy, Debug)]
enum Filters<'a> {
    Shared(&'a Filter),
    Each(&'a [Option<&'a Filter>]),
}

/// The options of a search. What is not set is left to the index, and a setting that it does not have is ignored.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct SearchOptions<'a> {
    deadline: Option<Instant>,
    cancel: Option<&'a AtomicBool>,
    selector: Option<&'a Selector>,
    filters: Option<Filters<'a>>,
    nprobe: Option<usize>,
    ef_search: Option<usize>,
    rerank_factor: Option<f64>,
}

impl<'a> SearchOptions<'a> {
    /// All vectors, the index's own settings, and no deadline.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives up then with [`Error::DeadlinePassed`]. Work under way on a device is not interrupted.
    pub fn deadline(self, deadline: Instant) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Gives up with [`Error::Cancelled`] soon after any thread sets `flag`.
    pub fn cancel_on(self, flag: &'a AtomicBool) -> Self {
        Self { cancel: Some(flag), ..self }
    }

    /// Searches only these ids. It cannot be combined with filters.
    pub fn selector(self, selector: &'a Selector) -> Self {
        Self { selector: Some(selector), ..self }
    }

    /// Searches only the ids of a filter of this index.
    pub fn filter(self, filter: &'a Filter) -> Self {
        Self { filters: Some(Filters::Shared(filter)), ..self }
    }

    /// Gives each query its own filter, in place of one for all. `None` selects every id.
    pub fn filters(self, filters: &'a [Option<&'a Filter>]) -> Self {
        Self { filters: Some(Filters::Each(filters)), ..self }
    }

    /// Scans the whole of this many lists of an IVF index, at least 1.
    pub fn nprobe(self, lists: usize) -> Self {
        Self { nprobe: Some(lists), ..self }
    }

    /// Keeps this many candidates in an HNSW index, and never fewer than `k`. It cannot be combined with `nprobe`.
    pub fn ef_search(self, candidates: usize) -> Self {
        Self { ef_search: Some(candidates), ..self }
    }

    /// Has an RFlat index re-rank this many times `k` candidates, from 1 to 1,000,000.
    pub fn rerank_factor(self, factor: f64) -> Self {
        Self { rerank_factor: Some(factor), ..self }
    }

    /// Runs `call` with the C options for `queries` queries of the type `element`.
    pub(crate) fn lend<T>(
        &self,
        queries: usize,
        element: i32,
        call: impl FnOnce(&ffi::nearside_call_options) -> Result<T>,
    ) -> Result<T> {
        require!(self.rerank_factor != Some(0.0), "rerank_factor is 0; it must be at least 1");
        let parameters = self.parameters()?;
        let filters = self.raw_filters(queries)?;
        call(&ffi::nearside_call_options {
            element,
            params: parameters.as_ref().map_or(ptr::null(), |parameters| parameters.raw()),
            filters: if filters.is_empty() { ptr::null() } else { filters.as_ptr() },
            filter_count: filters.len(),
            rerank_factor: self.rerank_factor.unwrap_or(0.0),
            ..with_stops(self.deadline, self.cancel)
        })
    }

    pub(crate) fn require_binary(&self) -> Result<()> {
        if self.deadline.is_some() || self.cancel.is_some() || self.filters.is_some() {
            return Err(Error::Unsupported(
                "a search of a binary index takes no deadline, no cancel flag and no filter".into(),
            ));
        }
        Ok(())
    }

    fn raw_filters(&self, queries: usize) -> Result<Vec<*const ffi::nearside_filter>> {
        match self.filters {
            None => Ok(Vec::new()),
            Some(Filters::Shared(filter)) => Ok(vec![filter.raw()]),
            Some(Filters::Each(filters)) => {
                require!(filters.len() == queries, "there are {} filters for {queries} queries", filters.len());
                let mut raw = room_for(queries)?;
                raw.extend(filters.iter().map(|filter| filter.map_or(ptr::null(), Filter::raw)));
                Ok(raw)
            }
        }
    }

    fn parameters(&self) -> Result<Option<Handle<ffi::FaissSearchParameters>>> {
        require!(self.nprobe.is_none() || self.ef_search.is_none(), "a search takes nprobe or ef_search, not both");
        if self.selector.is_none() && self.nprobe.is_none() && self.ef_search.is_none() {
            return Ok(None);
        }
        let selector = self.selector.map_or(ptr::null_mut(), Selector::raw);
        let ef_search = self.ef_search.map(|candidates| signed("ef_search", candidates)).transpose()?;
        // SAFETY: One function frees all three kinds. The selector is borrowed for longer than `lend` keeps them.
        unsafe {
            Handle::new(ffi::faiss_SearchParameters_free, |out| match (self.nprobe, ef_search) {
                (Some(lists), _) => ffi::faiss_SearchParametersIVF_new_with(out, selector, lists, 0),
                (_, Some(candidates)) => ffi::faiss_SearchParametersHNSW_new_with(out, selector, candidates),
                _ => ffi::faiss_SearchParameters_new(out, selector),
            })
        }
        .map(Some)
    }
}

//! What a resources object and an index count.

use std::time::Duration;

use crate::ffi;

/// Bytes held.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Usage {
    /// Now.
    pub live_bytes: u64,
    /// The most at any time.
    pub peak_bytes: u64,
}

/// The use of one kind of [`Memory`](crate::Memory), in all and by purpose.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct MemoryStatistics {
    /// The limit in bytes, if there is one.
    pub budget: Option<usize>,
    /// For all purposes.
    pub total: Usage,
    /// Vectors, with the copy that screens them.
    pub rows: Usage,
    /// The ids of vectors.
    pub ids: Usage,
    /// Prepared [`Filter`](crate::Filter)s.
    pub filters: Usage,
    /// The working memory of calls.
    pub scratch: Usage,
    /// What copies pass through.
    pub staging: Usage,
    /// [`Buffer`](crate::Buffer)s.
    pub buffers: Usage,
}

/// Peaks and counts cover the life of the [`Resources`](crate::Resources), and all indexes that use them.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Statistics {
    /// The memory of all GPUs together.
    pub device: MemoryStatistics,
    /// Page-locked host memory.
    pub pinned: MemoryStatistics,
    /// Ordinary memory.
    pub host: MemoryStatistics,
    /// Queries answered.
    pub queries: u64,
    /// Searches that were run; calls that were merged make one.
    pub batches: u64,
    /// Calls that shared their batch with another.
    pub merged_calls: u64,
    /// The most calls in one batch.
    pub largest_batch: u64,
    /// The time that calls waited for their batch, summed.
    pub queued: Duration,
    /// Calls that found their queue full.
    pub refused_calls: u64,
    /// Vectors that passed the screen and were scored in float32.
    pub survivors: u64,
    /// Queries that the screen could not narrow.
    pub slow_path_queries: u64,
    /// Scratch blocks that did not fit their stack.
    pub stack_overflows: u64,
}

fn memory(from: &ffi::nearside_memory_statistics) -> MemoryStatistics {
    let usage = |from: ffi::nearside_usage| Usage { live_bytes: from.live_bytes, peak_bytes: from.peak_bytes };
    MemoryStatistics {
        budget: Some(from.budget_bytes as usize).filter(|&bytes| bytes != ffi::NEARSIDE_UNLIMITED),
        total: usage(from.total),
        rows: usage(from.by_purpose[ffi::NEARSIDE_PURPOSE_ROWS]),
        ids: usage(from.by_purpose[ffi::NEARSIDE_PURPOSE_IDS]),
        filters: usage(from.by_purpose[ffi::NEARSIDE_PURPOSE_FILTERS]),
        scratch: usage(from.by_purpose[ffi::NEARSIDE_PURPOSE_SCRATCH]),
        staging: usage(from.by_purpose[ffi::NEARSIDE_PURPOSE_STAGING]),
        buffers: usage(from.by_purpose[ffi::NEARSIDE_PURPOSE_BUFFERS]),
    }
}

impl Statistics {
    pub(crate) fn from_c(from: &ffi::nearside_statistics) -> Self {
        Self {
            device: memory(&from.device),
            pinned: memory(&from.pinned),
            host: memory(&from.host),
            queries: from.queries,
            batches: from.batches,
            merged_calls: from.merged_calls,
            largest_batch: from.largest_batch,
            queued: Duration::from_nanos(from.queued_ns),
            refused_calls: from.refused_calls,
            survivors: from.survivors,
            slow_path_queries: from.slow_path_queries,
            stack_overflows: from.stack_overflows,
        }
    }
}

/// The storage of one [`Index`](crate::Index), and the work done on it.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct IndexStatistics {
    /// Vectors that a search can find.
    pub rows: u64,
    /// Removed or replaced, but still stored.
    pub dead_rows: u64,
    /// Tiles of 128 rows, and pages of lists or codes.
    pub segments: u64,
    /// Adds, upserts, removals and resets that succeeded.
    pub changes: u64,
    /// Bounded pieces of merging, which a change runs before it returns.
    pub merges: u64,
    /// Live rows that merges have copied since the index was last empty.
    pub merged_rows: u64,
    /// Times that a merge was left to a later change, for lack of spare room.
    pub merges_put_off: u64,
}

impl IndexStatistics {
    pub(crate) fn from_c(from: &ffi::nearside_index_counts) -> Self {
        Self {
            rows: from.rows,
            dead_rows: from.dead_rows,
            segments: from.segments,
            changes: from.changes,
            merges: from.merges,
            merged_rows: from.merged_rows,
            merges_put_off: from.merges_put_off,
        }
    }
}

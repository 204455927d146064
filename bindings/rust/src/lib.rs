//! Similarity search on NVIDIA GPUs and the CPU, through `libnearside`.
//!
//! ```
//! use nearside::{Device, Index, Metric};
//!
//! let index = Index::new(2, "IDMap,Flat", Metric::L2, Device::Auto)?;
//! index.add_with_ids(&[0.0, 0.0, 3.0, 4.0, 6.0, 8.0], &[10, 20, 30])?;
//! let found = index.search(&[3.0, 3.0], 2)?;
//! assert_eq!(found.ids(), [20, 10]);
//! assert_eq!(found.distances(), [1.0, 18.0]);
//! # Ok::<(), nearside::Error>(())
//! ```
//!
//! An [`Index`] is changed and searched through `&self`, so threads share it with no lock of their own. Values may be
//! dropped in any order. A call that fails leaves its index as it was.

#![warn(missing_docs, missing_debug_implementations, unsafe_op_in_unsafe_fn)]

mod binary;
mod buffer;
mod callbacks;
mod contents;
mod cursor;
mod device;
mod documents;
mod error;
mod ffi;
mod files;
mod handle;
mod index;
mod options;
mod resources;
mod results;
mod search;
mod selector;
mod statistics;
mod training;
mod vectors;

pub use binary::BinaryIndex;
pub use buffer::{Buffer, BufferKind};
pub use cursor::BufferCursor;
pub use device::{gpu_count, gpu_info, Device, GpuInfo};
pub use documents::DocumentQueries;
pub use error::{Error, Result};
pub use index::{Footprint, Index, Metric};
pub use options::{Options, Progress, SearchOptions};
pub use resources::{Memory, Placement, Resources};
pub use results::{Hit, Neighbours, RangeHits};
pub use selector::{Filter, Selector};
pub use statistics::{IndexStatistics, MemoryStatistics, Statistics, Usage};
pub use training::Tuning;
pub use vectors::{Bf16, Element, Vectors, F16};

/// The version of the library that was loaded, such as "0.1.0".
pub fn version() -> String {
    // SAFETY: The library returns a static string.
    unsafe { error::text(ffi::nearside_version()) }
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;

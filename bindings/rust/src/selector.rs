//! Sets of ids.

use std::fmt;
use std::ops::Range;
use std::os::raw::c_int;
use std::sync::Arc;

use crate::error::Result;
use crate::ffi;
use crate::handle::Handle;

/// The library only borrows a bitmap, also for the selectors made from it, so each keeps its sources.
struct Node {
    handle: Handle<ffi::FaissIDSelector>,
    _bitmap: Vec<u8>,
    _operands: Vec<Selector>,
}

/// A set of ids, to search among or to remove. It never changes, and a clone shares it.
///
/// Written out, a combination of selectors may be 1,024 levels deep and have 65,536 terms.
#[derive(Clone)]
pub struct Selector(Arc<Node>);

impl Selector {
    /// The ids from `ids.start` up to, not including, `ids.end`.
    pub fn range(ids: Range<i64>) -> Result<Self> {
        // SAFETY: It borrows nothing.
        unsafe { Self::new(Vec::new(), &[], |out| ffi::faiss_IDSelectorRange_new(out, ids.start, ids.end)) }
    }

    /// A copy of these ids, which may repeat.
    pub fn ids(ids: &[i64]) -> Result<Self> {
        // SAFETY: The ids are copied.
        unsafe { Self::new(Vec::new(), &[], |out| ffi::faiss_IDSelectorBatch_new(out, ids.len(), ids.as_ptr())) }
    }

    /// Each id `i` for which bit `i % 8` of `bitmap[i / 8]` is set, where 0 is the lowest bit.
    pub fn bitmap(bitmap: Vec<u8>) -> Result<Self> {
        let (len, bytes) = (bitmap.len(), bitmap.as_ptr());
        // SAFETY: Moving a `Vec` leaves its bytes where they are.
        unsafe { Self::new(bitmap, &[], |out| ffi::faiss_IDSelectorBitmap_new(out, len, bytes)) }
    }

    /// All other ids.
    pub fn complement(&self) -> Result<Self> {
        // SAFETY: The operand is kept.
        unsafe { Self::new(Vec::new(), &[self], |out| ffi::faiss_IDSelectorNot_new(out, self.raw())) }
    }

    /// The ids that are in both.
    pub fn intersection(&self, other: &Self) -> Result<Self> {
        // SAFETY: The operands are kept.
        unsafe {
            Self::new(Vec::new(), &[self, other], |out| ffi::faiss_IDSelectorAnd_new(out, self.raw(), other.raw()))
        }
    }

    /// The ids that are in either.
    pub fn union(&self, other: &Self) -> Result<Self> {
        // SAFETY: The operands are kept.
        unsafe {
            Self::new(Vec::new(), &[self, other], |out| ffi::faiss_IDSelectorOr_new(out, self.raw(), other.raw()))
        }
    }

    /// The ids that are in exactly one.
    pub fn symmetric_difference(&self, other: &Self) -> Result<Self> {
        // SAFETY: The operands are kept.
        unsafe {
            Self::new(Vec::new(), &[self, other], |out| ffi::faiss_IDSelectorXOr_new(out, self.raw(), other.raw()))
        }
    }

    /// Whether `id` is in the set.
    pub fn contains(&self, id: i64) -> bool {
        // SAFETY: The handle is live, as are its bitmaps.
        unsafe { ffi::faiss_IDSelector_is_member(self.raw(), id) != 0 }
    }

    /// # Safety
    /// `make` is the constructor of a kind of selector, which borrows no more than `bitmap` and `operands` hold.
    unsafe fn new<T>(bitmap: Vec<u8>, operands: &[&Self], make: impl FnOnce(*mut *mut T) -> c_int) -> Result<Self> {
        // SAFETY: Every kind is a FaissIDSelector, and is freed as one.
        let handle = unsafe { Handle::new(ffi::faiss_IDSelector_free, |out| make(out.cast())) }?;
        let operands = operands.iter().copied().cloned().collect();
        Ok(Self(Arc::new(Node { handle, _bitmap: bitmap, _operands: operands })))
    }

    pub(crate) fn raw(&self) -> *mut ffi::FaissIDSelector {
        self.0.handle.raw()
    }
}

impl fmt::Debug for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Selector").field(&self.0.handle).finish()
    }
}

/// A selector that [`Index::prepare`](crate::Index::prepare) has worked out for one index, and that stays on its
/// device. It goes on selecting the same ids when the index changes. Any other index refuses it.
#[derive(Debug)]
pub struct Filter(pub(crate) Handle<ffi::nearside_filter>);

impl Filter {
    pub(crate) fn raw(&self) -> *const ffi::nearside_filter {
        self.0.raw()
    }
}

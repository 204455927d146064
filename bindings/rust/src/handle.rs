//! Ownership of the library's objects.

use std::fmt;
use std::os::raw::c_int;
use std::ptr;

use crate::error::{check, Result};

/// The sole owner of an object, which it frees.
pub(crate) struct Handle<T> {
    raw: *mut T,
    free: unsafe extern "C" fn(*mut T),
}

// SAFETY: The library lets any thread use or free its objects. The exceptions to concurrent use are range results,
// which never leave the call that made them, and the bytes of buffers, which change only through `&mut Buffer`.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: As above.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// # Safety
    /// If `make` returns 0, it has stored a new object that `free` frees; otherwise it has stored nothing.
    pub unsafe fn new(free: unsafe extern "C" fn(*mut T), make: impl FnOnce(*mut *mut T) -> c_int) -> Result<Self> {
        let mut raw = ptr::null_mut();
        check(make(&mut raw))?;
        Ok(Self { raw, free })
    }

    pub fn raw(&self) -> *mut T {
        self.raw
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // SAFETY: Every call borrows its handles until it returns, and objects share ownership of what they use.
        unsafe { (self.free)(self.raw) }
    }
}

impl<T> fmt::Debug for Handle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Pointer::fmt(&self.raw, f)
    }
}

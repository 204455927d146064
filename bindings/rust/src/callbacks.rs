//! Runs the caller's code from inside the library. No panic leaves a callback: it ends the call, and goes on from the
//! Rust side of it. The library calls back only on the calling thread, and only until the call returns.

// Clippy 1.63 sees a fault in what `thread_local!` expands to.
#![allow(clippy::declare_interior_mutable_const)]

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::ffi::CStr;
use std::io::{self, Read, Write};
use std::ops::ControlFlow;
use std::os::raw::{c_char, c_int, c_void};
use std::panic::{self, AssertUnwindSafe};
use std::{ptr, slice};

use crate::error::{require, Error, Result};
use crate::Progress;

pub(crate) type OnProgress<'a> = Box<dyn FnMut(Progress<'_>) -> ControlFlow<()> + 'a>;

enum Failure {
    Io(io::Error),
    Panic(Box<dyn Any + Send>),
}

/// What one call may call back.
#[derive(Default)]
pub(crate) struct Callbacks<'a> {
    progress: Option<OnProgress<'a>>,
    reader: Option<&'a mut dyn Read>,
    writer: Option<&'a mut dyn Write>,
}

/// A call that is under way.
struct Frame<'a> {
    callbacks: RefCell<Callbacks<'a>>,
    failure: Cell<Option<Failure>>,
    /// The addresses of the indexes that it may hold locked, or zeros.
    indexes: [usize; 2],
    /// The call from whose callback it was made.
    outer: *const Frame<'static>,
}

thread_local! {
    /// Null, or the thread's innermost call. Faiss's callbacks have no context argument, so all find theirs here.
    static CURRENT: Cell<*const Frame<'static>> = const { Cell::new(ptr::null()) };
}

impl Drop for Frame<'_> {
    fn drop(&mut self) {
        CURRENT.with(|current| current.set(self.outer));
    }
}

impl<'a> Callbacks<'a> {
    pub fn new(progress: Option<OnProgress<'a>>) -> Self {
        Self { progress, ..Self::default() }
    }

    pub fn reading(self, reader: &'a mut dyn Read) -> Self {
        Self { reader: Some(reader), ..self }
    }

    pub fn writing(self, writer: &'a mut dyn Write) -> Self {
        Self { writer: Some(writer), ..self }
    }

    /// Runs `call`, which works on `indexes` and passes the functions of this module to the library.
    pub fn during<T>(self, indexes: [usize; 2], call: impl FnOnce() -> Result<T>) -> Result<T> {
        let callbacks = RefCell::new(self);
        let frame = Frame { callbacks, failure: Cell::new(None), indexes, outer: CURRENT.with(Cell::get) };
        CURRENT.with(|current| current.set(ptr::addr_of!(frame).cast()));
        let result = call();
        match frame.failure.take() {
            None => result,
            Some(Failure::Io(error)) => Err(Error::Io(error)),
            Some(Failure::Panic(payload)) => panic::resume_unwind(payload),
        }
    }
}

/// Refuses an index that a call further up this thread's stack holds, for which a second call would wait for ever.
pub(crate) fn not_reentered<T>(index: *mut T) -> Result<*mut T> {
    let mut next = CURRENT.with(Cell::get);
    // SAFETY: A frame unlinks itself before it goes.
    while let Some(frame) = unsafe { next.as_ref() } {
        require!(!frame.indexes.contains(&(index as usize)), "an index cannot be used from a callback of its own call");
        next = frame.outer;
    }
    Ok(index)
}

/// `None` if `body` or an earlier callback of the call has failed, or there is no such callback.
fn shielded<T>(body: impl FnOnce(&mut Callbacks<'_>) -> Option<io::Result<T>>) -> Option<T> {
    // SAFETY: A frame unlinks itself before it goes, and `body` cannot keep what it borrows from one.
    let frame = unsafe { CURRENT.with(Cell::get).as_ref() }?;
    let failure = match frame.failure.take() {
        Some(earlier) => earlier,
        None => match panic::catch_unwind(AssertUnwindSafe(|| body(&mut frame.callbacks.borrow_mut()))).transpose()? {
            Ok(Ok(value)) => return Some(value),
            Ok(Err(error)) => Failure::Io(error),
            Err(payload) => Failure::Panic(payload),
        },
    };
    frame.failure.set(Some(failure));
    None
}

pub(crate) unsafe extern "C" fn progress(_: *mut c_void, stage: *const c_char, done: i64, total: i64) -> c_int {
    let flow = shielded(|callbacks| {
        // SAFETY: The library passes a C string.
        let stage = unsafe { CStr::from_ptr(stage) }.to_string_lossy();
        let total = Some(total as u64).filter(|&total| total > 0);
        Some(Ok(callbacks.progress.as_mut()?(Progress { stage: &stage, done: done as u64, total })))
    });
    c_int::from(flow != Some(ControlFlow::Continue(())))
}

/// Reads until `bytes` are full or the input ends.
fn fill(reader: &mut dyn Read, bytes: &mut [u8]) -> io::Result<usize> {
    let mut left = &mut *bytes;
    while !left.is_empty() {
        match reader.read(left) {
            Ok(0) => break,
            Ok(count) => left = &mut left[count..],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    let missing = left.len();
    Ok(bytes.len() - missing)
}

pub(crate) unsafe extern "C" fn read(_: *mut c_void, bytes: *mut c_void, size: usize) -> i64 {
    if size == 0 {
        return 0;
    }
    // SAFETY: The library lends `size` bytes. A reader may look at them, so they are initialised first.
    let bytes = unsafe {
        ptr::write_bytes(bytes.cast::<u8>(), 0, size);
        slice::from_raw_parts_mut(bytes.cast(), size)
    };
    shielded(|callbacks| Some(fill(callbacks.reader.as_mut()?, bytes))).map_or(-1, |count| count as i64)
}

pub(crate) unsafe extern "C" fn write(_: *mut c_void, bytes: *const c_void, size: usize) -> c_int {
    if size == 0 {
        return 0;
    }
    // SAFETY: The library lends `size` bytes.
    let bytes = unsafe { slice::from_raw_parts(bytes.cast(), size) };
    shielded(|callbacks| Some(callbacks.writer.as_mut()?.write_all(bytes))).map_or(1, |()| 0)
}

pub(crate) unsafe extern "C" fn fread(bytes: *mut c_void, size: usize, count: usize) -> usize {
    // SAFETY: The library lends `count` items.
    let filled = unsafe { read(ptr::null_mut(), bytes, size * count) };
    (filled.max(0) as usize).checked_div(size).unwrap_or(0)
}

pub(crate) unsafe extern "C" fn fwrite(bytes: *const c_void, size: usize, count: usize) -> usize {
    // SAFETY: The library lends `count` items.
    match unsafe { write(ptr::null_mut(), bytes, size * count) } {
        0 => count,
        _ => 0,
    }
}

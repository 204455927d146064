//! Errors, and the conversions of arguments that can fail.

use std::ffi::{CStr, CString};
use std::fmt;
use std::io;
use std::os::raw::{c_char, c_int};

use crate::ffi;

/// What every call that can fail returns.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed, with the library's message.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// The message names the argument, its value and the limit.
    InvalidArgument(String),
    /// The host or the device had no more.
    OutOfMemory(String),
    /// The call would pass a budget of its [`Resources`](crate::Resources).
    OverBudget(String),
    /// That GPU, its driver or the GPU back end is not there.
    NoDevice(String),
    /// The GPU has failed, and this process cannot use it again.
    DeviceFault(String),
    /// A read or a write failed. The error of the caller's own reader or writer is passed on as it was.
    Io(io::Error),
    /// A file is truncated, inconsistent or no index.
    CorruptFile(String),
    /// This index, device or build cannot do that.
    Unsupported(String),
    /// A queue is full; the same call may succeed later.
    Busy(String),
    /// The call gave up at its deadline.
    DeadlinePassed(String),
    /// A defect of the library, a CUDA failure that the GPU survives, or a status that is newer than this crate.
    Internal(String),
    /// The progress callback asked for that.
    Cancelled(String),
}

impl Error {
    fn from_status(status: c_int, message: String) -> Self {
        match status {
            ffi::NEARSIDE_INVALID_ARGUMENT => Self::InvalidArgument(message),
            ffi::NEARSIDE_OUT_OF_MEMORY => Self::OutOfMemory(message),
            ffi::NEARSIDE_OVER_BUDGET => Self::OverBudget(message),
            ffi::NEARSIDE_NO_DEVICE => Self::NoDevice(message),
            ffi::NEARSIDE_DEVICE_FAULT => Self::DeviceFault(message),
            ffi::NEARSIDE_IO_ERROR => Self::Io(io::Error::new(io::ErrorKind::Other, message)),
            ffi::NEARSIDE_CORRUPT_FILE => Self::CorruptFile(message),
            ffi::NEARSIDE_UNSUPPORTED => Self::Unsupported(message),
            ffi::NEARSIDE_BUSY => Self::Busy(message),
            ffi::NEARSIDE_DEADLINE_PASSED => Self::DeadlinePassed(message),
            ffi::NEARSIDE_INTERNAL_ERROR => Self::Internal(message),
            ffi::NEARSIDE_CANCELLED => Self::Cancelled(message),
            _ => Self::Internal(format!("status {status}: {message}")),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => error.fmt(f),
            Self::InvalidArgument(message)
            | Self::OutOfMemory(message)
            | Self::OverBudget(message)
            | Self::NoDevice(message)
            | Self::DeviceFault(message)
            | Self::CorruptFile(message)
            | Self::Unsupported(message)
            | Self::Busy(message)
            | Self::DeadlinePassed(message)
            | Self::Internal(message)
            | Self::Cancelled(message) => f.write_str(message),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Io(error) => error.source(),
            _ => None,
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::Io(error) => return error,
            Error::InvalidArgument(_) => io::ErrorKind::InvalidInput,
            Error::OutOfMemory(_) | Error::OverBudget(_) => io::ErrorKind::OutOfMemory,
            Error::CorruptFile(_) => io::ErrorKind::InvalidData,
            Error::Unsupported(_) => io::ErrorKind::Unsupported,
            Error::DeadlinePassed(_) => io::ErrorKind::TimedOut,
            _ => io::ErrorKind::Other,
        };
        io::Error::new(kind, error)
    }
}

/// Returns `InvalidArgument` with the formatted message, unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::InvalidArgument(format!($($message)+)));
        }
    };
}
pub(crate) use require;

/// Takes what a call of either family has just returned, before the thread makes another.
pub(crate) fn check(code: c_int) -> Result<()> {
    if code == ffi::NEARSIDE_OK {
        return Ok(());
    }
    // SAFETY: The message is the thread's own, and is valid until it fails again.
    Err(unsafe { Error::from_status(ffi::nearside_last_status(), text(ffi::nearside_last_message())) })
}

/// # Safety
/// `string` is null or a C string.
pub(crate) unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        return String::new();
    }
    // SAFETY: By the caller.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}

pub(crate) fn c_string(name: &str, bytes: impl Into<Vec<u8>>) -> Result<CString> {
    CString::new(bytes)
        .map_err(|nul| Error::InvalidArgument(format!("{name} has a NUL at byte {}", nul.nul_position())))
}

/// A size as one of C's signed types, in which it must not wrap round.
pub(crate) fn signed<T: TryFrom<usize>>(name: &str, value: usize) -> Result<T> {
    T::try_from(value).map_err(|_| Error::InvalidArgument(format!("{name} is {value}, which is far past its limit")))
}

/// Unlike `Vec::with_capacity`, this does not abort when memory is short.
pub(crate) fn room_for<T>(count: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(count).map_err(|_| {
        Error::OutOfMemory(format!("out of host memory for {count} values of {} bytes", std::mem::size_of::<T>()))
    })?;
    Ok(values)
}

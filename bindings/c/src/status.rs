//! Status codes, the error text, and the wrapper that keeps panics from reaching C.

use std::any::Any;
use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use allocconf::{AccessError, AllocError};

use crate::strings::c_string;

/// How a call ended. Later releases may add failures, so compare with ALLOCCONF_STATUS_OK.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Status {
    /// It worked.
    Ok = 0,
    /// A pointer that is required is NULL, or a handle is all zeros.
    NullArgument = 1,
    /// The handle was destroyed, freed or never given out, or the pointer is no live buffer's.
    StaleHandle = 2,
    /// The handle is of another kind, such as a queue in place of an allocator.
    WrongHandle = 3,
    /// A number is out of range, or some text is malformed.
    InvalidArgument = 4,
    /// A string is not UTF-8.
    InvalidUtf8 = 5,
    /// The settings have errors. The error text shows them, and the diagnostics list them.
    InvalidSettings = 6,
    /// No setting has this key.
    UnknownKey = 7,
    /// The setting has another type.
    WrongType = 8,
    /// The setting is `none`, which means "no limit" or "not set".
    NoValue = 9,
    /// The device could not be opened.
    DeviceError = 10,
    /// This platform, device, queue or buffer cannot do that.
    Unsupported = 11,
    /// No free range fits, and no heap could be made. The error text has the cause and the figures.
    OutOfMemory = 12,
    /// The request is larger than the device's largest buffer.
    BufferTooLarge = 13,
    /// The GPU has not yet passed a fence.
    FencePending = 14,
    /// The bytes do not lie inside the buffer, or the index is past the end of the list.
    OutOfBounds = 15,
    /// A bug in allocconf stopped the call. Its message also goes to standard error.
    InternalError = 16,
    /// The GPU's work failed, so the bytes that it was to write were never computed.
    WorkFailed = 17,
}

/// A status other than `Ok`, and its message.
pub(crate) struct Failure {
    status: Status,
    message: String,
}

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

impl Status {
    #[cold]
    pub(crate) fn error(self, message: impl ToString) -> Failure {
        Failure {
            status: self,
            message: message.to_string(),
        }
    }
}

impl From<AllocError> for Failure {
    fn from(error: AllocError) -> Self {
        let status = match error {
            AllocError::OutOfMemory(_) => Status::OutOfMemory,
            AllocError::BufferTooLarge { .. } => Status::BufferTooLarge,
            _ => Status::Unsupported,
        };
        status.error(error)
    }
}

impl From<AccessError> for Failure {
    fn from(error: AccessError) -> Self {
        let status = match error {
            AccessError::FencePending => Status::FencePending,
            AccessError::WorkFailed => Status::WorkFailed,
            AccessError::OutOfBounds { .. } => Status::OutOfBounds,
            _ => Status::Unsupported,
        };
        status.error(error)
    }
}

/// The room for the error text, with its NUL.
const ERROR_BYTES: usize = 4096;

// A plain array has no destructor, so it is still there for the runtime's own destructors.
thread_local!(static LAST_ERROR: [Cell<u8>; ERROR_BYTES] = const { [const { Cell::new(0) }; ERROR_BYTES] });

/// Runs the body of an exported function.
#[inline]
pub(crate) fn boundary(body: impl FnOnce() -> Result) -> Status {
    // The tables and the allocator are consistent wherever code under their locks can panic.
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => Status::Ok,
        Ok(Err(failure)) => record(failure),
        Err(payload) => record(panicked(&*payload)),
    }
}

fn panicked(payload: &(dyn Any + Send)) -> Failure {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    let message = formatted.or_else(|| payload.downcast_ref().copied());
    let message = message.unwrap_or("no message");
    Status::InternalError.error(format!("a bug in allocconf: {message}"))
}

#[cold]
fn record(failure: Failure) -> Status {
    const CUT: &str = "...";
    let mut text = c_string(&failure.message).into_string().unwrap_or_default();
    if text.len() >= ERROR_BYTES {
        text.truncate(text.floor_char_boundary(ERROR_BYTES - 1 - CUT.len()));
        text.push_str(CUT);
    }
    let bytes = text.bytes().chain([0]);
    LAST_ERROR.with(|cells| {
        cells
            .iter()
            .zip(bytes)
            .for_each(|(cell, byte)| cell.set(byte))
    });
    failure.status
}

/// Rises with each release that adds to this header. Nothing is ever removed or changed.
pub const ALLOCCONF_INTERFACE_VERSION: u32 = 2;

/// The library's release, such as "0.1.0". The string is static.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The ALLOCCONF_INTERFACE_VERSION that the library was built with. It has all that your header
/// declares if this is no lower than your header's.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_interface_version() -> u32 {
    ALLOCCONF_INTERFACE_VERSION
}

/// Why this thread's last failed call failed, or "" if none has. It is never NULL.
///
/// The pointer is valid until this thread has ended, so in static and thread-local destructors too,
/// but the next failure on this thread overwrites the text. That is for people: its words may change,
/// and past 4095 bytes it is cut and ends in "...".
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_last_error() -> *const c_char {
    LAST_ERROR.with(|cells| cells.as_ptr().cast())
}

/// A status as C passes it, which may be any number.
pub type StatusNumber = u32;

/// The name of a status, such as "ALLOCCONF_STATUS_OK", or "unknown status". The string is static.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_status_name(status: StatusNumber) -> *const c_char {
    const NAMES: &[&CStr] = &[
        c"ALLOCCONF_STATUS_OK",
        c"ALLOCCONF_STATUS_NULL_ARGUMENT",
        c"ALLOCCONF_STATUS_STALE_HANDLE",
        c"ALLOCCONF_STATUS_WRONG_HANDLE",
        c"ALLOCCONF_STATUS_INVALID_ARGUMENT",
        c"ALLOCCONF_STATUS_INVALID_UTF8",
        c"ALLOCCONF_STATUS_INVALID_SETTINGS",
        c"ALLOCCONF_STATUS_UNKNOWN_KEY",
        c"ALLOCCONF_STATUS_WRONG_TYPE",
        c"ALLOCCONF_STATUS_NO_VALUE",
        c"ALLOCCONF_STATUS_DEVICE_ERROR",
        c"ALLOCCONF_STATUS_UNSUPPORTED",
        c"ALLOCCONF_STATUS_OUT_OF_MEMORY",
        c"ALLOCCONF_STATUS_BUFFER_TOO_LARGE",
        c"ALLOCCONF_STATUS_FENCE_PENDING",
        c"ALLOCCONF_STATUS_OUT_OF_BOUNDS",
        c"ALLOCCONF_STATUS_INTERNAL_ERROR",
        c"ALLOCCONF_STATUS_WORK_FAILED",
    ];
    let name = NAMES.get(status as usize).copied();
    name.unwrap_or(c"unknown status").as_ptr()
}

//! How a call ends, and the boundary that no panic crosses.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use allocconf::{AccessError, AllocError};

use crate::text::c_string;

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
}

/// A status other than `Ok`, and the words for it.
pub(crate) struct Failure {
    status: Status,
    message: String,
}

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

impl Status {
    #[cold]
    pub(crate) fn because(self, message: impl ToString) -> Failure {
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
        status.because(error)
    }
}

impl From<AccessError> for Failure {
    fn from(error: AccessError) -> Self {
        let status = match error {
            AccessError::FencePending => Status::FencePending,
            AccessError::OutOfBounds { .. } => Status::OutOfBounds,
            _ => Status::Unsupported,
        };
        status.because(error)
    }
}

thread_local!(static LAST_ERROR: RefCell<CString> = RefCell::default());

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
    Status::InternalError.because(format!("a bug in allocconf: {message}"))
}

#[cold]
fn record(failure: Failure) -> Status {
    // A deleter may run while its thread ends, and then there is nowhere to keep the text.
    let _ = LAST_ERROR.try_with(|text| text.replace(c_string(&failure.message)));
    failure.status
}

/// Rises with each release that adds to this header. Nothing is ever removed or changed.
pub const ALLOCCONF_INTERFACE_VERSION: u32 = 1;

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
/// The string lasts until the next failure on this thread. It is for people, and its words may change.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_last_error() -> *const c_char {
    let text = LAST_ERROR.try_with(|text| text.borrow().as_ptr());
    text.unwrap_or(c"".as_ptr())
}

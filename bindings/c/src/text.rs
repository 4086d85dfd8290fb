//! String arguments.

use std::ffi::{CStr, OsString, c_char};
use std::marker::PhantomData;

use crate::argument::null;
use crate::status::{Result, Status};

/// A `const char *` that is null, or a terminated string that lasts for `'a`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct InStr<'a>(*const c_char, PhantomData<&'a CStr>);

impl<'a> InStr<'a> {
    pub(crate) const NULL: Self = Self(std::ptr::null(), PhantomData);

    pub(crate) fn get(self) -> Option<&'a CStr> {
        // SAFETY: Rust makes one only from a `&'a CStr`, and the header asks the same of C.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) })
    }

    /// The text of the argument called `name`.
    pub(crate) fn read(self, name: &str) -> Result<&'a str> {
        utf8(self.bytes(name)?, name)
    }

    pub(crate) fn bytes(self, name: &str) -> Result<&'a [u8]> {
        self.get().map(CStr::to_bytes).ok_or_else(|| null(name))
    }
}

impl<'a> From<&'a CStr> for InStr<'a> {
    fn from(text: &'a CStr) -> Self {
        Self(text.as_ptr(), PhantomData)
    }
}

fn utf8<'a>(bytes: &'a [u8], name: &str) -> Result<&'a str> {
    str::from_utf8(bytes).map_err(|error| {
        let at = error.valid_up_to();
        Status::InvalidUtf8.error(format!("`{name}` is not UTF-8 at byte {at}"))
    })
}

/// A path or a variable, which on Unix may be any bytes.
#[cfg(unix)]
pub(crate) fn os_string(bytes: &[u8], _name: &str) -> Result<OsString> {
    Ok(std::os::unix::ffi::OsStringExt::from_vec(bytes.to_vec()))
}

#[cfg(not(unix))]
pub(crate) fn os_string(bytes: &[u8], name: &str) -> Result<OsString> {
    utf8(bytes, name).map(OsString::from)
}

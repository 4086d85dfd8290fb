//! Strings on their way in from C, and out to it.

use std::ffi::{CStr, CString, OsString, c_char};
use std::marker::PhantomData;
use std::ptr;

use crate::argument::null;
use crate::status::{Result, Status};

/// A `const char *` that is null, or a terminated string that lasts for `'a`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text<'a>(*const c_char, PhantomData<&'a CStr>);

impl<'a> Text<'a> {
    #[cfg(test)]
    pub(crate) const NULL: Self = Self(ptr::null(), PhantomData);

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

impl<'a> From<&'a CStr> for Text<'a> {
    fn from(text: &'a CStr) -> Self {
        Self(text.as_ptr(), PhantomData)
    }
}

fn utf8<'a>(bytes: &'a [u8], name: &str) -> Result<&'a str> {
    str::from_utf8(bytes).map_err(|error| {
        let at = error.valid_up_to();
        Status::InvalidUtf8.because(format!("`{name}` is not UTF-8 at byte {at}"))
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

/// `text` with its NULs, which would cut it short, written as diagnostics write them.
pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', r"\u{0}")).unwrap_or_default()
}

/// Owns the strings of the structs that are lent to C, and is stored beside them.
#[derive(Default)]
pub(crate) struct Strings(Vec<Vec<u8>>);

impl Strings {
    /// A copy that stays where it is while `self` lives. It is for C to read, so unlike a
    /// [`Text`] it carries no lifetime.
    pub(crate) fn keep(&mut self, text: &str) -> Lent {
        let copy = c_string(text).into_bytes_with_nul();
        let start = Lent(copy.as_ptr().cast());
        self.0.push(copy);
        start
    }
}

/// A `const char *` into memory that a handle owns. The library never reads through it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Lent(pub(crate) *const c_char);

// SAFETY: only C reads through it, and what it points at never changes.
unsafe impl Send for Lent {}
// SAFETY: as above.
unsafe impl Sync for Lent {}

impl Lent {
    pub(crate) const NULL: Self = Self(ptr::null());
}

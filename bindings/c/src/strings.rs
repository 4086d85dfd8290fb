//! Strings that the library returns to C.

use std::ffi::{CString, c_char};
use std::ptr;

/// Converts `text` for C, escaping each NUL as diagnostics do.
pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', r"\u{0}")).unwrap_or_default()
}

/// Owns the strings of the structs that C borrows, and is stored beside them.
#[derive(Default)]
pub(crate) struct StringPool(Vec<Vec<u8>>);

impl StringPool {
    /// A copy that stays where it is while `self` lives. It is for C to read, so unlike a
    /// [`InStr`] it carries no lifetime.
    pub(crate) fn add(&mut self, text: &str) -> OutStr {
        let copy = c_string(text).into_bytes_with_nul();
        let start = OutStr(copy.as_ptr().cast());
        self.0.push(copy);
        start
    }
}

/// A `const char *` into memory that a handle owns. The library never reads through it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct OutStr(pub(crate) *const c_char);

// SAFETY: only C reads through it, and what it points at never changes.
unsafe impl Send for OutStr {}
// SAFETY: as above.
unsafe impl Sync for OutStr {}

impl OutStr {
    pub(crate) const NULL: Self = Self(ptr::null());
}

//! Declares flags, reads sources and layers their values. Nothing here knows an allocator.

pub(crate) mod flag;
pub(crate) mod resolve;
pub(crate) mod source;

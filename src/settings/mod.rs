//! Declares flags, reads sources and layers their values. Nothing here knows an allocator.

pub(crate) mod declarations;
pub(crate) mod flag;
mod look_alike;
pub(crate) mod resolve;
pub(crate) mod source;

/// How deeply anything in any input may nest: tables, lists, blocks, and scripts inside scripts.
pub(crate) const MAX_NESTING: usize = 64;

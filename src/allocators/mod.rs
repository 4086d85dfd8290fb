//! The shipped config, and the allocators that are built from it.

pub(crate) mod config;
pub mod cpu;
pub mod device;
pub(crate) mod heap;
mod range;
pub(crate) mod stats;

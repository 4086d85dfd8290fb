//! Helpers that several test binaries share.
#![allow(dead_code, unreachable_pub, reason = "each binary uses some of them")]

#[cfg(feature = "cli")]
pub mod binary;
pub mod cases;
mod generated;

#[allow(unused_imports, reason = "each binary uses some of them")]
pub use generated::{assert_generated, project_file};

//! Helpers that several test binaries share.
#![allow(dead_code, unreachable_pub, reason = "each binary uses some of them")]

#[cfg(feature = "cli")]
pub mod binary;
pub mod cases;
pub mod traces;

use std::path::{Path, PathBuf};

use proptest::test_runner::{Config, RngSeed};
use snapbox::data::{Data, DataFormat};

pub fn project_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Asserts that a committed file is current, or rewrites it under `SNAPSHOTS=overwrite`.
#[track_caller]
pub fn assert_generated(path: &str, current: &str) {
    let committed = Data::read_from(&project_file(path), Some(DataFormat::Text));
    snapbox::assert_data_eq!(current, committed.raw());
}

/// Settings for a property test that tries the same inputs in every run.
pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 1000,
        ..Config::default()
    }
}

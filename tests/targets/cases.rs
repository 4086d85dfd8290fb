//! The case files, whose results were measured on the runtimes or read from their sources.

use crate::support::cases::{self, Case};

const SETS: [&str; 8] = [
    "pytorch-cuda",
    "pytorch-cuda-slips",
    "pytorch-read",
    "tensorflow",
    "jax",
    "no-target",
    "field",
    "releases",
];

/// The cases of a set that check an environment, and no file.
fn load(set: &str) -> Vec<Case> {
    let mut cases = cases::load(set);
    cases.retain(|case| case.file.is_none());
    cases
}

#[test]
fn every_case_passes() {
    for set in SETS {
        cases::assert_all_pass(&load(set));
    }
}

#[cfg(feature = "scan")]
#[test]
fn every_project_case_passes() {
    cases::assert_all_pass(&cases::load("projects"));
}

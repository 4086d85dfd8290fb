//! Checks that released names still exist, and that stored files still open.
#![cfg(feature = "scan")]

#[path = "../support/mod.rs"]
mod support;

mod promises;
mod stored;

//! What a release promised, and what its users stored, against today's code.
#![cfg(feature = "scan")]

#[path = "../support/mod.rs"]
mod support;

mod promises;
mod stored;

//! `check`, `show` and `replay` for the runtimes that people run today.
#![cfg(feature = "cli")]

mod cases;
mod detection;
mod output;
mod releases;
mod rules;
#[path = "../support/mod.rs"]
mod support;

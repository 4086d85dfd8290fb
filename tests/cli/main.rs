//! The command line, as a user runs it.
#![cfg(feature = "cli")]

#[path = "../support/mod.rs"]
mod support;

mod commands;
mod generated;
mod terminal;

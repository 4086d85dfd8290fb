//! The C interface of allocconf. `docs/c.md` is its manual.
//!
//! The doc comments of public items become `include/allocconf.h`, so they are written for a C
//! reader. Arguments come in types that say what the header promises of them, such as
//! `Option<&mut MaybeUninit<T>>` for an output, which leaves few `unsafe` blocks.
#![allow(
    clippy::missing_safety_doc,
    reason = "the header's opening comment states the rules for pointers"
)]

#[cfg(panic = "abort")]
compile_error!("the C interface turns panics into an error code, which needs `panic = \"unwind\"`");

// The header lists the functions in this order, which the blank lines keep from rustfmt.
mod status;

mod sources;

mod config;

mod getters;

mod registry;

mod diagnostics;

mod allocator;

mod stats;

mod residency;

mod queue;

mod buffer;

mod access;

mod callback;

mod host;

mod argument;
mod metal;
mod setting;
mod strings;
mod table;
#[cfg(test)]
mod tests;
mod text;

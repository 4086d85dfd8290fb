//! Typed allocator settings, and a Metal heap allocator built from them.
//!
//! A setting is declared once, every value remembers where it came from, and nothing is clamped,
//! rounded or ignored without saying so.
//!
//! - [`Config`] resolves the shipped [`flags`] from [`Sources`]: TOML, variables, arguments and figment providers.
//! - [`define_flags!`] declares a runtime's own flags, which a [`Registry`] resolves into a [`Snapshot`].
//!   [`Declarations`] reads the same from a file.
//! - [`HeapAllocator`] hands out GPU [`Buffer`]s from a [`device`], and [`cpu`] has the allocators of host memory.
//! - Every mistake is a [`Diagnostic`]: data with a stable [`Code`], rendered as rustc would.

mod allocators;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod diagnostic;
#[cfg(feature = "cli")]
mod explain;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod internals;
#[cfg(feature = "cli")]
mod runtimes;
#[cfg(feature = "scan")]
mod scan;
mod settings;
#[doc(hidden)]
pub mod sync;
#[cfg(feature = "replay")]
mod tuning;

pub use allocators::config::{Config, Declarations, HeapLimits};
pub use allocators::heap::{
    AccessError, AllocError, Buffer, HeapAllocator, InitError, OutOfMemory, OutOfMemoryCause,
    Placement, Pressure, Request,
};
pub use allocators::stats::{DumpError, MemoryStats};
pub use allocators::{cpu, device};
pub use diagnostic::{Code, Diagnostic, Diagnostics, Edit, Fix, Location, Severity};
#[doc(hidden)]
pub use settings::flag::private as __private;
pub use settings::flag::{
    Bound, ByteSize, Flag, FlagInfo, FlagSpec, FlagValue, Group, GroupSpec, Kind, Layer, Mask,
    Registry, Rules, ScopedOverride, Setting, Value, ValueError,
};
pub use settings::resolve::Snapshot;
pub use settings::source::{Arguments, Environment, Sources};
#[cfg(feature = "replay")]
pub use tuning::{replay, trace};

/// The shipped flags, one module for each table of `allocconf.toml`.
pub mod flags {
    pub use crate::allocators::config::{cpu, lazy, mps};
}

/// Runs the Rust examples of the manual as tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/allocator.md")]
    struct Allocator;
    #[cfg(feature = "clap")]
    #[doc = include_str!("../docs/arguments.md")]
    struct Arguments;
    #[doc = include_str!("../docs/cpu.md")]
    struct Cpu;
    #[doc = include_str!("../docs/declarations.md")]
    struct Declarations;
    #[doc = include_str!("../docs/flags.md")]
    struct Flags;
    #[doc = include_str!("../docs/host.md")]
    struct Host;
    #[doc = include_str!("../docs/ranges.md")]
    struct Ranges;
    #[doc = include_str!("../docs/statistics.md")]
    struct Statistics;
}

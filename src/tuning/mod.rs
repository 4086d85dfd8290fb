//! Records, reads and replays allocation traces, searches for better settings, and plots the result.

#[cfg(feature = "cli")]
pub(crate) mod answer;
#[cfg(feature = "cli")]
pub(crate) mod model;
#[cfg(feature = "cli")]
pub(crate) mod plot;
#[cfg(feature = "cli")]
pub(crate) mod record;
pub mod replay;
pub mod trace;
#[cfg(feature = "cli")]
pub(crate) mod tune;

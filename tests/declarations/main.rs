//! Flags that are declared as data, and a runtime's own names for the shipped ones.

#[path = "../support/mod.rs"]
mod support;

#[cfg(feature = "scan")]
mod command;
mod errors;
mod own_names;
mod round_trip;

use allocconf::{Declarations, Diagnostics, Registry};

fn read(text: &str) -> Result<Registry, Diagnostics> {
    Declarations::new().toml_text("flags.toml", text).registry()
}

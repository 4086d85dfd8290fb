//! `--declarations`.

use std::path::PathBuf;

use super::outcome::Failure;
use crate::allocators::config::Declarations;
use crate::runtimes;

/// A command that can be told about a runtime's own flags.
#[derive(clap::Args)]
pub(super) struct WithDeclarations<T: clap::Args> {
    #[command(flatten)]
    command: T,

    /// A file that declares your runtime's own flags (repeatable)
    #[arg(long, value_name = "FILE", help_heading = "Settings")]
    declarations: Vec<PathBuf>,
}

impl<T: clap::Args> WithDeclarations<T> {
    /// Makes the declared flags known, and gives the command.
    pub(super) fn load(self) -> Result<T, Failure> {
        if !self.declarations.is_empty() {
            let files = (self.declarations.iter()).fold(Declarations::new(), Declarations::file);
            let registry = files.registry().map_err(Failure::Input)?;
            runtimes::declare(&registry).map_err(Failure::message)?;
        }
        Ok(self.command)
    }
}

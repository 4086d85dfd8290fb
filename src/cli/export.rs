//! `allocconf export`.

use std::collections::BTreeMap;

use serde::Serialize;

use super::console::{Console, Format};
use super::options::{SettingsOptions, TargetOption};
use super::outcome::{Outcome, Status};
use crate::diagnostic::{Diagnostics, Severity};
use crate::runtimes::export::{self, Destination, Shell};
use crate::settings::source::Environment;

#[derive(clap::Args)]
#[command(after_help = "Example: eval \"$(allocconf export --target pytorch-cuda)\"")]
pub(super) struct Export {
    #[command(flatten)]
    target: TargetOption,

    /// The syntax of the lines; sh is also for bash and zsh
    #[arg(long, value_enum, default_value_t)]
    shell: Shell,

    #[command(flatten)]
    settings: SettingsOptions,
}

/// The output of `allocconf export --format json`.
#[derive(Serialize, schemars::JsonSchema)]
pub(super) struct ExportReport<'a> {
    /// The runtime that reads the variables.
    target: String,
    /// The variables to set. Empty if any diagnostic is an error.
    env: BTreeMap<&'a str, &'a str>,
    /// The variables that are set now, and that these supersede.
    unset: &'a [&'a str],
    diagnostics: &'a Diagnostics,
}

impl Export {
    pub(super) fn run(self, environment: Environment, console: &mut Console) -> Outcome {
        let (target, device) = (self.target.or_default(), self.settings.open_device()?);
        let sources = self.settings.sources(environment)?;
        let named = self.target.target.as_ref();
        let mut export = export::Export::new(&sources, named, device.info(), Destination::Text);
        if console.format == Format::Json {
            let set = export.changes.set.iter();
            console.json(&ExportReport {
                target: target.to_string(),
                env: set.map(|(name, value)| (*name, value.as_str())).collect(),
                unset: &export.changes.unset,
                diagnostics: &export.diagnostics,
            });
        } else {
            let lines = export.lines(self.shell);
            console.diagnostics_to_stderr(&export.diagnostics);
            if lines.is_empty() && export.diagnostics.is_empty() {
                console.stderr_line(match export.has_settings {
                    true => {
                        format!("No variable is needed: what is set is the default of `{target}`.")
                    }
                    false => {
                        format!("Nothing is set for `{target}`. `--target` chooses the runtime.")
                    }
                });
            }
            lines.iter().for_each(|line| console.line(line));
        }
        Ok(Status::of(&export.diagnostics, Severity::Error))
    }
}

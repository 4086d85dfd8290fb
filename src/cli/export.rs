//! `allocconf export`.

use std::collections::BTreeMap;

use serde::Serialize;

use super::console::{Console, Format};
use super::options::{SettingsOptions, TargetOption};
use super::outcome::{Outcome, Status};
use crate::diagnostic::{Diagnostics, Severity};
use crate::runtimes::Evidence;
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
    /// Where the target's release was detected, if it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    detected: Option<Evidence>,
    /// The variables to set. Empty if any diagnostic is an error.
    env: BTreeMap<&'a str, &'a str>,
    /// The variables that are set now, and that these supersede.
    unset: &'a [&'a str],
    diagnostics: &'a Diagnostics,
}

impl Export {
    pub(super) fn run(self, environment: Environment, console: &mut Console) -> Outcome {
        let (named, detected) = self.target.detect(&self.settings, &environment);
        let (target, device) = (named.unwrap_or_default(), self.settings.open_device()?);
        let sources = self.settings.sources(environment)?;
        let mut export =
            export::Export::new(&sources, named.as_ref(), device.info(), Destination::Text);
        if console.format == Format::Json {
            let set = export.changes.set.iter();
            console.json(&ExportReport {
                target: target.to_string(),
                detected,
                env: set.map(|(name, value)| (*name, value.as_str())).collect(),
                unset: &export.changes.unset,
                diagnostics: &export.diagnostics,
            });
        } else {
            detected.inspect(|it| console.stderr_line(format!("Detected {it}.")));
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

//! `allocconf check`.

use std::path::PathBuf;

use serde::Serialize;

use super::console::{BAD, Console, Format, GOOD};
use super::options::SettingsOptions;
use super::outcome::{Failure, Outcome, Status};
use super::show::print_survey;
use super::table::counted;
use crate::diagnostic::similar::similar;
use crate::diagnostic::text::listed;
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Severity};
use crate::runtimes::Target;
use crate::runtimes::check::{Checked, check};
use crate::settings::source::Environment;

#[derive(clap::Args)]
pub(super) struct Check {
    /// Files and folders to look for settings in, instead of the environment
    #[arg(value_name = "PATH")]
    pub(super) paths: Vec<PathBuf>,

    /// The runtime that will read the settings: allocconf, pytorch-mps, pytorch-cuda, tensorflow or
    /// jax, and optionally its release, as in pytorch-cuda@2.6 [default: each that reads something that is set]
    #[arg(long, value_name = "NAME[@VERSION]")]
    pub(super) target: Option<Target>,

    /// Fail on warnings too
    #[arg(long)]
    strict: bool,

    /// Do not report findings with this code (repeatable)
    #[arg(long, value_name = "CODE", value_delimiter = ',', value_parser = code)]
    pub(super) allow: Vec<Code>,

    #[command(flatten)]
    pub(super) settings: SettingsOptions,
}

/// The output of `allocconf check --format json`.
#[derive(Serialize, schemars::JsonSchema)]
pub(super) struct CheckReport<'a> {
    pub(super) diagnostics: &'a Diagnostics,
    /// How many files were read. Absent when the environment is checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) files: Option<usize>,
}

impl Check {
    pub(super) fn run(self, environment: Environment, console: &mut Console) -> Outcome {
        if !self.paths.is_empty() {
            return super::check_files::run(&self, console);
        }
        let device = self.settings.open_device()?;
        let target = self.target.as_ref();
        let sources = self.settings.read(environment);
        let Checked {
            survey,
            diagnostics,
        } = check(&sources, self.settings.is_given(), target, &device).map_err(Failure::Input)?;
        let is_reported = |finding: &Diagnostic| !self.allow.contains(&finding.code());
        let diagnostics = &diagnostics.into_iter().filter(is_reported).collect();
        let status = self.status(diagnostics);
        if console.format == Format::Json {
            console.json(&CheckReport {
                diagnostics,
                files: None,
            });
            return Ok(status);
        }
        console.diagnostics(diagnostics);
        // Beside an error, the values would only push it off the screen. `show` has them.
        if !diagnostics.has_errors() {
            print_survey(console, &survey, target, device.info());
        }
        if target.is_none() {
            console.line(survey.scope());
        }
        print_verdict(console, diagnostics, status);
        Ok(status)
    }

    pub(super) fn status(&self, diagnostics: &Diagnostics) -> Status {
        let threshold = if self.strict {
            Severity::Warning
        } else {
            Severity::Error
        };
        Status::of(diagnostics, threshold)
    }
}

fn code(name: &str) -> Result<Code, String> {
    let names = Code::ALL.iter().map(|code| code.name());
    Code::ALL
        .iter()
        .copied()
        .find(|code| code.name() == name)
        .ok_or_else(|| match &similar(name, names.clone())[..] {
            [] => format!("the codes are {}", listed(names, "and")),
            meant => format!("did you mean {}?", listed(meant, "or")),
        })
}

pub(super) fn print_verdict(console: &mut Console, diagnostics: &Diagnostics, status: Status) {
    let counts = [Severity::Error, Severity::Warning]
        .map(|severity| (diagnostics.count(severity), severity.to_string()));
    let counts: Vec<String> = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, noun)| counted(*count, noun))
        .collect();
    let found = if counts.is_empty() {
        "no errors or warnings".to_owned()
    } else {
        counts.join(" and ")
    };
    let (style, verdict) = if status == Status::Fine {
        (GOOD, "ok")
    } else {
        (BAD, "failed")
    };
    console.line(format_args!("{style}{verdict}{style:#}: {found}"));
}

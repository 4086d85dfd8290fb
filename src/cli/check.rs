//! `allocconf check`.

use std::path::PathBuf;

use serde::Serialize;

use super::console::{BAD, Console, Format, GOOD};
use super::options::{SettingsOptions, target_help};
use super::outcome::{Failure, Outcome, Status};
use super::show::print_changed;
use super::table::counted;
use crate::diagnostic::similar::similar;
use crate::diagnostic::text::listed;
use crate::diagnostic::{Code, Diagnostics, Severity};
use crate::runtimes::Target;
use crate::runtimes::check::check;
use crate::settings::source::Environment;

#[derive(clap::Args)]
pub(super) struct Check {
    /// Files and folders to look for settings in, instead of the environment
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,

    #[arg(long, value_name = "NAME[@VERSION]", help = target_help("each that reads something that is set"))]
    target: Option<Target>,

    /// Fail on warnings too
    #[arg(long)]
    strict: bool,

    /// Do not report diagnostics with this code (repeatable)
    #[arg(long, value_name = "CODE", value_delimiter = ',', value_parser = code)]
    allow: Vec<Code>,

    #[command(flatten)]
    settings: SettingsOptions,
}

/// The output of `allocconf check --format json`.
#[derive(Serialize, schemars::JsonSchema)]
pub(super) struct CheckReport<'a> {
    diagnostics: &'a Diagnostics,
    /// How many files were read. Absent when the environment is checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    files: Option<usize>,
}

impl Check {
    pub(super) fn run(self, environment: Environment, console: &mut Console) -> Outcome {
        if !self.paths.is_empty() {
            return self.check_files(console);
        }
        let device = self.settings.open_device()?;
        let target = self.target.as_ref();
        let sources = self.settings.read(environment);
        let checked = check(&sources, self.settings.delivery(), target, &device);
        let checked = checked.map_err(Failure::Input)?;
        let all = checked.diagnostics.iter().cloned();
        let diagnostics = &all.filter(|it| !self.allow.contains(&it.code())).collect();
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
            for resolved in checked.runtimes.iter().filter(|resolved| resolved.starts) {
                print_changed(console, resolved, target.is_some(), device.info());
            }
        }
        if target.is_none() {
            console.line(checked.scope());
        }
        print_summary(console, diagnostics, status);
        Ok(status)
    }

    /// `allocconf check PATH...`.
    #[cfg(feature = "scan")]
    fn check_files(&self, console: &mut Console) -> Outcome {
        if self.settings.delivery() == crate::runtimes::Delivery::Exported {
            return Err(Failure::message(
                "`--config` and `--set` go with the environment, not with files; name a config file as a PATH",
            ));
        }
        let device = self.settings.open_device()?;
        let scan = crate::scan::ScanOptions {
            target: self.target.as_ref(),
            device: device.info(),
            allowed: &self.allow,
        };
        let report = scan.run(&self.paths);
        let mut all = report.diagnostics.clone();
        all.extend(report.failures.iter().cloned());
        let status = if report.failures.is_empty() {
            self.status(&all)
        } else {
            console.stderr_line(report.failures.render(true));
            Status::Unusable
        };
        if console.format == Format::Json {
            console.json(&CheckReport {
                diagnostics: &all,
                files: Some(report.files),
            });
            return Ok(status);
        }
        console.diagnostics(if console.annotates {
            &all
        } else {
            &report.diagnostics
        });
        if report.files > 0 || report.failures.is_empty() {
            console.line(format_args!(
                "Read {}, {} with allocator settings",
                counted(report.files, "file"),
                report.files_with_settings
            ));
            print_summary(console, &all, status);
        }
        Ok(status)
    }

    #[cfg(not(feature = "scan"))]
    fn check_files(&self, _: &mut Console) -> Outcome {
        Err(Failure::message(
            "this build cannot check files, since it was made without the `scan` feature; leave out PATH to check the environment, or pass `--config FILE`",
        ))
    }

    fn status(&self, diagnostics: &Diagnostics) -> Status {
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

fn print_summary(console: &mut Console, diagnostics: &Diagnostics, status: Status) {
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
    let (style, word) = if status == Status::Fine {
        (GOOD, "ok")
    } else {
        (BAD, "failed")
    };
    console.line(format_args!("{style}{word}{style:#}: {found}"));
}

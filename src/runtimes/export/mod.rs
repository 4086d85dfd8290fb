//! Writes settings as the variables that a runtime reads.

mod own;
mod shell;

pub(crate) use own::NOT_FOR_STOCK_PYTORCH;
pub(crate) use shell::Shell;

use crate::allocators::device::DeviceInfo;
use crate::diagnostic::text::quoted;
use crate::diagnostic::{Code, Diagnostic, Diagnostics};
use crate::runtimes::{Target, Variables};
use crate::settings::source::Sources;

/// Where the variables go.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Destination {
    /// Into text, which may be used on another machine.
    Text,
    /// To a process on this machine, which can be told where the config file is.
    Process,
}

/// The changes to the environment that hand some sources to a runtime.
pub(crate) struct Export {
    /// Empty if any finding is an error.
    pub(crate) variables: Variables,
    pub(crate) diagnostics: Diagnostics,
    /// Whether a setting was given, be it one that needs no variable.
    pub(crate) has_settings: bool,
}

impl Export {
    /// `sources` holds the environment that the changes are for. Nothing else is read.
    ///
    /// With no `target` it is our own, but the user may have meant another, and is told so.
    pub(crate) fn new(
        sources: &Sources,
        target: Option<&Target>,
        device: &DeviceInfo,
        destination: Destination,
    ) -> Self {
        let mut export = match target.and_then(|target| target.merged(sources, device)) {
            Some(merged) => Self {
                has_settings: merged.has_settings(),
                variables: merged.variables,
                diagnostics: merged.forecast.diagnostics,
            },
            None => own::export(sources, device, destination),
        };
        if export.diagnostics.has_errors() {
            export.variables = Variables::default();
        } else if target.is_none() {
            own::mind_other_runtimes(&mut export, sources, destination);
        }
        export
    }

    /// The changes as lines of `shell`. What it cannot do joins the findings, and an error leaves no lines.
    pub(crate) fn lines(&mut self, shell: Shell) -> Vec<String> {
        let mut lines = Vec::new();
        for &name in &self.variables.unset {
            match shell.removal(name) {
                Some(line) => lines.push(line),
                None => self.diagnostics.push(cannot_unset(name, shell)),
            }
        }
        for (name, value) in &self.variables.set {
            match shell.assignment(name, value) {
                Ok(line) => lines.push(line),
                Err(reason) => self.diagnostics.push(
                    Diagnostic::error(Code::CannotExpress, reason)
                        .with_help("change the value, or start the program with `allocconf run`"),
                ),
            }
        }
        if self.diagnostics.has_errors() {
            self.variables = Variables::default();
            lines.clear();
        }
        lines
    }
}

fn cannot_unset(name: &str, shell: Shell) -> Diagnostic {
    let message = format!(
        "{} is superseded, but {} cannot unset it",
        quoted(name),
        shell.title()
    );
    Diagnostic::warning(Code::CannotExpress, message).with_help(
        "remove it from wherever it is set, since it may hide these settings or clash with them",
    )
}

//! Writes settings as the variables that a runtime reads.

mod shell;

pub use shell::Shell;

use super::{Delivery, EnvChanges, Target, allocconf};
use crate::allocators::device::DeviceInfo;
use crate::diagnostic::text::quoted;
use crate::diagnostic::{Code, Diagnostic, Diagnostics};
use crate::settings::source::Sources;

/// Where the variables go.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Destination {
    /// Into text, which may be used on another machine.
    Text,
    /// To a process on this machine, which can be told where the config file is.
    Process,
}

/// The changes to the environment that hand some sources to a runtime.
pub struct Export {
    /// Empty if any diagnostic is an error.
    pub changes: EnvChanges,
    /// What is wrong with the sources, and what the variables cannot express.
    pub diagnostics: Diagnostics,
    /// Whether a setting was given, even one that needs no variable.
    pub(crate) has_settings: bool,
}

impl Export {
    /// `sources` holds the environment that the changes are for. Nothing else is read.
    ///
    /// With no `target` it is our own, but the user may have meant another, and is told so.
    pub fn new(
        sources: &Sources,
        target: Option<&Target>,
        device: &DeviceInfo,
        destination: Destination,
    ) -> Self {
        let reader = target.copied().unwrap_or_default();
        let resolved = reader.resolve(sources, Delivery::Exported, device);
        let mut export = Self {
            changes: resolved.to_variables(),
            diagnostics: resolved.diagnostics.clone(),
            has_settings: resolved.exported_settings().next().is_some()
                || !resolved.export.replaced.is_empty(),
        };
        (reader.runtime.finish_export)(&mut export, &resolved, sources, destination);
        if export.diagnostics.has_errors() {
            export.changes = EnvChanges::default();
        } else if target.is_none() {
            allocconf::allow_for_other_runtimes(&mut export, sources, destination);
        }
        export
    }

    /// The changes as lines of `shell`. What it cannot do joins the diagnostics, and an error leaves no lines.
    pub fn lines(&mut self, shell: Shell) -> Vec<String> {
        let mut lines = Vec::new();
        for &name in &self.changes.unset {
            match shell.removal(name) {
                Some(line) => lines.push(line),
                None => self.diagnostics.push(cannot_unset(name, shell)),
            }
        }
        for (name, value) in &self.changes.set {
            match shell.assignment(name, value) {
                Ok(line) => lines.push(line),
                Err(reason) => self.diagnostics.push(
                    Diagnostic::error(Code::CannotExpress, reason)
                        .with_help("change the value, or start the program with `allocconf run`"),
                ),
            }
        }
        if self.diagnostics.has_errors() {
            self.changes = EnvChanges::default();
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

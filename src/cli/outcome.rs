//! How a command ends.

use crate::diagnostic::{Diagnostics, Severity};

pub(super) type Outcome = Result<Status, Failure>;

/// The exit status.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Status {
    Fine = 0,
    Findings = 1,
    /// Wrong usage, or input that cannot be read.
    Unusable = 2,
    /// `run` or `record` failed before it came to the command.
    OwnFailure = 125,
    CommandCannotRun = 126,
    CommandNotFound = 127,
}

impl Status {
    /// The status of `run` or `record`, where 1 and 2 would pass for the command's.
    pub(super) fn apart_from_a_command(self) -> Self {
        match self {
            Self::Findings | Self::Unusable => Self::OwnFailure,
            other => other,
        }
    }

    /// `Findings` if any of `diagnostics` is as severe as `threshold`.
    pub(super) fn of(diagnostics: &Diagnostics, threshold: Severity) -> Self {
        if diagnostics
            .iter()
            .any(|diagnostic| diagnostic.severity() >= threshold)
        {
            Self::Findings
        } else {
            Self::Fine
        }
    }
}

/// Why a command has no results. It ends with [`Status::Unusable`], unless it names a status.
pub(super) enum Failure {
    Input(Diagnostics),
    Message(String),
    /// A message about a file that cannot be read.
    Unreadable(String),
    NotStarted(Status, String),
}

impl Failure {
    pub(super) fn message(cause: impl ToString) -> Self {
        Self::Message(cause.to_string())
    }
}

//! Exit statuses and failures.

use crate::diagnostic::{Diagnostics, Severity};

pub(super) type Outcome = Result<Status, Failure>;

/// The exit status.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Status {
    Fine = 0,
    /// The command ran and found a problem, such as an error in the settings.
    Problems = 1,
    /// Wrong usage, or input that cannot be read.
    Unusable = 2,
    /// `run` or `record` failed before starting the child command.
    OwnFailure = 125,
    CommandCannotRun = 126,
    CommandNotFound = 127,
}

impl Status {
    /// The status for `run` and `record`, where 1 and 2 would be mistaken for the child's.
    pub(super) fn for_wrapper(self) -> Self {
        match self {
            Self::Problems | Self::Unusable => Self::OwnFailure,
            other => other,
        }
    }

    /// `Problems` if any of `diagnostics` is as severe as `threshold`.
    pub(super) fn of(diagnostics: &Diagnostics, threshold: Severity) -> Self {
        if diagnostics
            .iter()
            .any(|diagnostic| diagnostic.severity() >= threshold)
        {
            Self::Problems
        } else {
            Self::Fine
        }
    }
}

/// Why a command has no results. The status is [`Status::Unusable`] unless one is given.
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

//! The result of checking one file.

use std::path::Path;

use crate::diagnostic::text::quoted;
use crate::diagnostic::{Code, Diagnostic, Diagnostics, SourceText};

#[derive(Default)]
pub(super) struct FileReport {
    pub(super) diagnostics: Diagnostics,
    pub(super) has_settings: bool,
    /// Why it was not read, or not to its end.
    pub(super) read_error: Option<Diagnostic>,
}

impl FileReport {
    pub(super) fn failed(read_error: Diagnostic) -> Self {
        Self {
            read_error: Some(read_error),
            ..Self::default()
        }
    }

    pub(super) fn unreadable(path: &Path, cause: &str) -> Self {
        let name = path.to_string_lossy();
        let error = Diagnostic::error(
            Code::UnreadableFile,
            format!("cannot read {}: {cause}", quoted(&name)),
        );
        Self::failed(error.at(&SourceText::new(name, "").whole(), ""))
    }
}

/// A path without the `./` that walking the current folder puts before it.
pub(super) fn display_path(path: &Path) -> &Path {
    path.strip_prefix(".")
        .ok()
        .filter(|rest| !rest.as_os_str().is_empty())
        .unwrap_or(path)
}

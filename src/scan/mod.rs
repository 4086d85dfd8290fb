//! Finds allocator settings in source files, and checks them where they stand.
//!
//! A [reader](formats) turns a file into a [script](script::Script), [`flow`] computes which of its
//! settings take effect together, and each such set is checked as an environment would be.
//! Nothing that is scanned is ever run.

mod env_sets;
mod file;
mod file_report;
mod flow;
mod flow_result;
mod folder;
mod formats;
mod init_points;
mod kind;
mod mistakes;
mod options;
mod plan;
mod prefilter;
mod redact;
mod relocate;
mod requote;
mod script;
mod state;
mod suppression;
mod syntax;
mod text;
mod timing;
mod trailing_text;
mod walk;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use self::file_report::display_path;
pub(crate) use self::options::ScanOptions;
use self::walk::FileScanner;
use crate::diagnostic::{Code, Diagnostics, Severity};

#[derive(Default)]
pub(crate) struct ScanReport {
    /// By path, and then in reading order.
    pub(crate) diagnostics: Diagnostics,
    /// Why some of the paths that were named could not be checked.
    pub(crate) failures: Diagnostics,
    pub(crate) files: usize,
    pub(crate) files_with_settings: usize,
}

impl ScanOptions<'_> {
    pub(crate) fn run(self, paths: &[PathBuf]) -> ScanReport {
        let files = AtomicUsize::new(0);
        let mut scanner = FileScanner::new(self, &files);
        let (folders, named): (Vec<&PathBuf>, Vec<&PathBuf>) =
            paths.iter().partition(|path| path.is_dir());
        let mut results = scanner.walk(&folders);
        for path in named {
            let path = display_path(path);
            if results.remove(path).is_some() {
                files.fetch_sub(1, Ordering::Relaxed);
            }
            results.extend(
                scanner
                    .file(path, true)
                    .map(|file_report| (path.to_owned(), file_report)),
            );
        }

        let mut report = ScanReport {
            files: files.into_inner(),
            ..ScanReport::default()
        };
        let named: Vec<&Path> = paths.iter().map(|path| display_path(path)).collect();
        for (path, file_report) in results {
            report.files_with_settings += usize::from(file_report.has_settings);
            report.diagnostics.extend(file_report.diagnostics);
            let Some(mut read_error) = file_report.read_error else {
                continue;
            };
            // Among files that can be checked, one of another kind is no reason to fail: a glob brings them.
            let is_minor = read_error.code == Code::UnknownFileKind && report.files > 0
                || read_error.severity == Severity::Note;
            if !is_minor && named.contains(&&*path) {
                report.failures.push(read_error);
            } else if !self.allowed.contains(&read_error.code) {
                read_error.severity = read_error.severity.min(Severity::Warning);
                report.diagnostics.push(read_error);
            }
        }
        report
    }
}

/// The diagnostics of `allocconf check NAME` for a file in memory. `None` if the name is of no known kind.
#[cfg(fuzzing)]
pub fn check_text(name: &str, text: &str, device: &DeviceInfo) -> Option<Diagnostics> {
    let options = ScanOptions {
        projects: &crate::runtimes::Projects::new(&[]),
        readers: &Default::default(),
        device,
        allowed: &[],
    };
    let kind = kind::FileKind::of_name(Path::new(name))?;
    let mut report = file::check(
        options,
        kind,
        &crate::diagnostic::SourceText::new(name, text),
    );
    report.diagnostics.extend(report.read_error);
    Some(report.diagnostics)
}

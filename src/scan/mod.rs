//! Finds allocator settings in source files, and checks them where they stand.
//!
//! A [reader](read) turns a file into a [script](script::Script), [`flow`] works out which of its
//! settings take effect together, and each such group is checked as an environment would be.
//! Nothing that is scanned is ever run.

mod allow;
mod file;
mod flow;
mod folder;
mod formats;
mod groups;
mod in_place;
mod kind;
mod mistakes;
mod overrun;
mod plan;
mod prefilter;
mod redact;
mod relocate;
mod script;
mod state;
mod syntax;
mod text;
mod timing;
mod verdict;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;

use ignore::{WalkBuilder, WalkState};

use self::kind::{KINDS, Kind};
use self::prefilter::{Prefilter, Search};
use crate::allocators::device::DeviceInfo;
use crate::diagnostic::text::quoted;
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Severity, SourceText};
use crate::runtimes::Target;
use crate::settings::source::text_file;

const LARGEST_FILE: u64 = 64 << 20;
/// Enough to tell a script by its first line.
const FIRST_BYTES: u64 = 128;

/// What the files are checked for.
#[derive(Clone, Copy)]
pub(crate) struct Scan<'a> {
    pub(crate) target: Option<&'a Target>,
    pub(crate) device: &'a DeviceInfo,
    /// Codes that are not reported.
    pub(crate) allowed: &'a [Code],
}

#[derive(Default)]
pub(crate) struct Report {
    /// By path, and then in reading order.
    pub(crate) diagnostics: Diagnostics,
    /// Why some of the paths that were named could not be checked.
    pub(crate) failures: Diagnostics,
    pub(crate) files: usize,
    pub(crate) files_with_settings: usize,
}

/// What came of one file that has something to do with us.
#[derive(Default)]
struct Checked {
    findings: Diagnostics,
    has_settings: bool,
    /// Why it was not read, or not to its end.
    obstacle: Option<Diagnostic>,
}

impl Checked {
    fn blocked(obstacle: Diagnostic) -> Self {
        Self {
            obstacle: Some(obstacle),
            ..Self::default()
        }
    }

    fn unreadable(path: &Path, cause: &str) -> Self {
        let name = path.to_string_lossy();
        let error = Diagnostic::error(
            Code::UnreadableFile,
            format!("cannot read {}: {cause}", quoted(&name)),
        );
        Self::blocked(error.at(&SourceText::new(name, "").whole(), ""))
    }
}

impl Scan<'_> {
    pub(crate) fn run(self, paths: &[PathBuf]) -> Report {
        let files = AtomicUsize::new(0);
        let mut worker = Worker {
            scan: self,
            prefilter: Prefilter::new(),
            bytes: Vec::new(),
            files: &files,
        };
        let (folders, named): (Vec<&PathBuf>, Vec<&PathBuf>) =
            paths.iter().partition(|path| path.is_dir());
        let mut results = worker.walk(&folders);
        for path in named {
            let path = shown(path);
            if results.remove(path).is_some() {
                files.fetch_sub(1, Ordering::Relaxed);
            }
            results.extend(
                worker
                    .file(path, true)
                    .map(|checked| (path.to_owned(), checked)),
            );
        }

        let mut report = Report {
            files: files.into_inner(),
            ..Report::default()
        };
        let named: Vec<&Path> = paths.iter().map(|path| shown(path)).collect();
        for (path, checked) in results {
            report.files_with_settings += usize::from(checked.has_settings);
            report.diagnostics.extend(checked.findings);
            let Some(mut obstacle) = checked.obstacle else {
                continue;
            };
            // Among files that can be checked, one of another kind is no reason to fail: a glob brings them.
            let is_minor = obstacle.code == Code::UnknownFileKind && report.files > 0
                || obstacle.severity == Severity::Note;
            if !is_minor && named.contains(&&*path) {
                report.failures.push(obstacle);
            } else if !self.allowed.contains(&obstacle.code) {
                obstacle.severity = obstacle.severity.min(Severity::Warning);
                report.diagnostics.push(obstacle);
            }
        }
        report
    }

    /// The findings for a file that is in memory.
    #[cfg(fuzzing)]
    pub(crate) fn text(self, name: &str, text: &str) -> Option<Diagnostics> {
        let kind = Kind::of_name(Path::new(name))?;
        let mut checked = file::check(self, kind, &SourceText::new(name, text));
        checked.findings.extend(checked.obstacle);
        Some(checked.findings)
    }
}

/// A path without the `./` that walking the current folder puts before it.
fn shown(path: &Path) -> &Path {
    path.strip_prefix(".")
        .ok()
        .filter(|rest| !rest.as_os_str().is_empty())
        .unwrap_or(path)
}

#[derive(Clone)]
struct Worker<'a> {
    scan: Scan<'a>,
    prefilter: Prefilter,
    bytes: Vec<u8>,
    files: &'a AtomicUsize,
}

impl Worker<'_> {
    fn walk(&self, folders: &[&PathBuf]) -> BTreeMap<PathBuf, Checked> {
        let (mut results, mut roots) = (BTreeMap::new(), Vec::new());
        for &root in folders {
            // The ignore files of the folders above count too.
            let full = root.canonicalize().unwrap_or_default();
            match folder::endless_rules(root, full.ancestors()) {
                Some(refusal) => results.extend([refusal]),
                None => roots.push(root),
            }
        }
        let Some((first, others)) = roots.split_first() else {
            return results;
        };
        let (sender, receiver) = mpsc::channel();
        let refusals = sender.clone();
        let is_read = move |entry: &ignore::DirEntry| {
            if !entry.file_type().is_some_and(|kind| kind.is_dir()) {
                return true;
            }
            if !folder::is_worth_entering(entry) {
                return false;
            }
            let Some(refusal) = folder::endless_rules(entry.path(), [entry.path()]) else {
                return true;
            };
            // The receiver outlives the walk.
            let _ = refusals.send(refusal);
            false
        };
        let mut walker = WalkBuilder::new(first);
        others.iter().fold(&mut walker, WalkBuilder::add);
        // `.env` and `.github` are hidden, and an unpacked archive has a `.gitignore` but no `.git`.
        walker
            .hidden(false)
            .require_git(false)
            .filter_entry(is_read);
        walker.build_parallel().run(|| {
            let (mut worker, sender) = (self.clone(), sender.clone());
            Box::new(move |entry| {
                let result = match entry {
                    Ok(entry) if entry.file_type().is_some_and(|kind| kind.is_file()) => {
                        let path = shown(entry.path());
                        worker
                            .file(path, false)
                            .map(|checked| (path.to_owned(), checked))
                    }
                    Ok(_) => None,
                    Err(error) => folder::unreadable(&error),
                };
                if let Some(result) = result {
                    // The receiver outlives the walk.
                    let _ = sender.send(result);
                }
                WalkState::Continue
            })
        });
        results.extend(receiver.try_iter());
        results
    }

    /// `None` for a file that has nothing to do with us.
    fn file(&mut self, path: &Path, is_named: bool) -> Option<Checked> {
        let by_name = Kind::of_name(path);
        if by_name.is_none() && !is_named && path.extension().is_some() {
            return None;
        }
        let kind = match self.load(path, by_name) {
            Ok(Some(kind)) => kind,
            Ok(None) => return is_named.then(|| unknown_kind(path)),
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                let name = path.to_string_lossy();
                let error = text_file::too_large(&quoted(&name), LARGEST_FILE);
                return Some(Checked::blocked(
                    error.at(&SourceText::new(name, "").whole(), ""),
                ));
            }
            Err(error) => return Some(Checked::unreadable(path, &text_file::cause(&error))),
        };
        self.files.fetch_add(1, Ordering::Relaxed);
        let is_wide = matches!(self.bytes[..], [0xfe | 0xff | 0, ..] | [_, 0, ..]);
        let search = match kind {
            // Windows looks names up in any letter case.
            Kind::Batch | Kind::PowerShell => Search::AnyCase,
            _ => Search::Quick,
        };
        if !is_named
            && !is_wide
            && kind != Kind::Config
            && !self.prefilter.passes(&self.bytes, search)
        {
            return None;
        }
        let text = match text_file::decode(std::mem::take(&mut self.bytes)) {
            Ok(text) => text,
            Err(_) if is_wide && !is_named => return None,
            Err(cause) => return Some(Checked::unreadable(path, cause)),
        };
        let file = SourceText::new(path.to_string_lossy(), text);
        let has_our_table = || {
            file.text
                .lines()
                .any(|line| matches!(line.trim_end(), "[mps]" | "[lazy]"))
        };
        Some(
            if kind == Kind::Config || kind == Kind::Toml && is_named && has_our_table() {
                file::check_config(self.scan, &file)
            } else if self.prefilter.passes(file.text.as_bytes(), Search::AnyCase) {
                file::check(self.scan, kind, &file)
            } else {
                Checked::default()
            },
        )
    }

    /// Reads the file into the buffer, unless it is of no known kind.
    fn load(&mut self, path: &Path, by_name: Option<Kind>) -> io::Result<Option<Kind>> {
        self.bytes.clear();
        let mut file = File::open(path)?;
        let size = file.metadata()?.len();
        if by_name.is_none() {
            file.by_ref()
                .take(FIRST_BYTES)
                .read_to_end(&mut self.bytes)?;
        }
        let Some(kind) = by_name.or_else(|| Kind::of_start(&self.bytes)) else {
            return Ok(None);
        };
        if size <= LARGEST_FILE {
            // A pipe has no size, so the limit is on the reading too.
            self.bytes.reserve(size as usize + 1);
            file.take(LARGEST_FILE + 1).read_to_end(&mut self.bytes)?;
        }
        if size.max(self.bytes.len() as u64) > LARGEST_FILE {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let is_shell_like = matches!(kind, Kind::Dotenv | Kind::Shell);
        Ok(Kind::of_start(&self.bytes)
            .filter(|_| is_shell_like)
            .or(Some(kind)))
    }
}

fn unknown_kind(path: &Path) -> Checked {
    let name = path.to_string_lossy();
    let message = format!(
        "{} is not checked, since its name does not say what kind of file it is",
        quoted(&name)
    );
    Checked::blocked(
        Diagnostic::error(Code::UnknownFileKind, message)
            .at(&SourceText::new(name, "").whole(), "")
            .with_note(format!("the known kinds are {KINDS}"))
            .with_help("give it the usual extension, or a `#!` line if it is a script"),
    )
}

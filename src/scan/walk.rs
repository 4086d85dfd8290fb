//! Walks folders in parallel, and loads the files that may hold a setting.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;

use ignore::{WalkBuilder, WalkState};

use super::file_report::{FileReport, display_path};
use super::kind::{FileKind, KINDS};
use super::options::ScanOptions;
use super::prefilter::{Prefilter, Search};
use super::{file, folder};
use crate::diagnostic::text::quoted;
use crate::diagnostic::{Code, Diagnostic, SourceText};
use crate::settings::source::text_file;

const MAX_FILE_BYTES: u64 = 64 << 20;
/// Enough to tell a script by its first line.
const FIRST_BYTES: u64 = 128;

#[derive(Clone)]
pub(super) struct FileScanner<'a> {
    options: ScanOptions<'a>,
    prefilter: Prefilter,
    bytes: Vec<u8>,
    files: &'a AtomicUsize,
}

impl<'a> FileScanner<'a> {
    pub(super) fn new(options: ScanOptions<'a>, files: &'a AtomicUsize) -> Self {
        Self {
            options,
            prefilter: Prefilter::new(),
            bytes: Vec::new(),
            files,
        }
    }

    pub(super) fn walk(&self, folders: &[&PathBuf]) -> BTreeMap<PathBuf, FileReport> {
        let (mut results, mut roots) = (BTreeMap::new(), Vec::new());
        for &root in folders {
            // The ignore files of the folders above count too.
            let full = root.canonicalize().unwrap_or_default();
            match folder::special_ignore_file(root, full.ancestors()) {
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
            if !folder::should_enter(entry) {
                return false;
            }
            let Some(refusal) = folder::special_ignore_file(entry.path(), [entry.path()]) else {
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
            let (mut scanner, sender) = (self.clone(), sender.clone());
            Box::new(move |entry| {
                let result = match entry {
                    Ok(entry) if entry.file_type().is_some_and(|kind| kind.is_file()) => {
                        let path = display_path(entry.path());
                        scanner
                            .file(path, false)
                            .map(|file_report| (path.to_owned(), file_report))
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

    /// `None` for a file that mentions no setting.
    pub(super) fn file(&mut self, path: &Path, is_named: bool) -> Option<FileReport> {
        let by_name = FileKind::of_name(path);
        if by_name.is_none() && !is_named && path.extension().is_some() {
            return None;
        }
        let kind = match self.load(path, by_name) {
            Ok(Some(kind)) => kind,
            Ok(None) => return is_named.then(|| unknown_kind(path)),
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                let name = path.to_string_lossy();
                let error = text_file::too_large(&quoted(&name), MAX_FILE_BYTES);
                return Some(FileReport::failed(
                    error.at(&SourceText::new(name, "").whole(), ""),
                ));
            }
            Err(error) => return Some(FileReport::unreadable(path, &text_file::cause(&error))),
        };
        self.files.fetch_add(1, Ordering::Relaxed);
        let is_wide = matches!(self.bytes[..], [0xfe | 0xff | 0, ..] | [_, 0, ..]);
        let search = match kind {
            // Windows looks names up in any letter case.
            FileKind::Batch | FileKind::PowerShell => Search::AnyCase,
            _ => Search::Quick,
        };
        if !is_named
            && !is_wide
            && kind != FileKind::Config
            && !self.prefilter.passes(&self.bytes, search)
        {
            return None;
        }
        let text = match text_file::decode(std::mem::take(&mut self.bytes)) {
            Ok(text) => text,
            Err(_) if is_wide && !is_named => return None,
            Err(cause) => return Some(FileReport::unreadable(path, cause)),
        };
        let file = SourceText::new(path.to_string_lossy(), text);
        let has_our_table = || {
            file.text
                .lines()
                .any(|line| matches!(line.trim_end(), "[mps]" | "[lazy]"))
        };
        Some(
            if kind == FileKind::Config || kind == FileKind::Toml && is_named && has_our_table() {
                file::check_config(self.options, &file)
            } else if self.prefilter.passes(file.text.as_bytes(), Search::AnyCase) {
                file::check(self.options, kind, &file)
            } else {
                FileReport::default()
            },
        )
    }

    /// Reads the file into the buffer, unless it is of no known kind.
    fn load(&mut self, path: &Path, by_name: Option<FileKind>) -> io::Result<Option<FileKind>> {
        self.bytes.clear();
        let mut file = File::open(path)?;
        let size = file.metadata()?.len();
        if by_name.is_none() {
            file.by_ref()
                .take(FIRST_BYTES)
                .read_to_end(&mut self.bytes)?;
        }
        let Some(kind) = by_name.or_else(|| FileKind::of_start(&self.bytes)) else {
            return Ok(None);
        };
        if size <= MAX_FILE_BYTES {
            // A pipe has no size, so the limit is on the reading too.
            self.bytes.reserve(size as usize + 1);
            file.take(MAX_FILE_BYTES + 1).read_to_end(&mut self.bytes)?;
        }
        if size.max(self.bytes.len() as u64) > MAX_FILE_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let is_shell_like = matches!(kind, FileKind::Dotenv | FileKind::Shell);
        Ok(FileKind::of_start(&self.bytes)
            .filter(|_| is_shell_like)
            .or(Some(kind)))
    }
}

fn unknown_kind(path: &Path) -> FileReport {
    let name = path.to_string_lossy();
    let message = format!(
        "{} is not checked, since its name does not say what kind of file it is",
        quoted(&name)
    );
    FileReport::failed(
        Diagnostic::error(Code::UnknownFileKind, message)
            .at(&SourceText::new(name, "").whole(), "")
            .with_note(format!("the known kinds are {KINDS}"))
            .with_help("give it the usual extension, or a `#!` line if it is a script"),
    )
}

//! Walks a folder in parallel.

use std::path::{Path, PathBuf};
use std::sync::mpsc;

use ignore::{DirEntry, WalkBuilder, WalkState};

use super::exclude::{Excludes, real_path};
use super::file_report::{FileReport, display_path};
use super::load::FileLoader;
use crate::diagnostic::text::quoted;
use crate::settings::source::text_file;

/// Folders of copies and of other people's code. Naming one still scans it.
const SKIPPED_FOLDERS: [&str; 5] = [".git", ".hg", ".ipynb_checkpoints", ".pixi", "node_modules"];

/// The reports for the files in `root` that mention a setting or cannot be read, in no order.
pub(super) fn walk(
    root: &Path,
    excludes: Excludes,
    loader: &FileLoader<'_>,
) -> Vec<(PathBuf, FileReport)> {
    let real_root = real_path(root);
    // The ignore files of the folders above count too.
    if let Some(refusal) = special_ignore_file(root, real_root.ancestors()) {
        return vec![refusal];
    }
    // The receiver outlives the walk, so sending cannot fail.
    let (sender, receiver) = mpsc::channel();
    let (refusals, given_root) = (sender.clone(), root.to_owned());
    let is_read = move |entry: &DirEntry| {
        let is_dir = entry.file_type().is_some_and(|kind| kind.is_dir());
        if !excludes.is_empty()
            && let Ok(inside) = entry.path().strip_prefix(&given_root)
            && excludes.matches(&real_root.join(inside), is_dir)
        {
            return false;
        }
        if !is_dir || !should_enter(entry) {
            return !is_dir;
        }
        let refusal = special_ignore_file(entry.path(), [entry.path()]);
        refusal.map(|it| refusals.send(it).is_ok()).is_none()
    };
    let mut walker = WalkBuilder::new(root);
    // `.env` and `.github` are hidden, and an unpacked archive has a `.gitignore` but no `.git`.
    walker
        .hidden(false)
        .require_git(false)
        .filter_entry(is_read);
    walker.build_parallel().run(|| {
        let (mut loader, sender) = (loader.clone(), sender.clone());
        Box::new(move |entry| {
            let result = match entry {
                Ok(entry) if entry.file_type().is_some_and(|kind| kind.is_file()) => {
                    let path = display_path(entry.path());
                    loader
                        .check(path, false)
                        .map(|report| (path.to_owned(), report))
                }
                Ok(_) => None,
                Err(error) => unreadable(&error),
            };
            if let Some(result) = result {
                let _ = sender.send(result);
            }
            WalkState::Continue
        })
    });
    receiver.try_iter().collect()
}

fn should_enter(folder: &DirEntry) -> bool {
    let is_skipped = SKIPPED_FOLDERS
        .iter()
        .any(|name| folder.file_name() == *name);
    !is_skipped && !folder.path().join("pyvenv.cfg").exists()
}

/// Refuses `folder` if an ignore file in one of `places` is a pipe or a device, which the walker
/// would read without end.
fn special_ignore_file<'a>(
    folder: &Path,
    places: impl IntoIterator<Item = &'a Path>,
) -> Option<(PathBuf, FileReport)> {
    let mut files = (places.into_iter())
        .flat_map(|place| [".gitignore", ".ignore"].map(|name| place.join(name)));
    let file = files.find(|file| {
        file.metadata()
            .is_ok_and(|it| !it.is_file() && !it.is_dir())
    })?;
    let cause = format!(
        "{} is a pipe or a device",
        quoted(&display_path(&file).to_string_lossy())
    );
    Some((
        display_path(folder).to_owned(),
        FileReport::unreadable(display_path(folder), &cause),
    ))
}

/// `None` for a bad pattern in a `.gitignore`, which git skips too.
fn unreadable(error: &ignore::Error) -> Option<(PathBuf, FileReport)> {
    match error {
        ignore::Error::WithDepth { err, .. } => unreadable(err),
        ignore::Error::WithPath { path, err } => {
            let path = display_path(path);
            Some((
                path.to_owned(),
                FileReport::unreadable(path, &text_file::cause(err.io_error()?)),
            ))
        }
        _ => None,
    }
}

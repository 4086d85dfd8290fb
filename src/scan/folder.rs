//! The folders that a walk leaves out, or cannot read.

use std::path::{Path, PathBuf};

use ignore::DirEntry;

use super::file_report::{FileReport, display_path};
use crate::diagnostic::text::quoted;
use crate::settings::source::text_file;

/// Folders of copies and of other people's code. Naming one still scans it.
const SKIPPED_FOLDERS: [&str; 5] = [".git", ".hg", ".ipynb_checkpoints", ".pixi", "node_modules"];

pub(super) fn should_enter(folder: &DirEntry) -> bool {
    let is_skipped = SKIPPED_FOLDERS
        .iter()
        .any(|name| folder.file_name() == *name);
    !is_skipped && !folder.path().join("pyvenv.cfg").exists()
}

/// Refuses `folder` if an ignore file in one of `places` is a pipe or a device, which the walker
/// would read without end.
pub(super) fn special_ignore_file<'a>(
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
pub(super) fn unreadable(error: &ignore::Error) -> Option<(PathBuf, FileReport)> {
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

//! The folders that a walk leaves out, or cannot read.

use std::path::{Path, PathBuf};

use ignore::DirEntry;

use super::{Checked, shown};
use crate::diagnostic::text::quoted;
use crate::settings::source::text_file;

/// Folders of copies and of other people's code. Naming one still scans it.
const SKIPPED_FOLDERS: [&str; 5] = [".git", ".hg", ".ipynb_checkpoints", ".pixi", "node_modules"];

pub(super) fn is_worth_entering(folder: &DirEntry) -> bool {
    let is_skipped = SKIPPED_FOLDERS
        .iter()
        .any(|name| folder.file_name() == *name);
    !is_skipped && !folder.path().join("pyvenv.cfg").exists()
}

/// Refuses `folder` if an ignore file in one of `places` is a pipe or a device, which the walker
/// would read without end.
pub(super) fn endless_rules<'a>(
    folder: &Path,
    places: impl IntoIterator<Item = &'a Path>,
) -> Option<(PathBuf, Checked)> {
    let mut files = (places.into_iter())
        .flat_map(|place| [".gitignore", ".ignore"].map(|name| place.join(name)));
    let file = files.find(|file| {
        file.metadata()
            .is_ok_and(|it| !it.is_file() && !it.is_dir())
    })?;
    let cause = format!(
        "{} is a pipe or a device",
        quoted(&shown(&file).to_string_lossy())
    );
    Some((
        shown(folder).to_owned(),
        Checked::unreadable(shown(folder), &cause),
    ))
}

/// `None` for a bad pattern in a `.gitignore`, which git passes over too.
pub(super) fn unreadable(error: &ignore::Error) -> Option<(PathBuf, Checked)> {
    match error {
        ignore::Error::WithDepth { err, .. } => unreadable(err),
        ignore::Error::WithPath { path, err } => {
            let path = shown(path);
            Some((
                path.to_owned(),
                Checked::unreadable(path, &text_file::cause(err.io_error()?)),
            ))
        }
        _ => None,
    }
}

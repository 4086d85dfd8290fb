//! The files that `--exclude` and the project's `exclude` leave out.

use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::diagnostic::text::quoted;

/// Patterns as in a `.gitignore`, each set with the folder that it is relative to.
#[derive(Clone, Default)]
pub(crate) struct Excludes(Vec<(PathBuf, Gitignore)>);

impl Excludes {
    /// Adds `patterns`, or says which of them is not valid.
    pub(crate) fn add(&mut self, folder: &Path, patterns: &[String]) -> Result<(), String> {
        if patterns.is_empty() {
            return Ok(());
        }
        let folder = real_path(folder);
        let mut builder = GitignoreBuilder::new("");
        builder.allow_unclosed_class(false);
        for pattern in patterns {
            // Shell completion gives `./old` and absolute paths, which name one place as `/old` does.
            let inside = Path::new(pattern)
                .strip_prefix(".")
                .or_else(|_| Path::new(pattern).strip_prefix(&folder));
            let line =
                inside.map_or_else(|_| pattern.clone(), |rest| format!("/{}", rest.display()));
            if let Err(error) = builder.add_line(None, &line) {
                let cause = match error {
                    ignore::Error::Glob { err, .. } => err,
                    other => other.to_string(),
                };
                return Err(format!("cannot exclude {}: {cause}", quoted(pattern)));
            }
        }
        self.0
            .push((folder, builder.build().map_err(|error| error.to_string())?));
        Ok(())
    }

    /// Whether a pattern matches `path` itself, which must be as [`real_path`] gives it.
    pub(super) fn matches(&self, path: &Path, is_dir: bool) -> bool {
        self.0.iter().any(|(folder, patterns)| {
            let inside = path.strip_prefix(folder);
            inside.is_ok_and(|inside| inside != "" && patterns.matched(inside, is_dir).is_ignore())
        })
    }

    /// Whether a pattern matches `path` or a folder above it.
    pub(super) fn covers(&self, path: &Path) -> bool {
        self.covers_below(path, Path::new("/"))
    }

    /// As [`Self::covers`], for the folders inside `root` only.
    pub(super) fn covers_below(&self, path: &Path, root: &Path) -> bool {
        if self.is_empty() {
            return false;
        }
        let (path, root) = (real_path(path), real_path(root));
        let mut inside = path.ancestors().take_while(|path| *path != root);
        inside.any(|path| self.matches(path, path.is_dir()))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The absolute path without links, or `path` itself if there is no such file.
pub(super) fn real_path(path: &Path) -> PathBuf {
    Path::new(".")
        .join(path)
        .canonicalize()
        .unwrap_or_else(|_| path.to_owned())
}

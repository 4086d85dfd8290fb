//! What the files are checked for, and what is done with the fixes.

use std::path::Path;

use super::exclude::Excludes;
use crate::allocators::device::DeviceInfo;
use crate::diagnostic::Code;
use crate::runtimes::{Projects, Readers};

#[derive(Clone, Copy)]
pub(crate) struct ScanOptions<'a> {
    pub(crate) projects: &'a Projects,
    pub(crate) device: &'a DeviceInfo,
    /// Codes that are not reported, beside those that a file's project allows.
    pub(crate) allowed: &'a [Code],
    pub(crate) excludes: &'a Excludes,
    /// Whether the excludes apply to the paths that were named, too.
    pub(crate) force_exclude: bool,
    pub(crate) fix: FixMode,
}

impl ScanOptions<'_> {
    /// Tells whether diagnostics with a code are reported for `file`.
    pub(super) fn reported_codes(&self, file: &Path) -> impl Fn(Code) -> bool {
        let project = self.projects.settings_for(file);
        move |code| !self.allowed.contains(&code) && !project.allow.contains(&code)
    }

    /// The excludes of the command line, and those of the project that holds `path`.
    pub(super) fn excludes_for(&self, path: &Path) -> Result<Excludes, String> {
        let project = self.projects.settings_for(path);
        let mut excludes = self.excludes.clone();
        excludes.add(&project.folder, &project.exclude)?;
        Ok(excludes)
    }
}

/// What one file's settings are checked against.
#[derive(Clone, Copy)]
pub(super) struct CheckTarget<'a> {
    pub(super) readers: &'a Readers,
    pub(super) device: &'a DeviceInfo,
}

#[derive(Clone, Copy)]
pub(crate) enum FixMode {
    Off,
    Diff,
    /// Replaces a file's contents, or says why it did not.
    Write(fn(&Path, &[u8]) -> Result<(), String>),
}

//! The libraries that runtimes belong to, and when they read their variables.

use std::fmt;

use crate::diagnostic::Severity;

/// A library with one or more runtimes, such as PyTorch with its CUDA and MPS backends.
#[derive(Debug, Eq, Hash, PartialEq)]
pub(crate) struct Framework {
    pub(crate) name: &'static str,
    /// The Python module that a program imports.
    pub(crate) module: &'static str,
    /// The packages that install it, on PyPI and in conda. The first that has a version decides.
    pub(super) packages: &'static [&'static str],
    /// The first words of its variables' names.
    pub(super) prefixes: &'static [&'static str],
    /// Each of its variables, even a misspelt one, is taken to contain one of these.
    pub(super) markers: &'static [&'static str],
    /// Real variables that resemble its allocator's. A final `*` matches any ending.
    pub(super) unrelated_variables: &'static [&'static str],
}

impl fmt::Display for Framework {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// The moment at which a runtime reads its variables, which it does only once.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub(crate) struct Startup {
    /// A clause such as "PyTorch starts CUDA".
    pub(super) event: &'static str,
    /// A Python module, and the dotted attribute of it that is true once the event has happened.
    pub(super) probe: Option<(&'static str, &'static str)>,
}

/// What comes of changing a setting that the framework has already read at import.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub(crate) struct LateChange {
    pub(super) severity: Severity,
    /// A clause that follows "is set after `import torch`,".
    pub(super) outcome: &'static str,
}

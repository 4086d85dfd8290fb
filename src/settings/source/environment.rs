//! Environment variables as a value.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::sync::Arc;

use super::entry::invalid_utf8;
use crate::diagnostic::text::quoted;
use crate::diagnostic::{Code, Diagnostic, Diagnostics, SourceText};

const MAX_VARIABLE_BYTES: usize = 64 << 10;

/// A set of environment variables. Tests make their own, and never touch the process's.
#[derive(Clone, Default, Eq, PartialEq)]
pub struct Environment {
    variables: BTreeMap<OsString, OsString>,
    /// Whether names are held, and looked up, in upper case.
    ignores_case: bool,
}

impl Environment {
    /// A copy of this process's variables. Nothing else in the library reads them.
    ///
    /// On Windows its names match in any letter case, as the process's do.
    pub fn from_process() -> Self {
        Self::as_getenv_reads(std::env::vars_os(), cfg!(windows))
    }

    /// A process can be given one name twice, and then the first counts.
    fn as_getenv_reads(
        entries: impl IntoIterator<Item = (OsString, OsString)>,
        ignores_case: bool,
    ) -> Self {
        let mut environment = Self {
            ignores_case,
            ..Self::default()
        };
        for (name, value) in entries {
            let name = environment.key(&name).into_owned();
            environment.variables.entry(name).or_insert(value);
        }
        environment
    }

    fn key<'a>(&self, name: &'a OsStr) -> Cow<'a, OsStr> {
        if self.ignores_case {
            name.to_ascii_uppercase().into()
        } else {
            name.into()
        }
    }

    /// The value of a variable.
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.variables
            .get(&*self.key(name.as_ref()))
            .map(OsString::as_os_str)
    }

    /// Sets a variable in this copy.
    pub fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.variables
            .insert(self.key(&name.into()).into_owned(), value.into());
    }

    /// Unsets a variable in this copy.
    pub fn unset(&mut self, name: &str) {
        self.variables.remove(&*self.key(name.as_ref()));
    }

    /// Sets every variable of `other` in this copy.
    #[cfg(feature = "cli")]
    pub(super) fn overlay(&mut self, other: &Self) {
        self.variables.extend(other.variables.clone());
    }

    /// The names that are valid UTF-8. No other name can be one of ours, or a misspelling of one.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.variables.keys().filter_map(|name| name.to_str())
    }

    /// A variable as text that diagnostics can point into. `None` if it is not set.
    pub(crate) fn source(&self, name: &str) -> Result<Option<Arc<SourceText>>, Diagnostics> {
        let Some(value) = self.get(name) else {
            return Ok(None);
        };
        if value.len() > MAX_VARIABLE_BYTES {
            let message = format!(
                "{} holds {} bytes, and the limit for a variable is 64 KiB",
                quoted(name),
                value.len()
            );
            return Err(Diagnostic::error(Code::PastLimit, message)
                .at(&masked(name).head(), "too long")
                .into());
        }
        let source = SourceText::variable(name, Some(&value.to_string_lossy()));
        if value.to_str().is_some() {
            return Ok(Some(source));
        }
        let help = "type the value again, or save the script that sets it as UTF-8";
        Err(invalid_utf8(name, &source.body(), help).into())
    }
}

/// A variable with its value left out, for a diagnostic about its name.
pub(super) fn masked(name: &str) -> Arc<SourceText> {
    SourceText::variable(name, Some("..."))
}

impl<K: Into<OsString>, V: Into<OsString>> FromIterator<(K, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(variables: I) -> Self {
        Self {
            variables: variables
                .into_iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
            ignores_case: false,
        }
    }
}

/// Shows names only: an environment holds secrets.
impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.variables.keys()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_of_two_entries_with_one_name_counts() {
        let entries = ["first", "second"].map(|value| ("NAME".into(), value.into()));
        let environment = Environment::as_getenv_reads(entries, false);
        assert_eq!(environment.get("NAME"), Some(OsStr::new("first")));
    }

    #[test]
    fn where_case_is_ignored_a_name_matches_in_any() {
        let mut environment =
            Environment::as_getenv_reads([("Http_Proxy".into(), "a".into())], true);
        assert_eq!(environment.get("http_proxy"), Some(OsStr::new("a")));
        environment.set("http_proxy", "b");
        assert_eq!(environment.get("HTTP_PROXY"), Some(OsStr::new("b")));
        environment.unset("http_proxy");
        assert_eq!(environment.names().count(), 0);
    }
}

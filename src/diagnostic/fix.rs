//! Corrections that a program can apply.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Location, SourceText};

/// One replacement of text.
#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    pub(crate) location: Location,
    pub(crate) replacement: String,
}

impl Edit {
    /// The text to replace. It is empty for an insertion.
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// The text to put there.
    pub fn replacement(&self) -> &str {
        &self.replacement
    }
}

/// Edits that together clear a diagnostic.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fix {
    pub(crate) edits: Vec<Edit>,
}

impl Fix {
    pub(crate) fn replace(location: &Location, replacement: impl Into<String>) -> Self {
        Self::default().and(location, replacement)
    }

    pub(crate) fn remove(location: &Location) -> Self {
        Self::replace(location, "")
    }

    #[must_use]
    pub(crate) fn and(mut self, location: &Location, replacement: impl Into<String>) -> Self {
        self.edits.push(Edit {
            location: location.clone(),
            replacement: replacement.into(),
        });
        self
    }

    /// The edits to files and arguments. They do not overlap.
    pub fn edits(&self) -> impl Iterator<Item = &Edit> {
        self.edits
            .iter()
            .filter(|edit| !edit.location.source.is_variable)
    }

    /// The variables to change: each one's new value, or `None` to unset it.
    pub fn variables(&self) -> BTreeMap<String, Option<String>> {
        let sources = self
            .edits
            .iter()
            .map(|edit| &edit.location.source)
            .filter(|source| source.is_variable);
        let mut changes: BTreeMap<_, _> = sources
            .clone()
            .map(|source| (source.name.clone(), None))
            .collect();
        for source in sources {
            if let Some((name, value)) = self.applied_to(&source.whole()).split_once('=') {
                changes.insert(name.to_owned(), Some(value.to_owned()));
            }
        }
        changes
    }

    /// The text of `within` after the edits that lie inside it.
    pub(crate) fn applied_to(&self, within: &Location) -> String {
        let source: &Arc<SourceText> = &within.source;
        let mut edits: Vec<&Edit> = self
            .edits
            .iter()
            .filter(|edit| edit.location.shares_source(within))
            .collect();
        edits.sort_by_key(|edit| (edit.location.span.start, edit.location.span.end));
        let mut corrected = String::new();
        let mut copied = within.span.start;
        for Edit {
            location,
            replacement,
        } in edits
        {
            if location.span.start >= copied && location.span.end <= within.span.end {
                corrected.push_str(&source.text[copied..location.span.start]);
                corrected.push_str(replacement);
                copied = location.span.end;
            }
        }
        corrected + &source.text[copied..within.span.end]
    }
}

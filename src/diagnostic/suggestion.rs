//! The changes to variables that a help text proposes, as data.

use super::Diagnostic;
use super::text::{quoted, shell_word};

/// How a help text proposes to remove a variable from the environment.
const UNSET: &str = "unset it";

/// A value for a variable that the help mentions.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Suggestion {
    name: String,
    value: String,
}

/// An assignment as a help text shows it: `NAME=value` in backticks, quoted for a POSIX shell.
pub(crate) fn quoted_assignment(name: &str, value: &str) -> String {
    quoted(&format!("{name}={}", shell_word(value)))
}

impl Diagnostic {
    /// Records an assignment that the help mentions but that the fix does not make.
    #[must_use]
    pub(crate) fn with_suggestion(mut self, name: &str, value: &str) -> Self {
        self.suggestions.push(Suggestion {
            name: name.to_owned(),
            value: value.to_owned(),
        });
        self
    }

    /// The help for a variable that is set in a file, where `spell` writes an assignment.
    #[cfg_attr(not(feature = "scan"), expect(dead_code))]
    pub(crate) fn help_in_file(&self, spell: impl Fn(&str, &str) -> String) -> Option<String> {
        let from_fix = self.fix.iter().flat_map(|fix| fix.variables());
        let others = (self.suggestions.iter().cloned()).map(|it| (it.name, Some(it.value)));
        let mut help = self.help()?.replace(UNSET, "remove it");
        for (name, value) in from_fix.chain(others) {
            if let Some(value) = value {
                let in_file = quoted(&spell(&name, &value));
                help = help.replace(&quoted_assignment(&name, &value), &in_file);
            }
        }
        Some(help)
    }
}

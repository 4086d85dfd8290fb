//! Diagnostics about the place where a runtime's setting is written.

use std::sync::Arc;

use crate::diagnostic::text::quoted;
use crate::diagnostic::{Code, Diagnostic, Fix, Location, SourceText};
use crate::settings::flag::{Layer, Origin, Spelling};
use crate::settings::source::own_line;

impl Origin {
    pub(super) fn of_variable(variable: &Arc<SourceText>) -> Self {
        Self {
            spelling: Spelling::Assignment,
            ..Self::of_pair(variable.head(), variable.body(), variable.whole())
        }
    }

    /// A part of a variable, which deleting `item` removes.
    pub(super) fn of_pair(key: Location, value: Location, item: Location) -> Self {
        Self {
            layer: Layer::Variable,
            spelling: Spelling::ConfString,
            key,
            value,
            item: Some(item),
        }
    }

    /// The key as it is written, quoted.
    pub(super) fn name(&self) -> String {
        quoted(self.key.text())
    }

    /// What to underline for the value: itself, or the key if the value is empty.
    pub(super) fn token(&self) -> &Location {
        match self.value.text() {
            "" => &self.key,
            _ => &self.value,
        }
    }

    /// Adds the help "`lead` `key:text`", and the edit that writes it. `text` is spelt as in a variable.
    pub(super) fn suggest_text(
        &self,
        diagnostic: Diagnostic,
        lead: &str,
        text: &str,
    ) -> Diagnostic {
        let is_string = self.value.text().starts_with(['"', '\'']) || text.parse::<f64>().is_err();
        let text = match self.spelling == Spelling::Toml && is_string {
            true => serde_json::Value::from(text).to_string(),
            false => text.to_owned(),
        };
        self.suggest_exactly(diagnostic, lead, text)
    }

    /// The warning that the setting has no effect under `condition`, which the setting at `cause` brings about.
    pub(super) fn unused(&self, condition: &str, cause: Option<&Location>) -> Diagnostic {
        let message = format!("{} has no effect {condition}", self.name());
        let warning = Diagnostic::warning(Code::NoEffect, message).at(&self.key, "not used");
        warning.with_related(cause, "because of this")
    }

    /// Adds the help "`lead`remove it", and the edit that does so.
    pub(super) fn suggest_removal(&self, diagnostic: Diagnostic, lead: &str) -> Diagnostic {
        let pair = self.key.through(&self.value);
        let (verb, item) = match self.spelling {
            Spelling::Assignment if self.key.source.is_variable => ("unset", Some(pair)),
            Spelling::Toml => ("remove", own_line(&pair)),
            _ => ("remove", self.item.clone().or(Some(pair))),
        };
        let help = format!("{lead}{verb} it");
        match item {
            Some(item) => diagnostic.with_fix(help, Fix::remove(&item)),
            None => diagnostic.with_help(help),
        }
    }
}

/// The note for a value that a variable overrides. Without it, an earlier export would silently hide an edit.
pub(super) fn overridden(name: &str, loser: &Location, winner: &Location) -> Diagnostic {
    let message = format!("{name} is overridden by {}", quoted(winner.source()));
    Diagnostic::note(Code::HiddenVariable, message)
        .at(loser, "not used")
        .with_related(winner, "this value is used")
}

//! A flag's value, and where it came from.

use super::containers::json_string;
use super::{FlagInfo, FlagValue, Kind, Value, quote_if_needed};
use crate::diagnostic::text::{quoted, shell_word};
use crate::diagnostic::{Diagnostic, Fix, Location};

/// Where a value can come from, lowest first. A higher layer overrides a lower one, key by key.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd, serde::Serialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Layer {
    /// The declaration, or a rule that works a default out from other settings.
    Default,
    /// A TOML file.
    File,
    /// A deprecated variable.
    LegacyVariable,
    /// A current variable or conf string.
    Variable,
    /// A command-line argument.
    Argument,
    /// A run-time update.
    Update,
}

/// The syntax that a value was written in, so that a correction can use the same.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Spelling {
    /// `key = value`
    Toml,
    /// `key:value`
    ConfString,
    /// `NAME=value`, for a variable or an argument.
    Assignment,
}

impl Spelling {
    /// What joins a key and its value.
    pub(crate) fn separator(self) -> &'static str {
        match self {
            Self::Toml => " = ",
            Self::ConfString => ":",
            Self::Assignment => "=",
        }
    }

    pub(crate) fn value(self, flag: &FlagInfo, value: &Value) -> String {
        let printed = flag.print(value);
        match (self, value) {
            (Self::Toml, Value::Integer(_)) if *flag.kind().required() == Kind::Bytes => {
                json_string(&printed)
            }
            (Self::Toml, Value::Text(_)) => json_string(&printed),
            (Self::Toml, _) if flag.syntax.is_some() => json_string(&printed),
            (Self::Toml, _) => toml_value(value),
            (Self::ConfString, _) if flag.kind().is_text() => {
                quote_if_needed(&printed).into_owned()
            }
            _ => printed,
        }
    }
}

fn toml_value(value: &Value) -> String {
    match value {
        Value::Null | Value::Text(_) => json_string(&value.to_string()),
        Value::List(items) => format!(
            "[{}]",
            items.iter().map(toml_value).collect::<Vec<_>>().join(", ")
        ),
        _ => value.to_string(),
    }
}

/// Where and how a user wrote a value.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    pub(crate) layer: Layer,
    pub(crate) spelling: Spelling,
    pub(crate) key: Location,
    pub(crate) value: Location,
    /// The text to delete in order to remove the setting, where that is more than its key and value.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub(crate) item: Option<Location>,
}

impl Origin {
    pub(crate) fn new(layer: Layer, spelling: Spelling, key: Location, value: Location) -> Self {
        Self {
            layer,
            spelling,
            key,
            value,
            item: None,
        }
    }

    /// Helps with "`lead` `key = value`", and the edit that writes it.
    pub(crate) fn suggest(
        &self,
        diagnostic: Diagnostic,
        lead: &str,
        flag: &FlagInfo,
        value: &Value,
    ) -> Diagnostic {
        self.suggest_exactly(diagnostic, lead, self.spelling.value(flag, value))
    }

    /// As [`Self::suggest`], for a value that is already spelt for this place.
    pub(crate) fn suggest_exactly(
        &self,
        diagnostic: Diagnostic,
        lead: &str,
        text: String,
    ) -> Diagnostic {
        let key = self.key.text();
        let shown = if self.spelling == Spelling::Assignment {
            shell_word(&text)
        } else {
            text.as_str().into()
        };
        let corrected = [key, self.spelling.separator(), &shown].concat();
        diagnostic.with_fix(
            format!("{lead} {}", quoted(&corrected)),
            Fix::replace(&self.value, text),
        )
    }
}

/// A flag's value, with its origin and the values that it overrode.
#[derive(Clone, Debug)]
pub struct Setting {
    pub(crate) flag: &'static FlagInfo,
    pub(crate) value: Value,
    pub(crate) origin: Option<Origin>,
    pub(crate) overrode: Vec<Setting>,
    /// Some layer gave a value that was refused, so the user's intent is not known.
    pub(crate) is_doubtful: bool,
}

impl Setting {
    pub(crate) fn new(flag: &'static FlagInfo, value: Value, origin: Option<Origin>) -> Self {
        Self {
            flag,
            value,
            origin,
            overrode: Vec::new(),
            is_doubtful: false,
        }
    }

    /// The flag.
    pub fn flag(&self) -> &'static FlagInfo {
        self.flag
    }

    /// Its value.
    pub fn value(&self) -> &Value {
        &self.value
    }

    /// The layer that the value came from.
    pub fn layer(&self) -> Layer {
        self.origin
            .as_ref()
            .map_or(Layer::Default, |origin| origin.layer)
    }

    /// Where the value is written. A default has no location.
    pub fn location(&self) -> Option<&Location> {
        self.origin.as_ref().map(|origin| &origin.value)
    }

    /// The other values that the user gave, which this one overrode, lowest first.
    pub fn overrode(&self) -> &[Self] {
        &self.overrode
    }

    /// Gives `diagnostic` a help and a fix that change this setting to `value` where it is written.
    ///
    /// The help is `lead` and then the corrected text, as in "lower it: write `workers:4`".
    /// Give `value` the flag's type: a bare literal is an `i32`.
    #[must_use]
    pub fn suggest(&self, diagnostic: Diagnostic, lead: &str, value: impl FlagValue) -> Diagnostic {
        let value = value.to_value();
        match &self.origin {
            Some(origin) => origin.suggest(diagnostic, lead, self.flag, &value),
            None => {
                let corrected = format!(
                    "{} = {}",
                    self.flag.key(),
                    Spelling::Toml.value(self.flag, &value)
                );
                diagnostic.with_help(format!("{lead} {}", quoted(&corrected)))
            }
        }
    }

    /// Puts `higher` on top of this setting.
    pub(crate) fn override_with(&mut self, higher: Self) {
        let mut lower = std::mem::replace(self, higher);
        self.is_doubtful = lower.is_doubtful;
        self.overrode = std::mem::take(&mut lower.overrode);
        // A program may update a value for ever, so only the values from before any update are kept.
        if !matches!(lower.layer(), Layer::Default | Layer::Update) {
            self.overrode.push(lower);
        }
    }
}

/// Where `flag` stands among `settings`.
pub(crate) fn position_of(settings: &[Setting], flag: &FlagInfo) -> Option<usize> {
    settings
        .iter()
        .position(|setting| std::ptr::eq(setting.flag, flag))
}

/// Where the setting of a static `flag` stands, even if its group was renamed.
pub(crate) fn position_of_static(settings: &[Setting], flag: &FlagInfo) -> Option<usize> {
    settings
        .iter()
        .position(|it| std::ptr::eq(it.flag.original.unwrap_or(it.flag), flag))
}

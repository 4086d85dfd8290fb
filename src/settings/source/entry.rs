//! One value as a user wrote it, and its validation.

use std::sync::Arc;

use crate::diagnostic::text::{quoted, trimmed_range};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Fix, Location, SourceText};
use crate::settings::flag::{
    Fault, FlagInfo, Kind, Layer, Origin, Registry, Setting, Spelling, Value, item_ranges,
};

/// A value that has been found, but not yet checked.
pub(super) struct Entry {
    pub(super) origin: Origin,
    /// The value as a flag parses it, with the source's own quoting taken off.
    pub(super) text: String,
    /// Where the items of a TOML array are written.
    pub(super) items: Vec<Location>,
    /// Why the source's own syntax refuses the value, even if the flag accepts `text`.
    pub(super) source_error: Option<String>,
}

impl Entry {
    pub(super) fn new(origin: Origin) -> Self {
        Self {
            text: origin.value.text().to_owned(),
            origin,
            items: Vec::new(),
            source_error: None,
        }
    }

    /// `key=value`. White space around the value counts only in text.
    pub(super) fn of_assignment(
        flag: &FlagInfo,
        key: Location,
        mut value: Location,
        layer: Layer,
    ) -> Self {
        if !flag.kind().is_text() {
            value = value.part(trimmed_range(value.text()));
        }
        Self::new(Origin::new(layer, Spelling::Assignment, key, value))
    }

    pub(super) fn of_variable(flag: &FlagInfo, variable: &Arc<SourceText>, layer: Layer) -> Self {
        Self::of_assignment(flag, variable.head(), variable.body(), layer)
    }

    pub(super) fn evaluate(&self, flag: &FlagInfo) -> Result<Value, Diagnostics> {
        let fault = match (flag.read(&self.text), &self.source_error) {
            (Ok(value), None) => return Ok(value),
            (Ok(value), Some(reason)) => Fault {
                code: Code::InvalidValue,
                reason: reason.clone(),
                item: None,
                meant: Some(value),
            },
            (Err(fault), _) => fault,
        };
        Err(self.explain(flag, fault).into())
    }

    fn explain(&self, flag: &FlagInfo, fault: Fault) -> Diagnostic {
        let (key, expected) = (quoted(self.origin.key.text()), flag.expected());
        let token = fault
            .item
            .and_then(|index| self.item(flag, index))
            .unwrap_or_else(|| self.origin.value.clone());
        if self.origin.value.text().is_empty() {
            let separator = self.origin.key.until(&self.origin.value);
            return missing_value(flag, &self.origin.key, &separator, self.origin.spelling);
        }
        let message = if flag.parse(&self.text).is_ok() {
            format!(
                "{} is not how to write this value of {key}",
                quoted(token.text())
            )
        } else {
            format!("{key} must be {expected}, but is {}", quoted(token.text()))
        };
        let mut error = Diagnostic::error(fault.code, message).at(&token, fault.reason);
        if let Some(legend) = flag.bit_legend() {
            error = error.with_note(format!("the bits are {legend}"));
        }
        match fault.meant {
            Some(meant) => self.origin.suggest(error, "write", flag, &meant),
            None => {
                let summary = Some(flag.summary()).filter(|summary| !summary.is_empty());
                error.notes.extend(summary);
                let lead = "choose a valid value, such as the default:";
                self.origin.suggest(error, lead, flag, flag.default())
            }
        }
    }

    fn item(&self, flag: &FlagInfo, index: usize) -> Option<Location> {
        let Kind::List(item) = flag.kind().required() else {
            return None;
        };
        if let Some(item) = self.items.get(index) {
            return Some(item.clone());
        }
        let start = self.origin.value.text().find(&self.text)?;
        let list = self.origin.value.part(start..start + self.text.len());
        let range = item_ranges(&self.text, item).into_iter().nth(index)?;
        (!range.is_empty()).then(|| list.part(range))
    }
}

/// The error for a `value` of `name` in which U+FFFD replaces bytes that were not UTF-8.
pub(super) fn invalid_utf8(name: &str, value: &Location, help: &str) -> Diagnostic {
    let message = format!("the value of {} is not valid UTF-8", quoted(name));
    let bad = value.text().find(char::REPLACEMENT_CHARACTER).unwrap_or(0);
    Diagnostic::error(Code::InvalidEncoding, message)
        .at(&value.part(bad..bad + 1), "this byte is no character")
        .with_help(help)
}

/// The error for a key with nothing after it but, perhaps, its `separator`.
pub(super) fn missing_value(
    flag: &FlagInfo,
    key: &Location,
    separator: &Location,
    spelling: Spelling,
) -> Diagnostic {
    // Naming a switch can only mean turning it on.
    let example = if flag.kind().is_bool() {
        &Value::Bool(true)
    } else {
        flag.default()
    };
    let addition = [spelling.separator(), &spelling.value(flag, example)].concat();
    let help = format!(
        "give it one, as in {}",
        quoted(&[key.text(), &addition].concat())
    );
    Diagnostic::error(
        Code::InvalidValue,
        format!("{} has no value", quoted(key.text())),
    )
    .at(key, format!("takes {}", flag.expected()))
    .with_fix(help, Fix::replace(separator, addition))
}

/// The settings and diagnostics that have been read so far.
pub(crate) struct Collector<'a> {
    pub(super) registry: &'a Registry,
    /// Tables that this reader has no use for, and skips silently in a file.
    pub(super) skipped_tables: Vec<&'static str>,
    /// The valid values, in the order in which they were read.
    pub(crate) settings: Vec<Setting>,
    /// The flags for which a value was refused.
    pub(crate) refused: Vec<&'static FlagInfo>,
    pub(crate) diagnostics: Diagnostics,
}

impl<'a> Collector<'a> {
    pub(crate) fn new(registry: &'a Registry) -> Self {
        Self {
            registry,
            skipped_tables: Vec::new(),
            settings: Vec::new(),
            refused: Vec::new(),
            diagnostics: Diagnostics::default(),
        }
    }

    pub(super) fn report(&mut self, diagnostic: Diagnostic) {
        self.diagnostics.push(diagnostic);
    }

    pub(super) fn add(&mut self, flag: &'static FlagInfo, entry: Entry) {
        match entry.evaluate(flag) {
            Ok(value) => self
                .settings
                .push(Setting::new(flag, value, Some(entry.origin))),
            Err(errors) => {
                self.diagnostics.extend(errors);
                self.refused.push(flag);
            }
        }
    }
}

//! A figment provider as a layer.

use figment::value::{Num, Value};
use figment::{Figment, Metadata, Provider};

use super::entry::{Collector, Entry};
use super::tables::{SCHEMA_KEY, past_nesting_limit, skipped_table};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Location, SourceText};
use crate::settings::MAX_NESTING;
use crate::settings::flag::{FlagInfo, FlagValue, Kind, Layer, Spelling, join_key, print_list};

/// The name under which a snapshot gives its settings to figment.
pub(crate) const OWN_PROVIDER: &str = "allocconf setting";

/// One value of a provider, written out as `key=value`, since figment keeps no text to point into.
#[derive(Clone, Debug)]
pub(super) struct ProvidedValue {
    key: Location,
    value: Location,
    typed: Value,
}

pub(super) fn flatten(provider: impl Provider) -> Result<Vec<ProvidedValue>, Diagnostics> {
    let figment = Figment::from(provider);
    let root = figment.find_value("").map_err(|errors| {
        let explain = |error: figment::Error| {
            Diagnostic::error(
                Code::UnreadableFile,
                format!("a figment provider failed: {error}"),
            )
        };
        errors.into_iter().map(explain).collect::<Diagnostics>()
    })?;
    if is_deeper_than(&root, MAX_NESTING) {
        return Err(past_nesting_limit().into());
    }
    let mut values = Vec::new();
    collect(&figment, "", &root, &mut values);
    Ok(values)
}

fn is_deeper_than(value: &Value, depth: usize) -> bool {
    let is_too_deep = |inner: &Value| depth == 0 || is_deeper_than(inner, depth - 1);
    match value {
        Value::Dict(_, entries) => entries.values().any(is_too_deep),
        Value::Array(_, items) => items.iter().any(is_too_deep),
        _ => false,
    }
}

fn collect(figment: &Figment, key: &str, value: &Value, values: &mut Vec<ProvidedValue>) {
    let metadata = figment.get_metadata(value.tag());
    match value {
        Value::Dict(_, entries) if !entries.is_empty() => {
            for (name, inner) in entries {
                collect(figment, &join_key(key, name), inner, values);
            }
        }
        // A serialized `None` says nothing about the setting, unless it is a snapshot's `none`.
        Value::Empty(..) if metadata.is_none_or(|metadata| metadata.name != OWN_PROVIDER) => {}
        _ => {
            let name = metadata.map_or_else(|| "figment".to_owned(), provider_name);
            let source = SourceText::new(name, format!("{key}={}", text_of(value)));
            values.push(ProvidedValue {
                key: source.at(0..key.len()),
                value: source.at(key.len() + 1..source.text.len()),
                typed: value.clone(),
            });
        }
    }
}

fn provider_name(metadata: &Metadata) -> String {
    match &metadata.source {
        Some(source) => format!("{} ({source})", metadata.name),
        None => metadata.name.to_string(),
    }
}

fn text_of(value: &Value) -> String {
    match value {
        Value::String(_, text) => text.clone(),
        Value::Char(_, character) => character.to_string(),
        Value::Bool(_, value) => value.print(),
        Value::Num(_, Num::F32(number)) => number.print(),
        Value::Num(_, Num::F64(number)) => number.print(),
        Value::Num(_, number) => number.to_u128().map_or_else(
            || number.to_i128().unwrap_or_default().to_string(),
            |number| number.to_string(),
        ),
        Value::Empty(..) => None::<bool>.print(),
        Value::Dict(..) => "{...}".to_owned(),
        Value::Array(_, items) => print_list(items.iter().map(text_of)),
    }
}

/// Why `value` does not suit `kind`. Any string may, since some providers have nothing else.
///
/// Only text needs this: every other type refuses a value of the wrong type, while
/// text would accept `7` for a variable that held `007` and that figment read as a number.
fn type_mismatch(kind: &Kind, value: &Value) -> Option<String> {
    let found = match (kind.required(), value) {
        (Kind::List(inner), Value::Array(_, items)) => {
            return items.iter().find_map(|item| type_mismatch(inner, item));
        }
        (Kind::List(inner), _) => return type_mismatch(inner, value),
        (Kind::Text, Value::Bool(..)) => "a boolean",
        (Kind::Text, Value::Num(..)) => "a number",
        (Kind::Text, Value::Dict(..)) => "a table",
        (Kind::Text, Value::Array(..)) => "an array",
        _ => return None,
    };
    Some(format!("{found}, where a string belongs"))
}

impl ProvidedValue {
    fn entry(&self, flag: &FlagInfo, layer: Layer) -> Entry {
        let mut entry = Entry::of_assignment(flag, self.key.clone(), self.value.clone(), layer);
        entry.source_error =
            type_mismatch(flag.kind(), &self.typed).filter(|_| flag.syntax.is_none());
        if entry.source_error.is_some() {
            // The correction must show its quotes.
            entry.origin.spelling = Spelling::Toml;
        }
        entry
    }
}

impl Collector<'_> {
    pub(super) fn read_provided(&mut self, values: &[ProvidedValue], layer: Layer) {
        let mut last_skipped = "";
        for provided @ ProvidedValue { key, value, typed } in values {
            if let Some(flag) = self.registry.flag(key.text()) {
                self.add(flag, provided.entry(flag, layer));
                continue;
            }
            if key.text() == SCHEMA_KEY || typed.as_dict().is_some() {
                continue;
            }
            let skipped = key.text().match_indices('.').find_map(|(dot, _)| {
                let table = &key.text()[..dot];
                skipped_table(self.registry, table, &key.part(0..dot)).map(|note| (table, note))
            });
            match skipped {
                Some((table, _)) if table == last_skipped => {}
                Some((table, note)) => {
                    last_skipped = table;
                    self.report(note);
                }
                None => self.read_keyed_value(key.clone(), value.clone(), layer),
            }
        }
    }
}

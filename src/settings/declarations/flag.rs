//! Reads one `[[group.flag]]`.

use std::cmp::Ordering;

use super::fields::{Fields, Item, unknown};
use super::invalid;
use crate::diagnostic::Fix;
use crate::diagnostic::text::{is_space, quoted};
use crate::settings::MAX_NESTING;
use crate::settings::flag::{FlagInfo, Kind, NumberSyntax, Spelling, Value, intern_names};
use crate::settings::source::{text_of, type_mismatch};

const FIELDS: &[&str] = &[
    "key", "doc", "type", "default", "min", "max", "unit", "choices", "bits", "variable", "legacy",
    "live",
];
/// Each type, and what other languages call it.
const TYPES: &[(&str, &[&str])] = &[
    ("bool", &["boolean"]),
    (
        "integer",
        &["int", "int32", "int64", "i32", "i64", "u32", "u64", "usize"],
    ),
    ("float", &["double", "number", "f32", "f64"]),
    ("string", &["str", "text"]),
    ("size", &["bytes", "bytesize"]),
    ("choice", &["enum"]),
];
pub(super) const SIGNED: Kind = Kind::Integer {
    min: i64::MIN as i128,
    max: i64::MAX as i128,
};
const UNSIGNED: Kind = Kind::Integer {
    min: 0,
    max: u64::MAX as i128,
};

/// The flag, unless its fields have an error.
pub(super) fn read(fields: &mut Fields<'_>, table: &'static str) -> Option<FlagInfo> {
    fields.refuse_others(FIELDS);
    let (name, doc) = (fields.required_text("key"), fields.doc());
    let (unit, variable) = (fields.text("unit"), fields.variable("variable"));
    let legacy = fields.texts("legacy").into_iter().flatten();
    let legacy = legacy.filter_map(|(name, at)| fields.checked_variable(name, &at));
    let legacy = legacy.map(|name| (name, NumberSyntax::Decimal)).collect();
    let is_live = fields.boolean("live").unwrap_or(false);
    let kind = kind(fields)?;

    let mut flag = FlagInfo::new(
        table,
        name.unwrap_or_default(),
        doc.unwrap_or_default(),
        kind,
    );
    (flag.unit, flag.variable, flag.legacy, flag.is_live) = (unit, variable, legacy, is_live);
    if let Some(bits) = fields.texts("bits") {
        flag.set_bits(intern_names(
            bits.into_iter().map(|(name, _)| name).collect(),
        ));
    }
    read_bounds(fields, &mut flag)?;
    if fields.get("default").is_some() || !matches!(flag.kind(), Kind::Optional(_)) {
        let item = fields.required("default", "VALUE")?;
        flag.default = value(fields, "default", item, &flag)?;
    }
    fields.errors.is_empty().then_some(flag)
}

/// Reads `type`, such as `optional list of integer`, with the fields that complete it.
fn kind(fields: &mut Fields<'_>) -> Option<Kind> {
    let (text, at) = (fields.required_text("type")?, fields.place("type"));
    let words = text.split(|c: char| !c.is_alphanumeric());
    let words: Vec<_> = words.filter(|word| !["", "of"].contains(word)).collect();
    let (&name, containers) = words.split_last().unwrap_or((&"", &[]));
    let is_large = |item| {
        text_of(item)
            .parse()
            .is_ok_and(|max: i128| max > i64::MAX.into())
    };
    let element = match name {
        "bool" => Some(Kind::Bool),
        "integer" if fields.get("bits").is_some() => Some(Kind::Mask),
        "integer" if fields.get("max").is_some_and(is_large) => Some(UNSIGNED),
        "integer" => Some(SIGNED),
        "float" => Some(Kind::Float),
        "string" => Some(Kind::Text),
        "size" => Some(Kind::Bytes),
        "choice" => Some(Kind::Choice(choices(fields)?)),
        _ => None,
    };
    let wrap = |inner, &container: &&str| match container {
        "list" => Some(Kind::List(Box::new(inner))),
        "optional" => Some(Kind::Optional(Box::new(inner))),
        _ => None,
    };
    let element = element.filter(|_| containers.len() < MAX_NESTING);
    let Some(kind) = element.and_then(|element| containers.iter().rev().try_fold(element, wrap))
    else {
        let names: Vec<_> = TYPES.iter().map(|&(name, _)| name).collect();
        let error = unknown("type", text, &at, &names);
        let synonym = TYPES
            .iter()
            .find(|(_, others)| others.contains(&&*text.to_lowercase()));
        fields.errors.push(match synonym {
            Some((name, _)) => error.with_fix(
                format!("write `\"{name}\"`"),
                Fix::replace(&at, format!("\"{name}\"")),
            ),
            None => error
                .with_note("a type may start with `list of` or `optional`, as in `list of float`"),
        });
        return None;
    };
    let is_number = kind.element().is_numeric();
    let applies = [
        ("choices", name == "choice"),
        ("bits", name == "integer"),
        ("min", is_number),
        ("max", is_number),
    ];
    let misplaced = applies
        .into_iter()
        .find(|&(field, applies)| !applies && fields.get(field).is_some());
    let Some((field, _)) = misplaced else {
        return Some(kind);
    };
    let error = invalid(
        format!("a flag of type `{name}` takes no `{field}`"),
        &fields.place(field),
        "",
    );
    fields.errors.push(
        error
            .with_related(&at, "the type")
            .with_help("remove it, or change the type"),
    );
    None
}

fn choices(fields: &mut Fields<'_>) -> Option<&'static [&'static str]> {
    fields.required("choices", "[\"first\", \"second\"]")?;
    let choices = fields.texts("choices")?;
    let is_unwritable = |name: &str| {
        name.is_empty()
            || name.trim_matches(is_space) != name
            || name.contains([',', ';', '[', ']'])
    };
    let error = match choices.iter().find(|(name, _)| is_unwritable(name)) {
        Some((name, at)) => invalid(
            format!("a conf string cannot hold the choice {}", quoted(name)),
            at,
            "",
        )
        .with_help("use a name without `,`, `;`, brackets or spaces around it"),
        None if choices.is_empty() => {
            invalid("there are no choices".into(), &fields.place("choices"), "")
        }
        None => {
            return Some(intern_names(
                choices.into_iter().map(|(name, _)| name).collect(),
            ));
        }
    };
    fields.errors.push(error);
    None
}

fn read_bounds(fields: &mut Fields<'_>, flag: &mut FlagInfo) -> Option<()> {
    let mut element = FlagInfo::new("", "", "", flag.kind().element().clone());
    (element.unit, element.max) = (flag.unit, flag.max.clone());
    let [min, max] = ["min", "max"].map(|name| match fields.get(name) {
        Some(item) => value(fields, name, item, &element).map(Some),
        None => Some(None),
    });
    (flag.min, flag.max) = (min?, max?.or(element.max));
    if let Some((min, max)) = flag.min().zip(flag.max())
        && min.compare(max) == Some(Ordering::Greater)
    {
        let error = invalid(
            "`min` is above `max`".into(),
            &fields.place("min"),
            "no value is allowed",
        );
        fields
            .errors
            .push(error.with_related(&fields.place("max"), "the greatest value"));
        return None;
    }
    Some(())
}

/// The field `name` as a value of `flag`, under the rules of a config file.
fn value(fields: &mut Fields<'_>, name: &str, item: &Item<'_>, flag: &FlagInfo) -> Option<Value> {
    let (reason, meant) = match (
        flag.read(&text_of(item)),
        type_mismatch(flag.kind(), item.get_ref()),
    ) {
        (Ok(value), None) => return Some(value),
        (Ok(value), Some(reason)) => (reason, Some(value)),
        (Err(fault), _) => (fault.reason, fault.meant),
    };
    let at = fields.locate(item);
    let message = format!(
        "`{name}` must be {}, but is {}",
        flag.expected(),
        quoted(at.text())
    );
    let error = invalid(message, &at, &reason);
    fields.errors.push(
        match meant.map(|meant| Spelling::Toml.value(flag, &meant)) {
            Some(text) => error.with_fix(
                format!("write {}", quoted(&format!("{name} = {text}"))),
                Fix::replace(&at, text),
            ),
            None => error,
        },
    );
    None
}

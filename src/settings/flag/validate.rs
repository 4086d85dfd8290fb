//! The checks that every declaration must pass, whichever language it was written in.

use std::collections::BTreeSet;
use std::collections::btree_map::{BTreeMap, Entry};

use super::doc_comment::unwrap_doc;
use super::{FlagInfo, GroupSpec, Kind};
use crate::diagnostic::text::quoted;

/// A group and its flags.
pub(crate) type GroupView<'a> = (&'a GroupSpec, Vec<&'a FlagInfo>);

/// One field of a declaration, under its name in the declarations file.
#[derive(Clone, Copy)]
pub(crate) struct FieldPath {
    pub(crate) group: usize,
    pub(crate) flag: Option<usize>,
    pub(crate) field: &'static str,
}

pub(crate) struct DeclarationError {
    pub(crate) message: String,
    pub(crate) at: FieldPath,
    /// For a name that is declared twice, the first declaration.
    pub(crate) first: Option<FieldPath>,
}

/// Every error in `groups`, and every clash between them.
pub(crate) fn validate(groups: &[GroupView<'_>]) -> Vec<DeclarationError> {
    let path = |group, flag, field| FieldPath { group, flag, field };
    let specs = || groups.iter().map(|(spec, _)| spec).enumerate();
    let flags = || {
        groups.iter().enumerate().flat_map(|(group, (_, flags))| {
            let flags = flags.iter().enumerate();
            flags.map(move |(index, flag)| (*flag, move |field| path(group, Some(index), field)))
        })
    };
    let mut checker = Checker::default();
    let tables = specs().map(|(group, spec)| (spec.table, path(group, None, "table")));
    for (key, at) in tables.chain(flags().map(|(flag, at)| (flag.key(), at("key")))) {
        if !key.split('.').all(is_name) {
            let rule = "must be names of letters, digits, `_` and `-`, joined by dots";
            checker.report(format!("{} {rule}", quoted(key)), at);
        }
        checker.declare("key", key, at);
    }
    // Code reads a renamed group through the statics of its original, which can serve only one.
    let originals: Vec<_> = specs()
        .filter_map(|(_, spec)| Some(spec.original?.table()))
        .collect();
    for (group, spec) in specs() {
        let table = spec.original.map_or(spec.table, |it| it.table());
        if originals.contains(&table) {
            checker.declare("group", table, path(group, None, "renames"));
        }
    }
    let conf_variables = specs().filter_map(|(group, spec)| {
        Some((spec.conf_variable?, path(group, None, "conf_variable")))
    });
    let variables = flags().flat_map(|(flag, at)| {
        let legacy = flag
            .legacy_variables()
            .map(move |name| (name, at("legacy")));
        let current = flag.variable().map(|name| (name, at("variable")));
        current.into_iter().chain(legacy)
    });
    for (name, at) in conf_variables.chain(variables) {
        if !is_name(name) {
            checker.report(format!("{} is no name for a variable", quoted(name)), at);
        }
        checker.declare("variable", name, at);
    }
    // An error in a key would show again in the argument that is named after it.
    if checker.errors.is_empty() {
        for (flag, at) in flags() {
            let at = at("key");
            let name = groups[at.group].0.argument_start() + flag.name();
            if name.starts_with("---") || !name.split('.').all(is_name) {
                checker.report(format!("{} is no name for an argument", quoted(&name)), at);
            }
            checker.declare("argument", &name, at);
        }
    }
    for (group, spec) in specs().filter(|(_, spec)| unwrap_doc(spec.doc).is_empty()) {
        let message = format!("the group {} has an empty doc comment", quoted(spec.table));
        checker.report(message, path(group, None, "doc"));
    }
    for (flag, at) in flags() {
        for (field, error) in flag_errors(flag) {
            checker.report(
                format!("the flag {} {error}", quoted(flag.key())),
                at(field),
            );
        }
    }
    checker.errors
}

#[derive(Default)]
struct Checker {
    errors: Vec<DeclarationError>,
    declared: BTreeMap<(&'static str, String), FieldPath>,
}

impl Checker {
    fn report(&mut self, message: String, at: FieldPath) {
        let first = None;
        self.errors.push(DeclarationError { message, at, first });
    }

    fn declare(&mut self, noun: &'static str, name: &str, at: FieldPath) {
        match self.declared.entry((noun, name.to_owned())) {
            Entry::Vacant(entry) => drop(entry.insert(at)),
            Entry::Occupied(entry) => self.errors.push(DeclarationError {
                message: format!("the {noun} {} is declared twice", quoted(name)),
                at,
                first: Some(*entry.get()),
            }),
        }
    }
}

fn is_name(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    !text.is_empty() && text.bytes().all(is_allowed)
}

/// Each error of one flag, with the field that it is in.
fn flag_errors(flag: &FlagInfo) -> Vec<(&'static str, String)> {
    let mut errors = Vec::new();
    let mut report = |field, error: &str| errors.push((field, error.to_owned()));
    if flag.doc().is_empty() {
        report("doc", "has an empty doc comment");
    }
    if flag.name().contains('.') {
        report("key", "has a dot in its name: tables belong to groups");
    }
    let mut bounds = flag.min().into_iter().chain(flag.max());
    if bounds.any(|bound| bound.compare(bound).is_none() || !flag.kind().element().is_numeric()) {
        report(
            "type",
            "has bounds, which must be numbers on a flag of numbers",
        );
    }
    if matches!(flag.kind(), Kind::Optional(inner) if matches!(**inner, Kind::Optional(_))) {
        report(
            "type",
            "is optional twice over, which no file could tell from once",
        );
    }
    if let Kind::Choice(names) = flag.kind().element()
        && names.iter().collect::<BTreeSet<_>>().len() < names.len()
    {
        report("choices", "has two choices of one name");
    }
    let default = quoted(&flag.print(flag.default()));
    match flag.admit(flag.default()) {
        Err(error) => report(
            "default",
            &format!("refuses its own default {default}: {error}"),
        ),
        Ok(value) if value != *flag.default() => {
            report(
                "default",
                &format!("does not read its default {default} back as itself"),
            );
        }
        Ok(_) => {}
    }
    errors
}

//! The groups that a program knows, checked against each other.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{AnyFlag, FlagInfo, Group, Kind};
use crate::diagnostic::text::quoted;
use crate::diagnostic::{Code, Diagnostic, Diagnostics};

/// A set of flag groups whose keys and variables do not clash. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Registry {
    groups: Arc<[&'static Group]>,
}

impl Registry {
    /// Registers `groups`.
    ///
    /// It fails, with every error at once, on an empty doc comment, a key or variable that is
    /// malformed or declared twice, and a default that is out of bounds or does not parse back to itself.
    pub fn new(groups: &[&'static Group]) -> Result<Self, Diagnostics> {
        let registry = Self {
            groups: groups.into(),
        };
        let mut errors = registry.clashes();
        let undocumented = groups.iter().filter(|group| group.doc().is_empty());
        errors.extend(undocumented.map(|group| {
            format!(
                "the group {} has an empty doc comment",
                quoted(group.table())
            )
        }));
        errors.extend(registry.flags().flat_map(flag_errors));
        let errors = errors
            .into_iter()
            .map(|error| Diagnostic::error(Code::InvalidDeclaration, error));
        errors.collect::<Diagnostics>().into_result(registry)
    }

    /// The groups, in the order given.
    pub fn groups(&self) -> &[&'static Group] {
        &self.groups
    }

    /// Every flag, in the order of the declarations.
    pub fn flags(&self) -> impl Iterator<Item = &'static FlagInfo> + Clone + '_ {
        self.members().map(AnyFlag::info)
    }

    /// The flag with this full key.
    pub fn flag(&self, key: &str) -> Option<&'static FlagInfo> {
        let (table, name) = key.rsplit_once('.')?;
        self.group(table)?.flag(name)
    }

    pub(crate) fn group(&self, table: &str) -> Option<&'static Group> {
        self.groups
            .iter()
            .copied()
            .find(|group| group.table() == table)
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = &'static dyn AnyFlag> + Clone + '_ {
        self.groups
            .iter()
            .flat_map(|group| group.members)
            .map(|member| member.0)
    }

    /// The name of every variable that is read, legacy ones included.
    pub(crate) fn variables(&self) -> impl Iterator<Item = &'static str> + '_ {
        let conf_variables = self.groups.iter().filter_map(|group| group.conf_variable());
        conf_variables.chain(
            self.flags()
                .flat_map(|flag| flag.variable().into_iter().chain(flag.legacy_variables())),
        )
    }

    /// The name of a registered flag's command-line argument, with its dashes.
    pub(crate) fn argument_name(&self, flag: &FlagInfo) -> String {
        let start = self.group(flag.table()).map(Group::argument_start);
        start.unwrap_or_default() + flag.name()
    }

    /// Every flag with the name of its argument.
    pub(crate) fn arguments(&self) -> impl Iterator<Item = (String, &'static FlagInfo)> + '_ {
        self.flags().map(|flag| (self.argument_name(flag), flag))
    }

    fn clashes(&self) -> Vec<String> {
        let mut errors = Vec::new();
        let mut keys = BTreeSet::new();
        for key in self
            .groups
            .iter()
            .map(|group| group.table())
            .chain(self.flags().map(FlagInfo::key))
        {
            if !key.split('.').all(is_name) {
                errors.push(format!(
                    "{} must be names of letters, digits, `_` and `-`, joined by dots",
                    quoted(key)
                ));
            }
            if !keys.insert(key) {
                errors.push(format!("the key {} is declared twice", quoted(key)));
            }
        }
        let mut variables = BTreeSet::new();
        for name in self.variables() {
            if !is_name(name) {
                errors.push(format!("{} is no name for a variable", quoted(name)));
            }
            if !variables.insert(name) {
                errors.push(format!("the variable {} is declared twice", quoted(name)));
            }
        }
        // An error in a key would show again in the argument that is named after it.
        if errors.is_empty() {
            let mut arguments = BTreeSet::new();
            for (name, _) in self.arguments() {
                if name.starts_with("---") || !name.split('.').all(is_name) {
                    errors.push(format!("{} is no name for an argument", quoted(&name)));
                }
                if let Some(name) = arguments.replace(name) {
                    errors.push(format!("the argument {} is declared twice", quoted(&name)));
                }
            }
        }
        errors
    }
}

fn is_name(text: &str) -> bool {
    !text.is_empty()
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

fn flag_errors(flag: &FlagInfo) -> Vec<String> {
    let mut errors = Vec::new();
    if flag.doc().is_empty() {
        errors.push("has an empty doc comment".to_owned());
    }
    if flag.name().contains('.') {
        errors.push("has a dot in its name: tables belong to groups".to_owned());
    }
    let mut bounds = flag.min().into_iter().chain(flag.max());
    if bounds.any(|bound| bound.compare(bound).is_none() || !flag.kind().element().is_numeric()) {
        errors.push("has bounds, which must be numbers on a flag of numbers".to_owned());
    }
    if matches!(flag.kind(), Kind::Optional(inner) if matches!(**inner, Kind::Optional(_))) {
        errors.push("is optional twice over, which no file could tell from once".to_owned());
    }
    if let Kind::Choice(names) = flag.kind().element()
        && names.iter().collect::<BTreeSet<_>>().len() < names.len()
    {
        errors.push("has two choices of one name".to_owned());
    }
    let default = quoted(&flag.print(flag.default()));
    match flag.admit(flag.default()) {
        Err(error) => errors.push(format!("refuses its own default {default}: {error}")),
        Ok(value) if value != *flag.default() => errors.push(format!(
            "does not read its default {default} back as itself"
        )),
        Ok(_) => {}
    }
    errors
        .into_iter()
        .map(|error| format!("the flag {} {error}", quoted(flag.key())))
        .collect()
}

//! The groups that a program knows, checked against each other.

use std::sync::Arc;

use super::{AnyFlag, FlagInfo, Group, validate};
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
        let views: Vec<_> = groups.iter().map(|group| group.view()).collect();
        let errors = validate(&views).into_iter();
        let errors = errors.map(|error| Diagnostic::error(Code::InvalidDeclaration, error.message));
        errors
            .collect::<Diagnostics>()
            .into_result(Self::unchecked(groups))
    }

    /// For groups that have been validated. Of two with one table, the first is found.
    pub(crate) fn unchecked(groups: &[&'static Group]) -> Self {
        let groups = groups.into();
        Self { groups }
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

    /// The registered group that is `group`, under its own table or another.
    pub(crate) fn registered(&self, group: &Group) -> Option<&'static Group> {
        let renames = |other: &&Group| {
            other
                .spec
                .original
                .is_some_and(|it| std::ptr::eq(it, group))
        };
        let renamed = || self.groups.iter().copied().find(renames);
        self.group(group.table()).or_else(renamed)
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
        let start = self
            .group(flag.table())
            .map(|group| group.spec.argument_start());
        start.unwrap_or_default() + flag.name()
    }

    /// Every flag with the name of its argument.
    pub(crate) fn arguments(&self) -> impl Iterator<Item = (String, &'static FlagInfo)> + '_ {
        self.flags().map(|flag| (self.argument_name(flag), flag))
    }
}

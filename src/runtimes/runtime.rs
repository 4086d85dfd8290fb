//! The description of a runtime: how it reads its variables, its rules, and how it spells a value.

use super::declared::registries;
use super::export::{Destination, Export};
use super::framework::{Framework, Startup};
use super::release::Release;
use super::resolved::Resolved;
use super::resolver::Resolver;
use super::row::{Place, Row};
use super::target::Target;
use crate::settings::flag::{FlagInfo, Group};
use crate::settings::source::Sources;

/// A program, or one backend of a framework, that reads allocator settings.
#[derive(Debug)]
pub(crate) struct Runtime {
    /// The name of its target.
    pub(super) name: &'static str,
    /// What a sentence calls it.
    pub(super) title: &'static str,
    pub(super) framework: &'static Framework,
    pub(super) startup: Option<Startup>,
    /// The newest release that was examined, which is the default.
    pub(super) newest: Release,
    /// The oldest release whose parsing was examined, if any before the newest was.
    pub(super) oldest: Option<Release>,
    /// The series, such as 0.4, in which patch releases changed its settings.
    pub(super) patched_series: Option<Release>,
    /// Whether it reads the config file and `--set` itself. Any other runtime needs `export`.
    pub(super) reads_config_file: bool,
    /// Its tables in the config file: the types, bounds, defaults and documentation of its settings.
    pub(super) tables: &'static [&'static Group],
    /// The same for the settings whose rows name a config key in one of allocconf's tables.
    pub(super) shared: Option<&'static Group>,
    /// How it parses and spells each setting. Variables are read in this order.
    pub(super) rows: &'static [Row],
    /// The variables that have no row, such as conf strings. `read` or `rules` reads them.
    pub(super) other_variables: &'static [&'static str],
    /// Other runtimes' variables that people expect this one to read, each with what to do instead.
    pub(super) foreign_variables: &'static [(&'static str, Advice)],
    /// The variables that other settings depend on, each with the value that draws the fewest diagnostics.
    #[cfg_attr(not(feature = "scan"), allow(dead_code))]
    pub(super) permissive_values: &'static [(&'static str, &'static str)],
    /// An unknown variable of its framework is meant for it if the name contains one of these.
    pub(super) name_words: &'static [&'static str],
    /// Which variables to use, for someone who made up a name.
    pub(super) hint: &'static str,
    /// The conf strings that a release reads. Its keys are exported to the first.
    pub(super) conf_variables: fn(&Target) -> &'static [&'static str],
    /// Reads what the rows' variables do not cover.
    pub(super) read: fn(&mut Resolver<'_>),
    /// Checks the layered settings against each other.
    pub(super) rules: fn(&mut Resolver<'_>),
    /// Works out what the final settings come to on the device.
    pub(super) limits: fn(&mut Resolver<'_>),
    /// Adds to an export what the settings' variables alone do not carry.
    pub(super) finish_export: fn(&mut Export, &Resolved, &Sources, Destination),
}

/// A clause, and perhaps the variable and value that complete it.
pub(super) type Advice = (&'static str, Option<(&'static str, &'static str)>);

impl Runtime {
    /// A runtime with no settings, to be filled in with struct update syntax.
    pub(super) const fn new(name: &'static str, framework: &'static Framework) -> Self {
        Self {
            name,
            title: framework.name,
            framework,
            startup: None,
            newest: Release::ANY,
            oldest: None,
            patched_series: None,
            reads_config_file: false,
            tables: &[],
            shared: None,
            rows: &[],
            other_variables: &[],
            foreign_variables: &[],
            permissive_values: &[],
            name_words: &[],
            hint: "",
            conf_variables: |_| &[],
            read: |_| {},
            rules: |_| {},
            limits: |_| {},
            finish_export: |_, _, _, _| {},
        }
    }

    /// Its `tables`, or for a program that embeds allocconf, the groups that it loads.
    fn groups(&self) -> &'static [&'static Group] {
        match self.reads_config_file {
            true => registries().own.groups(),
            false => self.tables,
        }
    }

    /// Its settings, in the order that `show` lists them.
    pub(super) fn flags(&self) -> impl Iterator<Item = &'static FlagInfo> + Clone + use<> {
        let groups = self.shared.into_iter().chain(self.groups().iter().copied());
        groups.flat_map(Group::flags)
    }

    pub(super) fn row_of(&self, flag: &FlagInfo) -> Option<&'static Row> {
        self.rows.iter().find(|row| std::ptr::eq(row.flag(), flag))
    }

    /// The row that a key of the config file sets.
    pub(super) fn row_for_config_key(&self, key: &FlagInfo) -> Option<&'static Row> {
        (self.rows.iter()).find(|row| std::ptr::eq(row.file_key(), key))
    }

    /// Whether some row's config key is in this table.
    pub(super) fn uses_table(&self, table: &str) -> bool {
        self.rows.iter().any(|row| row.file_key().table() == table)
    }

    /// Every variable that some release reads.
    pub(super) fn variables(&self) -> impl Iterator<Item = &'static str> + Clone + use<> {
        let rows = self.rows.iter().filter(|row| row.place == Place::Variable);
        let declared = self.groups().iter().filter_map(|it| it.conf_variable());
        let own_flags = (self.reads_config_file.then(|| self.flags()).into_iter()).flatten();
        let of_flag = |flag: &'static FlagInfo| {
            let legacy = flag.legacy.iter().map(|&(name, _)| name);
            flag.variable().into_iter().chain(legacy)
        };
        declared
            .chain(own_flags.flat_map(of_flag))
            .chain(self.other_variables.iter().copied())
            .chain(rows.flat_map(Row::names))
    }

    pub(super) fn reads(&self, name: &str) -> bool {
        self.variables().any(|variable| variable == name)
    }

    /// The row of a conf string's key.
    pub(super) fn key(&self, name: &str) -> Option<&'static Row> {
        self.keys().find(|row| row.names().any(|key| key == name))
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &'static Row> + Clone + use<> {
        self.rows.iter().filter(|row| row.place != Place::Variable)
    }
}

impl PartialEq for Runtime {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

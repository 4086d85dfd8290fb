//! A runtime as a table: one row for each setting.

use super::forecast::Forecast;
use super::framework::{Framework, LateChange, Startup};
use super::reader::{Parsed, Reader};
use super::release::{Lifetime, Release};
use crate::diagnostic::Severity;
use crate::diagnostic::text::{listed, quoted};
use crate::settings::flag::{AnyFlag, FlagInfo, Group, Kind, Value};

/// A runtime other than our own.
#[derive(Debug)]
pub(crate) struct Runtime {
    /// The name of its target.
    pub(super) name: &'static str,
    /// What a sentence calls it.
    pub(super) title: &'static str,
    pub(super) framework: &'static Framework,
    #[allow(dead_code)]
    pub(super) startup: Startup,
    /// The variables that its other settings depend on, each with the value that draws the fewest diagnostics.
    pub(super) permissive_values: &'static [(&'static str, &'static str)],
    /// An unknown variable of its framework is meant for it if the name contains one of these.
    pub(super) name_words: &'static [&'static str],
    /// The release that was examined. It is the default.
    pub(super) newest: Release,
    /// The types, bounds, defaults and documentation of its settings: its table in the config file.
    pub(super) group: &'static Group,
    /// The same for the settings that our own allocators have too, and whose rows name a home among ours.
    pub(super) shared: Option<&'static Group>,
    /// Variables are read in this order.
    pub(super) rows: &'static [Row],
    /// The variables that have no row, such as those that hold its keys. The rules read them.
    pub(super) other_variables: &'static [&'static str],
    /// Other runtimes' variables that people expect this one to read, each with what to do instead.
    pub(super) strangers: &'static [(&'static str, &'static str)],
    /// Where to turn, for someone who made up a variable's name.
    pub(super) hint: &'static str,
    /// The variable to which its keys are exported.
    pub(super) conf_variable: Option<&'static str>,
    /// Reads the conf strings.
    pub(super) read_keys: fn(&mut Forecast),
    /// Checks the settings against each other.
    pub(super) rules: fn(&mut Forecast),
}

impl Runtime {
    /// In the order that `show` has.
    pub(super) fn flags(&self) -> impl Iterator<Item = &'static FlagInfo> + use<> {
        self.shared
            .into_iter()
            .chain([self.group])
            .flat_map(Group::flags)
    }

    /// The row that a key of the config file sets.
    pub(super) fn row_at_home(&self, key: &FlagInfo) -> Option<&'static Row> {
        self.rows
            .iter()
            .find(|row| std::ptr::eq(row.file_key(), key))
    }

    /// Whether a table of the config file is the home of some setting.
    pub(super) fn reads_table(&self, table: &str) -> bool {
        self.rows.iter().any(|row| row.file_key().table() == table)
    }

    /// Every variable that some release reads.
    pub(super) fn variables(&self) -> impl Iterator<Item = &'static str> + Clone + use<> {
        let rows = self.rows.iter().filter(|row| row.place == Place::Variable);
        (self.other_variables.iter().copied()).chain(rows.flat_map(Row::names))
    }

    pub(super) fn reads(&self, name: &str) -> bool {
        self.variables().any(|variable| variable == name)
    }

    pub(super) fn row_of(&self, flag: &FlagInfo) -> Option<&'static Row> {
        self.rows.iter().find(|row| std::ptr::eq(row.flag(), flag))
    }

    /// The row of a conf string's key.
    pub(super) fn key(&self, name: &str) -> Option<&'static Row> {
        self.keys().find(|row| row.names().any(|key| key == name))
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &'static Row> + Clone + use<> {
        self.rows.iter().filter(|row| row.place != Place::Variable)
    }
}

/// Where a setting is written.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Place {
    Variable,
    /// In a conf string, where this parser reads it.
    Key(Parser),
}

/// PyTorch's parsers of conf strings.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Parser {
    Shared,
    Cuda,
    Mps,
}

/// What a setting needs of another one to have any effect.
#[derive(Clone, Copy, Debug)]
pub(super) struct Need {
    pub(super) flag: &'static dyn AnyFlag,
    pub(super) is_met: fn(&Value) -> bool,
    /// Follows "has no effect".
    pub(super) words: &'static str,
}

/// A demand beyond a flag's bounds, and all that the setting takes in words.
type Demand = (fn(f64) -> bool, &'static str);

/// How one runtime reads one flag.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    flag: &'static dyn AnyFlag,
    /// Our own flag for the same setting, which stands for it in the config file.
    home: Option<&'static dyn AnyFlag>,
    pub(super) place: Place,
    /// The variable's name. A key has its flag's name.
    variable: Option<&'static str>,
    /// A second name for the same setting.
    pub(super) alias: Option<&'static str>,
    /// Releases before this one are known to read only the alias.
    renamed_by: Release,
    pub(super) reader: Reader,
    pub(super) lifetime: Lifetime,
    /// What a bad value does. Without this the runtime carries on.
    pub(super) failure: Option<&'static str>,
    /// Whether the runtime takes a value outside the flag's bounds for a bad one.
    is_checked: bool,
    pub(super) demand: Option<Demand>,
    /// Wrong names that people write, each with the right one, where spelling alone would mislead.
    pub(super) mix_ups: &'static [(&'static str, &'static str)],
    /// Values that count as not set.
    blanks: &'static [&'static str],
    /// What follows when the value is misread as 0, or a switch as on.
    pub(super) misreading_means: Option<&'static str>,
    pub(super) need: Option<Need>,
    /// Whether a value that is misread does no harm to the job.
    pub(super) is_harmless: bool,
    /// Set if the framework reads it at import, before the runtime starts.
    pub(super) read_at_import: Option<LateChange>,
}

/// What a runtime does with a setting's text.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Reading {
    /// It uses this value. `is_whole` is false if it dropped some of the text to get it.
    Takes { value: Value, is_whole: bool },
    /// The text is a way to leave the setting unset.
    Blank,
    /// It keeps its default.
    Ignores,
    /// It fails, in this way.
    Fails(&'static str),
}

impl Row {
    pub(super) const fn variable(
        name: &'static str,
        flag: &'static dyn AnyFlag,
        reader: Reader,
    ) -> Self {
        Self {
            flag,
            home: None,
            place: Place::Variable,
            variable: Some(name),
            alias: None,
            renamed_by: Release(0, 0),
            reader,
            lifetime: Lifetime::ALWAYS,
            failure: None,
            is_checked: false,
            demand: None,
            mix_ups: &[],
            blanks: &[],
            misreading_means: None,
            need: None,
            is_harmless: false,
            read_at_import: None,
        }
    }

    /// PyTorch checks the bounds of every key.
    pub(super) const fn key(parser: Parser, flag: &'static dyn AnyFlag, reader: Reader) -> Self {
        Self {
            place: Place::Key(parser),
            variable: None,
            is_checked: true,
            ..Self::variable("", flag, reader)
        }
    }

    pub(super) const fn home(mut self, flag: &'static dyn AnyFlag) -> Self {
        self.home = Some(flag);
        self
    }

    pub(super) const fn alias(mut self, name: &'static str) -> Self {
        self.alias = Some(name);
        self
    }

    /// An alias that every release reads, and the oldest release that is known to read the current name.
    pub(super) const fn formerly(mut self, name: &'static str, renamed_by: Release) -> Self {
        self.renamed_by = renamed_by;
        self.alias(name)
    }

    /// The release that brought it.
    pub(super) const fn since(self, major: u32, minor: u32) -> Self {
        self.by(major, minor).not_before(major, minor)
    }

    /// The oldest release that was examined for it, and has it.
    pub(super) const fn by(mut self, major: u32, minor: u32) -> Self {
        self.lifetime.first_seen = Release(major, minor);
        self
    }

    pub(super) const fn not_before(mut self, major: u32, minor: u32) -> Self {
        self.lifetime.not_before = Release(major, minor);
        self
    }

    pub(super) const fn until(mut self, major: u32, minor: u32) -> Self {
        self.lifetime.last_seen = Some(Release(major, minor));
        self
    }

    pub(super) const fn fails(mut self, how: &'static str) -> Self {
        self.failure = Some(how);
        self
    }

    pub(super) const fn checked(mut self) -> Self {
        self.is_checked = true;
        self
    }

    pub(super) const fn only(mut self, holds: fn(f64) -> bool, expected: &'static str) -> Self {
        self.demand = Some((holds, expected));
        self
    }

    /// Says what the setting takes, where its flag's bounds do not tell the whole of it.
    pub(super) const fn expects(self, expected: &'static str) -> Self {
        self.only(|_| true, expected)
    }

    pub(super) const fn mix_ups(mut self, names: &'static [(&'static str, &'static str)]) -> Self {
        self.mix_ups = names;
        self
    }

    pub(super) const fn blanks(mut self, texts: &'static [&'static str]) -> Self {
        self.blanks = texts;
        self
    }

    /// Follows "is read as 0, which".
    pub(super) const fn zero(mut self, means: &'static str) -> Self {
        self.misreading_means = Some(means);
        self
    }

    /// Follows "is read as on, which".
    pub(super) const fn on(self, means: &'static str) -> Self {
        self.zero(means)
    }

    pub(super) const fn needs(mut self, need: Need) -> Self {
        self.need = Some(need);
        self
    }

    pub(super) const fn read_at_import(
        mut self,
        severity: Severity,
        outcome: &'static str,
    ) -> Self {
        self.read_at_import = Some(LateChange { severity, outcome });
        self
    }

    pub(super) const fn harmless(mut self) -> Self {
        self.is_harmless = true;
        self
    }

    pub(super) fn flag(&self) -> &'static FlagInfo {
        self.flag.info()
    }

    /// The flag that sets it in the config file and in `--set`.
    pub(crate) fn file_key(&self) -> &'static FlagInfo {
        self.home.unwrap_or(self.flag).info()
    }

    pub(super) fn is(&self, flag: &dyn AnyFlag) -> bool {
        std::ptr::eq(self.flag(), flag.info())
    }

    pub(super) fn name(&self) -> &'static str {
        self.variable.unwrap_or_else(|| self.flag().name())
    }

    /// The name to write for `release`.
    pub(super) fn name_in(&self, release: Release) -> &'static str {
        self.alias
            .filter(|_| release < self.renamed_by)
            .unwrap_or(self.name())
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &'static str> + Clone + use<> {
        std::iter::once(self.name()).chain(self.alias)
    }

    pub(super) fn read(&self, text: &str) -> Reading {
        if self.blanks.contains(&text) {
            return Reading::Blank;
        }
        let takes = |value, is_whole| Reading::Takes { value, is_whole };
        match (self.reader.parse(self.flag(), text), self.failure) {
            (Parsed::Whole(value), _) if self.passes(&value) => takes(value, true),
            (Parsed::Loose(value), _) if self.passes(&value) => takes(value, false),
            (_, Some(how)) => Reading::Fails(how),
            (Parsed::Bad(Some(left_behind)), None) => takes(left_behind, false),
            (_, None) if self.place == Place::Variable => Reading::Ignores,
            // What becomes of a conf string with a bad value is for its parser to say.
            (_, None) => Reading::Fails(""),
        }
    }

    fn passes(&self, value: &Value) -> bool {
        !self.is_checked || self.allows(value)
    }

    /// Whether `value` makes sense, whether or not the runtime checks it.
    pub(super) fn allows(&self, value: &Value) -> bool {
        let meets = |(holds, _): Demand| value.as_float().is_none_or(holds);
        self.flag().admit(value).is_ok() && self.demand.is_none_or(meets)
    }

    /// The text that gives `value`, if any does.
    pub(super) fn spell(&self, value: &Value) -> Option<String> {
        let text = self.reader.spell(self.flag(), value);
        let reads_back =
            matches!(self.read(&text), Reading::Takes { value: read, .. } if read == *value);
        (reads_back && self.allows(value)).then_some(text)
    }

    /// What the setting takes, such as "a number from 0 to 2".
    pub(super) fn expected(&self) -> String {
        let [off, on] = self.reader.words();
        match (self.demand, self.flag().kind()) {
            (Some((_, words)), _) => words.to_owned(),
            (_, Kind::Bool) if self.reader == Reader::OnUnless(&[]) => quoted(on),
            (_, Kind::Bool) => listed([on, off], "or"),
            _ => self.flag().expected().replace(", or `none`", ""),
        }
    }
}

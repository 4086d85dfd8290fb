//! How a runtime parses and spells one setting.

use super::framework::LateChange;
use super::reader::{Parsed, Reader};
use super::release::{Lifetime, Release};
use crate::diagnostic::Severity;
use crate::diagnostic::text::{listed, quoted};
use crate::settings::flag::{AnyFlag, FlagInfo, Kind, Value};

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
    /// The condition, as words that follow "has no effect".
    pub(super) words: &'static str,
}

/// A constraint beyond a flag's bounds, and all that the setting takes in words.
type Constraint = (fn(f64) -> bool, &'static str);

/// Turns a row into the one for older releases.
type Change = fn(Row) -> Row;

/// How one runtime reads one flag.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    flag: &'static dyn AnyFlag,
    /// allocconf's flag for the same setting, which stands for it in the config file.
    config_key: Option<&'static dyn AnyFlag>,
    pub(super) place: Place,
    /// The variable's name. A key has its flag's name.
    variable: Option<&'static str>,
    /// A second name for the same setting.
    pub(super) alias: Option<&'static str>,
    /// Releases before this one read only the alias.
    pub(super) renamed_by: Release,
    pub(super) reader: Reader,
    /// How it was read before this release.
    earlier: Option<(Release, Change)>,
    pub(super) lifetime: Lifetime,
    /// What a bad value does. Without this the runtime carries on.
    pub(super) failure: Option<&'static str>,
    /// Whether the runtime takes a value outside the flag's bounds for a bad one.
    is_checked: bool,
    pub(super) constraint: Option<Constraint>,
    /// Wrong names that people write, each with the right one, where spelling alone would mislead.
    pub(super) wrong_names: &'static [(&'static str, &'static str)],
    /// Values that count as not set.
    blanks: &'static [&'static str],
    /// What follows when the value is misread as 0, or a switch as on.
    pub(super) effect: Option<&'static str>,
    pub(super) need: Option<Need>,
    /// Whether a value that is misread does no harm to the job.
    pub(super) is_harmless: bool,
    /// Whether the runtime calls it by its flag's name, and not by the variable's.
    is_named_by_flag: bool,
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

/// Declares builder methods, each as its parameters and the fields that it sets.
macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident($($parameter:ident: $type:ty),*) => $($($field:ident).+ = $value:expr),+;)+) => {$(
        $(#[$doc])*
        pub(super) const fn $name(mut self, $($parameter: $type),*) -> Self {
            $(self.$($field).+ = $value;)+
            self
        }
    )+};
}

impl Row {
    pub(super) const fn variable(
        name: &'static str,
        flag: &'static dyn AnyFlag,
        reader: Reader,
    ) -> Self {
        Self {
            flag,
            config_key: None,
            place: Place::Variable,
            variable: Some(name),
            alias: None,
            renamed_by: Release::ANY,
            reader,
            earlier: None,
            lifetime: Lifetime::ALWAYS,
            failure: None,
            is_checked: false,
            constraint: None,
            wrong_names: &[],
            blanks: &[],
            effect: None,
            need: None,
            is_harmless: false,
            is_named_by_flag: false,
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

    setters! {
        config_key(flag: &'static dyn AnyFlag) => config_key = Some(flag);
        alias(name: &'static str) => alias = Some(name);
        /// An alias that every release reads, and the first release that reads the current name.
        formerly(name: &'static str, release: Release) => alias = Some(name), renamed_by = release;
        /// The oldest release that was examined for it, and has it.
        first_seen(major: u32, minor: u32) => lifetime.first_seen = Release::new(major, minor);
        not_before(major: u32, minor: u32) => lifetime.not_before = Release::new(major, minor);
        until(major: u32, minor: u32) => lifetime.last_seen = Some(Release::new(major, minor));
        /// The patch release that brought it.
        since_patch(release: Release) => lifetime.first_seen = release, lifetime.not_before = release;
        before(release: Release, change: Change) => earlier = Some((release, change));
        reader(reader: Reader) => reader = reader;
        fails(how: &'static str) => failure = Some(how);
        checked() => is_checked = true;
        only(holds: fn(f64) -> bool, expected: &'static str) => constraint = Some((holds, expected));
        /// Says what the setting takes, where its flag's bounds do not tell the whole of it.
        expects(expected: &'static str) => constraint = Some((|_| true, expected));
        wrong_names(names: &'static [(&'static str, &'static str)]) => wrong_names = names;
        blanks(texts: &'static [&'static str]) => blanks = texts;
        /// What a value that is misread as 0 does, such as "removes the memory limit".
        effect_of_zero(effect: &'static str) => effect = Some(effect);
        /// What a switch that is misread as on does.
        effect_of_on(effect: &'static str) => effect = Some(effect);
        needs(need: Need) => need = Some(need);
        read_at_import(severity: Severity, outcome: &'static str) => read_at_import = Some(LateChange { severity, outcome });
        named_by_flag() => is_named_by_flag = true;
        harmless() => is_harmless = true;
    }

    /// The release that brought it.
    pub(super) const fn since(self, major: u32, minor: u32) -> Self {
        self.first_seen(major, minor).not_before(major, minor)
    }

    /// The row as `release` reads it.
    pub(super) fn in_release(&self, release: Release) -> Self {
        match self.earlier {
            Some((changed, change)) if release < changed => change(*self),
            _ => *self,
        }
    }

    pub(super) fn flag(&self) -> &'static FlagInfo {
        self.flag.info()
    }

    /// The flag that sets it in the config file and in `--set`.
    pub(crate) fn file_key(&self) -> &'static FlagInfo {
        self.config_key.unwrap_or(self.flag).info()
    }

    pub(super) fn is(&self, flag: &dyn AnyFlag) -> bool {
        std::ptr::eq(self.flag(), flag.info())
    }

    pub(super) fn name(&self) -> &'static str {
        self.variable.unwrap_or_else(|| self.flag().name())
    }

    /// The name that `show` gives it.
    pub(super) fn display_name(&self) -> &'static str {
        match self.is_named_by_flag {
            true => self.flag().name(),
            false => self.name(),
        }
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
        let meets = |(holds, _): Constraint| value.as_float().is_none_or(holds);
        self.flag().admit(value).is_ok() && self.constraint.is_none_or(meets)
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
        match (self.constraint, self.flag().kind()) {
            (Some((_, words)), _) => words.to_owned(),
            (_, Kind::Bool) if matches!(self.reader, Reader::OnUnless([])) => quoted(on),
            (_, Kind::Bool) => listed([on, off], "or"),
            _ => self.flag().expected().replace(", or `none`", ""),
        }
    }
}

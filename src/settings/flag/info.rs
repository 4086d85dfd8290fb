//! The declaration of a flag, with its type erased.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use super::doc_comment::unwrap_doc;
use super::{Bound, FlagValue, Kind, Value, ValueError};
use crate::diagnostic::text::quoted;
use crate::diagnostic::{Code, Diagnostic};
use crate::sync::{Mutex, lock};

/// The full key of `name` in `table`, which is empty at the top level.
pub(crate) fn join_key(table: &str, name: &str) -> String {
    let dot = if table.is_empty() { "" } else { "." };
    [table, dot, name].concat()
}

/// How a legacy variable writes whole numbers.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum NumberSyntax {
    Decimal,
    /// `0x10` is 16 and `010` is 8.
    C,
}

/// The options of a flag, as [`define_flags!`](crate::define_flags) takes them.
#[derive(Debug)]
#[must_use]
pub struct FlagSpec<T> {
    pub(crate) info: FlagInfo,
    pub(super) default: T,
}

impl<T: FlagValue> FlagSpec<T> {
    #[doc(hidden)]
    pub fn new(table: &'static str, name: &'static str, doc: &'static str, default: T) -> Self {
        let info = FlagInfo {
            default: default.to_value(),
            parse_type: |_, text| T::parse(text).map(|value| value.to_value()),
            print_type: |_, value| T::from_value(value).map(|value| value.print()),
            ..FlagInfo::new(table, name, doc, T::kind())
        };
        Self { info, default }
    }

    /// The least value allowed. In a list it holds for each item.
    pub fn min(mut self, least: impl Bound<T>) -> Self {
        self.info.min = Some(least.to_value());
        self
    }

    /// The greatest value allowed. In a list it holds for each item.
    pub fn max(mut self, greatest: impl Bound<T>) -> Self {
        self.info.max = Some(greatest.to_value());
        self
    }

    /// What the number counts. With a unit of size or time (`MiB`, `ms`), the help converts `4G` or `10s`.
    pub fn unit(mut self, unit: &'static str) -> Self {
        self.info.unit = Some(unit);
        self
    }

    /// Names the bits of a [`Mask`](crate::Mask), lowest first. No other bit may be set.
    pub fn bits(mut self, names: &'static [&'static str]) -> Self {
        self.info.set_bits(names);
        self
    }

    /// Describes a syntax of the type's own, which a file holds as a string or a bare number.
    #[cfg(feature = "cli")]
    pub(crate) fn syntax(mut self, words: &'static str) -> Self {
        self.info.syntax = Some(words);
        self
    }

    /// A variable that sets this flag alone. It wins over the group's conf string.
    pub fn variable(mut self, name: &'static str) -> Self {
        self.info.variable = Some(name);
        self
    }

    /// A former variable. It still works, with a warning that shows its replacement.
    /// Of several that are set, the one declared last wins.
    pub fn legacy(mut self, name: &'static str) -> Self {
        self.info.legacy.push((name, NumberSyntax::Decimal));
        self
    }

    /// As [`legacy`](Self::legacy), for a variable that was read with C's integer syntax: `0x10` is 16 and `010` is 8.
    pub(crate) fn legacy_c_integer(mut self, name: &'static str) -> Self {
        self.info.legacy.push((name, NumberSyntax::C));
        self
    }

    /// Lets the value change at run time. Without this it is fixed after start-up.
    pub fn live(mut self) -> Self {
        self.info.is_live = true;
        self
    }
}

/// A flag as tools see it: its key, type, bounds and documentation.
#[derive(Debug)]
pub struct FlagInfo {
    key: String,
    table: &'static str,
    name: &'static str,
    doc: &'static str,
    kind: Kind,
    pub(crate) default: Value,
    pub(crate) min: Option<Value>,
    pub(crate) max: Option<Value>,
    pub(crate) unit: Option<&'static str>,
    pub(crate) bits: &'static [&'static str],
    pub(crate) syntax: Option<&'static str>,
    pub(crate) variable: Option<&'static str>,
    pub(crate) legacy: Vec<(&'static str, NumberSyntax)>,
    pub(crate) is_live: bool,
    /// The flag that this one renames.
    pub(super) original: Option<&'static FlagInfo>,
    parse_type: fn(&Kind, &str) -> Result<Value, ValueError>,
    print_type: fn(&Kind, &Value) -> Option<String>,
}

/// Why a flag refuses some text, and what it would take instead.
#[derive(Debug)]
pub(crate) struct Fault {
    pub(crate) code: Code,
    /// A few words to show under the text.
    pub(crate) reason: String,
    /// The index of the invalid item of a list.
    pub(crate) item: Option<usize>,
    /// The value that the text most likely stands for.
    pub(crate) meant: Option<Value>,
}

impl FlagInfo {
    /// A flag with no options and no default yet, whose values are parsed by their kind.
    pub(crate) fn new(
        table: &'static str,
        name: &'static str,
        doc: &'static str,
        kind: Kind,
    ) -> Self {
        Self {
            key: join_key(table, name),
            table,
            name,
            doc,
            kind,
            default: Value::Null,
            min: None,
            max: None,
            unit: None,
            bits: &[],
            syntax: None,
            variable: None,
            legacy: Vec::new(),
            is_live: false,
            original: None,
            parse_type: Kind::parse,
            print_type: |kind, value| Some(kind.print(value)),
        }
    }

    /// This flag in another table, without its variables.
    pub(super) fn renamed(&'static self, table: &'static str) -> Self {
        Self {
            key: join_key(table, self.name),
            table,
            kind: self.kind.clone(),
            default: self.default.clone(),
            min: self.min.clone(),
            max: self.max.clone(),
            variable: None,
            legacy: Vec::new(),
            original: Some(self),
            ..*self
        }
    }

    pub(crate) fn set_bits(&mut self, names: &'static [&'static str]) {
        self.bits = names;
        let all = u64::MAX.unbounded_shr(64_u32.saturating_sub(names.len() as u32));
        self.max = Some(all.to_value());
    }

    /// The full key, such as `runtime.engine.workers`.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The table of its group.
    pub fn table(&self) -> &'static str {
        self.table
    }

    /// The key inside its table, which is also its key in a conf string.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Its doc comment, with each paragraph on one line.
    pub fn doc(&self) -> String {
        unwrap_doc(self.doc)
    }

    /// The first paragraph of its doc comment.
    pub fn summary(&self) -> String {
        self.doc().lines().next().unwrap_or_default().to_owned()
    }

    /// The shape of its type.
    pub fn kind(&self) -> &Kind {
        &self.kind
    }

    /// The declared default.
    pub fn default(&self) -> &Value {
        &self.default
    }

    /// The declared lower bound.
    pub fn min(&self) -> Option<&Value> {
        self.min.as_ref()
    }

    /// The declared upper bound.
    pub fn max(&self) -> Option<&Value> {
        self.max.as_ref()
    }

    /// What the number counts.
    pub fn unit(&self) -> Option<&'static str> {
        self.unit
    }

    /// The variable that sets this flag alone.
    pub fn variable(&self) -> Option<&'static str> {
        self.variable
    }

    /// Its former variables.
    pub fn legacy_variables(&self) -> impl Iterator<Item = &'static str> + '_ {
        self.legacy.iter().map(|&(name, _)| name)
    }

    /// Whether it may change at run time.
    pub fn is_live(&self) -> bool {
        self.is_live
    }

    /// Reads `text` as this flag's type, and checks the bounds.
    pub fn parse(&self, text: &str) -> Result<Value, ValueError> {
        let value = (self.parse_type)(&self.kind, text)?;
        self.check_bounds(&value)?;
        Ok(value)
    }

    /// The text that [`parse`](Self::parse) reads back as `value`.
    pub fn print(&self, value: &Value) -> String {
        (self.print_type)(&self.kind, value).unwrap_or_else(|| value.to_string())
    }

    /// `value` as this flag holds it, if it is valid. This is how a NaN from code is refused.
    pub(crate) fn admit(&self, value: &Value) -> Result<Value, ValueError> {
        self.parse(&self.print(value))
    }

    /// The error for changing this flag at run time, if it is not live.
    pub(crate) fn fixed_error(&self) -> Diagnostic {
        Diagnostic::error(
            Code::FixedSetting,
            format!("{} cannot change at run time", quoted(self.key())),
        )
    }

    /// The error for reading this flag where its group was not loaded.
    pub(crate) fn not_loaded(&self) -> Diagnostic {
        let (key, table) = (quoted(self.key()), quoted(self.table));
        Diagnostic::error(
            Code::InvalidDeclaration,
            format!("{key} was read, but its group {table} has not been loaded"),
        )
        .with_help(
            "list the group when you load the config, and install that before calling `Flag::get`",
        )
    }

    /// Logs [`Self::not_loaded`] as a warning, once for each group.
    pub(crate) fn log_not_loaded(&self) {
        static LOGGED: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
        if log::log_enabled!(target: "allocconf", log::Level::Warn)
            && lock(&LOGGED).insert(self.table)
        {
            log::warn!(target: "allocconf", "{}, so its flags have their defaults", self.not_loaded().message());
        }
    }

    fn check_bounds(&self, value: &Value) -> Result<(), ValueError> {
        if let Value::List(items) = value {
            for (index, item) in items.iter().enumerate() {
                self.check_bounds(item)
                    .map_err(|error| error.in_item(index))?;
            }
        }
        let (side, bound) = match (&self.min, &self.max) {
            (Some(min), _) if value.compare(min) == Some(Ordering::Less) => ("below", min),
            (_, Some(max)) if value.compare(max) == Some(Ordering::Greater) => ("above", max),
            _ => return Ok(()),
        };
        let reason = format!("{side} {}", self.print_bound(bound));
        Err(ValueError::out_of_range(reason))
    }
}

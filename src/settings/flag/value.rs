//! What a flag's type must be able to do, and its values as plain data.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;

use super::containers::{NONE, print_list};

/// A type that a flag can have.
///
/// A type of your own needs [`parse`](Self::parse) and [`print`](Self::print), and each must undo
/// the other. It is written as a string in TOML.
///
/// ```
/// use allocconf::{FlagValue, ValueError};
///
/// #[derive(Clone, Debug, PartialEq)]
/// struct Tile(u32, u32);
///
/// impl FlagValue for Tile {
///     fn parse(text: &str) -> Result<Self, ValueError> {
///         let (width, height) = text.split_once('x').ok_or(ValueError::new("expected WIDTHxHEIGHT"))?;
///         Ok(Self(u32::parse(width)?, u32::parse(height)?))
///     }
///
///     fn print(&self) -> String {
///         format!("{}x{}", self.0, self.1)
///     }
/// }
///
/// assert_eq!(Tile::parse("8x16"), Ok(Tile(8, 16)));
/// ```
pub trait FlagValue: Clone + Send + Sync + 'static {
    /// Reads the whole of `text`, never a part of it.
    fn parse(text: &str) -> Result<Self, ValueError>;

    /// The text that [`parse`](Self::parse) reads back as this value.
    fn print(&self) -> String;

    /// The shape of the type, for help, schemas and suggestions.
    fn kind() -> Kind {
        Kind::Text
    }

    /// The value as data, in the shape that [`kind`](Self::kind) gives.
    fn to_value(&self) -> Value {
        Value::Text(self.print())
    }

    /// Undoes [`to_value`](Self::to_value).
    fn from_value(value: &Value) -> Option<Self> {
        Self::parse(&value.to_string()).ok()
    }

    /// The value in one word, for types that [`Flag::get`](crate::Flag::get) reads atomically.
    #[doc(hidden)]
    fn to_word(&self) -> Option<u64> {
        None
    }

    #[doc(hidden)]
    fn from_word(_word: u64) -> Option<Self> {
        None
    }
}

/// The shape of a flag's type.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Kind {
    /// `true` or `false`.
    Bool,
    /// A whole number within what its type can hold.
    Integer {
        /// The least value of the type.
        min: i128,
        /// The greatest value of the type.
        max: i128,
    },
    /// A finite number.
    Float,
    /// Any text, or a type that is written as text.
    Text,
    /// A number of bytes, with an optional binary unit.
    Bytes,
    /// A sum of bits.
    Mask,
    /// One of these names.
    Choice(&'static [&'static str]),
    /// Any number of values.
    List(Box<Kind>),
    /// A value, or `none`.
    Optional(Box<Kind>),
}

impl Kind {
    /// This kind, looking through `Optional`.
    pub(crate) fn required(&self) -> &Self {
        match self {
            Self::Optional(inner) => inner.required(),
            other => other,
        }
    }

    /// The kind of the single values inside, which is what bounds apply to.
    pub(crate) fn element(&self) -> &Self {
        match self {
            Self::Optional(inner) | Self::List(inner) => inner.element(),
            other => other,
        }
    }

    pub(crate) fn is_numeric(&self) -> bool {
        matches!(
            self.required(),
            Self::Integer { .. } | Self::Float | Self::Bytes | Self::Mask
        )
    }

    /// The placeholder for a value in the help of a command line.
    pub(crate) fn value_name(&self) -> &'static str {
        match self {
            Self::Bool => "BOOL",
            Self::Integer { .. } | Self::Float => "NUMBER",
            Self::Text => "TEXT",
            Self::Bytes => "SIZE",
            Self::Mask => "MASK",
            Self::Choice(_) => "CHOICE",
            Self::List(_) => "LIST",
            Self::Optional(inner) => inner.value_name(),
        }
    }

    pub(crate) fn is_bool(&self) -> bool {
        *self.required() == Self::Bool
    }

    /// Whether white space and punctuation may be a part of the value.
    pub(crate) fn is_text(&self) -> bool {
        *self.required() == Self::Text
    }
}

/// A flag's value as plain data. It serializes as the JSON value of the same shape.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(untagged)]
#[non_exhaustive]
pub enum Value {
    /// No limit, or not set.
    Null,
    /// A boolean.
    Bool(bool),
    /// A whole number, a size in bytes or a mask.
    Integer(i128),
    /// A finite number.
    Float(f64),
    /// Text, or the name of a choice.
    Text(String),
    /// A list.
    List(Vec<Value>),
}

impl Value {
    /// The order of two numbers. `None` for anything else.
    pub(crate) fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Integer(a), Self::Integer(b)) => Some(a.cmp(b)),
            _ => self.as_float()?.partial_cmp(&other.as_float()?),
        }
    }

    pub(crate) fn as_float(&self) -> Option<f64> {
        match *self {
            Self::Integer(number) => Some(number as f64),
            Self::Float(number) => Some(number),
            _ => None,
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str(NONE),
            Self::Bool(value) => value.fmt(f),
            Self::Integer(value) => value.fmt(f),
            Self::Float(value) => f.pad(&value.print()),
            Self::Text(value) => f.pad(value),
            Self::List(items) => f.pad(&print_list(items.iter().map(Self::to_string))),
        }
    }
}

/// Why some text is not a value of a type.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct ValueError {
    reason: Cow<'static, str>,
    pub(crate) is_out_of_range: bool,
    /// The index of the invalid item of a list.
    pub(crate) item: Option<usize>,
}

impl ValueError {
    /// The reason is a few words, which diagnostics show under the text.
    pub fn new(reason: impl Into<Cow<'static, str>>) -> Self {
        Self {
            reason: reason.into(),
            is_out_of_range: false,
            item: None,
        }
    }

    /// This error, as that of a list's item.
    pub(super) fn in_item(self, index: usize) -> Self {
        let item = Some(index);
        Self { item, ..self }
    }

    pub(crate) fn out_of_range(reason: impl Into<Cow<'static, str>>) -> Self {
        Self {
            is_out_of_range: true,
            ..Self::new(reason)
        }
    }
}

impl fmt::Display for ValueError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

impl std::error::Error for ValueError {}

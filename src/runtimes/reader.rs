//! The ways in which runtimes turn text into a value, quirks included.

use super::numbers::{
    c_integer_prefix, decimal_prefix, float_prefix, python_float, python_integer,
};
use crate::settings::flag::{FlagInfo, Value};

pub(super) use crate::allocators::config::mps::MAX_MIB;

/// How a runtime parses one setting.
#[derive(Clone, Copy, Debug)]
pub(super) enum Reader {
    /// C's `strtod`: the number at the start, or else 0.
    Strtod,
    /// C's `strtol` in base 0, cut to 32 bits: the number at the start, or else 0.
    Strtol,
    /// C++'s `std::stod`: the number at the start, which must be there.
    Stod,
    /// C++'s `std::stoull`: the digits at the start, which must be there. A negative number wraps.
    Stoull,
    /// As `Stoull`, and then lowered to the most MiB that can be counted in bytes.
    ClampedMib,
    /// C++'s `std::stoi`, which refuses what 32 bits cannot hold, and then as `ClampedMib`.
    StoiMib,
    /// `std::stoi` as a switch, of which only 0 is off.
    StoiSwitch,
    /// As `Exact`, for a value that this function spells.
    SpeltBy(fn(&Value) -> String),
    /// TSL's `ReadInt64FromEnvVar`, which leaves the leading digits of a bad value in its result.
    TslInteger,
    /// Decimal digits and nothing else.
    Unsigned,
    PythonFloat,
    PythonInteger,
    /// TSL's `ReadBoolFromEnvVar`: `0`, `1`, and `true` and `false` in any letter case.
    TslBool,
    /// Exactly this word for off, and that one for on.
    Words([&'static str; 2]),
    /// Exactly one of these words for off. Anything else is on.
    OnUnless(&'static [&'static str]),
    /// A Python integer, of which only 0 is off.
    PythonSwitch,
    /// What the flag's own type takes, with no white space around it.
    Exact,
    /// As `Exact`, in any letter case.
    AnyCase,
}

/// What comes out of a reader.
pub(super) enum Parsed {
    /// All of the text had a meaning for the reader.
    Whole(Value),
    /// A part of the text was dropped, or the value is a mere fallback.
    Loose(Value),
    /// The reader reports a failure, and may leave a value behind.
    Bad(Option<Value>),
}

impl Parsed {
    fn new(value: Value, is_whole: bool) -> Self {
        if is_whole {
            Self::Whole(value)
        } else {
            Self::Loose(value)
        }
    }

    fn strict(value: Option<Value>) -> Self {
        value.map_or(Self::Bad(None), Self::Whole)
    }
}

impl Reader {
    pub(super) fn parse(self, flag: &FlagInfo, text: &str) -> Parsed {
        match self {
            Self::Strtod => float_prefix(text).map_or(Parsed::Loose(Value::Float(0.0)), |prefix| {
                let is_whole = prefix.is_whole() && !prefix.number.is_out_of_range;
                Parsed::new(Value::Float(prefix.number.value), is_whole)
            }),
            Self::Strtol => {
                c_integer_prefix(text).map_or(Parsed::Loose(Value::Integer(0)), |prefix| {
                    let number = (clamp_to_i64(prefix.number) as u32).into();
                    Parsed::new(
                        Value::Integer(number),
                        prefix.is_whole() && number == prefix.number,
                    )
                })
            }
            Self::Stod => match float_prefix(text) {
                Some(prefix) if !prefix.number.is_out_of_range => {
                    Parsed::new(Value::Float(prefix.number.value), prefix.is_whole())
                }
                _ => Parsed::Bad(None),
            },
            Self::Stoull => stoull(text, u64::MAX),
            Self::ClampedMib => stoull(text, MAX_MIB),
            Self::StoiMib | Self::StoiSwitch => match decimal_prefix(text) {
                Some(prefix) if i32::try_from(prefix.number).is_ok() => match self {
                    Self::StoiMib => stoull(text, MAX_MIB),
                    _ => Parsed::new(Value::Bool(prefix.number != 0), prefix.is_whole()),
                },
                _ => Parsed::Bad(None),
            },
            Self::TslInteger => match decimal_prefix(text) {
                Some(prefix) if prefix.is_whole() && i64::try_from(prefix.number).is_ok() => {
                    Parsed::Whole(Value::Integer(prefix.number))
                }
                prefix => {
                    let number = prefix.map_or(0, |prefix| clamp_to_i64(prefix.number));
                    Parsed::Bad(Some(Value::Integer(number)))
                }
            },
            Self::Unsigned => Parsed::strict(
                decimal_prefix(text)
                    .filter(|prefix| prefix.is_whole() && u64::try_from(prefix.number).is_ok())
                    .map(|prefix| Value::Integer(prefix.number)),
            ),
            Self::PythonFloat => Parsed::strict(python_float(text).map(Value::Float)),
            Self::PythonInteger => Parsed::strict(python_integer(text).map(Value::Integer)),
            Self::PythonSwitch => {
                Parsed::strict(python_integer(text).map(|number| Value::Bool(number != 0)))
            }
            Self::Words(words) => {
                let position = words.iter().position(|word| *word == text);
                Parsed::strict(position.map(|position| Value::Bool(position == 1)))
            }
            Self::OnUnless(off) if off.contains(&text) => Parsed::Whole(Value::Bool(false)),
            Self::OnUnless(_) => {
                let says_on = |word: &&str| text.trim().eq_ignore_ascii_case(word);
                Parsed::new(Value::Bool(true), ["yes", "y", "on"].iter().any(says_on))
            }
            Self::TslBool | Self::Exact | Self::SpeltBy(_) => exact(flag, text),
            Self::AnyCase => exact(flag, &text.to_lowercase()),
        }
    }

    /// `value` as this reader wants it written.
    pub(super) fn spell(self, flag: &FlagInfo, value: &Value) -> String {
        match (self, value) {
            (Self::SpeltBy(spell), _) => spell(value),
            (_, &Value::Bool(is_on)) => self.words()[usize::from(is_on)].to_owned(),
            _ => flag.print(value),
        }
    }

    /// How to write off and on.
    pub(super) fn words(self) -> [&'static str; 2] {
        match self {
            Self::Words(words) => words,
            Self::OnUnless(["false", ..]) | Self::TslBool => ["false", "true"],
            _ => ["0", "1"],
        }
    }
}

fn clamp_to_i64(number: i128) -> i128 {
    number.clamp(i64::MIN.into(), i64::MAX.into())
}

fn stoull(text: &str, most: u64) -> Parsed {
    match decimal_prefix(text) {
        Some(prefix) if prefix.number.unsigned_abs() <= u64::MAX.into() => {
            let number = (prefix.number as u64).min(most).into();
            Parsed::new(
                Value::Integer(number),
                prefix.is_whole() && number == prefix.number,
            )
        }
        _ => Parsed::Bad(None),
    }
}

fn exact(flag: &FlagInfo, text: &str) -> Parsed {
    let is_bare = text.trim() == text || flag.kind().is_text();
    // `none` is our word for "unset", and no runtime's.
    let value = flag.parse(text).ok().filter(|value| *value != Value::Null);
    Parsed::strict(value.filter(|_| is_bare))
}

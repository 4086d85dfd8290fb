//! Booleans, numbers, strings, masks and choices. All are read strictly, and whole.

use super::{ByteSize, FlagValue, Kind, Value, ValueError};
use crate::diagnostic::text::is_space;

impl FlagValue for bool {
    fn parse(text: &str) -> Result<Self, ValueError> {
        match text.trim_matches(is_space) {
            text if text == "1" || text.eq_ignore_ascii_case("true") => Ok(true),
            text if text == "0" || text.eq_ignore_ascii_case("false") => Ok(false),
            _ => Err(ValueError::new("not a boolean")),
        }
    }

    fn print(&self) -> String {
        self.to_string()
    }

    fn kind() -> Kind {
        Kind::Bool
    }

    fn to_value(&self) -> Value {
        Value::Bool(*self)
    }

    fn to_word(&self) -> Option<u64> {
        Some(u64::from(*self))
    }

    #[inline]
    fn from_word(word: u64) -> Option<Self> {
        Some(word != 0)
    }
}

/// An optional sign and decimal digits. Leading zeros do not mean octal. `convert` checks the range.
pub(super) fn parse_integer<T>(
    text: &str,
    convert: impl FnOnce(i128) -> Option<T>,
) -> Result<T, ValueError> {
    let text = text.trim_matches(is_space);
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(ValueError::new("not a whole number"));
    }
    let number = text.parse::<i128>().ok().and_then(convert);
    number.ok_or_else(|| {
        ValueError::out_of_range(if text.starts_with('-') {
            "too small"
        } else {
            "too large"
        })
    })
}

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl FlagValue for $type {
            fn parse(text: &str) -> Result<Self, ValueError> {
                parse_integer(text, |number| number.try_into().ok())
            }

            fn print(&self) -> String {
                self.to_string()
            }

            fn kind() -> Kind {
                Kind::Integer { min: Self::MIN as i128, max: Self::MAX as i128 }
            }

            fn to_value(&self) -> Value {
                Value::Integer(*self as i128)
            }

            fn to_word(&self) -> Option<u64> {
                Some(*self as u64)
            }

            #[inline]
            fn from_word(word: u64) -> Option<Self> {
                Some(word as Self)
            }
        }
    )+};
}

integers!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize);

macro_rules! floats {
    ($($type:ty),+) => {$(
        impl FlagValue for $type {
            fn parse(text: &str) -> Result<Self, ValueError> {
                let text = text.trim_matches(is_space);
                let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
                let has_digit = |first: char| mantissa.contains(|c| (first..='9').contains(&c));
                // The standard parser also reads `nan` and `inf`, which have no digit.
                match text.parse::<Self>().ok().filter(|_| has_digit('0')) {
                    None => Err(ValueError::new("not a number")),
                    Some(number) if number.is_infinite() => Err(ValueError::out_of_range("too far from 0 to store")),
                    Some(number) if number == 0.0 && has_digit('1') => {
                        Err(ValueError::out_of_range("so small that it would become 0"))
                    }
                    // Adding zero turns -0 into 0.
                    Some(number) => Ok(number + 0.0),
                }
            }

            fn print(&self) -> String {
                format!("{self:?}")
            }

            fn kind() -> Kind {
                Kind::Float
            }

            fn to_value(&self) -> Value {
                // Through text, so that 0.1 in single precision is not shown as 0.10000000149.
                Value::Float(self.print().parse().unwrap_or(f64::NAN))
            }

            fn to_word(&self) -> Option<u64> {
                Some(self.to_bits().into())
            }

            #[inline]
            fn from_word(word: u64) -> Option<Self> {
                Some(Self::from_bits(word as _))
            }
        }
    )+};
}

floats!(f32, f64);

impl FlagValue for String {
    fn parse(text: &str) -> Result<Self, ValueError> {
        Ok(text.to_owned())
    }

    fn print(&self) -> String {
        self.clone()
    }
}

/// A set of bits, written as their sum. [`FlagSpec::bits`](crate::FlagSpec::bits) names them.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub struct Mask(pub u64);

impl Mask {
    /// Whether every one of `bits` is set.
    pub const fn contains(self, bits: u64) -> bool {
        self.0 & bits == bits
    }
}

/// Implements [`FlagValue`] for a wrapper of `u64`.
macro_rules! wraps_u64 {
    ($type:ty, $kind:expr, $parse:expr, $print:expr) => {
        impl FlagValue for $type {
            fn parse(text: &str) -> Result<Self, ValueError> {
                $parse(text)
            }

            fn print(&self) -> String {
                $print(self)
            }

            fn kind() -> Kind {
                $kind
            }

            fn to_value(&self) -> Value {
                self.0.to_value()
            }

            fn to_word(&self) -> Option<u64> {
                Some(self.0)
            }

            #[inline]
            fn from_word(word: u64) -> Option<Self> {
                Some(Self(word))
            }
        }
    };
}

wraps_u64!(ByteSize, Kind::Bytes, str::parse, ByteSize::to_string);
wraps_u64!(
    Mask,
    Kind::Mask,
    |text| u64::parse(text).map(Mask),
    |mask: &Mask| mask.0.print()
);

/// The variant that `text` names.
pub fn parse_choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, ValueError> {
    let text = text.trim_matches(is_space);
    let choice = choices.iter().find(|(name, _)| *name == text);
    choice
        .map(|&(_, variant)| variant)
        .ok_or(ValueError::new("not one of the choices"))
}

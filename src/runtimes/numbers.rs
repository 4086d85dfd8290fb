//! Numbers as the C library and Python read them.

use crate::diagnostic::text::is_space;

/// A number at the start of some text, and the text after it.
pub(super) struct Prefix<'a, T> {
    pub(super) number: T,
    pub(super) rest: &'a str,
}

impl<T> Prefix<'_, T> {
    pub(super) fn is_whole(&self) -> bool {
        self.rest.chars().all(is_space)
    }
}

fn signed(text: &str) -> (i8, &str) {
    match text.strip_prefix('-') {
        Some(rest) => (-1, rest),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    }
}

fn digits(text: &str, radix: u32) -> (&str, &str) {
    text.split_at(text.len() - text.trim_start_matches(|c: char| c.is_digit(radix)).len())
}

fn after_word<'a>(text: &'a str, word: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(word.len())?;
    start.eq_ignore_ascii_case(word).then_some(rest)
}

/// `strtol` in base 10. The number saturates far beyond 64 bits, so callers can see an overflow.
pub(super) fn decimal_prefix(text: &str) -> Option<Prefix<'_, i128>> {
    let (sign, unsigned) = signed(text.trim_start_matches(is_space));
    integer(sign, unsigned, 10)
}

/// `strtol` in base 0: `0x10` is 16 and `010` is 8.
pub(super) fn c_integer_prefix(text: &str) -> Option<Prefix<'_, i128>> {
    let (sign, unsigned) = signed(text.trim_start_matches(is_space));
    after_word(unsigned, "0x")
        .and_then(|rest| integer(sign, rest, 16))
        .or_else(|| {
            integer(
                sign,
                unsigned,
                if unsigned.starts_with('0') { 8 } else { 10 },
            )
        })
}

fn integer(sign: i8, text: &str, radix: u32) -> Option<Prefix<'_, i128>> {
    let (digits, rest) = digits(text, radix);
    (!digits.is_empty()).then(|| Prefix {
        number: i128::from(sign) * i128::from_str_radix(digits, radix).unwrap_or(i128::MAX),
        rest,
    })
}

/// A result of `strtod`.
pub(super) struct Float {
    pub(super) value: f64,
    /// `ERANGE`, which `std::stod` turns into an exception.
    pub(super) is_out_of_range: bool,
}

/// `strtod` in the C locale.
pub(super) fn float_prefix(text: &str) -> Option<Prefix<'_, Float>> {
    let (sign, unsigned) = signed(text.trim_start_matches(is_space));
    let words = [
        ("infinity", f64::INFINITY),
        ("inf", f64::INFINITY),
        ("nan", f64::NAN),
    ];
    let mut prefix = words
        .into_iter()
        .find_map(|(word, value)| {
            let number = Float {
                value,
                is_out_of_range: false,
            };
            after_word(unsigned, word).map(|rest| Prefix { number, rest })
        })
        .or_else(|| unsigned_float(after_word(unsigned, "0x")?, 16))
        .or_else(|| unsigned_float(unsigned, 10))?;
    prefix.number.value *= f64::from(sign);
    Some(prefix)
}

fn unsigned_float(text: &str, radix: u32) -> Option<Prefix<'_, Float>> {
    let (whole, rest) = digits(text, radix);
    let (fraction, rest) = rest
        .strip_prefix('.')
        .map_or(("", rest), |rest| digits(rest, radix));
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let exponent = after_word(rest, if radix == 16 { "p" } else { "e" }).and_then(|rest| {
        let (sign, unsigned) = signed(rest);
        integer(sign, unsigned, 10)
    });
    let (exponent, rest) = exponent.map_or((0, rest), |prefix| (prefix.number, prefix.rest));
    let mantissa = || whole.chars().chain(fraction.chars());
    let is_zero = mantissa().all(|digit| digit == '0');
    let value = if is_zero {
        0.0
    } else if radix == 16 {
        let scaled = mantissa()
            .filter_map(|digit| digit.to_digit(16))
            .fold(0.0, |sum, digit| sum * 16.0 + f64::from(digit));
        scaled * (exponent as f64 - 4.0 * fraction.len() as f64).exp2()
    } else {
        text[..text.len() - rest.len()].parse().ok()?
    };
    let number = Float {
        value,
        is_out_of_range: !is_zero && !value.is_normal(),
    };
    Some(Prefix { number, rest })
}

/// The text as Python's `int` and `float` see it: trimmed, with ASCII digits, and without the
/// underscores that stand between digits.
fn python_literal(text: &str) -> Option<String> {
    const ZEROS: [char; 5] = ['\u{660}', '\u{6f0}', '\u{966}', '\u{e50}', '\u{ff10}'];
    let ascii = |c: char| {
        let digit = |zero: char| char::from_digit((c as u32).checked_sub(zero as u32)?, 10);
        ZEROS.into_iter().find_map(digit).unwrap_or(c)
    };
    let text: String = text.trim().chars().map(ascii).collect();
    let is_digit = |c: char| c.is_ascii_digit();
    text.match_indices('_')
        .all(|(at, _)| text[..at].ends_with(is_digit) && text[at + 1..].starts_with(is_digit))
        .then(|| text.replace('_', ""))
}

pub(super) fn python_float(text: &str) -> Option<f64> {
    python_literal(text)?.parse().ok()
}

pub(super) fn python_integer(text: &str) -> Option<i128> {
    let literal = python_literal(text)?;
    let prefix = decimal_prefix(&literal)?;
    prefix.rest.is_empty().then_some(prefix.number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_end_where_strtod_ends_them() {
        for (text, value, rest) in [
            (" -.5e1x", -5.0, "x"),
            ("0,8", 0.0, ",8"),
            ("1e", 1.0, "e"),
            ("1e+ 2", 1.0, "e+ 2"),
            ("5.", 5.0, ""),
            ("0x1.8p-1", 0.75, ""),
            ("0xg", 0.0, "xg"),
            ("INFINITE", f64::INFINITY, "INITE"),
        ] {
            let prefix = float_prefix(text).unwrap();
            assert_eq!((prefix.number.value, prefix.rest), (value, rest), "{text}");
        }
        for text in ["", ".", "-", "e5", "+-1", "\u{a0}1"] {
            assert!(float_prefix(text).is_none(), "{text}");
        }
        for (text, is_out_of_range) in [("1e-400", true), ("1e400", true), ("0e400", false)] {
            let number = float_prefix(text).unwrap().number;
            assert_eq!(number.is_out_of_range, is_out_of_range, "{text}");
        }
    }

    #[test]
    fn c_integers_take_their_base_from_their_start() {
        for (text, number) in [
            ("0x10", 16),
            ("010", 8),
            ("08", 0),
            ("0x", 0),
            ("-12a", -12),
        ] {
            assert_eq!(c_integer_prefix(text).unwrap().number, number, "{text}");
        }
    }

    #[test]
    fn python_allows_underscores_only_between_digits() {
        assert_eq!(python_float("0_5"), Some(5.0));
        assert_eq!(python_float("\u{a0}０.５\n"), Some(0.5));
        assert_eq!(python_integer("1_024"), Some(1024));
        for text in ["_1", "1_", "1__0", "1_.0", "0x1", "1 0"] {
            assert_eq!((python_float(text), python_integer(text)), (None, None));
        }
    }
}

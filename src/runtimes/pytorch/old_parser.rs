//! The two parsers that PyTorch's CUDA allocator had before 2.10. Each reads all the keys.

use std::ops::Range;

use super::cuda::{BACKEND, ROUNDUP};
use super::lists::Roundup;
use super::parser::{Failure, Parsers, Token, Values, has_floor, power_of_two, tokens_without};
use super::releases::{CHECKED_PARSER, LIST_BOUNDS_CHECK, OLD_FLOOR, ZERO_DIVISIONS};
use crate::diagnostic::text::is_space;
use crate::runtimes::row::{Reading, Row};
use crate::settings::flag::{FlagValue, Value};

impl Parsers {
    pub(super) fn run_old(&self, text: &str) -> Result<Values, Failure> {
        match self.release < CHECKED_PARSER {
            true => self.run_splitting(text),
            false => self.run_checked(text),
        }
    }

    /// Up to 1.13, the string is split into options, and an option without a value is skipped.
    fn run_splitting(&self, text: &str) -> Result<Values, Failure> {
        let mut values = Values::default();
        for (span, key, value) in options(text) {
            let row = self.row(key).ok_or(Failure::Raises(span.clone()))?;
            values.set(
                row,
                self.old_scalar(row, value).ok_or(Failure::Raises(span))?,
            );
        }
        Ok(values)
    }

    /// From 2.0, the string is cut into tokens, and each separator is checked. Only spaces are dropped.
    fn run_checked(&self, text: &str) -> Result<Values, Failure> {
        let tokens = tokens_without(text, |c| c == ' ');
        let mut rest = Tokens {
            tokens: &tokens,
            at: 0,
        };
        let mut values = Values::default();
        while rest.peek().is_some() {
            let row = self.row(rest.next()?).ok_or(rest.failure())?;
            rest.expect(":")?;
            let value = match rest.next()? {
                "[" if row.is(&ROUNDUP) => {
                    self.old_list(&mut rest, values.typed(&ROUNDUP).unwrap_or_default())?
                }
                word if row.is(&BACKEND)
                    && self.backend_name(word) != self.loaded_backend(text) =>
                {
                    return Err(rest.failure());
                }
                word => self.old_scalar(row, word).ok_or(rest.failure())?,
            };
            values.set(row, value);
            if rest.peek().is_some() {
                rest.expect(",")?;
            }
        }
        Ok(values)
    }

    /// The library picks its backend while it loads, and splits the string as 1.13 did to find it.
    fn loaded_backend<'a>(&self, text: &'a str) -> &'a str {
        let backends = options(text).filter(|&(_, key, _)| key == BACKEND.info().name());
        let mut names = backends.map(|(_, _, name)| self.backend_name(name));
        (names.find(|name| BACKEND.info().parse(name).is_ok())).unwrap_or("native")
    }

    fn old_scalar(&self, row: &Row, text: &str) -> Option<Value> {
        if row.is(&ROUNDUP) {
            return Some(Roundup::uniform(divisions(text, false)?).to_value());
        }
        let Reading::Takes { value, .. } =
            row.in_release(self.release).read(self.backend_name(text))
        else {
            return None;
        };
        (!has_floor(row) || u64::from_value(&value) >= Some(OLD_FLOOR)).then_some(value)
    }

    fn old_list(&self, rest: &mut Tokens<'_>, table: Roundup) -> Result<Value, Failure> {
        let mut entries = Vec::new();
        // A list may end with the string, but only straight after its bracket or a comma.
        while let Ok(size) = rest.next()
            && size != "]"
        {
            rest.expect(":")?;
            let count = divisions(rest.next()?, self.release >= ZERO_DIVISIONS);
            let size = (size != ">").then(|| power_of_two(size, false)).transpose();
            entries.push(size.ok().zip(count).ok_or(rest.failure())?);
            match rest.peek() {
                None if self.release < LIST_BOUNDS_CHECK => return Err(Failure::Crashes),
                Some("]") => {}
                _ => rest.expect(",")?,
            }
        }
        Ok(table.overlaid_from(&entries, 0).to_value())
    }
}

/// The items that have a key and a value, each with its span.
fn options(text: &str) -> impl Iterator<Item = (Range<usize>, &str, &str)> {
    let mut start = 0;
    text.split(|c| c == ',' || is_space(c))
        .filter_map(move |option| {
            let span = start..start + option.len();
            start = span.end + 1;
            let (key, rest) = option.split_once(':')?;
            Some((span, key, rest.split(':').find(|value| !value.is_empty())?))
        })
}

/// `std::stoi`, and then a check for a power of two.
fn divisions(text: &str, may_be_zero: bool) -> Option<u64> {
    (power_of_two(text, may_be_zero).ok()).filter(|&count| i32::try_from(count).is_ok())
}

struct Tokens<'a> {
    tokens: &'a [Token],
    at: usize,
}

impl<'a> Tokens<'a> {
    fn peek(&self) -> Option<&'a str> {
        self.tokens.get(self.at).map(|token| token.text.as_str())
    }

    fn next(&mut self) -> Result<&'a str, Failure> {
        let text = self.peek().ok_or(self.failure())?;
        self.at += 1;
        Ok(text)
    }

    fn expect(&mut self, separator: &str) -> Result<(), Failure> {
        (self.next()? == separator)
            .then_some(())
            .ok_or(self.failure())
    }

    /// An exception at the token that was read last.
    fn failure(&self) -> Failure {
        Failure::Raises(self.tokens[self.at.saturating_sub(1)].span.clone())
    }
}

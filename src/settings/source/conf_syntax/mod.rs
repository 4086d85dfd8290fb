//! The grammar of `key:value,key:value`. It reads on past each error, so that all are found at once.

#[cfg(feature = "cli")]
pub(crate) mod strict;

use std::ops::Range;

use crate::diagnostic::text::{is_quote, is_space, quoted, trimmed_range};
use crate::diagnostic::{Code, Diagnostic, Fix, Location};
use crate::settings::flag::{Kind, quoted_length};
use crate::settings::look_alike::to_ascii;

/// A corrected string of more bytes than this is too long to quote.
const MAX_CORRECTION_BYTES: usize = 200;
const COLON_HELP: &str = "join the key and its value with one colon";

/// One item of a conf string. Either part may be empty.
pub(crate) struct Pair {
    pub(crate) key: Location,
    pub(crate) value: Location,
}

impl Pair {
    pub(crate) fn has_colon(&self) -> bool {
        self.key.span.end < self.value.span.start
    }

    /// The edit that takes the pair out of `string`, along with one comma.
    pub(crate) fn removal(&self, string: &Location) -> Fix {
        let Range { mut start, mut end } = self.key.through(&self.value).span;
        let text = &string.source.text;
        if text[end..string.span.end].starts_with(',') {
            end += 1;
        } else if text[string.span.start..start].ends_with(',') {
            start -= 1;
        }
        Fix::remove(&string.source.at(start..end))
    }
}

/// Splits `string` into pairs, and reports its syntax errors. `kind_of` knows the valid keys.
pub(crate) fn split<'k>(
    string: &Location,
    kind_of: &dyn Fn(&str) -> Option<&'k Kind>,
) -> (Vec<Pair>, Vec<Diagnostic>) {
    let mut scanner = Scanner::new(string, kind_of);
    let pairs = std::iter::from_fn(|| scanner.pair()).collect();
    (pairs, scanner.finish())
}

fn syntax_error(message: impl Into<String>, at: &Location, label: &str) -> Diagnostic {
    Diagnostic::error(Code::Syntax, message).at(at, label)
}

/// An error whose help is not finished until all the fixes are known.
struct SyntaxError {
    diagnostic: Diagnostic,
    help: &'static str,
    fix: Fix,
}

struct Scanner<'a, 'k> {
    string: &'a Location,
    /// The string's text, less any wrapping at its end.
    text: &'a str,
    at: usize,
    kind_of: &'a dyn Fn(&str) -> Option<&'k Kind>,
    last_bracket: Option<usize>,
    /// False once a quote was found open, so that each later one does not search the whole text again.
    quotes_close: bool,
    errors: Vec<SyntaxError>,
}

/// A semicolon, or what an East Asian keyboard types for a comma or a semicolon.
fn is_wrong_separator(c: char) -> bool {
    c != ',' && matches!(to_ascii(c), Some(',' | ';'))
}

fn is_key_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-.".contains(c)
}

impl<'a, 'k> Scanner<'a, 'k> {
    fn new(string: &'a Location, kind_of: &'a dyn Fn(&str) -> Option<&'k Kind>) -> Self {
        let mut scanner = Self {
            string,
            text: string.text(),
            at: 0,
            kind_of,
            last_bracket: string.text().rfind(']'),
            quotes_close: true,
            errors: Vec::new(),
        };
        scanner.skip_wrapping();
        scanner
    }

    /// The errors. Each help shows the string with all of them fixed, so that it can be pasted as it is.
    fn finish(self) -> Vec<Diagnostic> {
        let edits = self.errors.iter().flat_map(|error| error.fix.edits.clone());
        let all = Fix {
            edits: edits.collect(),
        };
        let corrected = (!all.edits.is_empty())
            .then(|| all.applied_to(self.string))
            .filter(|text| text.len() <= MAX_CORRECTION_BYTES)
            .map(|text| format!(": {}", quoted(text.trim_matches(is_space))))
            .unwrap_or_default();
        let finish = |error: SyntaxError| {
            let help = [error.help, &corrected].concat();
            error.diagnostic.with_fix(help, error.fix)
        };
        self.errors.into_iter().map(finish).collect()
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    /// Moves past the characters that `wanted` accepts, and returns their range.
    fn take(&mut self, wanted: impl Fn(char) -> bool) -> Range<usize> {
        let start = self.at;
        self.at = self.text.len() - self.rest().trim_start_matches(wanted).len();
        start..self.at
    }

    /// `range` without white space at its ends, unless that is all there is to it.
    fn locate(&self, range: Range<usize>) -> Location {
        let whole = self.string.part(range);
        let inner = trimmed_range(whole.text());
        if inner.is_empty() {
            whole
        } else {
            whole.part(inner)
        }
    }

    fn report(&mut self, diagnostic: Diagnostic, help: &'static str, fix: Fix) {
        self.errors.push(SyntaxError {
            diagnostic,
            help,
            fix,
        });
    }

    /// Skips what was pasted along with the pairs: the variable's own name, and quotes or braces.
    fn skip_wrapping(&mut self) {
        self.take(is_space);
        if let Some(rest) = self
            .rest()
            .strip_prefix(self.string.source())
            .and_then(|rest| rest.strip_prefix('='))
        {
            let name = self.string.part(self.at..self.text.len() - rest.len());
            self.at = self.text.len() - rest.len();
            let message = "the value starts with the variable's own name";
            let error = syntax_error(message, &name, "not a key");
            self.report(error, "remove it", Fix::remove(&name));
        }
        let inner = self.rest().trim_end_matches(is_space);
        let mut characters = inner.chars();
        let (Some(first), Some(last)) = (characters.next(), characters.next_back()) else {
            return;
        };
        let (message, help) = match (first, last) {
            _ if is_quote(first) && is_quote(last) => {
                ("the quotes are a part of the value", "remove the quotes")
            }
            ('{', '}') | ('[', ']') => (
                "the pairs take no brackets around them",
                "remove the brackets",
            ),
            _ => return,
        };
        let end = self.at + inner.len();
        let opening = self.string.part(self.at..self.at + first.len_utf8());
        let closing = self.string.part(end - last.len_utf8()..end);
        let error = syntax_error(message, &opening, "expected a key");
        self.report(error, help, Fix::remove(&opening).and(&closing, ""));
        self.at += first.len_utf8();
        self.text = &self.text[..end - last.len_utf8()];
    }

    fn pair(&mut self) -> Option<Pair> {
        self.separator(false);
        if self.rest().is_empty() {
            return None;
        }
        let key = self.key();
        let is_text = (self.kind_of)(key.text()).is_some_and(Kind::is_text);
        let has_colon = self.colon(&key, is_text);
        let value = if has_colon {
            self.value(is_text)
        } else {
            key.part(key.text().len()..key.text().len())
        };
        self.separator(true);
        Some(Pair { key, value })
    }

    /// A known key ends with its word. Any other takes in spaces, so that `max split` gets one error.
    fn key(&mut self) -> Location {
        let word = self.take(|c| !is_space(c) && !":=,;".contains(c));
        if (self.kind_of)(&self.text[word.clone()]).is_none() {
            self.take(|c| !":=,;".contains(c));
        }
        let key = self.locate(word.start..self.at);
        self.at = key.span.end - self.string.span.start;
        key
    }

    /// Whether a value follows the key.
    fn colon(&mut self, key: &Location, is_text: bool) -> bool {
        let start = self.at;
        self.take(is_space);
        if is_text && self.rest().starts_with([':', '=']) {
            self.at += 1;
            self.take(is_space);
        } else {
            self.take(|c| is_space(c) || c == ':' || c == '=');
        }
        let written = self.locate(start..self.at);
        if written.text() == ":" {
            return true;
        }
        let is_gap = written.text().trim_matches(is_space).is_empty();
        if is_gap && (self.rest().is_empty() || self.rest().starts_with([',', ';'])) {
            return false;
        }
        let found = if is_gap {
            "white space".to_owned()
        } else {
            quoted(written.text())
        };
        let message = format!("expected `:` after {}, found {found}", quoted(key.text()));
        let fix = Fix::replace(&self.string.part(start..self.at), ":");
        let error = syntax_error(message, &written, "expected `:`");
        self.report(error, COLON_HELP, fix);
        true
    }

    fn value(&mut self, is_text: bool) -> Location {
        let start = self.at;
        self.at += is_text
            .then(|| quoted_length(self.rest()))
            .flatten()
            .unwrap_or(0);
        let mut depth = 0_usize;
        while let Some(c) = self.rest().chars().next() {
            match c {
                '[' if self.last_bracket.is_some_and(|last| last > self.at) => depth += 1,
                ']' => depth = depth.saturating_sub(1),
                '"' if depth > 0 && self.quotes_close => match quoted_length(self.rest()) {
                    Some(length) => self.at += length - 1,
                    None => self.quotes_close = false,
                },
                _ if depth > 0 => {}
                // A comma between digits stays in the value, which is then a list, or a number with one clear error.
                ',' if !is_text && self.is_between_digits(start) => {}
                ',' => break,
                _ if !is_text && is_wrong_separator(c) => break,
                _ if is_wrong_separator(c) || is_space(c) => {
                    let gap = self.take(|c| is_wrong_separator(c) || is_space(c));
                    let meets_separator =
                        !is_text && self.text[gap.clone()].contains(is_wrong_separator);
                    if meets_separator || self.is_at_key(is_text) {
                        self.at = gap.start;
                        break;
                    }
                    continue;
                }
                _ => {}
            }
            self.at += c.len_utf8();
        }
        let end = start + self.text[start..self.at].trim_end_matches(is_space).len();
        self.string.part(start..end)
    }

    fn is_between_digits(&self, value_start: usize) -> bool {
        let is_digit = |c: char| c.is_ascii_digit();
        self.text[value_start..self.at].ends_with(is_digit)
            && self.rest()[1..].starts_with(is_digit)
    }

    /// Whether another pair starts here. Inside text, only a known key counts.
    fn is_at_key(&self, must_be_known: bool) -> bool {
        let rest = self.rest();
        let after = rest.trim_start_matches(is_key_character);
        let word = &rest[..rest.len() - after.len()];
        let is_key = if must_be_known {
            (self.kind_of)(word).is_some()
        } else {
            word.starts_with(char::is_alphabetic)
        };
        is_key && after.trim_start_matches(is_space).starts_with([':', '='])
    }

    /// Moves past what stands between pairs. Empty items are no error.
    fn separator(&mut self, follows_pair: bool) {
        let gap = self.take(|c| is_space(c) || c == ',' || is_wrong_separator(c));
        let is_between_pairs = follows_pair && !self.rest().is_empty();
        let written = &self.text[gap.clone()];
        let (help, replacement) = match is_between_pairs {
            true => ("use a comma", ","),
            false => ("remove it", ""),
        };
        let gap = self.string.part(gap);
        let (found, at, label) = match written.find(is_wrong_separator) {
            Some(at) => {
                let mark = gap.part(at..at + 1);
                (quoted(mark.text()), mark, "not a separator")
            }
            None if is_between_pairs && !written.contains(',') => {
                ("white space".to_owned(), gap.clone(), "expected `,`")
            }
            None => return,
        };
        let message = format!("pairs are separated by `,`, not by {found}");
        self.report(
            syntax_error(message, &at, label),
            help,
            Fix::replace(&gap, replacement),
        );
    }
}

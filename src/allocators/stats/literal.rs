//! A parser of JSON and of printed Python values. Nothing is evaluated.

use super::DumpError;
use crate::diagnostic::text::is_quote;

const MAX_NESTING: usize = 64;

#[derive(Debug)]
pub(super) enum Literal<'a> {
    /// A number, a name, or the text between quotes.
    Word(&'a str),
    List(Vec<Literal<'a>>),
    Dict(Vec<(&'a str, Literal<'a>)>),
}

/// Why reading stopped.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum ParseError {
    CutShort,
    TooDeep,
    Expected(&'static str),
}

/// The parser. After an error, each open bracket returns its complete items, so that the start
/// of a truncated dump is still usable.
pub(super) struct LiteralParser<'a> {
    text: &'a str,
    pub(super) offset: usize,
    pub(super) error: Option<ParseError>,
}

impl<'a> LiteralParser<'a> {
    pub(super) fn new(text: &'a str, offset: usize) -> Self {
        Self {
            text,
            offset,
            error: None,
        }
    }

    /// Reads the whole text as one value.
    pub(super) fn document(mut self) -> Result<Literal<'a>, DumpError> {
        let value = self.value(0);
        if self.error.is_none() && self.peek().is_some() {
            self.error = Some(ParseError::Expected("the end of the dump"));
        }
        match (self.error, value) {
            (None, Some(value)) => Ok(value),
            (Some(ParseError::TooDeep), _) => Err(DumpError::TooDeep),
            (Some(ParseError::Expected(expected)), _) => {
                let before = &self.text[..self.offset];
                Err(DumpError::Syntax {
                    line: before.matches('\n').count() + 1,
                    column: before.chars().rev().take_while(|&c| c != '\n').count() + 1,
                    expected,
                })
            }
            _ => Err(DumpError::CutShort),
        }
    }

    pub(super) fn value(&mut self, depth: usize) -> Option<Literal<'a>> {
        match self.peek() {
            Some('{') => Some(self.items('}', depth)),
            Some('[') => Some(self.items(']', depth)),
            Some('(') => Some(self.items(')', depth)),
            // The `<class 'int'>` of a defaultdict.
            Some('<') => self.enclosed(|c| c == '<' || c == '>'),
            Some('"') => self.enclosed(|c| c == '"'),
            Some(c) if is_quote(c) => self.enclosed(is_quote),
            _ => self.word_or_call(depth),
        }
    }

    fn rest(&self) -> &'a str {
        &self.text[self.offset..]
    }

    /// Skips white space, and gives the next character.
    fn peek(&mut self) -> Option<char> {
        self.offset = self.text.len() - self.rest().trim_start().len();
        self.rest().chars().next()
    }

    fn eat(&mut self, wanted: char) -> bool {
        let is_next = self.peek() == Some(wanted);
        self.offset += usize::from(is_next);
        is_next
    }

    fn expected<T>(&mut self, what: &'static str) -> Option<T> {
        self.error = Some(
            self.peek()
                .map_or(ParseError::CutShort, |_| ParseError::Expected(what)),
        );
        None
    }

    fn enclosed(&mut self, is_end: fn(char) -> bool) -> Option<Literal<'a>> {
        let inside = self.rest().strip_prefix(|_| true)?;
        let mut is_escaped = false;
        for (length, c) in inside.char_indices() {
            if !is_escaped && is_end(c) {
                self.offset = self.text.len() - inside.len() + length + c.len_utf8();
                return Some(Literal::Word(&inside[..length]));
            }
            is_escaped = !is_escaped && c == '\\';
        }
        self.offset = self.text.len();
        self.expected("a closing quote")
    }

    fn word_or_call(&mut self, depth: usize) -> Option<Literal<'a>> {
        let rest = self.rest();
        let after = rest.trim_start_matches(|c: char| c.is_alphanumeric() || "_.+-".contains(c));
        let word = &rest[..rest.len() - after.len()];
        self.offset += word.len();
        // A number at the very end may have lost digits.
        if word.is_empty() || depth > 0 && self.peek().is_none() {
            return self.expected("a value");
        }
        if !after.starts_with('(') {
            return Some(Literal::Word(word));
        }
        // `OrderedDict([...])`, `defaultdict(<class 'int'>, {...})`, `np.int64(7)` and
        // `array(7, dtype=int32)` all stand for the one argument that holds data.
        let is_dict = word.to_ascii_lowercase().ends_with("dict");
        Some(match self.items(')', depth) {
            Literal::List(mut arguments) if is_dict => arguments
                .pop()
                .map_or(Literal::Dict(Vec::new()), pairs_as_dict),
            Literal::List(arguments) => arguments.into_iter().next().unwrap_or(Literal::Word(word)),
            keywords => keywords,
        })
    }

    /// Reads from an opening bracket to `close`. Named items make a dict, unless some have no name.
    fn items(&mut self, close: char, depth: usize) -> Literal<'a> {
        self.offset += 1;
        if depth == MAX_NESTING {
            self.error = Some(ParseError::TooDeep);
        }
        let (mut plain, mut named) = (Vec::new(), Vec::new());
        while self.error.is_none() && !self.eat(close) {
            let Some(first) = self.value(depth + 1) else {
                break;
            };
            if self.error.is_none() && (self.eat(':') || self.eat('=')) {
                // A key may be any object, such as a device.
                let name = if let Literal::Word(name) = first {
                    name
                } else {
                    "device"
                };
                named.extend(self.value(depth + 1).map(|value| (name, value)));
            } else if close != '}' {
                plain.push(first);
            } else if self.error.is_none() {
                self.expected::<()>("`:` after the key");
            }
            if self.error.is_none() && !self.eat(',') && self.peek() != Some(close) {
                self.expected::<()>("`,` or a closing bracket");
            }
        }
        if close == '}' || plain.is_empty() && !named.is_empty() {
            Literal::Dict(named)
        } else {
            Literal::List(plain)
        }
    }
}

/// Turns `[('key', value), ...]` into the dict that it stands for.
fn pairs_as_dict(literal: Literal<'_>) -> Literal<'_> {
    let Literal::List(pairs) = literal else {
        return literal;
    };
    let entries = pairs.into_iter().filter_map(|pair| match pair {
        Literal::List(pair) => match <[Literal<'_>; 2]>::try_from(pair) {
            Ok([Literal::Word(key), value]) => Some((key, value)),
            _ => None,
        },
        _ => None,
    });
    Literal::Dict(entries.collect())
}

//! Words of a POSIX shell, and of the formats that borrow its quoting and `$` expansions.

use std::ops::Range;

use crate::scan::script::{ValueExpr, ValuePart, name_length};
use crate::scan::text::MappedText;
use crate::settings::MAX_NESTING;

pub(super) struct Word {
    pub(super) value: ValueExpr,
    /// Where it is in the text that was split.
    pub(super) range: Range<usize>,
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Quoting {
    Shell,
    /// As in a shell, but only white space ends a word.
    Docker,
    /// Quotes and backslashes are text. Only `$` has a meaning.
    None,
}

/// The words in `range`. In a shell they end at the first operator or comment.
pub(super) fn split(text: &MappedText, range: Range<usize>, quoting: Quoting) -> Vec<Word> {
    let mut lexer = WordLexer::new(text, range, quoting);
    let mut words = Vec::new();
    loop {
        while let Some(blank) = [" ", "\t", "\n", "\\\n"]
            .iter()
            .find(|blank| lexer.rest().starts_with(**blank))
        {
            lexer.at += blank.len();
        }
        let start = lexer.at;
        if quoting == Quoting::Shell && lexer.rest().starts_with('#') {
            return words;
        }
        let value = lexer.word(true);
        if lexer.at == start {
            return words;
        }
        words.push(Word {
            value,
            range: start..lexer.at,
        });
    }
}

/// All of `text` as one value, white space included.
pub(super) fn expand(text: &MappedText, quoting: Quoting) -> ValueExpr {
    WordLexer::new(text, 0..text.len(), quoting).word(false)
}

struct WordLexer<'a> {
    text: &'a MappedText,
    at: usize,
    end: usize,
    quoting: Quoting,
    depth: usize,
}

impl<'a> WordLexer<'a> {
    fn new(text: &'a MappedText, range: Range<usize>, quoting: Quoting) -> Self {
        Self {
            text,
            at: range.start,
            end: range.end,
            quoting,
            depth: 0,
        }
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..self.end]
    }

    fn copy(&mut self, value: &mut ValueExpr, length: usize) {
        value.push_text(self.text, self.at..self.at + length);
        self.at += length;
    }

    /// Moves past the next `closer`, and returns the range before it.
    fn until(&mut self, closer: char) -> Range<usize> {
        let start = self.at;
        let end = self.rest().find(closer).map_or(self.end, |at| start + at);
        self.at = (end + 1).min(self.end);
        start..end
    }

    fn word(&mut self, ends_at_space: bool) -> ValueExpr {
        let mut value = ValueExpr::literal(self.text.slice(self.at..self.at));
        let (has_quotes, is_shell) = (
            self.quoting != Quoting::None,
            self.quoting == Quoting::Shell,
        );
        let mut is_quoted = false;
        while let Some(c) = self.rest().chars().next() {
            let is_end = " \t\n".contains(c) || is_shell && ";&|<>()".contains(c);
            match c {
                _ if is_end && ends_at_space && !is_quoted => break,
                '$' => self.expansion(&mut value, is_quoted),
                '"' if has_quotes => {
                    is_quoted = !is_quoted;
                    self.at += 1;
                }
                '\'' if has_quotes && !is_quoted => {
                    self.at += 1;
                    value.push_text(self.text, self.until('\''));
                }
                '`' if is_shell => {
                    self.at += 1;
                    self.until('`');
                    value.0.push(ValuePart::Unknown);
                }
                '\\' if has_quotes => match self.rest()[1..].chars().next() {
                    Some('\n') => self.at += 2,
                    Some(next) if !is_quoted || "$`\"\\".contains(next) => {
                        self.at += 1;
                        self.copy(&mut value, next.len_utf8());
                    }
                    _ => self.copy(&mut value, 1),
                },
                _ => self.copy(&mut value, c.len_utf8()),
            }
        }
        if is_quoted {
            value.0.push(ValuePart::Unknown);
        }
        value
    }

    fn expansion(&mut self, value: &mut ValueExpr, is_quoted: bool) {
        let after = &self.rest()[1..];
        let length = name_length(after);
        let part = match after.chars().next() {
            Some('{') => {
                let inner = self.bracketed('{', '}');
                self.parameter(inner)
            }
            Some('(') => {
                self.bracketed('(', ')');
                ValuePart::Unknown
            }
            Some('\'') if self.quoting == Quoting::Shell && !is_quoted => {
                self.at += 2;
                let plain = self.text.slice(self.until('\'')).unescaped();
                return value.push_text(&plain, 0..plain.len());
            }
            Some(_) if length > 0 => {
                self.at += 1 + length;
                variable(&after[..length])
            }
            _ => {
                self.at += 1;
                ValuePart::Unknown
            }
        };
        value.0.push(part);
    }

    /// Moves past a `$` and its brackets, and returns the range between them.
    fn bracketed(&mut self, opener: char, closer: char) -> Range<usize> {
        self.at += 2;
        let mut depth = 1;
        let length = self.rest().find(|c| {
            depth += i64::from(c == opener) - i64::from(c == closer);
            depth == 0
        });
        let inner = self.at..length.map_or(self.end, |length| self.at + length);
        self.at = (inner.end + 1).min(self.end);
        inner
    }

    fn parameter(&self, inner: Range<usize>) -> ValuePart {
        let written = &self.text[inner.clone()];
        let (name, operation) = written.split_at(name_length(written));
        if operation.is_empty() {
            return variable(name);
        }
        // The value of `--option=value`.
        if operation.trim_start_matches('#') == "*=" {
            return ValuePart::Argument;
        }
        let operation = operation.strip_prefix(':').unwrap_or(operation);
        match operation.strip_prefix(['-', '=']) {
            Some(fallback) if self.depth < MAX_NESTING => {
                let mut lexer = Self {
                    at: inner.end - fallback.len(),
                    end: inner.end,
                    depth: self.depth + 1,
                    ..*self
                };
                ValuePart::Variable(name.to_owned(), Some(lexer.word(false)))
            }
            Some(_) => {
                let too_deep = ValuePart::TooDeep(self.text.place(inner).start);
                ValuePart::Variable(name.to_owned(), Some(ValueExpr(vec![too_deep])))
            }
            None => ValuePart::Unknown,
        }
    }
}

fn variable(name: &str) -> ValuePart {
    if name == "OPTARG" || name.parse::<u8>().is_ok() {
        return ValuePart::Argument;
    }
    ValuePart::Variable(name.to_owned(), None)
}

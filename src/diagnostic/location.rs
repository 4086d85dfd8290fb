//! Input text, and places in it.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use once_cell::race::OnceBox;

use super::text::printable;

/// A whole input: a file, an argument, or a variable as `NAME=value`.
#[derive(Debug)]
pub(crate) struct SourceText {
    pub(crate) name: String,
    pub(crate) text: String,
    pub(crate) is_variable: bool,
    /// How many lines, and then characters, of the file come before the text.
    skipped: (usize, usize),
    /// If set, excerpts show only these sorted ranges, since the rest may be secret.
    shown: OnceBox<Vec<Range<usize>>>,
}

impl PartialEq for SourceText {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.text, self.is_variable, self.shown.get())
            == (
                &other.name,
                &other.text,
                other.is_variable,
                other.shown.get(),
            )
    }
}

impl Eq for SourceText {}

impl SourceText {
    pub(crate) fn new(name: impl Into<String>, text: impl Into<String>) -> Arc<Self> {
        Self::part(name, text, 0, 0)
    }

    /// A part of a file, which starts after this many lines and characters.
    pub(crate) fn part(
        name: impl Into<String>,
        text: impl Into<String>,
        lines: usize,
        characters: usize,
    ) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            text: text.into(),
            is_variable: false,
            skipped: (lines, characters),
            shown: OnceBox::new(),
        })
    }

    /// A variable that is not set has no text, so that a fix can still give it some.
    pub(crate) fn variable(name: &str, value: Option<&str>) -> Arc<Self> {
        let text = value.map_or_else(String::new, |value| [name, "=", value].concat());
        Arc::new(Self {
            name: name.to_owned(),
            text,
            is_variable: true,
            skipped: (0, 0),
            shown: OnceBox::new(),
        })
    }

    /// Where columns start to count: a variable's name is shown, but is not part of its value.
    fn body_start(&self) -> usize {
        if self.is_variable {
            self.text.len().min(self.name.len() + 1)
        } else {
            0
        }
    }

    pub(crate) fn at(self: &Arc<Self>, span: Range<usize>) -> Location {
        let end = self.text.ceil_char_boundary(span.end);
        let start = self.text.floor_char_boundary(span.start.min(end));
        Location {
            source: Arc::clone(self),
            span: start..end,
        }
    }

    pub(crate) fn whole(self: &Arc<Self>) -> Location {
        self.at(0..self.text.len())
    }

    /// A variable's value, or all of any other text.
    pub(crate) fn body(self: &Arc<Self>) -> Location {
        self.at(self.body_start()..self.text.len())
    }

    /// A variable's name.
    pub(crate) fn head(self: &Arc<Self>) -> Location {
        self.at(0..self.body_start().saturating_sub(1))
    }

    #[cfg(feature = "scan")]
    pub(crate) fn show_only(&self, ranges: Vec<Range<usize>>) {
        self.shown.get_or_init(|| Box::new(ranges));
    }

    /// How much around `offset` an excerpt may show.
    pub(super) fn showable_around(&self, offset: usize) -> Range<usize> {
        let Some(shown) = self.shown.get() else {
            return 0..self.text.len();
        };
        let next = shown.partition_point(|range| range.end < offset);
        let around = shown.get(next).filter(|range| range.start <= offset);
        around.cloned().unwrap_or(offset..offset)
    }

    /// The line that holds `offset`, without its line ending.
    pub(crate) fn line_around(&self, offset: usize) -> Range<usize> {
        let start = self.text[..offset].rfind('\n').map_or(0, |at| at + 1);
        let Some(length) = self.text[offset..].find('\n') else {
            return start..self.text.len();
        };
        let line = &self.text[start..offset + length];
        start..start + line.strip_suffix('\r').unwrap_or(line).len()
    }
}

/// A range of a file, a variable or an argument. It displays as `source:line:column`.
#[derive(Clone, Eq, PartialEq)]
pub struct Location {
    pub(crate) source: Arc<SourceText>,
    pub(crate) span: Range<usize>,
}

impl Location {
    /// A path, a variable's name, `--set`, or the name of a figment provider.
    pub fn source(&self) -> &str {
        &self.source.name
    }

    /// The line, from 1.
    pub fn line(&self) -> usize {
        1 + self.source.skipped.0 + self.before().bytes().filter(|&byte| byte == b'\n').count()
    }

    /// The column in characters, from 1. In a variable it counts from the start of the value.
    pub fn column(&self) -> usize {
        1 + match self.before().rsplit_once('\n') {
            Some((_, line)) => line.chars().count(),
            None => self.source.skipped.1 + self.before().chars().count(),
        }
    }

    /// The text itself.
    pub fn text(&self) -> &str {
        &self.source.text[self.span.clone()]
    }

    /// All of the text that it points into, without a variable's name.
    #[cfg(fuzzing)]
    pub fn body(&self) -> &str {
        &self.source.text[self.source.body_start()..]
    }

    fn before(&self) -> &str {
        self.source
            .text
            .get(self.source.body_start()..self.span.start)
            .unwrap_or_default()
    }

    /// A part of this range, by offsets into [`Self::text`].
    pub(crate) fn part(&self, range: Range<usize>) -> Self {
        self.source
            .at(self.span.start + range.start..self.span.start + range.end)
    }

    /// From the start of this range to the end of `last`.
    pub(crate) fn through(&self, last: &Self) -> Self {
        self.source.at(self.span.start..last.span.end)
    }

    /// What stands between this range and `next`.
    pub(crate) fn until(&self, next: &Self) -> Self {
        self.source.at(self.span.end..next.span.start)
    }

    pub(crate) fn shares_source(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.source, &other.source) || self.source == other.source
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}:{}:{}",
            printable(self.source()),
            self.line(),
            self.column()
        )
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} {:?}", self.text())
    }
}

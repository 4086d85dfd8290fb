//! Broken lines of TOML: one error for each, with the corrected line where it can be worked out.

use std::ops::Range;
use std::sync::Arc;

use toml::de::{DeTable, Error};

use super::entry::{Collector, Entry, missing_value};
use super::tables::past_nesting_limit;
use crate::diagnostic::text::{is_quote, quoted, trimmed_range};
use crate::diagnostic::{Code, Diagnostic, Fix, Location, SourceText};
use crate::settings::flag::{FlagInfo, Layer, Origin, Spelling, join_key};
use crate::settings::look_alike::is_blank;

/// Each broken line costs one more pass over the file. This bounds the bytes parsed in all.
const PARSING_BUDGET: usize = 4 << 20;
const MAX_BROKEN_LINES: usize = 100;

/// A line that opens a table.
pub(super) struct Header {
    pub(super) line: Range<usize>,
    pub(super) table: String,
}

/// The lines that look like headers. This serves only hints, so it need not be a parser.
pub(super) fn headers(text: &str) -> Vec<Header> {
    let mut start = 0;
    let lines = text.split('\n').map(|line| {
        start += line.len() + 1;
        (start - line.len() - 1..start - 1, line)
    });
    let header = |(range, line): (Range<usize>, &str)| {
        let name = line
            .trim_start()
            .strip_prefix('[')?
            .split([']', '#'])
            .next()?;
        let table: String = name
            .chars()
            .filter(|&c| !c.is_whitespace() && !is_quote(c) && c != '[')
            .collect();
        (!table.contains(',') && !table.starts_with(|c: char| c.is_ascii_digit()))
            .then_some(Header { line: range, table })
    };
    lines.filter_map(header).collect()
}

/// The ranges of a file that have syntax errors.
#[derive(Default)]
pub(super) struct BrokenSpans(Vec<Range<usize>>);

impl BrokenSpans {
    pub(super) fn overlaps(&self, span: Range<usize>) -> bool {
        self.0
            .iter()
            .any(|broken| broken.start <= span.end && span.start <= broken.end)
    }
}

impl Collector<'_> {
    /// Reports the broken lines, and returns the text with spaces in their place.
    ///
    /// The parser's own recovery loses what follows some errors and invents errors after others,
    /// so only its first error is reported, and it runs again without that line.
    pub(super) fn blank_broken_lines(&mut self, file: &Arc<SourceText>) -> (String, BrokenSpans) {
        let headers = headers(&file.text);
        let mut text = file.text.clone();
        let mut broken_spans = BrokenSpans::default();
        let mut passes = MAX_BROKEN_LINES.min(PARSING_BUDGET / text.len().max(1));
        let place = |error: &Error| file.at(error.span().unwrap_or(0..0));
        while let Some(error) = DeTable::parse_recoverable(&text)
            .1
            .into_iter()
            .min_by_key(|error| error.span().map(|span| span.start))
        {
            let at = place(&error);
            passes = passes.saturating_sub(1);
            let broken = if passes == 0 {
                let message =
                    "the file has more syntax errors, and is not checked beyond this line";
                self.report(
                    Diagnostic::error(Code::TooManyFindings, message).at(&at, error.message()),
                );
                None
            } else {
                self.report_toml_error(&headers, &at, &error)
            };
            match broken.filter(|broken| !text[broken.clone()].trim().is_empty()) {
                Some(broken) => {
                    text.replace_range(broken.clone(), &" ".repeat(broken.len()));
                    broken_spans.0.push(broken);
                }
                None => {
                    broken_spans
                        .0
                        .push(file.line_around(at.span.start).start..text.len());
                    break;
                }
            }
        }
        (text, broken_spans)
    }

    /// Returns the range to blank so that parsing can go on, or `None` if the cause may be on an earlier line.
    fn report_toml_error(
        &mut self,
        headers: &[Header],
        at: &Location,
        error: &Error,
    ) -> Option<Range<usize>> {
        if error.message().contains("recurs") {
            self.report(past_nesting_limit().at(at, "too deep"));
            return None;
        }
        let whole = at.source.at(at.source.line_around(at.span.start));
        let line = whole.part(trimmed_range(whole.text()));
        if !is_duplicate(error) && DeTable::parse(line.text()).is_ok() {
            self.report(
                parser_error(at, error)
                    .with_note("a list or a string on an earlier line may have been left open"),
            );
            return None;
        }
        let passed = headers.partition_point(|header| header.line.start <= whole.span.start);
        match headers[..passed].last() {
            Some(header) if header.line == whole.span => {
                self.report(broken_header(&line, at, error));
                // The table of the lines below it is unknown, so they are skipped too.
                let next = headers.get(passed);
                let end = next.map_or(at.source.text.len(), |next| next.line.start - 1);
                Some(whole.span.start..end)
            }
            header => {
                self.broken_line(header.map_or("", |header| &header.table), &line, at, error);
                Some(whole.span)
            }
        }
    }

    fn broken_line(&mut self, table: &str, line: &Location, at: &Location, error: &Error) {
        let text = line.text();
        if is_duplicate(error) {
            let error =
                Diagnostic::error(Code::Syntax, format!("{} is set twice", quoted(at.text())))
                    .at(at, "set again here");
            return self.report(
                error.with_fix("keep one of the two", Fix::replace(&line.part(0..0), "# ")),
            );
        }
        if let Some(mark) = ["//", ";"].into_iter().find(|mark| text.starts_with(mark)) {
            let message = format!("a comment starts with `#`, not `{mark}`");
            let mark = line.part(0..mark.len());
            let error = Diagnostic::error(Code::Syntax, message).at(&mark, "not a comment");
            return self.report(error.with_fix("write `#`", Fix::replace(&mark, "#")));
        }
        if let Some((offset, odd)) = text.char_indices().find(|&(_, c)| is_blank(c)) {
            let message = format!("U+{:04X} is not white space in TOML", odd as u32);
            let error = Diagnostic::error(Code::Syntax, message)
                .at(&line.part(offset..offset + 1), "this looks like a space");
            return self.report(error.with_fix(
                "use plain spaces",
                Fix::replace(line, text.replace(is_blank, " ")),
            ));
        }
        let key = line.part(0..text.find([' ', '\t', '=', ':']).unwrap_or(text.len()));
        match self.registry.flag(&join_key(table, key.text())) {
            Some(flag) => self.broken_setting(flag, key, line, at, error),
            None => self.report(parser_error(at, error)),
        }
    }

    /// A line that starts with a known key, and goes wrong after it.
    fn broken_setting(
        &mut self,
        flag: &'static FlagInfo,
        key: Location,
        line: &Location,
        at: &Location,
        error: &Error,
    ) {
        let rest = line.part(key.text().len()..line.text().len());
        let gap = rest.part(
            0..rest.text().len() - rest.text().trim_start_matches([' ', '\t', '=', ':']).len(),
        );
        let value = rest.part(gap.text().len()..rest.text().len());
        let value = value.part(0..before_comment(value.text()).trim_end().len());
        self.refused.push(flag);
        if value.text().is_empty() {
            return self.report(missing_value(flag, &key, &gap, Spelling::Toml));
        }
        if gap.text().trim() != "=" {
            let token = if gap.text().trim().is_empty() {
                gap.clone()
            } else {
                gap.part(trimmed_range(gap.text()))
            };
            let fix = Fix::replace(&gap, " = ");
            let help = format!("write {}", quoted(&fix.applied_to(&key.through(&value))));
            let error = Diagnostic::error(
                Code::Syntax,
                format!("expected `=` after {}", quoted(key.text())),
            );
            return self.report(error.at(&token, "expected `=`").with_fix(help, fix));
        }
        let continues_below = value.text().starts_with('[') && !value.text().contains(']')
            || value.text().starts_with("\"\"\"");
        if continues_below || at.span.start > value.span.end {
            return self.report(parser_error(at, error));
        }
        let mut entry = Entry::new(Origin::new(Layer::File, Spelling::Toml, key, value));
        if !flag.kind().is_numeric() {
            entry.text = entry.text.trim_matches(is_quote).to_owned();
        }
        entry.source_error = Some(format!("not valid TOML: {}", error.message()));
        self.add(flag, entry);
    }
}

fn is_duplicate(error: &Error) -> bool {
    error.message() == "duplicate key"
}

fn before_comment(value: &str) -> &str {
    let closing_quote = value
        .starts_with(is_quote)
        .then(|| value.rfind(is_quote))
        .flatten()
        .unwrap_or(0);
    value[closing_quote..]
        .find('#')
        .map_or(value, |at| &value[..closing_quote + at])
}

fn broken_header(line: &Location, at: &Location, error: &Error) -> Diagnostic {
    if is_duplicate(error) {
        let error = Diagnostic::error(
            Code::Syntax,
            format!("the table {} is opened twice", quoted(at.text())),
        );
        return error
            .at(at, "opened again here")
            .with_help("put all its settings under the first header");
    }
    let header = line.part(0..before_comment(line.text()).trim_end().len());
    if header.text().contains(']') {
        return parser_error(at, error);
    }
    let closed = format!("{}]", header.text());
    let error = Diagnostic::error(Code::Syntax, "the table's header is not closed")
        .at(&header, "expected `]` after this");
    error.with_fix(
        format!("write {}", quoted(&closed)),
        Fix::replace(&header, closed),
    )
}

pub(crate) fn parser_error(at: &Location, error: &Error) -> Diagnostic {
    Diagnostic::error(Code::Syntax, format!("invalid TOML: {}", error.message()))
        .at(at, "")
        .with_help(
            "each line is `[table]`, `key = value` or `# comment`, and text goes in double quotes",
        )
}

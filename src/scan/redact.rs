//! Chooses what excerpts may show of a file, which may hold secrets on the very line of a diagnostic.

use std::ops::Range;

use super::relocate::FileDiagnostic;
use super::script::{is_name_character, name_length};
use super::text::line_start_near;
use crate::diagnostic::SourceText;

/// The words of assignments and imports, which are shown with the names and values beside them.
const SYNTAX: &[&str] = &[
    "arg",
    "declare",
    "e",
    "env",
    "environ",
    "export",
    "f",
    "from",
    "get",
    "getenv",
    "import",
    "n",
    "name",
    "os",
    "putenv",
    "run",
    "set",
    "set_env",
    "setdefault",
    "setenv",
    "update",
    "value",
    "x",
];
const PUNCTUATION: &str = " \t\"'\\=:.,;-$%!()[]{}";
/// How far syntax is followed from a name or a value.
const MAX_CONTEXT_BYTES: usize = 80;

#[derive(Default)]
pub(super) struct Redactor {
    shown: Vec<Range<usize>>,
}

impl Redactor {
    pub(super) fn allow_showing(&mut self, found: &FileDiagnostic) {
        let diagnostic = &found.diagnostic;
        let edits = diagnostic
            .fix
            .iter()
            .flat_map(|fix| &fix.edits)
            .map(|edit| &edit.location);
        let places = diagnostic
            .location()
            .into_iter()
            .chain(diagnostic.related())
            .chain(edits);
        self.shown.extend(
            places
                .map(|at| at.span.clone())
                .chain(found.subjects.iter().cloned()),
        );
    }

    /// Hides everything in `file` except the allowed ranges and the syntax around them.
    pub(super) fn apply(self, file: &SourceText) {
        let text = &file.text;
        let widened = self
            .shown
            .iter()
            .map(|range| start_of_syntax(text, range.start)..end_of_syntax(text, range.end));
        let mut ranges: Vec<Range<usize>> = widened.collect();
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, last| {
            let is_near = next.start <= last.end + MAX_CONTEXT_BYTES;
            let touches = next.start <= last.end
                || is_near && is_looked_up_name(&text[last.end..next.start], &text[last.clone()]);
            if touches {
                last.end = last.end.max(next.end);
            }
            touches
        });
        file.show_only(ranges);
    }
}

/// Whether `gap` is no value but a name, as before the fallback in `NAME=${OTHER:-value}`.
fn is_looked_up_name(gap: &str, before: &str) -> bool {
    let (name, rest) = gap.split_at(name_length(gap));
    let lookups = ["${", "getenv(", "get("];
    !name.is_empty()
        && rest.chars().all(|c| PUNCTUATION.contains(c) && c != '=')
        && lookups
            .iter()
            .any(|lookup| before.trim_end_matches(['"', '\'', '\\']).ends_with(lookup))
}

fn is_syntax(word: &str) -> bool {
    SYNTAX.iter().any(|known| known.eq_ignore_ascii_case(word))
}

fn start_of_syntax(text: &str, at: usize) -> usize {
    let Some(line) = line_start_near(text, at) else {
        return at;
    };
    let before = &text[line..at];
    // Text with no `=`, no earlier quote and no second statement cannot hold another value.
    let is_plain = before
        .trim_end_matches(['"', '\'', '\\'])
        .trim_start()
        .split(", ")
        .flat_map(str::chars)
        .all(|c| is_name_character(c) || ".[(".contains(c));
    let mut rest = before;
    while let Some(c) = rest.chars().next_back().filter(|_| !is_plain) {
        let word = &rest[rest.trim_end_matches(is_name_character).len()..];
        if !PUNCTUATION.contains(c) && !is_syntax(word) {
            // The end of another value may look like syntax, up to the white space after it.
            return before[rest.len()..]
                .find([' ', '\t'])
                .map_or(at, |space| line + rest.len() + space);
        }
        rest = &rest[..rest.len() - word.len().max(1)];
    }
    line
}

fn end_of_syntax(text: &str, at: usize) -> usize {
    let mut end = at;
    while let Some(c) = text[end..]
        .chars()
        .next()
        .filter(|_| end < at + MAX_CONTEXT_BYTES)
    {
        let word = &text[end..end + name_length(&text[end..])];
        if !PUNCTUATION.contains(c) && !is_syntax(word) {
            break;
        }
        end += word.len().max(1);
    }
    end
}

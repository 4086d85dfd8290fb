//! A diagnostic as rustc would print it.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Element, Group, Level, Origin, Patch, Renderer, Snippet};

use super::text::{is_invisible_mark, printable};
use super::{Diagnostic, Fix, Label, Location, OWN_TARGET, Severity};

/// A line of more bytes than this is cut down to the part around the underlined text.
const MAX_LINE_BYTES: usize = 200;
const CONTEXT: usize = 40;
const ELLIPSIS: &str = "...";
/// The renderer adds a column of its own to a path, and that is wrong for a variable or a cut line.
/// So the path carries the whole place, and what follows this mark is dropped. No printable text holds it.
const PLACE_END: char = '\u{200b}';

impl Diagnostic {
    /// The diagnostic as rustc would print it, with ANSI colours if `color` is true.
    pub fn render(&self, color: bool) -> String {
        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
            Severity::Note => Level::NOTE,
        };
        let runtime = if self.target == OWN_TARGET {
            String::new()
        } else {
            format!("{}: ", self.target)
        };
        let title = level
            .primary_title(runtime + &printable(&self.message))
            .id(self.code.name());
        let notes = self
            .notes
            .iter()
            .map(|note| Level::NOTE.message(printable(note)));
        let diagnostic = Group::with_title(title)
            .elements(self.excerpts())
            .elements(notes);

        let help = self.help().map(printable);
        let groups = match (help, self.fix().and_then(difference)) {
            (Some(help), Some(patched)) => {
                vec![
                    diagnostic,
                    Level::HELP.secondary_title(help).element(patched),
                ]
            }
            (help, _) => vec![diagnostic.elements(help.map(|help| Level::HELP.message(help)))],
        };
        let renderer = if color {
            Renderer::styled()
        } else {
            Renderer::plain()
        };
        let rendered = renderer.term_width(2 * MAX_LINE_BYTES).render(&groups);
        let lines = rendered
            .lines()
            .map(|line| line.split_once(PLACE_END).map_or(line, |(kept, _)| kept));
        lines.collect::<Vec<_>>().join("\n")
    }

    /// The underlined lines, each under the name of its source.
    fn excerpts(&self) -> Vec<Element<'_>> {
        let mut lines: Vec<(Excerpt<'_>, Vec<&Label>)> = Vec::new();
        for label in self.primary.iter().chain(&self.related) {
            match lines
                .iter_mut()
                .find(|(excerpt, _)| excerpt.holds(&label.location))
            {
                Some((_, labels)) => labels.push(label),
                None => lines.push((Excerpt::around(&label.location), vec![label])),
            }
        }
        let mut elements = Vec::new();
        for (excerpt, labels) in lines {
            let at = excerpt.location;
            if at.source.text.is_empty() {
                elements.push(Origin::path(printable(at.source())).into());
                continue;
            }
            let annotations = labels.into_iter().map(|label| {
                let is_primary = self
                    .primary
                    .as_ref()
                    .is_some_and(|primary| std::ptr::eq(primary, label));
                let kind = if is_primary {
                    AnnotationKind::Primary
                } else {
                    AnnotationKind::Context
                };
                let text = (!label.text.is_empty()).then(|| printable(&label.text));
                kind.span(excerpt.span_of(&label.location)).label(text)
            });
            elements.push(
                excerpt
                    .snippet()
                    .path(format!("{at}{PLACE_END}"))
                    .annotations(annotations)
                    .into(),
            );
        }
        elements
    }
}

/// The line before and after a fix, if the fix rewrites a part of one short line.
fn difference(fix: &Fix) -> Option<Snippet<'_, Patch<'_>>> {
    let excerpt = Excerpt::around(&fix.edits.first()?.location);
    let is_simple = |text: &str| text.len() <= MAX_LINE_BYTES && printable(text) == text;
    let line = excerpt.location.source.at(excerpt.line.clone());
    let stays_on_line = fix
        .edits
        .iter()
        .all(|edit| excerpt.holds(&edit.location) && is_simple(&edit.replacement));
    if !stays_on_line
        || !is_simple(line.text())
        || line.text().is_empty()
        || fix.applied_to(&line).trim().is_empty()
    {
        return None;
    }
    let patches = fix
        .edits
        .iter()
        .map(|edit| Patch::new(excerpt.span_of(&edit.location), &edit.replacement));
    Some(excerpt.snippet().patches(patches))
}

/// The part of one line that is shown.
struct Excerpt<'a> {
    location: &'a Location,
    line: Range<usize>,
    shown: Range<usize>,
}

impl<'a> Excerpt<'a> {
    fn around(location: &'a Location) -> Self {
        let line = location.source.line_around(location.span.start);
        let showable = location.source.showable_around(location.span.start);
        let mut shown = line.start.max(showable.start)..line.end.min(showable.end);
        if shown.len() > MAX_LINE_BYTES {
            let start = location.span.start.saturating_sub(CONTEXT).max(shown.start);
            let end = (location.span.end + CONTEXT)
                .min(start + MAX_LINE_BYTES)
                .min(shown.end);
            shown = location.source.at(start..end).span;
        }
        Self {
            location,
            line,
            shown,
        }
    }

    fn holds(&self, other: &Location) -> bool {
        self.location.shares_source(other)
            && self.shown.start <= other.span.start
            && other.span.end <= self.shown.end
    }

    fn lead(&self) -> &'static str {
        if self.shown.start > self.line.start {
            ELLIPSIS
        } else {
            ""
        }
    }

    fn span_of(&self, location: &Location) -> Range<usize> {
        let shift = |offset: usize| {
            offset.clamp(self.shown.start, self.shown.end) - self.shown.start + self.lead().len()
        };
        shift(location.span.start)..shift(location.span.end)
    }

    fn snippet<T: Clone>(&self) -> Snippet<'a, T> {
        let source = &self.location.source;
        // The renderer has pictures for ASCII controls. The replacements for the rest keep their length in bytes.
        let text = source.text[self.shown.clone()]
            .replace(|c| matches!(c, '\u{80}'..='\u{9f}'), "\u{bf}")
            .replace(is_invisible_mark, "\u{fffd}");
        let is_all_hidden = self.shown.is_empty() && !self.lead().is_empty();
        let tail = if self.shown.end < self.line.end && !is_all_hidden {
            ELLIPSIS
        } else {
            ""
        };
        Snippet::source([self.lead(), &text, tail].concat()).line_start(self.location.line())
    }
}

//! Values of which only a part is known, and the diagnostics that hold whatever the rest is.

use std::ops::Range;

use super::script::{looks_like_setting, name_length};
use super::text::{GAP, MappedText};
use crate::diagnostic::{Code, Diagnostic, Fix, Location};
use crate::runtimes::resembles_key;

/// Replaces an option's value that is not known.
const ELLIPSIS: &str = "...";
/// Replaces a number that is not known, before a unit that is.
const SAMPLE_NUMBER: &str = "50";
const UNITS: [&str; 9] = ["%", "k", "kb", "m", "mb", "mib", "g", "gb", "gib"];

/// The diagnostics that depend on one option alone.
const LOCAL_CODES: [Code; 6] = [
    Code::InvalidValue,
    Code::Misread,
    Code::OutOfRange,
    Code::Syntax,
    Code::UnknownKey,
    Code::UnknownVariable,
];

/// Where the text that is checked has something in place of a gap.
#[derive(Default)]
pub(super) struct Placeholders(Vec<(Range<usize>, &'static str)>);

/// The options of `value` whose keys are known, with placeholders in their gaps.
pub(super) fn known_part(value: &MappedText) -> Option<(MappedText, Placeholders)> {
    let (mut known, mut placeholders) = (MappedText::default(), Placeholders::default());
    if has_only_unit(value) {
        placeholders.fill(&mut known, value, 0..value.len());
        return Some((known, placeholders));
    }
    // The commas of a list do not separate options.
    let options = value
        .split([',', ';'])
        .take_while(|option| !option.contains('['));
    let mut next = 0;
    for option in options {
        let (start, end) = (next, next + option.len());
        next = end + 1;
        let option = option.trim_start_matches([GAP, ' ']);
        let (key, rest) = option.split_at(name_length(option));
        let rest = rest.trim_start();
        // After a gap, as in `${OLD:+$OLD,}key:value`, the key may be only the end of a longer one.
        let is_whole_key = !value[start..].starts_with(GAP) || resembles_key(key);
        if !rest.starts_with([':', '=']) || !looks_like_setting(&format!("{key}:")) || !is_whole_key
        {
            continue;
        }
        if !known.is_empty() {
            known.push(value, start - 1..start);
        }
        let value_start = end - rest.len() + 1;
        known.push(value, end - option.len()..value_start);
        placeholders.fill(&mut known, value, value_start..end);
    }
    (!known.is_empty()).then_some((known, placeholders))
}

fn has_only_unit(value: &str) -> bool {
    let unit = value.strip_prefix(GAP);
    unit.is_some_and(|unit| UNITS.contains(&&*unit.to_ascii_lowercase()))
}

impl Placeholders {
    /// Appends `range` of `value` to `known`, with a placeholder if it has a gap.
    fn fill(&mut self, known: &mut MappedText, value: &MappedText, range: Range<usize>) {
        let start = known.len();
        if has_only_unit(&value[range.clone()]) {
            let unit = range.start + 1..range.end;
            known.push_as(SAMPLE_NUMBER, value, unit.clone());
            self.0.push((start..known.len(), SAMPLE_NUMBER));
            known.push(value, unit);
        } else if value[range.clone()].contains(GAP) {
            known.push_implied(ELLIPSIS);
            self.0.push((start..known.len(), ELLIPSIS));
        } else {
            known.push(value, range);
        }
    }

    /// The placeholder that a place in `NAME=value` touches.
    fn at(&self, place: &Location) -> Option<&'static str> {
        let offset = place.source().len() + 1;
        let overlaps = |range: &Range<usize>| {
            place.span.start < offset + range.end && offset + range.start < place.span.end
        };
        let found = self.0.iter().find(|(range, _)| overlaps(range));
        found.map(|(_, placeholder)| *placeholder)
    }

    /// `diagnostic` as it applies to the real value, or `None` if it depends on a gap.
    pub(super) fn adapt(&self, diagnostic: &Diagnostic) -> Option<Diagnostic> {
        let mut adapted = diagnostic.clone();
        match self.at(diagnostic.location()?) {
            _ if !LOCAL_CODES.contains(&diagnostic.code) => return None,
            Some(SAMPLE_NUMBER) if diagnostic.code != Code::OutOfRange => {
                adapted.notes.push(format!(
                    "{SAMPLE_NUMBER} stands for the number, which is known only at run time"
                ));
                adapted.help = Some(
                    "convert the number to what the setting expects, and leave out the unit"
                        .to_owned(),
                );
            }
            Some(_) => return None,
            None => {}
        }
        let rewrites_gap = |fix: &mut Fix| {
            fix.edits
                .iter()
                .any(|edit| self.at(&edit.location).is_some())
        };
        adapted.fix.take_if(rewrites_gap);
        Some(adapted)
    }
}

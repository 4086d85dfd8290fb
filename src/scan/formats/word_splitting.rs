//! Assignments that a shell splits in an unintended place, because of missing quotes or a non-ASCII space.

use std::ops::Range;

use super::words::{self, Quoting, Word};
use crate::runtimes::{is_known, resembles_key};
use crate::scan::script::{Loss, Step, ValueExpr, looks_like_setting, name_length};
use crate::scan::syntax::Syntax;
use crate::scan::text::MappedText;

/// Whether `text` starts with one of our `key:value` options. Any other pair may hold a secret.
pub(super) fn is_option(text: &str) -> bool {
    let (key, rest) = text.split_at(name_length(text));
    rest.starts_with(':') && looks_like_setting(text) && resembles_key(key)
}

/// `value` and then `rest`, with one comma between them if `rest` is another option.
pub(super) fn joined(value: ValueExpr, rest: &MappedText) -> ValueExpr {
    let mut tail = MappedText::default();
    let is_open = value
        .as_text()
        .is_some_and(|text| text.is_empty() || text.ends_with([',', ':']));
    if !is_open && is_option(rest) {
        tail.push_as(",", rest, 0..0);
    }
    tail.push_all(rest);
    value.followed_by(ValueExpr::literal(tail))
}

/// A command's `last` word, if it is an assignment that runs into `>:` or `;key:value`.
pub(super) fn at_operator(text: &MappedText, last: &Word, syntax: Syntax) -> Option<Step> {
    let (name, value) = last
        .value
        .as_assignment()
        .filter(|(name, _)| is_known(name))?;
    let after = &text[last.range.end..];
    let (rest, cause) = match after
        .strip_prefix(';')
        .map(|rest| rest.trim_start_matches(' '))
    {
        Some(rest) if is_option(rest) => (rest, "`;` ends the command"),
        None if after.starts_with(">:") => (after, "without quotes, `>` is a redirection"),
        _ => return None,
    };
    let start = text.len() - rest.len();
    let is_part = |c: char| c.is_ascii_alphanumeric() || "_:.,[]>".contains(c);
    let length = rest.find(|c| !is_part(c)).unwrap_or(rest.len());
    let whole = joined(value, &text.slice(start..start + length));
    Some(Step::lost(name, whole, Loss::Truncated(cause), syntax))
}

/// An assignment among the words of `export` or `ENV`, if the `next` word belongs to its value.
pub(super) fn at_space(
    name: &MappedText,
    value: &ValueExpr,
    next: &ValueExpr,
    syntax: Syntax,
) -> Option<Step> {
    let rest = next
        .as_text()
        .filter(|text| next.as_assignment().is_none() && looks_like_setting(text))?;
    let is_open = value
        .as_text()
        .is_some_and(|text| text.is_empty() || text.ends_with([',', ':']));
    let loss = match is_open {
        true if is_option(rest) || !rest.contains(':') => Loss::Spaces,
        false if is_option(rest) => Loss::Truncated("a space ends the value"),
        _ => return None,
    };
    Some(Step::lost(
        name.clone(),
        joined(value.clone(), rest),
        loss,
        syntax,
    ))
}

/// An `export` with a no-break space or the like beside it, as copied from a web page.
pub(super) fn at_non_ascii_space(text: &MappedText, command: Range<usize>) -> Option<Step> {
    let written = &text[command.clone()];
    let rest = written.trim_start().strip_prefix("export")?.trim_start();
    let start = command.end - rest.len();
    if text[command.start..start].is_ascii() {
        return None;
    }
    let words = words::split(text, start..command.end, Quoting::Shell);
    let (name, value) = words.first()?.value.as_assignment()?;
    Some(Step::lost(name, value, Loss::NonAsciiSpace, Syntax::Export))
}

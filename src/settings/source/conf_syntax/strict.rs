//! The further syntax errors of a runtime whose parser forgives less than ours, as PyTorch's does.

use std::ops::Range;

use super::{COLON_HELP, Pair, Scanner, syntax_error};
use crate::diagnostic::text::{is_space, quoted};
use crate::diagnostic::{Diagnostic, Fix, Location};
use crate::settings::flag::FlagInfo;
use crate::settings::look_alike::{is_blank, to_ascii};

/// A key that the runtime knows.
pub(crate) struct Key {
    pub(crate) name: &'static str,
    pub(crate) flag: &'static FlagInfo,
    /// Whether its value may be a list in brackets, which the caller checks.
    pub(crate) takes_list: bool,
}

/// As [`split`](super::split), but it also refuses empty items and look-alike punctuation, and
/// finds the pairs that a wrong or missing separator hides.
pub(crate) fn split_strictly(string: &Location, keys: &[Key]) -> (Vec<Pair>, Vec<Diagnostic>) {
    if let Some(error) = look_alikes(string) {
        return (Vec::new(), vec![error]);
    }
    let key = |name: &str| keys.iter().find(|key| key.name == name);
    let kind_of = |name: &str| Some(key(name)?.flag.kind());
    let mut scanner = Scanner::new(string, &kind_of);
    let (mut pairs, mut errors) = (Vec::<Pair>::new(), Vec::new());
    let mut last_end = None;
    while let Some(mut pair) = scanner.pair() {
        errors.extend(empty_item(string, last_end, pair.key.span.start));
        last_end = Some(pair.value.span.end);
        if let Some(last) = pairs.last_mut()
            && let Some(known) = key(last.key.text())
            && key(pair.key.text()).is_none()
        {
            let list = last.value.text();
            if known.takes_list && list.starts_with('[') && !list.contains(']') {
                last.value = last.value.through(&pair.value);
                continue;
            }
            // In `key,128` the comma was meant as a colon.
            if !last.has_colon() && !pair.has_colon() && known.flag.parse(pair.key.text()).is_ok() {
                let gap = last.key.until(&pair.key);
                errors.push(missing_colon(&last.key, &gap, ":"));
                last.value = pair.key;
                continue;
            }
        }
        errors.extend(split_key(keys, &mut pair));
        while let Some(next) = split_value(keys, &mut pair, &mut errors) {
            pairs.push(std::mem::replace(&mut pair, next));
        }
        pairs.push(pair);
    }
    errors.extend(empty_item(string, last_end, string.span.end));
    (pairs, [scanner.finish(), errors].concat())
}

/// One error for all the characters that look like a separator, a bracket or a space.
fn look_alikes(string: &Location) -> Option<Diagnostic> {
    let replacement = |c: char| match to_ascii(c) {
        _ if c.is_ascii() => None,
        _ if is_blank(c) => Some(String::new()),
        Some(';') => Some(",".to_owned()),
        ascii => ascii.filter(|&c| ":,[]".contains(c)).map(String::from),
    };
    let (text, is_look_alike) = (string.text(), |c| replacement(c).is_some());
    let start = text.find(is_look_alike)?;
    let stretch = string.part(start..text.rfind(is_look_alike)? + 1);
    let characters = stretch.text().chars();
    let corrected = characters.map(|c| replacement(c).unwrap_or(c.into()));
    let fix = Fix::replace(&stretch, corrected.collect::<String>());
    let first = text[start..].chars().next()?;
    let code = format!("U+{:04X}", first as u32);
    let at = string.part(start..start + 1);
    let error = if is_blank(first) {
        let message = format!("the invisible character {code} is taken for text");
        syntax_error(message, &at, "not an ASCII space")
    } else {
        let message = format!(
            "{code} is not the `{}` that it looks like",
            replacement(first)?
        );
        syntax_error(message, &at, "not ASCII")
    };
    Some(error.with_fix(format!("write {}", quoted(&fix.applied_to(string))), fix))
}

/// The error for a comma with no pair before it, between the last pair, if any, and `end`.
fn empty_item(string: &Location, last_end: Option<usize>, end: usize) -> Option<Diagnostic> {
    let gap = string.source.at(last_end.unwrap_or(string.span.start)..end);
    let mut commas = gap.text().match_indices(',');
    let extra = commas.nth(usize::from(last_end.is_some()));
    let (at, _) = extra.filter(|_| !gap.text().contains(';'))?;
    let name = quoted(string.source());
    let message = format!("{name} has a comma with no pair before it");
    let error = syntax_error(message, &gap.part(at..at + 1), "taken for a key")
        .with_fix("remove it", Fix::remove(&gap.part(at..gap.text().len())));
    Some(match last_end {
        None => error.with_note("appending `,key:value` to a variable that is empty does this"),
        Some(_) => error,
    })
}

fn missing_colon(key: &Location, at: &Location, replacement: &str) -> Diagnostic {
    let message = format!("expected `:` after {}", quoted(key.text()));
    syntax_error(message, at, "expected `:`").with_fix(COLON_HELP, Fix::replace(at, replacement))
}

/// Takes the value out of the key of `key[128]` or `key128`.
fn split_key(keys: &[Key], pair: &mut Pair) -> Option<Diagnostic> {
    let (whole, text) = (pair.key.clone(), pair.key.text());
    let is_value = |rest: &str| rest.starts_with(|c: char| c.is_ascii_digit() || "[(".contains(c));
    let mut rests = keys.iter().filter_map(|key| text.strip_prefix(key.name));
    let rest = rests.find(|rest| !pair.has_colon() && is_value(rest))?;
    let inner = rest.trim_start_matches(['[', '(']);
    let (key_end, start) = (text.len() - rest.len(), text.len() - inner.len());
    let written = whole.part(key_end..text.len());
    pair.value = whole.part(start..start + inner.trim_end_matches([']', ')']).len());
    pair.key = whole.part(0..key_end);
    let replacement = format!(":{}", pair.value.text());
    Some(missing_colon(&pair.key, &written, &replacement))
}

/// Takes the second pair out of the value of `a:1|b:2` or `a:[1:2]b:2`, and returns it.
fn split_value(keys: &[Key], pair: &mut Pair, errors: &mut Vec<Diagnostic>) -> Option<Pair> {
    let whole = pair.value.clone();
    let text = whole.text();
    let from = match text.starts_with('[') {
        true => text.find(']')?,
        false => 0,
    };
    let Range { start, end: colon } = text[from..].match_indices(':').find_map(|(colon, _)| {
        let before = &text[..from + colon];
        let key = keys.iter().find(|key| before.ends_with(key.name))?;
        Some(before.len() - key.name.len()..before.len())
    })?;
    let is_separator = |c: char| is_space(c) || "|&+/\\:.,".contains(c);
    let end = text[..start].trim_end_matches(is_separator).len();
    let (gap, key) = (whole.part(end..start), whole.part(start..colon));
    // A comma here was hidden by an extra bracket, which has an error of its own.
    if gap.text().trim_matches(is_space) != "," {
        let at = if gap.text().is_empty() { &key } else { &gap };
        let message = format!("expected `,` before {}", quoted(key.text()));
        let error = syntax_error(message, at, "expected `,`");
        errors.push(error.with_fix("separate the pairs with a comma", Fix::replace(&gap, ",")));
    }
    pair.value = whole.part(0..end);
    let value = whole.part(colon + 1..text.len());
    Some(Pair { key, value })
}

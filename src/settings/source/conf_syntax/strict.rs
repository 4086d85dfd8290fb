//! Slips that our own grammar forgives or has no name for, but that trip PyTorch up.

use super::list_repair::is_special;
use crate::diagnostic::text::{is_space, quoted};
use crate::diagnostic::{Code, Diagnostic, Fix, Location};
use crate::runtimes::table::{Row, Runtime};
use crate::settings::source::conf_syntax::Pair;

fn slip(message: impl Into<String>, at: &Location, label: &str) -> Diagnostic {
    Diagnostic::error(Code::Syntax, message).at(at, label)
}

/// Characters that look like ASCII punctuation, or like nothing. One finding mends them all.
pub(super) fn look_alikes(string: &Location) -> Option<Diagnostic> {
    let ascii = |c: char| match c {
        '\u{ff1a}' => Some(":"),
        '\u{ff0c}' | '\u{ff1b}' | '\u{3001}' => Some(","),
        '\u{ff3b}' | '\u{3010}' => Some("["),
        '\u{ff3d}' | '\u{3011}' => Some("]"),
        '\u{200b}'..='\u{200f}' | '\u{feff}' => Some(""),
        c if c.is_whitespace() && !c.is_ascii() => Some(""),
        _ => None,
    };
    let found = || {
        let characters = string.text().char_indices();
        characters.filter_map(|(at, c)| Some((c, ascii(c)?, string.part(at..at + c.len_utf8()))))
    };
    let (c, meant, first) = found().next()?;
    let stretch = first.through(&found().next_back()?.2);
    let mended = stretch
        .text()
        .chars()
        .map(|c| ascii(c).map_or_else(|| c.to_string(), str::to_owned));
    let fix = Fix::replace(&stretch, mended.collect::<String>());
    let (message, label) = match meant {
        "" => (
            format!(
                "the invisible character U+{:04X} is taken for text",
                c as u32
            ),
            "not an ASCII space",
        ),
        _ => (
            format!("U+{:04X} is not the `{meant}` that it looks like", c as u32),
            "not ASCII",
        ),
    };
    let help = format!("write {}", quoted(&fix.applied_to(string)));
    Some(slip(message, &first, label).with_fix(help, fix))
}

/// Commas with no pair before them. PyTorch takes each for a key.
pub(super) fn empty_items(string: &Location, pairs: &[Pair]) -> Vec<Diagnostic> {
    let starts = pairs
        .iter()
        .map(|pair| pair.key.span.start)
        .chain([string.span.end]);
    let ends = [None]
        .into_iter()
        .chain(pairs.iter().map(|pair| Some(pair.value.span.end)));
    let mut slips = Vec::new();
    for (end, start) in ends.zip(starts) {
        let gap = string.source.at(end.unwrap_or(string.span.start)..start);
        let extra = gap
            .text()
            .match_indices(',')
            .nth(usize::from(end.is_some()));
        let Some((at, _)) = extra.filter(|_| !gap.text().contains(';')) else {
            continue;
        };
        let first = &gap.part(at..at + 1);
        let fix = Fix::remove(&gap.part(at..gap.text().len()));
        let message = format!(
            "{} has a comma with no pair before it",
            quoted(string.source())
        );
        let mut error = slip(message, first, "taken for a key").with_fix("remove it", fix);
        if end.is_none() {
            error = error.with_note("appending `,key:value` to a variable that is empty does this");
        }
        slips.push(error);
    }
    slips
}

/// Puts together the pieces of a pair that a wrong or missing mark split, and parts two pairs that run together.
pub(super) fn regroup(
    runtime: &Runtime,
    pairs: Vec<Pair>,
    slips: &mut Vec<Diagnostic>,
) -> Vec<Pair> {
    let mut regrouped: Vec<Pair> = Vec::new();
    for mut pair in pairs {
        if let Some(last) = regrouped.last_mut()
            && let Some(row) = runtime.key(last.key.text())
            && runtime.key(pair.key.text()).is_none()
        {
            if is_special(row)
                && last.value.text().starts_with('[')
                && !last.value.text().contains(']')
            {
                last.value = last.value.through(&pair.value);
                continue;
            }
            if !has_colon(last) && !has_colon(&pair) && row.flag().parse(pair.key.text()).is_ok() {
                let gap = last.key.until(&pair.key);
                slips.push(missing_colon(&last.key, &gap, Fix::replace(&gap, ":")));
                last.value = pair.key;
                continue;
            }
        }
        slips.extend(part_key_from_value(runtime, &mut pair));
        while let Some(next) = part_pairs(runtime, &mut pair, slips) {
            regrouped.push(std::mem::replace(&mut pair, next));
        }
        regrouped.push(pair);
    }
    regrouped
}

pub(super) fn has_colon(pair: &Pair) -> bool {
    !pair.key.until(&pair.value).text().is_empty()
}

fn missing_colon(key: &Location, at: &Location, fix: Fix) -> Diagnostic {
    slip(
        format!("expected `:` after {}", quoted(key.text())),
        at,
        "expected `:`",
    )
    .with_fix("join the key and its value with one colon", fix)
}

/// `key[128]` and `key128`.
fn part_key_from_value(runtime: &Runtime, pair: &mut Pair) -> Option<Diagnostic> {
    let text = pair.key.text();
    let is_value = |rest: &str| rest.starts_with(|c: char| c.is_ascii_digit() || "[(".contains(c));
    let rest = runtime
        .keys()
        .flat_map(Row::names)
        .filter_map(|name| text.strip_prefix(name))
        .find(|rest| !has_colon(pair) && is_value(rest))?;
    let inner = rest.trim_start_matches(['[', '(']);
    let (key_end, start) = (text.len() - rest.len(), text.len() - inner.len());
    let (key, written) = (
        pair.key.part(0..key_end),
        pair.key.part(key_end..text.len()),
    );
    let value = pair
        .key
        .part(start..start + inner.trim_end_matches([']', ')']).len());
    let error = missing_colon(
        &key,
        &written,
        Fix::replace(&written, format!(":{}", value.text())),
    );
    *pair = Pair { key, value };
    Some(error)
}

/// `a:1|b:2` and `a:[1:2]b:2`: cuts `pair` short, and returns the pair that was inside its value.
fn part_pairs(runtime: &Runtime, pair: &mut Pair, slips: &mut Vec<Diagnostic>) -> Option<Pair> {
    let (whole, text) = (pair.value.clone(), pair.value.text());
    let from = if text.starts_with('[') {
        text.find(']')?
    } else {
        0
    };
    let (start, name) = text[from..].match_indices(':').find_map(|(colon, _)| {
        let before = &text[..from + colon];
        let name = runtime
            .keys()
            .flat_map(Row::names)
            .find(|name| before.ends_with(name))?;
        Some((before.len() - name.len(), name))
    })?;
    let end = text[..start]
        .trim_end_matches(|c: char| is_space(c) || "|&+/\\:.,".contains(c))
        .len();
    let (gap, key) = (
        whole.part(end..start),
        whole.part(start..start + name.len()),
    );
    // A comma here was hidden by a bracket too many, which is the mistake.
    if gap.text().trim_matches(is_space) != "," {
        let at = if gap.text().is_empty() { &key } else { &gap };
        let error = slip(
            format!("expected `,` before {}", quoted(name)),
            at,
            "expected `,`",
        );
        slips.push(error.with_fix("separate the pairs with a comma", Fix::replace(&gap, ",")));
    }
    let value = whole.part(start + name.len() + 1..text.len());
    pair.value = whole.part(0..end);
    Some(Pair { key, value })
}

//! What is wrong with a roundup table or a reserve, and what it was meant to be.

use super::cuda::{LARGE_SEGMENT, RESERVE, RESERVES, ROUNDUP};
use super::lists::{Reserve, Roundup, power_of_two};
use crate::diagnostic::text::{is_quote, is_space, quoted};
use crate::diagnostic::{Code, Diagnostic, Fix, Location};
use crate::runtimes::numbers::{decimal_prefix, float_prefix};
use crate::runtimes::row::Row;
use crate::settings::flag::Origin;
use crate::settings::flag::{ByteSize, FlagValue};

pub(super) fn is_special(row: &Row) -> bool {
    row.is(&ROUNDUP) || row.is(&RESERVE) || row.is(&RESERVES)
}

/// The mistake in the value, as an error that does not yet say what PyTorch makes of it.
pub(super) fn mistake(row: &Row, origin: &Origin) -> Option<Diagnostic> {
    let value = &origin.value;
    let words = words(value);
    // PyTorch looks for this key everywhere, so a class of that name sets it.
    if let Some(class) = words
        .iter()
        .find(|word| word.text() == LARGE_SEGMENT.info().name())
    {
        let error = Diagnostic::error(
            Code::Misread,
            format!("{} is taken for the key of that name", quoted(class.text())),
        );
        return Some(
            error
                .at(class, "inside a list")
                .with_fix("use another name", Fix::replace(class, "large_segments")),
        );
    }
    let has_gap = |word: &str| word.trim_matches(is_space).contains(is_space);
    if row.flag().parse(value.text()).is_ok()
        && !value.text().split([',', ':', '[', ']']).any(has_gap)
    {
        return None;
    }
    let (expected, repair) = if row.is(&RESERVE) {
        (
            "a multiple of the GPU's memory such as `0.5`, or GiB such as `40G`",
            Repair::of_word(value, reserve),
        )
    } else if row.is(&RESERVES) {
        (
            "a list such as `[name:0.5,other:40G]`",
            Repair::of_list(value, &words, [class, reserve]),
        )
    } else if words.len() == 1 && !value.text().contains('[') {
        (
            "a power of 2, or a list of them",
            Repair::of_word(value, |text| size(text).filter(|_| text != ">")),
        )
    } else {
        (
            "a list of powers of 2 such as `[256:1,512:2,>:4]`",
            Repair::of_list(value, &words, [size, divisions]),
        )
    };
    let message = format!(
        "{} must be {expected}, but is {}",
        origin.name(),
        quoted(value.text())
    );
    let mut error = Diagnostic::error(Code::InvalidValue, message).at(&repair.token, repair.label);
    if !row.is(&ROUNDUP) {
        error = error.with_note("PyTorch skips a reserve that it cannot read, with a warning");
    }
    Some(
        match repair.text.filter(|text| row.flag().parse(text).is_ok()) {
            Some(text) => origin.suggest_text(error, "write", &text),
            None => origin.suggest_removal(error, "correct it, or "),
        },
    )
}

/// What is surprising in a valid roundup `list`, which is the value at `origin` without its quotes.
pub(super) fn surprise(
    origin: &Origin,
    list: &Location,
    is_old_parser: bool,
) -> Option<Diagnostic> {
    let entries = Roundup::entries(list.text()).ok()?;
    if let [(None, divisions)] = entries[..]
        && divisions != 0
        && !is_old_parser
    {
        let warning = Diagnostic::warning(
            Code::Misread,
            "`>` with no size before it leaves out requests below 2 MiB",
        )
        .at(list, "starts at the second size");
        return Some(origin.suggest_text(warning, "for all sizes, write", &divisions.to_string()));
    }
    if let [.., (Some(size), own), (None, rest)] = entries[..]
        && own != rest
        && is_old_parser
    {
        let message = format!("before PyTorch 2.10, `>` also replaces the entry for {size} MiB");
        let help = format!(
            "to keep it, put `{}:{rest}` before `>`",
            size.saturating_mul(2)
        );
        let note =
            Diagnostic::note(Code::Misread, message).at(list, format!("{size} MiB gets {rest}"));
        return Some(note.with_help(help));
    }
    let marked: Vec<_> = entries.iter().map(|&(size, _)| (size, 1)).collect();
    let covered = Roundup::default()
        .overlaid_from(&marked, usize::from(!is_old_parser))
        .0;
    let last = covered.iter().rposition(|&mark| mark == 1)?;
    let skipped: Vec<String> = (0..last)
        .filter(|&slot| covered[slot] == 0)
        .map(|slot| (1 << slot).to_string())
        .collect();
    (!skipped.is_empty()).then(|| {
        let message = format!(
            "the list gives no divisions to requests in the ranges that start at {} MiB",
            skipped.join(", ")
        );
        Diagnostic::note(Code::NoEffect, message)
            .at(list, "each entry after the first covers one power of 2")
            .with_help("give each of those sizes an entry")
    })
}

/// What stands between the punctuation of a list, right or wrong.
fn words(list: &Location) -> Vec<Location> {
    let text = list
        .text()
        .rsplit_once(']')
        .map_or(list.text(), |(inside, _)| inside);
    let is_mark = |c: char| is_space(c) || is_quote(c) || ",;:=|[](){}".contains(c);
    let offset = |word: &str| word.as_ptr() as usize - text.as_ptr() as usize;
    let words = text.split(is_mark).filter(|word| !word.is_empty());
    words
        .map(|word| list.part(offset(word)..offset(word) + word.len()))
        .collect()
}

/// Gives the word as it should be, if that can be told.
type Correct = fn(&str) -> Option<String>;

struct Repair {
    token: Location,
    label: String,
    text: Option<String>,
}

impl Repair {
    fn of_word(word: &Location, correct: Correct) -> Self {
        let text = correct(
            word.text()
                .trim_matches(|c| is_quote(c) || c == '[' || c == ']'),
        );
        Self {
            token: word.clone(),
            label: text.as_ref().map_or_else(
                || "not valid here".to_owned(),
                |text| format!("should be {}", quoted(text)),
            ),
            text,
        }
    }

    fn of_list(list: &Location, words: &[Location], sides: [Correct; 2]) -> Self {
        let corrected: Vec<Self> = words
            .iter()
            .zip(sides.iter().cycle())
            .map(|(word, &correct)| Self::of_word(word, correct))
            .collect();
        let entries: Option<Vec<String>> = corrected
            .chunks(2)
            .map(|entry| {
                Some(format!(
                    "{}:{}",
                    entry[0].text.as_ref()?,
                    entry.get(1)?.text.as_ref()?
                ))
            })
            .collect();
        let text = entries
            .filter(|entries| !entries.is_empty())
            .map(|entries| format!("[{}]", entries.join(",")));
        match corrected
            .into_iter()
            .find(|word| word.text.as_deref() != Some(word.token.text()))
        {
            Some(word) => Self { text, ..word },
            None => Self::of_punctuation(list, text),
        }
    }

    /// Points at the first character in which `list` departs from `text`.
    fn of_punctuation(list: &Location, text: Option<String>) -> Self {
        let mut wanted = text.as_deref().unwrap_or_default().chars();
        let mut found = list.text().char_indices().filter(|&(_, c)| !is_space(c));
        let (token, label) = loop {
            match (found.next(), wanted.next()) {
                (Some((_, c)), Some(right)) if c == right => {}
                (Some((at, c)), right) if text.is_some() => {
                    let label = right.map_or_else(
                        || "after the end of the list".to_owned(),
                        |right| format!("expected `{right}`"),
                    );
                    break (list.part(at..at + c.len_utf8()), label);
                }
                (None, Some(_)) => break (list.clone(), "has no closing `]`".to_owned()),
                _ => break (list.clone(), "not a list of pairs".to_owned()),
            }
        };
        Self { token, label, text }
    }
}

fn size(text: &str) -> Option<String> {
    if text.starts_with('>') {
        return Some(">".to_owned());
    }
    let has_unit = text.ends_with(char::is_alphabetic);
    let in_mib = ByteSize::parse(text)
        .ok()
        .filter(|_| has_unit)
        .map(|size| size.0 >> 20);
    let number = in_mib.or_else(|| u64::try_from(decimal_prefix(text)?.number).ok())?;
    let power = number.checked_next_power_of_two().filter(|_| number > 0)?;
    Some(if power_of_two(text).is_ok() {
        text.to_owned()
    } else {
        power.to_string()
    })
}

fn divisions(text: &str) -> Option<String> {
    match text {
        "0" => Some(text.to_owned()),
        _ => size(text).filter(|size| size != ">"),
    }
}

fn class(text: &str) -> Option<String> {
    Some(text.to_owned())
}

fn reserve(text: &str) -> Option<String> {
    let text = text.replace(is_space, "");
    if Reserve::parse(&text).is_ok() {
        return Some(text);
    }
    let prefix =
        float_prefix(&text).filter(|_| !text.contains(['x', 'X']) || text.ends_with(['x', 'X']))?;
    let reserve = match (prefix.rest, ByteSize::parse(&text)) {
        ("%", _) => Reserve::Multiple(prefix.number.value / 100.0),
        ("x" | "X", _) => Reserve::Multiple(prefix.number.value),
        (_, Ok(size)) => Reserve::Gib(size.0 as f64 / f64::from(1 << 30)),
        _ => return None,
    };
    Some(reserve.print()).filter(|text| Reserve::parse(text).is_ok())
}

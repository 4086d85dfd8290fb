//! Reading statistics from another platform's dump.

use std::error::Error;
use std::fmt;

use super::MemoryStats;
use super::keys::Platform;
use super::literal::{Literal, LiteralParser};
use crate::diagnostic::text::quoted;

/// PyTorch's keys have the most parts: metric, pool and field.
const MAX_KEY_PARTS: usize = 3;
const MAX_KEY_LENGTH: usize = 100;

/// Why a text is not a dump of statistics.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum DumpError {
    /// It is neither JSON nor what Python prints.
    Syntax {
        /// The line, from 1.
        line: usize,
        /// The character in that line, from 1.
        column: usize,
        /// What was expected there.
        expected: &'static str,
    },
    /// It is empty, or ends before its brackets close.
    CutShort,
    /// Its brackets nest more than 64 deep.
    TooDeep,
    /// It has no key of any known platform.
    UnknownKeys,
    /// A known key holds something other than a count.
    BadFigure {
        /// The key, with dots between the parts of a nested one.
        key: String,
        /// What it holds.
        value: String,
    },
    /// It holds this many dumps, where one was wanted.
    SeveralDevices(usize),
}

impl fmt::Display for DumpError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Syntax { line, column, expected } => {
                write!(f, "expected {expected} at line {line}, column {column}")
            }
            Self::CutShort => f.write_str("the dump is empty or cut short"),
            Self::TooDeep => f.write_str("the dump nests deeper than the limit of 64"),
            Self::UnknownKeys => f.write_str(
                "the dump has no key of the memory statistics of JAX, TensorFlow, PyTorch, MLX or allocconf",
            ),
            Self::BadFigure { key, value } => write!(
                f,
                "{} must be a whole number that fits in 64 bits, or -1 for unknown, but is {}",
                quoted(key),
                quoted(value)
            ),
            Self::SeveralDevices(count) => {
                write!(f, "the text holds {count} dumps; read them with `all_from_dump`")
            }
        }
    }
}

impl Error for DumpError {}

/// One device's statistics.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(not(feature = "cli"), allow(dead_code))]
pub(crate) struct Dump {
    /// `None` where the device keeps no statistics.
    pub(crate) platform: Option<Platform>,
    pub(crate) stats: MemoryStats,
    pub(crate) is_cut_short: bool,
}

/// Reads a text that is one dump, or a list or dict of them. There is at least one.
pub(crate) fn read(text: &str) -> Result<Vec<Dump>, DumpError> {
    let literal = LiteralParser::new(text.trim_start_matches('\u{feff}'), 0).document()?;
    let mut dumps = Vec::new();
    collect(&literal, &mut dumps)?;
    // A null among unknown keys is not a device without statistics.
    let is_recognised = dumps.iter().any(|dump| dump.platform.is_some());
    if dumps.is_empty() || !is_recognised && !is_empty_dump(&literal) {
        return Err(DumpError::UnknownKeys);
    }
    Ok(dumps)
}

/// Finds the dumps with figures among other text, whole or not.
#[cfg(feature = "cli")]
pub(crate) fn find(text: &str) -> Result<Vec<Dump>, DumpError> {
    const ORDERED: &str = "OrderedDict";
    let mut dumps = Vec::new();
    let mut read_up_to = 0;
    // How much may be read a second time, so that time stays in proportion to the text.
    let mut reread_budget = 4 * text.len() + (1 << 20);
    for (bracket, symbol) in text.match_indices(['{', '(']) {
        let start = match symbol {
            "{" => bracket,
            _ if text[..bracket].ends_with(ORDERED) => bracket - ORDERED.len(),
            _ => continue,
        };
        if start < read_up_to {
            continue;
        }
        let mut parser = LiteralParser::new(text, start);
        let mut found = Vec::new();
        if let Some(literal) = parser.value(0) {
            collect(&literal, &mut found)?;
        }
        if parser.error == Some(super::literal::ParseError::TooDeep) {
            return Err(DumpError::TooDeep);
        }
        found.retain(|dump| dump.platform.is_some());
        if let Some(last) = found.last_mut() {
            last.is_cut_short = parser.error.is_some();
        }
        // Other records are searched again, since a dump may be inside one of their strings.
        match reread_budget.checked_sub(parser.offset - start) {
            Some(left) if found.is_empty() => reread_budget = left,
            _ => read_up_to = parser.offset,
        }
        dumps.append(&mut found);
    }
    Ok(dumps)
}

fn is_none(word: &str) -> bool {
    matches!(word, "None" | "null")
}

/// Whether it is `None`, an empty dict, or a list of those.
fn is_empty_dump(literal: &Literal<'_>) -> bool {
    match literal {
        Literal::Word(word) => is_none(word),
        Literal::Dict(entries) => entries.is_empty(),
        Literal::List(items) => items.iter().all(is_empty_dump),
    }
}

fn collect(literal: &Literal<'_>, dumps: &mut Vec<Dump>) -> Result<(), DumpError> {
    match literal {
        Literal::List(items) => items.iter().try_for_each(|item| collect(item, dumps))?,
        _ if is_empty_dump(literal) => dumps.push(Dump::default()),
        Literal::Word(_) => {}
        Literal::Dict(entries) => match recognise(entries)? {
            Some(dump) => dumps.push(dump),
            None => {
                // Here a null is as likely to be some other field of a log record as a device.
                let mut values = entries
                    .iter()
                    .map(|(_, value)| value)
                    .filter(|value| !is_empty_dump(value));
                values.try_for_each(|value| collect(value, dumps))?;
            }
        },
    }
    Ok(())
}

/// Reads the dict as a dump of the platform that has most of its keys.
fn recognise(entries: &[(&str, Literal<'_>)]) -> Result<Option<Dump>, DumpError> {
    let mut leaves = Vec::new();
    flatten(entries, "", MAX_KEY_PARTS, &mut leaves);
    let known_keys = |platform: Platform| {
        // A dict that merely holds dumps must not be taken for one.
        let is_known = |leaf: &&Leaf<'_>| {
            (!leaf.is_nested || platform == Platform::PyTorch)
                && platform.fields(&leaf.key).next().is_some()
        };
        let count = leaves.iter().filter(is_known).count();
        // TensorFlow's two keys are such common words that they count only together and alone.
        let is_coincidence = platform == Platform::TensorFlow && (count, entries.len()) != (2, 2);
        if is_coincidence { 0 } else { count }
    };
    let best = Platform::ALL
        .into_iter()
        .max_by_key(|&platform| known_keys(platform));
    let Some(platform) = best.filter(|&platform| known_keys(platform) > 0) else {
        return Ok(None);
    };
    let mut stats = MemoryStats::default();
    for leaf in &leaves {
        for field in platform.fields(&leaf.key) {
            *field(&mut stats) = parse_count(leaf.value).ok_or_else(|| DumpError::BadFigure {
                key: leaf.key.clone(),
                value: leaf.value.to_owned(),
            })?;
        }
    }
    platform.complete(&mut stats);
    Ok(Some(Dump {
        platform: Some(platform),
        stats,
        is_cut_short: false,
    }))
}

struct Leaf<'a> {
    /// The keys that lead to the value, joined by dots.
    key: String,
    value: &'a str,
    is_nested: bool,
}

fn flatten<'a>(
    entries: &[(&str, Literal<'a>)],
    path: &str,
    parts: usize,
    leaves: &mut Vec<Leaf<'a>>,
) {
    for (name, value) in entries
        .iter()
        .filter(|(name, _)| name.len() <= MAX_KEY_LENGTH)
    {
        let key = format!("{path}{name}");
        let value = match value {
            Literal::Dict(inner) if parts > 1 => {
                flatten(inner, &format!("{key}."), parts - 1, leaves);
                continue;
            }
            Literal::Dict(_) => continue,
            Literal::List(_) => "[...]",
            Literal::Word(word) => word,
        };
        leaves.push(Leaf {
            key,
            value,
            is_nested: !path.is_empty(),
        });
    }
}

/// A count, or `Some(None)` for a figure that is marked as unknown.
fn parse_count(word: &str) -> Option<Option<u64>> {
    if is_none(word) {
        return Some(None);
    }
    let number = word.replace('_', "");
    if let Ok(count) = number.parse() {
        return Some(Some(count));
    }
    // Metric loggers turn counts into floats.
    match number.parse::<f64>().ok()? {
        -1.0 => Some(None),
        float if float.fract() == 0.0 && (0.0..u64::MAX as f64).contains(&float) => {
            Some(Some(float as u64))
        }
        _ => None,
    }
}

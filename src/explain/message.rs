//! Gathers the fields found in a text into messages.

use std::collections::BTreeMap;

use super::fields::{Family, Field, PATTERNS, Pattern};
use super::normalize::WRAP;

/// Fields further apart than this many characters belong to different messages.
const MAX_GAP: usize = 400;
/// The figures of a message that settle its cause.
const ENOUGH_FIGURES: usize = 4;
/// Sizes are held to this, which no device comes near, so that sums of them cannot overflow.
pub(super) const MAX_SIZE: u64 = 1 << 60;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Message {
    pub(super) family: Option<Family>,
    /// A phrase has no figure.
    fields: BTreeMap<Field, Option<u64>>,
    /// Each process's id and memory.
    pub(super) processes: Vec<(u64, u64)>,
    /// The ratio that PyTorch called invalid.
    pub(super) bad_ratio: Option<f64>,
    /// The high ratio that the text last set before this message.
    pub(super) stated_ratio: Option<f64>,
}

impl Message {
    pub(super) fn get(&self, field: Field) -> Option<u64> {
        self.fields.get(&field).copied().flatten()
    }

    pub(super) fn has(&self, field: Field) -> bool {
        self.fields.contains_key(&field)
    }

    /// How much the message tells. Whole messages all tell the same, and a bare heading tells 0.
    pub(super) fn detail(&self) -> usize {
        use Field::*;
        let conclusive = [
            BufferTooLarge,
            BadLowRatio,
            BadHighRatio,
            Rejected,
            UnknownKey,
        ];
        if conclusive.into_iter().any(|field| self.has(field)) {
            return ENOUGH_FIGURES;
        }
        let parts: [&[Field]; ENOUGH_FIGURES] = match self.family {
            Some(Family::Cuda) if self.has(Async) => {
                [&[Requested], &[Allocated], &[Capacity], &[Free]]
            }
            Some(Family::Cuda) => [&[Requested], &[Allocated], &[Free], &[Unused, Reserved]],
            _ => [
                &[Requested],
                &[Allocated, Reserved],
                &[Other],
                &[Limit, NoLimit],
            ],
        };
        parts
            .iter()
            .filter(|part| part.iter().any(|&field| self.has(field)))
            .count()
    }

    fn is_continued_by(&self, pattern: &Pattern, gap: usize) -> bool {
        let is_same_family = self
            .family
            .zip(pattern.family)
            .is_none_or(|(ours, theirs)| ours == theirs);
        let may_repeat = matches!(pattern.field, Field::Process | Field::OldWording);
        // A list of chunks, of any length, stands between BFC's request and its totals.
        let is_near = gap <= MAX_GAP || pattern.family == Some(Family::Bfc);
        is_same_family && is_near && !pattern.is_start && (may_repeat || !self.has(pattern.field))
    }

    fn add(&mut self, pattern: &Pattern, figures: &[&str]) {
        self.family = self.family.or(pattern.family);
        let first = figures.first().copied();
        match (pattern.field, figures) {
            (Field::Process, [id, size]) => self.processes.extend(amount(id).zip(amount(size))),
            (Field::BadLowRatio | Field::BadHighRatio, _) => self.bad_ratio = first.and_then(ratio),
            _ => {}
        }
        self.fields.insert(pattern.field, first.and_then(amount));
    }
}

/// The messages in `compacted`, in order.
pub(super) fn find(compacted: &str) -> Vec<Message> {
    let mut found = Vec::new();
    for pattern in PATTERNS.iter() {
        for captures in pattern.regex.captures_iter(compacted) {
            let figures: Vec<_> = captures.iter().skip(1).flatten().collect();
            // Text that starts inside a number has lost the first digits.
            let is_truncated = |figure: &regex::Match<'_>| {
                matches!(&compacted[..figure.start()], "" | ".") && !figure.as_str().contains('.')
            };
            if !figures.iter().any(is_truncated) {
                let figures: Vec<&str> = figures.iter().map(|figure| figure.as_str()).collect();
                found.push((captures.get_match().range(), pattern, figures));
            }
        }
    }
    found.sort_by_key(|(range, ..)| range.start);

    let mut messages: Vec<Message> = Vec::new();
    let (mut end, mut stated_ratio) = (0, None);
    for (range, pattern, figures) in found {
        if pattern.field == Field::StatedRatio {
            stated_ratio = figures
                .first()
                .and_then(|text| ratio(text))
                .or(stated_ratio);
            continue;
        }
        let gap = range.start.saturating_sub(end);
        end = range.end;
        match messages
            .last_mut()
            .filter(|message| message.is_continued_by(pattern, gap))
        {
            Some(message) => message.add(pattern, &figures),
            None => {
                let mut message = Message {
                    stated_ratio,
                    ..Message::default()
                };
                message.add(pattern, &figures);
                messages.push(message);
            }
        }
    }
    messages.retain(is_recognized);
    messages
}

/// One stray field may be any program's words.
fn is_recognized(message: &Message) -> bool {
    use Field::*;
    let headings = [Heading, Hip, OtherBackend, Async, Driver, Host];
    let has_heading = headings.into_iter().any(|field| message.has(field));
    let has_request = message.has(Requested) && message.family != Some(Family::Cuda);
    has_heading
        || has_request
        || message.detail() > 1
        || message.detail() == 1 && message.fields.len() > 1
}

fn ratio(text: &str) -> Option<f64> {
    text.parse().ok().filter(|ratio: &f64| ratio.is_finite())
}

/// A count or a size. Every unit is binary, also where older messages write GB.
fn amount(text: &str) -> Option<u64> {
    let text = text.replace(WRAP, "");
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let has_decimal_comma = !number.contains('.')
        && number
            .rsplit_once(',')
            .is_some_and(|(_, tail)| tail.len() < 3);
    let number: f64 = number
        .replace(',', if has_decimal_comma { "." } else { "" })
        .parse()
        .ok()?;
    let power = unit
        .chars()
        .next()
        .and_then(|letter| "bkmgtpe".find(letter))
        .unwrap_or(0);
    Some(((number * 1024_f64.powi(power as i32)).round() as u64).min(MAX_SIZE))
}

//! The types of the keys that take more than a number or a word. All are read strictly.

use std::collections::BTreeMap;

use crate::diagnostic::text::is_space;
use crate::settings::flag::{FlagValue, Kind, Value, ValueError};

const SLOTS: usize = 16;

/// The entries of `[left:right,left:right]`.
fn entries(text: &str) -> Result<Vec<(&str, &str)>, ValueError> {
    let malformed = || ValueError::new("expected a list such as `[a:b,c:d]`");
    let inside = text
        .trim_matches(is_space)
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    let inside = inside
        .filter(|inside| !inside.contains(['[', ']']))
        .ok_or_else(malformed)?;
    let entry = |entry| {
        let (left, right) = str::split_once(entry, ':').ok_or_else(malformed)?;
        Ok((left.trim_matches(is_space), right.trim_matches(is_space)))
    };
    inside
        .trim_matches(is_space)
        .split_terminator(',')
        .map(entry)
        .collect()
}

/// A size in MiB, or `None` for `>`, and its number of divisions.
pub(super) type RoundupEntry = (Option<u64>, u64);

/// The number of divisions for requests from 1, 2, 4 ... 32768 MiB up. 0 is no rounding.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) struct Roundup(pub(crate) [u64; SLOTS]);

impl Roundup {
    pub(super) fn uniform(divisions: u64) -> Self {
        Self([divisions; SLOTS])
    }

    pub(super) fn slot(size: u64) -> usize {
        (size.ilog2() as usize).min(SLOTS - 1)
    }

    /// The first sized entry also fills the slots below it, and `>` those after the latest one.
    pub(super) fn overlaid(self, entries: &[RoundupEntry]) -> Self {
        self.overlaid_from(entries, 1)
    }

    /// Before PyTorch 2.10 the `gap` was 0, so that `>` overwrote the latest entry too.
    pub(super) fn overlaid_from(mut self, entries: &[RoundupEntry], gap: usize) -> Self {
        let mut latest = None;
        for &(size, divisions) in entries {
            let slots = match size.map(Self::slot) {
                Some(slot) => latest.replace(slot).map_or(0, |_| slot)..slot + 1,
                None => latest.unwrap_or(0) + gap..SLOTS,
            };
            self.0[slots].fill(divisions);
        }
        self
    }

    /// A spelling that means the same before PyTorch 2.10, and that has a 0 only in its first entry.
    pub(super) fn spell_for_old_parser(value: &Value) -> String {
        let table = Self::from_value(value).unwrap_or_default();
        let [first, .., last] = table.0;
        let Some(change) = table.0.iter().position(|&count| count != first) else {
            return table.print();
        };
        let tail = (table.0.iter().rposition(|&count| count != last)).map_or(0, |slot| slot + 1);
        let slots = (change - 1..=tail).filter(|&slot| slot < change || table.0[slot] != 0);
        let sized = slots.map(|slot| format!("{}:{}", 1 << slot, table.0[slot]));
        let entries: Vec<_> = sized
            .chain((last != 0).then(|| format!(">:{last}")))
            .collect();
        format!("[{}]", entries.join(","))
    }

    pub(super) fn entries(text: &str) -> Result<Vec<RoundupEntry>, ValueError> {
        let entry = |(size, divisions): (&str, &str)| {
            let size = (size != ">").then(|| power_of_two(size)).transpose()?;
            let is_off = u64::parse(divisions) == Ok(0);
            Ok((size, if is_off { 0 } else { power_of_two(divisions)? }))
        };
        entries(text)?.into_iter().map(entry).collect()
    }
}

pub(super) fn power_of_two(text: &str) -> Result<u64, ValueError> {
    let number = u64::parse(text)?;
    number
        .is_power_of_two()
        .then_some(number)
        .ok_or(ValueError::new("not a power of 2"))
}

impl FlagValue for Roundup {
    fn parse(text: &str) -> Result<Self, ValueError> {
        if text.contains('[') {
            Ok(Self::default().overlaid(&Self::entries(text)?))
        } else {
            power_of_two(text).map(Self::uniform)
        }
    }

    fn print(&self) -> String {
        let [first, .., last] = self.0;
        let Some(change) = self.0.iter().position(|&divisions| divisions != first) else {
            return if first == 0 {
                "[]".to_owned()
            } else {
                first.to_string()
            };
        };
        let end = self
            .0
            .iter()
            .rposition(|&divisions| divisions != last)
            .unwrap_or(0);
        let sized = (change - 1..=end).map(|slot| format!("{}:{},", 1 << slot, self.0[slot]));
        format!("[{}>:{last}]", sized.collect::<String>())
    }

    fn kind() -> Kind {
        Vec::<u64>::kind()
    }

    fn to_value(&self) -> Value {
        self.0.to_vec().to_value()
    }

    fn from_value(value: &Value) -> Option<Self> {
        Vec::from_value(value)?.try_into().ok().map(Self)
    }
}

/// The address space of an expandable segment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reserve {
    /// Of the GPU's memory.
    Multiple(f64),
    Gib(f64),
}

impl FlagValue for Reserve {
    fn parse(text: &str) -> Result<Self, ValueError> {
        let positive = |text| {
            let number = f64::parse(text).ok().filter(|&number| number > 0.0);
            number.ok_or(ValueError::new(
                "neither a multiple above 0 nor GiB with `G`",
            ))
        };
        match text.trim_matches(is_space).strip_suffix(['G', 'g']) {
            Some(number) => positive(number).map(Self::Gib),
            None => positive(text).map(Self::Multiple),
        }
    }

    fn print(&self) -> String {
        match self {
            Self::Multiple(multiple) => multiple.print(),
            Self::Gib(size) => format!("{}G", size.print().trim_end_matches(".0")),
        }
    }
}

/// A reserve for each class of stream.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Reserves(pub(super) BTreeMap<String, Reserve>);

impl FlagValue for Reserves {
    fn parse(text: &str) -> Result<Self, ValueError> {
        let entry = |(class, reserve): (&str, &str)| match class {
            "" => Err(ValueError::new("a class has no name")),
            _ => Ok((class.to_owned(), Reserve::parse(reserve)?)),
        };
        entries(text)?
            .into_iter()
            .map(entry)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    fn print(&self) -> String {
        let entries: Vec<String> = self
            .0
            .iter()
            .map(|(class, reserve)| format!("{class}:{}", reserve.print()))
            .collect();
        format!("[{}]", entries.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_roundup_table_prints_as_a_list_that_gives_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut divisions = 0;
            let table = Roundup(std::array::from_fn(|_| {
                if random.u8(..6) == 0 {
                    divisions = [0, 1, 2, 8][random.usize(..4)];
                }
                divisions
            }));
            assert_eq!(
                Roundup::parse(&table.print()),
                Ok(table),
                "{}",
                table.print()
            );
        }
    }
}

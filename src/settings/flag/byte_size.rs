//! Sizes in bytes.

use std::fmt;
use std::str::FromStr;

use super::ValueError;
use crate::diagnostic::text::is_space;

const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
/// More decimals than this could overflow the arithmetic.
const MAX_DECIMALS: usize = 18;

/// A number of bytes, written as `4096`, `512MiB` or `1.5 GiB`.
///
/// Every unit is binary, in any letter case: `4G`, `4GB` and `4GiB` are the same size, as they are
/// on a memory module. A fraction of a byte is dropped, but a size that would become 0 is an error.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct ByteSize(pub u64);

/// How many bytes `unit` stands for.
pub(super) fn bytes_in(unit: &str) -> Option<u64> {
    let power = UNITS.iter().position(|name| {
        let letter = &name[..1];
        let short = format!("{letter}B");
        [*name, letter, name.trim_end_matches('B'), &short]
            .iter()
            .any(|form| !form.is_empty() && form.eq_ignore_ascii_case(unit))
    })?;
    Some(1 << (10 * power))
}

/// The largest unit that `bytes` has at least one of.
fn power_of(bytes: u64) -> usize {
    (bytes.max(1).ilog2() / 10) as usize
}

/// A size for people to read, such as `21.33 GiB`.
pub(crate) fn human_bytes(bytes: u64) -> String {
    match power_of(bytes) {
        0 => format!("{bytes} B"),
        power => format!(
            "{:.2} {}",
            bytes as f64 / (1_u64 << (10 * power)) as f64,
            UNITS[power]
        ),
    }
}

impl FromStr for ByteSize {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let malformed = || ValueError::new("not a size such as 4096, 512MiB or 1.5GiB");
        let text = text.trim_matches(is_space);
        let text = text.strip_prefix('+').unwrap_or(text);
        let (number, unit) = text.split_at(
            text.find(|c: char| !c.is_ascii_digit() && c != '.')
                .unwrap_or(text.len()),
        );
        let scale = if unit.is_empty() {
            1
        } else {
            bytes_in(unit.trim_start_matches(' ')).ok_or_else(malformed)?
        };
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if whole.is_empty() && fraction.is_empty() || fraction.contains('.') {
            return Err(malformed());
        }
        let has_fraction = fraction.contains(|digit| digit != '0');
        if has_fraction && scale == 1 {
            return Err(ValueError::new("not a whole number of bytes"));
        }
        let fraction = &fraction[..fraction.len().min(MAX_DECIMALS)];
        let scaled = |digits: &str| {
            format!("0{digits}")
                .parse::<u128>()
                .ok()?
                .checked_mul(scale.into())
        };
        let bytes = scaled(whole)
            .zip(scaled(fraction))
            .and_then(|(whole, part)| {
                u64::try_from(whole.checked_add(part / 10_u128.pow(fraction.len() as u32))?).ok()
            });
        match bytes {
            None => Err(ValueError::out_of_range(
                "more bytes than 64 bits can count",
            )),
            Some(0) if has_fraction => Err(ValueError::out_of_range("less than one byte")),
            Some(bytes) => Ok(Self(bytes)),
        }
    }
}

/// Exact: it uses the largest unit that divides the size.
impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match power_of(self.0).min(self.0.trailing_zeros() as usize / 10) {
            0 => self.0.fmt(f),
            power => f.pad(&format!("{}{}", self.0 >> (10 * power), UNITS[power])),
        }
    }
}

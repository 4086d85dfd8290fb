//! Suggests what an invalid value was meant to be. A suggestion is only shown, never used.

use super::byte_size::bytes_in;
use super::containers::{in_single_quotes, print_list};
use super::{ByteSize, Fault, FlagInfo, FlagValue, Kind, Value, ValueError, item_ranges, unquote};
use crate::diagnostic::Code;
use crate::diagnostic::similar::similar;
use crate::diagnostic::text::{is_quote, is_space, quoted};
use crate::settings::look_alike::to_ascii;

/// Longer text than this is unlikely to be a typo.
const MAX_REPAIRED_BYTES: usize = 256;
/// One value may need several repairs, as `"0,8"` does.
const MAX_REPAIRS: usize = 4;

/// The corrected text, and what was wrong with the original.
struct Repair {
    text: String,
    reason: String,
}

fn repaired(text: impl Into<String>, reason: impl Into<String>) -> Option<Repair> {
    let (text, reason) = (text.into(), reason.into());
    Some(Repair { text, reason })
}

type Rule = fn(&FlagInfo, &str) -> Option<Repair>;

/// The first rule that applies is taken, so the most reliable come first.
const WRAPPINGS: [Rule; 4] = [quotes, comment, brackets, look_alikes];
const NUMBERS: [Rule; 9] = [
    letters_for_digits,
    commas,
    separators,
    percentage,
    radix,
    named_bits,
    arithmetic,
    units,
    fraction,
];

impl FlagInfo {
    /// Reads `text`, or explains why not.
    pub(crate) fn read(&self, text: &str) -> Result<Value, Fault> {
        let error = match self.parse(text) {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let code = if error.is_out_of_range {
            Code::OutOfRange
        } else {
            Code::InvalidValue
        };
        let repair = match self.kind().required() {
            Kind::List(item) => self.repair_list(text, item),
            _ => self.repair(text),
        };
        let meant = repair
            .as_ref()
            .and_then(|repair| self.parse(&repair.text).ok());
        let reason = repair
            .map(|repair| repair.reason)
            .filter(|_| meant.is_some() || !error.is_out_of_range);
        Err(Fault {
            code,
            reason: reason.unwrap_or_else(|| error.to_string()),
            item: error.item,
            meant,
        })
    }

    fn repair_list(&self, text: &str, item: &Kind) -> Option<Repair> {
        let list = text.trim_matches(|c| is_space(c) || is_quote(c) && item.is_numeric());
        let mut reason = (list != text.trim_matches(is_space)).then(|| QUOTES.to_owned());
        let items = item_ranges(list, item).into_iter().map(|range| {
            if let Some(content) = in_single_quotes(&list[range.clone()]).filter(|_| item.is_text())
            {
                reason.get_or_insert_with(|| QUOTES.to_owned());
                return content.to_owned();
            }
            let written = unquote(&list[range]);
            let Some(repair) = self.repair(&written) else {
                return written.into_owned();
            };
            reason.get_or_insert(repair.reason);
            repair.text
        });
        let text = print_list(items);
        repaired(text, reason?)
    }

    /// Applies one rule after another, until the text is valid or no rule applies.
    fn repair(&self, text: &str) -> Option<Repair> {
        let mut text = text.trim_matches(is_space).to_owned();
        let mut first_reason = None;
        for _ in 0..MAX_REPAIRS {
            if text.len() > MAX_REPAIRED_BYTES || self.parse_one(&text).is_ok() {
                break;
            }
            let specific: &[Rule] = match self.kind().element() {
                Kind::Bool => &[words_for_booleans],
                Kind::Choice(_) => &[choices],
                Kind::Text => &[],
                _ => &NUMBERS,
            };
            let mut rules = WRAPPINGS
                .iter()
                .chain(specific)
                .chain(&[words_for_none as Rule, trailing_text]);
            let Some(next) =
                rules.find_map(|rule| rule(self, &text).filter(|next| next.text != text))
            else {
                break;
            };
            text = next.text.trim_matches(is_space).to_owned();
            first_reason.get_or_insert(next.reason);
        }
        repaired(text, first_reason?)
    }

    /// Reads `text` as the flag's value or, for a list, as one item.
    fn parse_one(&self, text: &str) -> Result<Value, ValueError> {
        match self.kind().required() {
            Kind::List(_) => self.parse(&print_list([text.to_owned()].into_iter())),
            _ => self.parse(text),
        }
    }
}

const QUOTES: &str = "the quotes are a part of the value";

fn quotes(_: &FlagInfo, text: &str) -> Option<Repair> {
    repaired(text.trim_matches(|c| is_quote(c) || c == '\\'), QUOTES)
}

fn comment(_: &FlagInfo, text: &str) -> Option<Repair> {
    repaired(
        text.split_once('#')?.0,
        "a comment cannot follow the value here",
    )
}

fn brackets(_: &FlagInfo, text: &str) -> Option<Repair> {
    repaired(
        text.trim_matches(['[', ']', '(', ')', '{', '}', '<', '>']),
        "a single value takes no brackets",
    )
}

fn look_alikes(_: &FlagInfo, text: &str) -> Option<Repair> {
    let ascii = text.chars().filter_map(to_ascii);
    let odd = text.chars().find(|c| !c.is_ascii())? as u32;
    let reason = format!("U+{odd:04X} is not the ASCII character that it looks like");
    repaired(ascii.collect::<String>(), reason)
}

fn words_for_booleans(_: &FlagInfo, text: &str) -> Option<Repair> {
    let word = text.to_lowercase();
    let is_one_of = |words: &[&str]| words.contains(&word.as_str());
    let meant = if is_one_of(&["yes", "y", "t", "on", "enable", "enabled"]) {
        "true"
    } else if is_one_of(&["no", "n", "f", "off", "disable", "disabled", "none", "null"]) {
        "false"
    } else if let Ok(number) = f64::parse(text) {
        if number == 0.0 { "false" } else { "true" }
    } else {
        *similar(text, ["true", "false"]).first()?
    };
    repaired(meant, "not a boolean")
}

fn choices(flag: &FlagInfo, text: &str) -> Option<Repair> {
    let Kind::Choice(names) = flag.kind().element() else {
        return None;
    };
    let [name] = similar(text, names.iter().copied())[..] else {
        return None;
    };
    repaired(name, "not one of the choices")
}

fn words_for_none(flag: &FlagInfo, text: &str) -> Option<Repair> {
    let means_none = ["null", "nil", "off", "inf", "unlimited", "0", "-1"]
        .contains(&text.to_lowercase().as_str());
    (means_none && matches!(flag.kind(), Kind::Optional(_)))
        .then(|| repaired("none", "no value is written as `none`"))?
}

fn is_number(text: &str) -> bool {
    f64::parse(text).is_ok()
}

fn letters_for_digits(_: &FlagInfo, text: &str) -> Option<Repair> {
    let digits = text.replace(['O', 'o'], "0");
    let applies = is_number(&digits)
        && text.contains(|c: char| c.is_ascii_digit())
        && !text.starts_with("0o");
    applies.then(|| repaired(digits, "the letter O stands where a zero belongs"))?
}

fn commas(flag: &FlagInfo, text: &str) -> Option<Repair> {
    let (_, after) = text.split_once(',')?;
    let digits_after = after.bytes().take_while(u8::is_ascii_digit).count();
    let ungrouped = text.replace(',', "");
    let may_be_grouped = digits_after == 3 && !text.starts_with(['0', ',']);
    if may_be_grouped
        && (*flag.kind().element() != Kind::Float || flag.parse_one(&ungrouped).is_ok())
    {
        repaired(ungrouped, "digits are not grouped")
    } else if digits_after > 0 {
        let reason = "the decimal mark is a point, not a comma";
        repaired(text.replacen(',', ".", 1), reason)
    } else {
        None
    }
}

fn separators(_: &FlagInfo, text: &str) -> Option<Repair> {
    let joined = text.replace(|c| c == '_' || is_space(c), "");
    is_number(&joined).then(|| repaired(joined, "a number has no gaps"))?
}

fn percentage(flag: &FlagInfo, text: &str) -> Option<Repair> {
    if *flag.kind().element() != Kind::Float {
        return None;
    }
    let number = text.trim_end_matches('%').trim_end();
    let value = f64::parse(number).ok()?;
    let is_ratio = flag
        .max()
        .and_then(Value::as_float)
        .is_some_and(|max| max < 10.0);
    // A bare 80 is a percentage, 3 is just out of range, and `0.8%` is a ratio already.
    let is_hundredths = if text.ends_with('%') {
        value >= 1.0 && flag.unit().is_none()
    } else {
        value >= 10.0 && is_ratio
    };
    let hundredths = f64::parse(&format!("{number}e-2"))
        .ok()
        .filter(|_| is_hundredths)?;
    repaired(
        hundredths.print(),
        "a fraction is expected, not a percentage",
    )
}

fn radix(_: &FlagInfo, text: &str) -> Option<Repair> {
    let lower = text.to_ascii_lowercase();
    let (digits, base) = [("0x", 16), ("0o", 8), ("0b", 2)]
        .into_iter()
        .find_map(|(prefix, base)| Some((lower.strip_prefix(prefix)?, base)))?;
    repaired(
        u64::from_str_radix(digits, base).ok()?.to_string(),
        "numbers are decimal here",
    )
}

fn named_bits(flag: &FlagInfo, text: &str) -> Option<Repair> {
    let bit = |part: &str| {
        u64::parse(part).ok().or_else(|| {
            let [name] = similar(part.trim(), flag.bits.iter().copied())[..] else {
                return None;
            };
            1_u64.checked_shl(flag.bits.iter().position(|bit| *bit == name)? as u32)
        })
    };
    let mask = text
        .split(['|', '+'])
        .try_fold(0, |mask, part| Some(mask | bit(part)?))?;
    (*flag.kind().element() == Kind::Mask)
        .then(|| repaired(mask.to_string(), "a mask is written as the sum of its bits"))?
}

fn arithmetic(_: &FlagInfo, text: &str) -> Option<Repair> {
    let at = text.find(['/', '*', '<'])?;
    let (left, right) = (
        f64::parse(&text[..at]).ok()?,
        f64::parse(text[at + 1..].trim_start_matches(['<', '*'])).ok()?,
    );
    let result = match &text[at..] {
        rest if rest.starts_with("<<") => left * right.exp2(),
        rest if rest.starts_with("**") => left.powf(right),
        rest if rest.starts_with('*') => left * right,
        rest if rest.starts_with('/') => left / right,
        _ => return None,
    };
    repaired(result.to_string(), "arithmetic is not worked out")
}

fn milliseconds_in(unit: &str) -> Option<f64> {
    let unit = unit.to_ascii_lowercase();
    match unit
        .strip_suffix('s')
        .filter(|word| word.len() > 1)
        .unwrap_or(&unit)
    {
        "us" | "usec" | "microsecond" => Some(1e-3),
        "ms" | "msec" | "milli" | "millisecond" => Some(1.0),
        "s" | "sec" | "second" => Some(1e3),
        "m" | "min" | "minute" => Some(6e4),
        "h" | "hr" | "hour" => Some(3.6e6),
        _ => None,
    }
}

fn units(flag: &FlagInfo, text: &str) -> Option<Repair> {
    let own = flag.unit()?;
    let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
    let converted = match bytes_in(own) {
        Some(scale) => ByteSize::parse(text).ok()?.0 as f64 / scale as f64,
        None => f64::parse(number).ok()? * milliseconds_in(unit)? / milliseconds_in(own)?,
    };
    repaired(
        converted.to_string(),
        format!("the unit is always {own}, and is not written"),
    )
}

fn fraction(flag: &FlagInfo, text: &str) -> Option<Repair> {
    let number = f64::parse(text)
        .ok()
        .filter(|_| text.contains(['.', 'e', 'E']))?;
    if *flag.kind().element() == Kind::Float {
        return None;
    }
    let reason = "not written as a whole number";
    // Rounding 0.25 would change its meaning: 0 often means "off", and a divisor of 1 means "all".
    if number > 0.0 && number < 1.0 {
        reason_only(reason)
    } else {
        repaired(number.round().to_string(), reason)
    }
}

/// Says what is wrong but suggests no value, because the user's intent is not clear.
fn reason_only(reason: impl Into<String>) -> Option<Repair> {
    repaired("?", reason)
}

/// The longest valid start of the text, if what follows it is only punctuation or a type suffix.
fn trailing_text(flag: &FlagInfo, text: &str) -> Option<Repair> {
    if flag
        .parse_one(text)
        .is_err_and(|error| error.is_out_of_range)
    {
        return None;
    }
    let cuts = text.char_indices().rev().map(|(at, _)| text.split_at(at));
    let (start, rest) = cuts
        .filter(|(start, rest)| {
            !start.is_empty() && !rest.starts_with(|c: char| c.is_ascii_digit())
        })
        .find(|(start, _)| flag.parse_one(start).is_ok())?;
    let reason = format!("{} is left over", quoted(rest.trim()));
    let word = rest.trim_matches(|c: char| !c.is_alphanumeric());
    // Anything longer may be a unit, a multiple or another setting. `0x` did not mean 0.
    let is_suffix = ["f", "d", "l", "u", "x"].contains(&word.to_ascii_lowercase().as_str())
        && f64::parse(start) != Ok(0.0);
    if word.is_empty() || is_suffix {
        repaired(start, reason)
    } else {
        reason_only(reason)
    }
}

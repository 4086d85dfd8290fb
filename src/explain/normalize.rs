//! Undoes what terminals, JSON and web pages do to a message.

use once_cell::sync::Lazy;
use regex::{Captures, Regex};

/// Stands between two digits that a line break separated: they may be one number.
pub(super) const WRAP: char = '~';
/// Stands between two digits that something else separated: they are two numbers.
const GAP: char = '|';

pub(super) fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the patterns are constants, and the tests compile them all")
}

/// `text` without escapes, colours and frames.
pub(super) fn plain(text: &str) -> String {
    static ESCAPE: Lazy<Regex> = Lazy::new(|| {
        pattern(
            r#"\\+(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|([nrt"']))|&(nbsp|quot|gt|#39|#x27);|<br ?/?>"#,
        )
    });
    // Logs and web pages keep the escape character, spell it out, replace it or lose it.
    static COLOUR: Lazy<Regex> = Lazy::new(|| {
        pattern(
            r"(?:\x1b|\\033|#033|\\e|\^\[|[\x{241b}\x{2190}\x{fffd}])\[[0-9;?]*[A-Za-z]|\[[0-9][0-9;]*m",
        )
    });
    let text = ESCAPE.replace_all(text, |found: &Captures<'_>| unescaped(found).to_string());
    let is_frame = |c: char| matches!(c, '\u{2500}'..='\u{257f}');
    COLOUR.replace_all(&text, "").replace(is_frame, " ")
}

fn unescaped(found: &Captures<'_>) -> char {
    if let Some(digits) = found.get(1).or(found.get(2)) {
        let code = u32::from_str_radix(digits.as_str(), 16).ok();
        return code.and_then(char::from_u32).unwrap_or(' ');
    }
    match found.get(3).or(found.get(4)).map(|name| name.as_str()) {
        None | Some("n" | "r") => '\n',
        Some("\"" | "quot") => '"',
        Some("'" | "#39" | "#x27") => '\'',
        Some("gt") => '>',
        Some(_) => ' ',
    }
}

/// The lines as one run of lower-case letters, numbers and `.;)`. With no spaces left, a message
/// reads the same wherever it was wrapped.
pub(super) fn compacted(lines: &[&str]) -> String {
    let mut compacted = String::new();
    let mut separator = None;
    for line in lines {
        let line = line.trim().as_bytes();
        for (index, &byte) in line.iter().enumerate() {
            let follows_digit = compacted.ends_with(|c: char| c.is_ascii_digit());
            let precedes_digit = line.get(index + 1).is_some_and(u8::is_ascii_digit);
            let is_kept = match byte {
                b',' => follows_digit && precedes_digit,
                b'-' => precedes_digit,
                _ => byte.is_ascii_alphanumeric() || b".;)".contains(&byte),
            };
            if !is_kept {
                separator = Some(GAP);
                continue;
            }
            compacted.extend(
                separator
                    .take()
                    .filter(|_| follows_digit && byte.is_ascii_digit()),
            );
            compacted.push(byte.to_ascii_lowercase().into());
        }
        separator = separator.or(Some(WRAP));
    }
    compacted
}

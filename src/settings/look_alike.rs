//! Characters that word processors and East Asian keyboards put in the place of ASCII.

/// The ASCII character that `c` looks like, or else `c`. `None` if it has no width.
pub(super) fn to_ascii(c: char) -> Option<char> {
    let shifted = |from: char, to: char| char::from_u32(c as u32 - from as u32 + to as u32);
    match c {
        '\u{ff01}'..='\u{ff5e}' => shifted('\u{ff01}', '!'),
        '\u{660}'..='\u{669}' => shifted('\u{660}', '0'),
        '\u{2010}'..='\u{2015}' | '\u{2212}' => Some('-'),
        '\u{3001}' => Some(','),
        '\u{3010}' => Some('['),
        '\u{3011}' => Some(']'),
        '\u{200b}'..='\u{200f}' | '\u{feff}' => None,
        _ if c.is_whitespace() && !c.is_ascii() => Some(' '),
        _ => Some(c),
    }
}

/// Whether `c` is not ASCII, and looks like a space or like nothing.
pub(super) fn is_blank(c: char) -> bool {
    !c.is_ascii() && matches!(to_ascii(c), None | Some(' '))
}

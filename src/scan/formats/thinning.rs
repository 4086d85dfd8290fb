//! Makes a huge script smaller before it is parsed, since a syntax tree takes 200 times the memory of its text.

use regex::{Regex, RegexBuilder};

use crate::runtimes::name_markers;
use crate::scan::script::is_name_character;
use crate::scan::text::MappedText;

/// Anything this large is generated, and is mostly data.
const MAX_WHOLE_BYTES: usize = 1 << 20;
/// How many lines of each run are kept.
const KEPT_OF_A_RUN: usize = 8;
/// What opens or closes something, or may have to do with a setting.
const SIGNIFICANT: &str = r#""""|'''|<<|[;\\]|[:|&]\s*$|env|cuda|mps|python|\b(import|export|set|unset|source|return|exit|if|then|elif|else|fi|for|while|do|done|case|esac)\b"#;

/// `text`, with each run of plain, complete lines at one indentation cut short.
pub(super) fn thinned(text: &MappedText) -> MappedText {
    if text.len() <= MAX_WHOLE_BYTES {
        return text.clone();
    }
    let significant = RegexBuilder::new(&format!(
        "{}|(?-u:{SIGNIFICANT})",
        name_markers().collect::<Vec<_>>().join("|")
    ))
    .unicode(false)
    .build()
    .expect("the pattern is valid");
    let mut thin = MappedText::default();
    let (mut run, mut indent) = (0, 0);
    for range in text.line_ranges() {
        let line = &text[range.clone()];
        let own_indent = line.len() - line.trim_start().len();
        if !is_plain(line.trim(), &significant) {
            run = 0;
        } else if own_indent == indent || own_indent == line.len() {
            run += 1;
        } else {
            (run, indent) = (1, own_indent);
        }
        if run <= KEPT_OF_A_RUN {
            thin.push(text, range.start..(range.end + 1).min(text.len()));
        }
    }
    thin
}

fn is_plain(line: &str, significant: &Regex) -> bool {
    let count = |mark: u8| line.bytes().filter(|&byte| byte == mark).count();
    let is_complete = || {
        [b"()", b"[]", b"{}"]
            .iter()
            .all(|pair| count(pair[0]) == count(pair[1]))
            && b"\"'`".iter().all(|&quote| count(quote) % 2 == 0)
    };
    // A word alone may end a here-document.
    line.is_empty()
        || !line.chars().all(is_name_character) && !significant.is_match(line) && is_complete()
}

//! The placeholders of template engines such as Jinja and Helm.

use crate::scan::text::MappedText;

/// Turns what a template engine fills in into an unknown variable, and blanks its control lines.
pub(super) fn without_templates(text: &MappedText) -> MappedText {
    let mut plain = text.clone();
    for line in text.line_ranges() {
        let mut at = line.start;
        while let Some(open) = text[at..line.end].find('{').map(|found| at + found) {
            let closer = match text.as_bytes().get(open + 1) {
                Some(b'{') => "}}",
                Some(b'%') => "%}",
                _ => {
                    at = open + 1;
                    continue;
                }
            };
            let Some(length) = text[open + 2..line.end].find(closer) else {
                break;
            };
            at = open + 2 + length + 2;
            let start = open - usize::from(text[..open].ends_with('$'));
            if closer == "%}" || text[line.clone()].trim().len() == at - open {
                plain.overwrite(open..at, ' ', ' ');
            } else {
                plain.overwrite(start..at, '$', '_');
            }
        }
    }
    plain
}

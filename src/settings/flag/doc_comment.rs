//! A doc comment as the text of help and references.

/// Puts each paragraph and each item of a list on one line. Code and tables keep their lines.
pub(super) fn unwrap_doc(doc: &str) -> String {
    let mut text = String::new();
    let (mut is_code, mut joint) = (false, "");
    for line in doc.lines() {
        let words = line.trim();
        let is_fence = words.starts_with("```");
        if is_code && !is_fence {
            text.extend(["\n", line.strip_prefix(' ').unwrap_or(line)]);
        } else if words.is_empty() {
            joint = if text.is_empty() { "" } else { "\n\n" };
        } else {
            if joint == " " && (is_fence || starts_a_row(words)) {
                joint = "\n";
            }
            text.extend([joint, words]);
            is_code ^= is_fence;
            joint = if is_fence { "\n" } else { " " };
        }
    }
    text
}

fn starts_a_row(line: &str) -> bool {
    let marker = line.split(' ').next().unwrap_or_default();
    let number = marker.strip_suffix('.').map(str::parse::<u8>);
    ["-", "*", "|"].contains(&marker) || marker.starts_with("|-") || matches!(number, Some(Ok(1..)))
}

#[cfg(test)]
mod tests {
    use super::unwrap_doc;

    #[test]
    fn prose_is_joined_while_lists_and_code_keep_their_lines() {
        let doc = " One\n two.\n\n\n Modes:\n - a\n   b\n - c\n\n ```\n x\n\n   y\n ```\n End.\n";
        let text = "One two.\n\nModes:\n- a b\n- c\n\n```\nx\n\n  y\n```\nEnd.";
        assert_eq!(unwrap_doc(doc), text);
    }
}

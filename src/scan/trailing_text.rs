//! Finds values that run on into unrelated text, which may be another variable and its secret.

use super::script::{is_name_character, name_length};
use crate::runtimes::{is_known, resembles_key};

/// Where the value should have ended, if it goes on into text that is not ours.
pub(super) fn start(value: &str) -> Option<usize> {
    [foreign_assignment(value), foreign_words(value)]
        .into_iter()
        .flatten()
        .min()
        .map(|at| value[..at].trim_end_matches(is_separator).len())
}

/// Whether the value is free text, such as a list of flags or a path, where anything may belong.
pub(super) fn is_free_text(head: &str) -> bool {
    head.trim_start().starts_with("--") || head.contains(['/', '\\'])
}

fn is_separator(c: char) -> bool {
    c.is_whitespace() || ",;&|#\"'".contains(c)
}

/// The first `name=` or `NAME:` whose name is not one of our options.
fn foreign_assignment(value: &str) -> Option<usize> {
    let is_flag_list = value.trim_start().starts_with("--");
    value.match_indices(['=', ':']).find_map(|(at, sign)| {
        let before =
            value[..at].trim_end_matches(|c: char| c.is_whitespace() || "\"'+".contains(c));
        let lead = before.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_');
        let name = &before[lead.len()..];
        let has_capitals = name.contains(char::is_uppercase);
        let is_ours = !name.contains(char::is_alphabetic)
            || sign == ":" && !(has_capitals && name.contains('_'))
            || is_flag_list && lead.ends_with("--") && !has_capitals
            // The name was pasted along with the value.
            || is_known(name) && !lead.contains([':', '=']) && !lead.contains(char::is_numeric)
            || resembles_key(name);
        (!is_ours).then(|| lead.len() + leading_value_length(name))
    })
}

/// How much of a name is the end of the value before it, as in `0.5HF_TOKEN`.
fn leading_value_length(name: &str) -> usize {
    let boolean = ["True", "False", "true", "false"]
        .into_iter()
        .find(|word| name.starts_with(word));
    boolean.map_or_else(
        || name.len() - name.trim_start_matches(|c: char| c.is_ascii_digit()).len(),
        str::len,
    )
}

/// The first later word that is a name with something after it, as in `ENV A 1 B 2`.
fn foreign_words(value: &str) -> Option<usize> {
    let is_flag_list = value.trim_start().starts_with("--");
    let words: Vec<&str> = value
        .split_whitespace()
        .take_while(|word| !word.starts_with('#'))
        .collect();
    let is_foreign = |before: &str, word: &str| {
        let bare = word.trim_start_matches(|c| !is_name_character(c));
        let name = &bare[..name_length(bare)];
        // In `key: value, key: value` the punctuation says what each word is.
        let is_joined = before.ends_with([':', '='])
            || word.starts_with([':', '='])
            || (before.ends_with(',') || word.starts_with(','))
                && !name.contains(char::is_uppercase);
        let is_ours = is_joined
            || is_flag_list && word.starts_with("--")
            || ["true", "false"].contains(&&*name.to_ascii_lowercase())
            || resembles_key(name);
        name.starts_with(|c: char| !c.is_ascii_digit()) && !is_ours
    };
    let found = words.windows(3).find(|run| is_foreign(run[0], run[1]))?;
    Some(found[1].as_ptr().addr() - value.as_ptr().addr())
}

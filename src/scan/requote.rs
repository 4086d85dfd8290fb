//! Adds the quotes that an edited value needs in the language of its file.

use std::ops::Range;
use std::sync::Arc;

use super::script::{Assignment, ValueExpr, ValuePart};
use super::syntax::Syntax;
use super::text::{MappedText, line_start_near};
use crate::diagnostic::{Edit, Fix, SourceText};

/// `edit` with the quotes that its result needs. `None` if it could change more than this setting.
pub(super) fn requoted(
    edit: Edit,
    assignment: &Assignment,
    value: &MappedText,
    file: &Arc<SourceText>,
) -> Option<Edit> {
    // Text that comes from another variable may have other uses.
    let literal = enclosing_literal(&assignment.value, &edit.location.span)?;
    let syntax = &assignment.syntax;
    let is_yaml = matches!(syntax, Syntax::YamlKey | Syntax::NameAndValue);
    let is_python = matches!(
        syntax,
        Syntax::Python(_) | Syntax::PythonItem | Syntax::Call(_)
    );
    let token = file.at(if is_python {
        literal
    } else {
        value.whole_place()
    });
    let start = token.span.start;
    let lead = line_start_near(&file.text, start).map_or_else(
        || &file.text[file.text.ceil_char_boundary(start.saturating_sub(80))..start],
        |line| &file.text[line..start],
    );
    let word_before = lead
        .trim_end_matches(['"', '\''])
        .split_whitespace()
        .next_back();
    if is_yaml && word_before.is_some_and(|word| word.starts_with('&')) {
        return None;
    }
    // A number that is kept in a Python constant may have other uses, too.
    if is_python && lead.trim_end().ends_with('=') && !lead.contains(['"', '\'']) {
        return None;
    }
    let result = Fix::replace(&edit.location, &*edit.replacement).applied_to(&token);
    let is_number = result.parse::<f64>().is_ok();
    let is_quoted = lead.ends_with(['"', '\'']);
    let is_bare = !lead.trim().is_empty() && lead.ends_with([' ', '\t', '=', ',']);
    let needs_quotes = match syntax {
        Syntax::AsWritten {
            takes_only_numbers: true,
            ..
        } if !is_number => return None,
        _ if is_python => lead.trim_end().ends_with("str(") && !is_number,
        _ if is_quoted || value.file_ranges(0..value.len()).len() > 1 => false,
        // A block scalar starts on a line of its own, and is always a string.
        _ if is_yaml => {
            let is_block = lead.trim().is_empty()
                && file.text[..start]
                    .trim_end()
                    .ends_with(['|', '>', '-', '+']);
            !is_block && !is_yaml_string(&result)
        }
        Syntax::Toml => is_bare && !is_number,
        Syntax::PowerShell => is_bare,
        _ => false,
    };
    if !needs_quotes {
        return Some(edit);
    }
    // Inside an outer string, a quote would end it.
    let is_nested = lead.matches('\'').count() % 2 == 1;
    (!is_nested).then(|| Edit {
        location: token,
        replacement: format!("'{result}'"),
    })
}

/// The range of the assignment's own text that holds `span`.
fn enclosing_literal(value: &ValueExpr, span: &Range<usize>) -> Option<Range<usize>> {
    value.0.iter().find_map(|part| match part {
        ValuePart::Literal(text) => text
            .file_ranges(0..text.len())
            .into_iter()
            .find(|file_range| file_range.start <= span.start && span.end <= file_range.end),
        ValuePart::Variable(_, fallback) => enclosing_literal(fallback.as_ref()?, span),
        _ => None,
    })
}

/// Whether YAML reads this as a string without quotes.
fn is_yaml_string(plain: &str) -> bool {
    const OTHERS: [&str; 7] = ["true", "false", "yes", "no", "on", "off", "null"];
    plain.starts_with(char::is_alphabetic)
        && !OTHERS.iter().any(|word| word.eq_ignore_ascii_case(plain))
}

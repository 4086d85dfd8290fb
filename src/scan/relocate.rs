//! Moves a diagnostic about a variable to the place in the file where that variable is set.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::flow_result::EvaluatedAssignment;
use super::requote;
use super::syntax::Syntax;
use super::text::{MappedText, line_start_near};
use crate::diagnostic::text::quoted;
use crate::diagnostic::{Diagnostic, Edit, Fix, Label, Location, Severity, SourceText};

/// A diagnostic in a file.
pub(super) struct FileDiagnostic {
    pub(super) diagnostic: Diagnostic,
    /// The names and values that it is about, which may be shown. The first is a name.
    pub(super) subjects: Vec<Range<usize>>,
}

pub(super) fn relocate(
    found: &Diagnostic,
    env_set: &[EvaluatedAssignment<'_>],
    assigned: &HashMap<&str, usize>,
    file: &Arc<SourceText>,
) -> Option<FileDiagnostic> {
    let setting_of = |at: &Location| env_set.iter().find(|setting| setting.name() == at.source());
    let mut subjects = Vec::new();
    let mut moved = |label: &Label| {
        let setting = setting_of(&label.location)?;
        subjects.extend(setting.places());
        Some(Label {
            location: file.at(place(setting, &label.location.span)),
            text: label.text.clone(),
        })
    };
    let primary = moved(found.primary.as_ref()?)?;
    let related = found.related.iter().filter_map(moved).collect();
    let main = setting_of(found.location()?)?;
    let edits = found.fix().and_then(|fix| {
        let edits = fix
            .edits
            .iter()
            .map(|edit| match setting_of(&edit.location) {
                Some(setting) => {
                    subjects.extend(setting.places());
                    rewrite(edit, setting, file)
                }
                // Another line could undo the addition, or be undone by it.
                None if assigned.contains_key(edit.location.source()) => None,
                None => addition(edit, main, file).map(|edit| vec![edit]),
            });
        edits.collect::<Option<Vec<_>>>()
    });
    let mut diagnostic = Diagnostic {
        primary: Some(primary),
        related,
        help: found.help_in_file(|name, value| {
            let model = env_set.iter().find(|setting| setting.name() == name);
            model.unwrap_or(main).assignment.spell(name, value)
        }),
        fix: edits.map(|edits| Fix {
            edits: edits.concat(),
        }),
        ..found.clone()
    };
    if let Syntax::Call(callee) = &main.assignment.syntax {
        // A call has no variable to rename or remove, and it fails itself, not the start of the runtime.
        if found.location()?.span.start <= main.name().len() {
            return None;
        }
        if found.severity == Severity::Error {
            diagnostic.message = format!("{} raises an error on this text", quoted(callee));
        }
    }
    diagnostic.notes.extend(
        kept_quotes(main)
            .filter(|_| found.severity > Severity::Note)
            .map(str::to_owned),
    );
    Some(FileDiagnostic {
        diagnostic,
        subjects,
    })
}

/// Where a range of `NAME=value` is in the file.
fn place(setting: &EvaluatedAssignment<'_>, span: &Range<usize>) -> Range<usize> {
    let value_start = setting.name().len() + 1;
    match setting.public_value() {
        Some(value) if span.start >= value_start && span.end - value_start <= value.len() => {
            // What lies between two ranges may be anything.
            let mut ranges = value.file_ranges(span.start - value_start..span.end - value_start);
            let first_written = ranges.iter().position(|range| !range.is_empty());
            ranges.swap_remove(first_written.unwrap_or(0))
        }
        _ => setting.assignment.name.whole_place(),
    }
}

/// The edits to the file that do what `edit` does to a variable, if there are such that are safe in any quotes.
fn rewrite(
    edit: &Edit,
    setting: &EvaluatedAssignment<'_>,
    file: &Arc<SourceText>,
) -> Option<Vec<Edit>> {
    let replace = |text: &MappedText, range: Range<usize>, replacement: &str| {
        let is_plain = |c: char| {
            c.is_ascii_alphanumeric()
                || "_:.,+-".contains(c)
                || text.contains(c) && "[]>".contains(c)
        };
        let is_unquoted_comma =
            replacement.contains(',') && setting.assignment.syntax == Syntax::Argument;
        let [file_range] = &text.file_ranges(range.clone())[..] else {
            return None;
        };
        let empties = replacement.is_empty() && range.len() == text.len();
        let edit = Edit {
            location: file.at(file_range.clone()),
            replacement: replacement.to_owned(),
        };
        if !replacement.chars().all(is_plain) || empties || is_unquoted_comma {
            None
        } else if std::ptr::eq(text, &setting.assignment.name) {
            Some(edit)
        } else {
            requote::requoted(edit, setting.assignment, text, file)
        }
    };
    let (name, span) = (&setting.assignment.name, &edit.location.span);
    let name_length = setting.name().len();
    if *span == (0..name_length) {
        return Some(vec![replace(name, 0..name.len(), &edit.replacement)?]);
    }
    let value = setting.public_value()?;
    if let Some(start) = span.start.checked_sub(name_length + 1) {
        return Some(vec![replace(
            value,
            start..start + span.len(),
            &edit.replacement,
        )?]);
    }
    // Removing a statement could leave a block empty, so that is left to the help.
    let (new_name, new_value) = edit.replacement.split_once('=')?;
    let renaming = (new_name != setting.name()).then_some((name, new_name));
    let changes = renaming
        .into_iter()
        .chain((new_value != &**value).then_some((value, new_value)));
    changes
        .map(|(old, new)| replace(old, 0..old.len(), new))
        .collect()
}

/// An edit that sets one more variable next to `beside`.
fn addition(edit: &Edit, beside: &EvaluatedAssignment<'_>, file: &Arc<SourceText>) -> Option<Edit> {
    let (name, value) = edit.replacement.split_once('=')?;
    let at = beside.assignment.name.whole_place().start;
    let line_start = line_start_near(&file.text, at)?;
    let (offset, replacement) =
        beside
            .assignment
            .syntax
            .addition(&file.text[line_start..at], name, value)?;
    // A notebook's lines are inside JSON.
    (!file.name.ends_with(".ipynb")).then(|| Edit {
        location: file.at(line_start + offset..line_start + offset),
        replacement,
    })
}

/// Why quotes that look like syntax are in the value.
fn kept_quotes(setting: &EvaluatedAssignment<'_>) -> Option<&'static str> {
    setting
        .text()
        .filter(|value| value.starts_with(['"', '\'']))?;
    match setting.assignment.syntax {
        Syntax::Batch => Some(
            "cmd.exe keeps quotes that come after the `=`; put them round the whole, as in `set \"NAME=value\"`",
        ),
        Syntax::YamlItem => {
            Some("in a list of `NAME=value`, YAML keeps quotes that come after the `=`")
        }
        Syntax::Magic => Some("`%env` keeps quotes"),
        _ => None,
    }
}

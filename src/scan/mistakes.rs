//! The diagnostics that only a file can have: settings that never arrive, come too late or are replaced.

use std::sync::Arc;

use super::flow_result::{EvaluatedAssignment, Mistake};
use super::options::CheckTarget;
use super::relocate::FileDiagnostic;
use super::script::{Loss, ShellHost};
use super::syntax::Syntax;
use super::text::line_start_near;
use crate::diagnostic::text::{is_quote, quoted};
use crate::diagnostic::{Code, Diagnostic, Fix, Location, Severity, SourceText};
use crate::runtimes::{check_variables, concerned_target, is_known};

/// `None` if the variable is no concern of the target.
pub(super) fn diagnostic(
    target: CheckTarget<'_>,
    file: &Arc<SourceText>,
    setting: &EvaluatedAssignment<'_>,
    mistake: &Mistake<'_>,
) -> Option<FileDiagnostic> {
    let name = quoted(setting.name());
    let at = file.at(setting.assignment.name.whole_place());
    let mut subjects = setting.places();
    let mut diagnostic = match mistake {
        // A name that is only like one of ours may well be the script's own variable.
        Mistake::Lost(Loss::PlainVariable | Loss::NotExported) if !is_known(setting.name()) => {
            return None;
        }
        Mistake::Lost(loss) => lost(target, *loss, setting, &at, file),
        Mistake::TrailingText { whole } => {
            // A declared flag may take any text.
            let variables = [(setting.name(), &**whole)].into_iter().collect();
            let found = check_variables(&variables, target.readers, target.device);
            found.iter().find(|it| it.severity > Severity::Note)?;
            trailing_text(setting, file)?
        }
        Mistake::Replaced(later) => {
            subjects.extend(later.places());
            Diagnostic::warning(
                Code::ReplacedValue,
                format!("this value of {name} is replaced before anything reads it"),
            )
            .at(&at, "never used")
            .with_related(
                &file.at(later.assignment.name.whole_place()),
                "replaces the whole value",
            )
            .with_help(joined(setting, later).unwrap_or_else(|| "remove one of the two".to_owned()))
        }
        Mistake::Late(point, place) => Diagnostic::warning(
            Code::SetTooLate,
            format!("{name} is set after {}, and is not read again", point.event),
        )
        .at(&at, "has no effect")
        .with_related(&file.at(place.clone()), point.label)
        .with_help("move it to the top, before the framework's import"),
        Mistake::LateKey {
            key,
            module,
            option,
            import: (point, import),
        } => {
            let place = setting
                .value
                .as_ref()?
                .file_ranges(option.clone())
                .swap_remove(0);
            Diagnostic::error(
                Code::SetTooLate,
                format!("`{key}` is set after `import {module}`, which has already chosen one"),
            )
            .at(
                &file.at(place),
                "fails an internal assertion at the first CUDA allocation",
            )
            .with_related(&file.at(import.clone()), point.label)
            .with_help(format!("set {name} before this import"))
        }
    };
    diagnostic.target = concerned_target(setting.name(), target.readers)?.to_owned();
    Some(FileDiagnostic {
        diagnostic,
        subjects,
    })
}

fn trailing_text(setting: &EvaluatedAssignment<'_>, file: &Arc<SourceText>) -> Option<Diagnostic> {
    let head = setting.value.as_ref()?;
    let place = head.file_ranges(0..head.len()).pop()?;
    // An env file with `export` is also for a shell, where a space ends a value that has no quotes.
    let is_ended = setting.assignment.syntax == Syntax::Export
        && file.text.get(..place.start)?.ends_with('=')
        && file.text.get(place.end..)?.starts_with([' ', '\t']);
    let (fault, label, help) = if head.is_empty() {
        (
            "assigns to a name that is no setting",
            "starts here",
            "write options as `key:value`, and set each variable by itself",
        )
    } else if file
        .text
        .get(place.end..)?
        .trim_start_matches(' ')
        .starts_with('#')
    {
        (
            "includes the comment after it",
            "should end after this",
            "put the comment on a line of its own",
        )
    } else {
        (
            "runs on into text that is no part of it",
            "should end after this",
            "end the value there, and set each variable by itself",
        )
    };
    let message = format!("the value of {} {fault}", quoted(setting.name()));
    (!is_ended).then(|| {
        Diagnostic::error(Code::InvalidValue, message)
            .at(&file.at(place), label)
            .with_note("the rest is not shown, since it may be another variable's value")
            .with_help(help)
    })
}

/// The value with its own faults put right. `None` if one of them has no fix.
fn repaired(target: CheckTarget<'_>, name: &str, value: &str) -> Option<String> {
    let variables = [(name, value)].into_iter().collect();
    let diagnostics = check_variables(&variables, target.readers, target.device);
    let faults = [
        Code::InvalidValue,
        Code::Misread,
        Code::OutOfRange,
        Code::RiskyValue,
        Code::Syntax,
        Code::UnknownKey,
    ];
    let mut own = diagnostics
        .iter()
        .filter(|diagnostic| faults.contains(&diagnostic.code));
    own.clone()
        .find_map(|diagnostic| diagnostic.fix()?.variables().remove(name)?)
        .or_else(|| {
            own.all(|diagnostic| diagnostic.severity < Severity::Error)
                .then(|| value.to_owned())
        })
}

fn lost(
    target: CheckTarget<'_>,
    loss: Loss,
    setting: &EvaluatedAssignment<'_>,
    at: &Location,
    file: &Arc<SourceText>,
) -> Diagnostic {
    let name = quoted(setting.name());
    let meant = setting
        .public_value()
        .and_then(|value| repaired(target, setting.name(), value));
    let spelled = |syntax: &Syntax| {
        quoted(&syntax.spell(
            &[setting.assignment.prefix, setting.name()].concat(),
            meant.as_deref().unwrap_or("..."),
        ))
    };
    let own = spelled(&setting.assignment.syntax);
    let (cause, label, help) = match loss {
        Loss::NotAString => {
            let value = setting
                .value
                .as_ref()
                .map(|value| file.at(value.whole_place()));
            let error = Diagnostic::error(
                Code::InvalidValue,
                format!("{name} is given a value that is not a string"),
            )
            .at(
                value.as_ref().unwrap_or(at),
                "`os.environ` raises TypeError",
            )
            .with_help(format!("write {own}"));
            let fix = value
                .zip(meant)
                .map(|(value, meant)| Fix::replace(&value, format!("'{meant}'")));
            return Diagnostic { fix, ..error };
        }
        Loss::Truncated(cause) => {
            return Diagnostic::warning(
                Code::NeverArrives,
                format!("only the start of {name} reaches the program: {cause}"),
            )
            .at(at, "is cut short")
            .with_help(format!("write {own}"));
        }
        Loss::EqualsInValue => {
            let error = Diagnostic::error(
                Code::Syntax,
                format!(
                    "the value of {name} starts with `=`, because a space comes before the sign"
                ),
            )
            .at(at, "gets all that follows the space")
            .with_help(format!("write {own}"));
            return Diagnostic {
                fix: syntax_fix(loss, setting, at),
                ..error
            };
        }
        Loss::QuotedName => (
            "the quotes become part of its name".to_owned(),
            "is not set",
            format!("write {own}"),
        ),
        Loss::Spaces => (
            "a space splits the assignment".to_owned(),
            "does not get its value",
            format!("write {own}"),
        ),
        Loss::NonAsciiSpace => (
            "what looks like a space beside `export` is another character".to_owned(),
            "is not set",
            format!("type it again with plain spaces: {own}"),
        ),
        Loss::NotExported => (
            "it is not exported".to_owned(),
            "only a shell variable",
            format!("write {own}"),
        ),
        Loss::PlainVariable => (
            "it is an ordinary Python variable".to_owned(),
            "not in `os.environ`",
            format!("write {own}, before the framework's import"),
        ),
        Loss::OtherShell(command) => (
            format!("`{command}` does not set the environment in this shell"),
            "is not set",
            format!("write {own}"),
        ),
        Loss::OnlyForCd => (
            "it holds only for `cd`".to_owned(),
            "gone when `cd` ends",
            format!("write {own}, or put it right before the program"),
        ),
        Loss::Temporary(shell) => {
            let (which, help) = match shell {
                ShellHost::Notebook => (
                    "a notebook's `!export` changes a shell of its own",
                    format!(
                        "write {}, before the framework's import",
                        spelled(&Syntax::Magic)
                    ),
                ),
                ShellHost::Python => (
                    "this `export` changes a shell of its own",
                    format!("write {}", spelled(&Syntax::environ())),
                ),
                ShellHost::DockerRun => (
                    "each `RUN` has a shell of its own",
                    format!("write {}", spelled(&Syntax::Docker)),
                ),
                ShellHost::PipelineStep => (
                    "each step has a shell of its own",
                    format!("write {} under the job's `env`", spelled(&Syntax::YamlKey)),
                ),
            };
            (which.to_owned(), "gone when that shell ends", help)
        }
    };
    let warning = Diagnostic::warning(
        Code::NeverArrives,
        format!("{name} never reaches the program: {cause}"),
    )
    .at(at, label)
    .with_help(help);
    Diagnostic {
        fix: syntax_fix(loss, setting, at),
        ..warning
    }
}

/// The edits that repair the spaces or the quotes of an assignment, if nothing else is wrong with its form.
fn syntax_fix(loss: Loss, setting: &EvaluatedAssignment<'_>, name: &Location) -> Option<Fix> {
    let file = &name.source;
    let line = line_start_near(&file.text, name.span.start)?;
    let lead = &file.text[line..name.span.start];
    let after = &file.text[name.span.end..];
    let syntax = &setting.assignment.syntax;
    match loss {
        Loss::Spaces | Loss::EqualsInValue => {
            let keyword = match syntax {
                Syntax::Export => "export",
                Syntax::Docker => "env",
                Syntax::Batch => "set",
                _ => return None,
            };
            let value = after
                .trim_start_matches(' ')
                .strip_prefix('=')?
                .trim_start_matches(' ');
            let gap = file.at(name.span.end..file.text.len() - value.len());
            let next = value.lines().next()?.split_whitespace().nth(1);
            let is_one_word = next.is_none_or(|word| word.starts_with('#'))
                && (*syntax != Syntax::Batch || !value.starts_with('"'));
            (lead.trim().eq_ignore_ascii_case(keyword) && gap.text() != "=" && is_one_word)
                .then(|| Fix::replace(&gap, "="))
        }
        Loss::NonAsciiSpace => {
            let indent = lead.len() - lead.trim_start_matches([' ', '\t']).len();
            (lead.trim() == "export")
                .then(|| Fix::replace(&file.at(line + indent..name.span.start), "export "))
        }
        Loss::QuotedName => {
            let value = file.at(setting.value.as_ref()?.whole_place());
            let is_quoting = |c: char| is_quote(c) || c == '\\';
            let opener = file.at(line + lead.trim_end_matches(is_quoting).len()..name.span.start);
            let closer = file.text[value.span.end..].get(..opener.text().len())?;
            let quote = if *syntax == Syntax::Batch { "\"" } else { "" };
            let is_pair = opener.text().ends_with(is_quote)
                && closer.ends_with(is_quote)
                && after.starts_with('=');
            let closer = file.at(value.span.end..value.span.end + closer.len());
            is_pair.then(|| Fix::replace(&opener, quote).and(&closer, quote))
        }
        _ => None,
    }
}

/// The help for two conf strings that set different target, and were meant to add up.
fn joined(earlier: &EvaluatedAssignment<'_>, later: &EvaluatedAssignment<'_>) -> Option<String> {
    let (first, second) = (earlier.public_value()?, later.public_value()?);
    let is_new = |pair: &str| {
        pair.split_once(':')
            .is_some_and(|(key, _)| !second.contains(key.trim()))
    };
    (second.contains(':') && first.split(',').all(is_new)).then(|| {
        let both = later
            .assignment
            .spell(later.name(), &format!("{},{}", &**first, &**second));
        format!("to keep both, write {}", quoted(&both))
    })
}

//! One reader for each format. Each turns text into [steps](Step), and runs nothing.

mod batch;
mod command;
pub(super) mod context;
mod data;
mod dialect;
mod docker;
mod dotenv;
mod fallback;
mod later_steps;
mod notebook;
mod powershell;
mod program;
mod python;
mod shell;
mod template;
mod toml;
mod tree;
mod word_splitting;
mod words;
mod yaml;

use std::collections::HashSet;

use self::context::ReadContext;
pub(super) use self::context::ReadError;
use self::dialect::{Dialect, is_for_cmd};
pub(super) use self::fallback::Fallback;
use super::kind::FileKind;
use super::script::{AssignedTo, Loss, Scope, Script, ShellHost, Step, each_step};
use super::syntax::Syntax;
use super::text::MappedText;

pub(super) fn read(kind: FileKind, file: &str) -> (Script, Option<ReadError>) {
    let mut context = ReadContext::new(read_embedded);
    let text = MappedText::of_file(file);
    context.script.steps = match kind {
        FileKind::Python => notebook::read_python(&mut context, &text),
        FileKind::Notebook => notebook::read(&mut context, &text),
        FileKind::Shell => shell::read(&mut context, &text),
        FileKind::LineShell => shell::read_lines(&mut context, &text),
        FileKind::Dockerfile => docker::read(&mut context, &text),
        FileKind::Dotenv => dotenv::read(&text),
        FileKind::Yaml => yaml::read(&mut context, &text),
        FileKind::Toml => toml::read(&mut context, &text),
        FileKind::Batch => batch::read(&mut context, &text),
        FileKind::PowerShell => powershell::read(&mut context, &text),
        FileKind::Config | FileKind::Other | FileKind::Prose => Vec::new(),
    };
    use_host_syntax(&mut context.script.steps, None);
    let ReadContext {
        mut script,
        mut read_error,
        ..
    } = context;
    let mut parsed = HashSet::new();
    each_step(&script.steps, &mut |step| {
        if let Step::Set(assignment) = step {
            parsed.insert(assignment.name.whole_place().start);
            if let Some(at) = assignment.value.too_deep() {
                read_error.get_or_insert(ReadError::TooDeep(at..at));
            }
        }
    });
    if kind == FileKind::Other || read_error.is_some() {
        script
            .literals
            .extend(Fallback::new(kind).read(&text, 0..text.len()));
    }
    // Where both found an assignment, the parser knows more about it.
    script
        .literals
        .retain(|literal| parsed.insert(literal.name.whole_place().start));
    (script, read_error)
}

/// Reads a script that another format holds.
fn read_embedded(context: &mut ReadContext, dialect: Dialect, text: &MappedText) -> Vec<Step> {
    match dialect {
        Dialect::Python => vec![Step::Unordered(python::read(
            context,
            text,
            python::Magics::new(),
        ))],
        Dialect::Cmd => batch::read(context, text),
        Dialect::PowerShell => powershell::read(context, text),
        _ if text.contains("$env:") => powershell::read(context, text),
        Dialect::Unknown if is_for_cmd(text) => batch::read(context, text),
        _ => shell::read(context, text),
    }
}

/// In a temporary shell, the advice for a broken assignment uses the host's `syntax`, not `export`.
fn use_host_syntax(steps: &mut [Step], syntax: Option<&Syntax>) {
    for step in steps {
        match step {
            Step::Set(assignment) => {
                if let Some(syntax) = syntax
                    && let AssignedTo::Lost(Loss::OtherShell(_) | Loss::Spaces) =
                        assignment.assigned_to
                {
                    assignment.syntax = syntax.clone();
                }
            }
            Step::Scope(Scope::Temporary(shell), inner) => {
                let host_syntax = match shell {
                    ShellHost::Notebook => Some(Syntax::Magic),
                    ShellHost::Python => Some(Syntax::environ()),
                    ShellHost::DockerRun => Some(Syntax::Docker),
                    ShellHost::PipelineStep => None,
                };
                use_host_syntax(inner, host_syntax.as_ref());
            }
            Step::Branch(arms) => arms.iter_mut().for_each(|arm| use_host_syntax(arm, syntax)),
            Step::Scope(_, inner) | Step::Function(inner) | Step::Unordered(inner) => {
                use_host_syntax(inner, syntax)
            }
            _ => {}
        }
    }
}

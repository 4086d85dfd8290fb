//! Dockerfiles: each stage's `ENV`, and the shells of `RUN`, `CMD` and `ENTRYPOINT`.

use std::collections::HashMap;
use std::ops::Range;

use serde_json::value::RawValue;

use super::context::ReadContext;
use super::dialect::Dialect;
use super::notebook::json_string;
use super::shell;
use super::template::without_templates;
use super::words::{self, Quoting};
use super::{program, word_splitting};
use crate::scan::script::{AssignedTo, Loss, Scope, ShellHost, Step, ValueExpr, name_length};
use crate::scan::syntax::Syntax;
use crate::scan::text::MappedText;
use crate::settings::MAX_NESTING;

#[derive(Default)]
struct BuildStage {
    parent: Option<usize>,
    depth: usize,
    shell: Dialect,
    steps: Vec<Step>,
    /// `CMD` and `ENTRYPOINT` see every `ENV`, wherever they stand.
    start: Vec<Step>,
    /// The stages that are built on this one, last first.
    children: Vec<Step>,
}

pub(super) fn read(context: &mut ReadContext, text: &MappedText) -> Vec<Step> {
    let text = without_templates(text);
    let mut stages = vec![BuildStage::default()];
    let mut named = HashMap::new();
    let mut lines = InstructionReader::new(&text);
    while let Some(instruction) = lines.instruction() {
        let keyword = instruction[..name_length(&instruction)].to_ascii_uppercase();
        let arguments = instruction.after(keyword.len()).trimmed();
        let document = matches!(&*keyword, "RUN" | "COPY" | "ADD")
            .then(|| lines.here_document(context, &arguments, keyword == "RUN"))
            .flatten();
        if keyword == "FROM" {
            let lower = arguments.to_ascii_lowercase();
            let mut words = lower
                .split_whitespace()
                .filter(|word| !word.starts_with("--"));
            let image = words.next().unwrap_or_default();
            let parent: Option<usize> = named.get(image).copied();
            let shell = match parent {
                Some(parent) => stages[parent].shell,
                // A Windows image may have chosen PowerShell, so the script has to tell.
                None => Dialect::of_machine(image, Dialect::Unknown),
            };
            named.extend(words.nth(1).map(|name| (name.to_owned(), stages.len())));
            stages.push(BuildStage {
                shell,
                ..BuildStage::on(parent.unwrap_or(0), &stages)
            });
            continue;
        }
        let Some(stage) = stages.last_mut() else {
            break;
        };
        match &*keyword {
            "ENV" => variables(&arguments, &mut stage.steps),
            "ARG" => {
                let words = words::split(&arguments, 0..arguments.len(), Quoting::Docker);
                for (name, value) in words.iter().filter_map(|word| word.value.as_assignment()) {
                    context.script.used_or_exported.insert(name.to_string());
                    let step = Step::set(name, value, AssignedTo::ShellVariable, Syntax::Docker);
                    stage.steps.push(step);
                }
            }
            "SHELL" => {
                stage.shell = Dialect::named(arguments.split('"').nth(1).unwrap_or_default())
            }
            "RUN" => {
                let steps = commands(
                    context,
                    stage.shell,
                    document.as_ref().unwrap_or(&arguments),
                );
                stage
                    .steps
                    .push(Step::Scope(Scope::Temporary(ShellHost::DockerRun), steps));
            }
            "CMD" | "ENTRYPOINT" => {
                stage.start.push(Step::Scope(
                    Scope::Nested,
                    commands(context, stage.shell, &arguments),
                ));
            }
            _ => {}
        }
    }
    while let Some(mut stage) = stages.pop() {
        stage.steps.append(&mut stage.start);
        stage.steps.extend(stage.children.into_iter().rev());
        match stage.parent {
            Some(parent) => stages[parent]
                .children
                .push(Step::Scope(Scope::Nested, stage.steps)),
            None => return stage.steps,
        }
    }
    Vec::new()
}

impl BuildStage {
    fn on(parent: usize, stages: &[Self]) -> Self {
        let depth = stages[parent].depth + 1;
        if depth < MAX_NESTING {
            return Self {
                parent: Some(parent),
                depth,
                ..Self::default()
            };
        }
        Self {
            parent: Some(0),
            steps: vec![Step::Include],
            ..Self::default()
        }
    }
}

/// `ENV A=1 B=2`, or the older `ENV A 1`.
fn variables(arguments: &MappedText, steps: &mut Vec<Step>) {
    let length = name_length(arguments);
    if arguments[length..].starts_with([' ', '\t']) {
        let written = arguments.after(length).trimmed();
        let name = arguments.slice(0..length);
        return steps.push(if written.starts_with('=') {
            let value = words::expand(&written.after(1).trimmed(), Quoting::Docker);
            Step::lost(name, value, Loss::EqualsInValue, Syntax::Docker)
        } else {
            let value = words::expand(&written, Quoting::Docker);
            Step::export(name, value, Syntax::Docker)
        });
    }
    let words = words::split(arguments, 0..arguments.len(), Quoting::Docker);
    for (index, word) in words.iter().enumerate() {
        if let Some((name, value)) = word.value.as_assignment() {
            let cut = words.get(index + 1).and_then(|next| {
                word_splitting::at_space(&name, &value, &next.value, Syntax::Docker)
            });
            steps.push(cut.unwrap_or_else(|| Step::export(name, value, Syntax::Docker)));
        }
    }
}

/// A shell line, or a JSON list of words.
fn commands(context: &mut ReadContext, shell: Dialect, arguments: &MappedText) -> Vec<Step> {
    let mut rest: &str = arguments;
    while rest.starts_with("--") {
        rest = rest
            .split_once(' ')
            .map_or("", |(_, rest)| rest.trim_start());
    }
    let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(rest) else {
        return context.read_script(shell, &arguments.after(arguments.len() - rest.len()));
    };
    let strings = items.iter().filter_map(|item| json_string(arguments, item));
    let line: Vec<ValueExpr> = strings.map(ValueExpr::literal).collect();
    program::run_words(context, &line)
}

struct InstructionReader<'a> {
    text: &'a MappedText,
    rest: std::vec::IntoIter<Range<usize>>,
    escape: char,
}

impl<'a> InstructionReader<'a> {
    fn new(text: &'a MappedText) -> Self {
        let mut directives = text.lines().take_while(|line| line.starts_with('#'));
        let uses_backtick = directives.any(|line| line.replace(' ', "") == "#escape=`");
        Self {
            text,
            rest: text.line_ranges().collect::<Vec<_>>().into_iter(),
            escape: if uses_backtick { '`' } else { '\\' },
        }
    }

    /// The next instruction on one line. Comments and empty lines may stand between its parts.
    fn instruction(&mut self) -> Option<MappedText> {
        let mut joined = MappedText::default();
        for line in self.rest.by_ref() {
            let written = self.text[line.clone()].trim_end();
            if written.is_empty() || written.trim_start().starts_with('#') {
                continue;
            }
            let continued = written.strip_suffix(self.escape);
            joined.push(
                self.text,
                line.start..line.start + continued.unwrap_or(written).len(),
            );
            if continued.is_none() {
                return Some(joined.trimmed());
            }
        }
        (!joined.is_empty()).then(|| joined.trimmed())
    }

    /// Moves past the lines of `<<EOF`, if there is one, and returns the script that the shell gets.
    fn here_document(
        &mut self,
        context: &mut ReadContext,
        arguments: &MappedText,
        is_run: bool,
    ) -> Option<MappedText> {
        let (before, after) = arguments.split_once("<<")?;
        let after = after.trim_start_matches(['-', '"', '\'']);
        let marker = &after[..name_length(after)];
        if !marker.starts_with(|c: char| c.is_ascii_alphabetic()) {
            return None;
        }
        let is_script = is_run
            && before
                .split_whitespace()
                .all(|word| word.starts_with('-') || word.ends_with("sh"));
        let mut script = MappedText::default();
        if !is_script {
            script.push(arguments, 0..before.len());
        }
        let body = self
            .rest
            .by_ref()
            .take_while(|line| self.text[line.clone()].trim() != marker);
        let body = body
            .reduce(|first, last| first.start..last.end)
            .unwrap_or_default();
        if is_script {
            script.push(self.text, body);
        } else if shell::feeds_program_or_file(arguments) {
            context.read_literals(self.text, body);
        }
        Some(script)
    }
}

//! Shell and Slurm scripts: their branches, loops and functions.

use std::collections::HashSet;
use std::path::Path;

use tree_sitter::Node;

use super::context::ReadContext;
use super::dialect::Dialect;
use super::template::without_templates;
use super::tree::{children, parse};
use super::words::{self, Quoting};
use super::{command, later_steps, program};
use crate::runtimes::is_of_interest;
use crate::scan::kind::FileKind;
use crate::scan::script::{AssignedTo, Scope, Step, ValueExpr, each_step};
use crate::scan::syntax::Syntax;
use crate::scan::text::MappedText;

/// After one of these, `&&` means "if".
const TESTS: [&str; 12] = [
    "[",
    "[[",
    "((",
    "!",
    "test",
    "grep",
    "command",
    "which",
    "type",
    "hash",
    "uname",
    "nvidia-smi",
];

pub(super) fn read(context: &mut ReadContext, text: &MappedText) -> Vec<Step> {
    let mut text = without_templates(text);
    text.push_implied("\n");
    let mut steps = slurm_exports(&text);
    if exports_all_from_the_start(&text) {
        context
            .script
            .used_or_exported
            .insert(command::EVERY_VARIABLE.to_owned());
    }
    let Some(tree) = parse(context, tree_sitter_bash::LANGUAGE, &text) else {
        return steps;
    };
    let mut walk = ShellWalker {
        context,
        text: &text,
        has_syntax_error: false,
        setters: HashSet::new(),
    };
    let root = tree.root_node();
    walk.has_syntax_error = root.is_error();
    for statement in children(root) {
        let mut own = Vec::new();
        walk.statement(statement, &mut own);
        // After a syntax error there is no telling which branch a line is in.
        if walk.has_syntax_error {
            steps.push(Step::Unordered(own));
        } else {
            steps.append(&mut own);
        }
    }
    export_if_sourced(context, &steps);
    steps
}

/// A script of csh or fish, whose blocks are not parsed.
pub(super) fn read_lines(context: &mut ReadContext, text: &MappedText) -> Vec<Step> {
    let mut steps = Vec::new();
    for line in text.line_ranges() {
        let starts_block = text[line.clone()]
            .split_whitespace()
            .next()
            .is_some_and(|word| {
                ["if", "switch", "function", "foreach", "for", "while"].contains(&word)
            });
        if starts_block {
            let rest = text.after(line.start);
            let mut unordered = Vec::new();
            for line in rest.line_ranges() {
                command::read(context, &rest, line, &mut unordered);
            }
            steps.push(Step::Unordered(unordered));
            break;
        }
        if text[line.clone()].contains(['`', '(']) {
            steps.push(Step::ReadExports);
        }
        command::read(context, text, line, &mut steps);
    }
    steps
}

/// A file of assignments that runs nothing is read by something that exports them.
fn export_if_sourced(context: &mut ReadContext, steps: &[Step]) {
    let (mut keys, mut runs_something) = (Vec::new(), false);
    each_step(steps, &mut |step| match step {
        Step::Launch | Step::MayRead => runs_something = true,
        Step::Set(assignment) if assignment.assigned_to == AssignedTo::ShellVariable => {
            keys.push(assignment.key.clone());
        }
        _ => {}
    });
    if !runs_something
        || context
            .script
            .used_or_exported
            .contains(command::EVERY_VARIABLE)
    {
        context.script.used_or_exported.extend(keys);
    }
}

/// Whether the command line of a here-document does more than print it or write a document.
pub(super) fn feeds_program_or_file(header: &str) -> bool {
    let header = header.replace(">&2", "");
    let mut words = header
        .split([' ', '\t', '"', '\'', '<', '>'])
        .filter(|word| !word.is_empty());
    let is_printed =
        words.clone().any(|word| ["cat", ":"].contains(&word)) && !header.contains(['>', '|']);
    !is_printed
        && !words.any(|word| {
            word.contains(['.', '/']) && FileKind::of_name(Path::new(word)) == FileKind::Prose
        })
}

/// `#!/bin/bash -a`.
fn exports_all_from_the_start(text: &str) -> bool {
    let line = text.lines().next().filter(|line| line.starts_with("#!"));
    line.unwrap_or_default().split_whitespace().any(|word| {
        word == "allexport"
            || word.starts_with('-') && !word.starts_with("--") && word.contains('a')
    })
}

/// `#SBATCH --export=ALL,NAME=value` among the comments at the top.
fn slurm_exports(text: &MappedText) -> Vec<Step> {
    let is_comment = |line: &str| line.trim().is_empty() || line.starts_with('#');
    let mut steps = Vec::new();
    for line in text
        .line_ranges()
        .take_while(|line| is_comment(&text[line.clone()]))
    {
        if text[line.clone()].starts_with("#SBATCH") {
            for word in words::split(text, line.start + 1..line.end, Quoting::Shell) {
                steps.extend(program::slurm_export(&word.value));
            }
        }
    }
    // The script may override these, so they are in a block of their own.
    if steps.is_empty() {
        steps
    } else {
        vec![Step::optional(steps)]
    }
}

struct ShellWalker<'a> {
    context: &'a mut ReadContext,
    text: &'a MappedText,
    has_syntax_error: bool,
    /// The functions so far that assign to a variable.
    setters: HashSet<String>,
}

impl ShellWalker<'_> {
    fn block(&mut self, nodes: &[Node<'_>]) -> Vec<Step> {
        let mut steps = Vec::new();
        if let Some(first) = nodes.first()
            && self.context.descend(self.text, first.start_byte())
        {
            nodes
                .iter()
                .for_each(|node| self.statement(*node, &mut steps));
            self.context.ascend();
        }
        steps
    }

    fn statement(&mut self, node: Node<'_>, steps: &mut Vec<Step>) {
        let written = &self.text[node.byte_range()];
        match node.kind() {
            "command" | "compound_statement" | "test_command" if written.starts_with("((") => {
                self.substitutions(node, steps);
                command::arithmetic(self.context, &self.text.slice(node.byte_range()), steps);
            }
            "command"
            | "declaration_command"
            | "unset_command"
            | "variable_assignment"
            | "variable_assignments" => {
                self.substitutions(node, steps);
                command::read(self.context, self.text, node.byte_range(), steps);
                // An array, or JSON in a word.
                self.context.read_literals(self.text, node.byte_range());
                if written
                    .split_whitespace()
                    .next()
                    .is_some_and(|name| self.setters.contains(name))
                {
                    steps.push(Step::InvalidateLocals);
                }
                if later_steps::has_channel(written) {
                    self.note_output(node, steps);
                }
            }
            "list" => self.list(node, steps),
            "if_statement" => self.conditional(node, steps),
            "case_statement" => {
                if let Some(subject) = node.child_by_field_name("value") {
                    self.substitutions(subject, steps);
                }
                let items = children(node)
                    .into_iter()
                    .filter(|item| item.kind() == "case_item");
                let arms = items.map(|item| self.block(&children(item)));
                steps.push(Step::Branch(arms.collect()));
            }
            "for_statement" | "c_style_for_statement" | "while_statement" => {
                if let Some(name) = node.child_by_field_name("variable") {
                    let name = self.text.slice(name.byte_range());
                    self.context
                        .script
                        .used_or_exported
                        .insert(name.to_string());
                    steps.push(Step::export(name, ValueExpr::unknown(), Syntax::Export));
                }
                let mut parts = children(node);
                if let Some(body) = parts.pop_if(|last| last.kind() == "do_group") {
                    if node.kind() == "c_style_for_statement" {
                        let header = self.text.slice(node.start_byte()..body.start_byte());
                        command::arithmetic(self.context, &header, steps);
                        parts.clear();
                    }
                    parts.extend(children(body));
                }
                steps.push(Step::optional(self.block(&parts)));
            }
            "function_definition" => {
                let body = node.child_by_field_name("body").map(children);
                let body = self.block(&body.unwrap_or_default());
                let mut sets = false;
                each_step(&body, &mut |step| {
                    sets |= matches!(step, Step::Set(_) | Step::InvalidateLocals)
                });
                if let Some(name) = node.child_by_field_name("name").filter(|_| sets) {
                    self.setters.insert(self.text[name.byte_range()].to_owned());
                }
                steps.push(Step::Function(body));
            }
            "subshell" => steps.push(Step::Scope(Scope::Nested, self.block(&children(node)))),
            "heredoc_body" => {
                let header = self.text[..node.start_byte()]
                    .trim_end()
                    .rsplit('\n')
                    .next();
                if header.is_some_and(feeds_program_or_file) {
                    self.context.read_literals(self.text, node.byte_range());
                }
                command::note_references(self.context, written);
                // The grammar does not see backticks here.
                steps.extend(written.contains('`').then_some(Step::ReadExports));
                self.substitutions(node, steps);
            }
            "redirected_statement"
                if self.writes_settings(node, steps) || self.writes_script(node, steps) => {}
            "redirected_statement" | "pipeline" => {
                steps.append(&mut self.block(&children(node)));
                self.note_output(node, steps);
            }
            "heredoc_redirect" | "negated_command" | "compound_statement" | "do_group"
            | "ERROR" => {
                self.has_syntax_error |= node.is_error();
                steps.append(&mut self.block(&children(node)));
            }
            _ => self.substitutions(node, steps),
        }
    }

    fn conditional(&mut self, node: Node<'_>, steps: &mut Vec<Step>) {
        let is_clause = |child: &Node<'_>| matches!(child.kind(), "elif_clause" | "else_clause");
        let (clauses, mut body): (Vec<_>, Vec<_>) = children(node).into_iter().partition(is_clause);
        let condition_end = node
            .children_by_field_name("condition", &mut node.walk())
            .last()
            .map_or(0, |last| last.end_byte());
        let tests = body.partition_point(|child| child.end_byte() <= condition_end);
        steps.append(&mut self.block(&body.drain(..tests).collect::<Vec<_>>()));
        let mut arms = vec![self.block(&body)];
        arms.extend(
            clauses
                .into_iter()
                .map(|clause| self.block(&children(clause))),
        );
        steps.push(Step::Branch(arms));
    }

    /// `a && b || c`, which the parser nests to the left however long it is.
    fn list(&mut self, mut node: Node<'_>, steps: &mut Vec<Step>) {
        let mut rest = Vec::new();
        while node.kind() == "list" {
            let [left, .., right] = children(node)[..] else {
                return;
            };
            let is_or = node
                .children(&mut node.walk())
                .any(|child| child.kind() == "||");
            rest.push((is_or, right));
            node = left;
        }
        let mut arms: Vec<Vec<Step>> = Vec::new();
        let mut previous = node;
        steps.append(&mut self.block(&[node]));
        for (is_or, next) in rest.into_iter().rev() {
            let word = self.text[previous.byte_range()].split_whitespace().next();
            if is_or || arms.is_empty() && word.is_some_and(|word| TESTS.contains(&word)) {
                arms.push(Vec::new());
            }
            let mut own = self.block(&[next]);
            arms.last_mut().unwrap_or(steps).append(&mut own);
            previous = next;
        }
        if !arms.is_empty() {
            steps.push(Step::Branch(arms));
        }
    }

    /// The `$(...)`, `<(...)` and `$((...))` in a node, which run before it does.
    fn substitutions(&mut self, outer: Node<'_>, steps: &mut Vec<Step>) {
        let mut pending = vec![outer];
        while let Some(node) = pending.pop() {
            if node.kind() == "arithmetic_expansion" {
                command::arithmetic(self.context, &self.text.slice(node.byte_range()), steps);
                continue;
            }
            if !matches!(node.kind(), "command_substitution" | "process_substitution") {
                pending.extend(children(node));
                continue;
            }
            let inner = self.block(&children(node));
            let (mut sets, mut launches, mut runs) = (false, false, false);
            each_step(&inner, &mut |step| match step {
                Step::Set(assignment) => sets |= is_of_interest(&assignment.key),
                Step::Launch => launches = true,
                Step::MayRead | Step::ReadExports => runs = true,
                _ => {}
            });
            // Most of these only compute a value, before the rest of the settings are made.
            if sets {
                steps.push(Step::Scope(Scope::Nested, inner));
            } else if launches {
                steps.push(Step::MayRead);
            } else if runs {
                steps.push(Step::ReadExports);
            }
        }
    }

    /// A value that is printed into a file or a pipe may be on its way to a program.
    fn note_output(&mut self, node: Node<'_>, steps: &mut Vec<Step>) {
        let written = &self.text[node.byte_range()];
        if later_steps::prints_setting(written) {
            command::note_references(self.context, written);
            steps.push(Step::ReadExports);
        }
    }

    /// `sbatch <<EOF` or `cat > job.sh <<EOF`: a script for another shell, at another time.
    fn writes_script(&mut self, node: Node<'_>, steps: &mut Vec<Step>) -> bool {
        let mut parts = children(node).into_iter().flat_map(children);
        let Some(body) = parts.find(|part| part.kind() == "heredoc_body") else {
            return false;
        };
        let is_for_shell =
            |word: &str| ["sbatch", "qsub", "bash", "sh", "ssh", "slurm"].contains(&word);
        if !self.text[node.start_byte()..body.start_byte()]
            .split([' ', '.', '"', '\n'])
            .any(is_for_shell)
        {
            return false;
        }
        let mut script = self.text.slice(body.byte_range());
        // What an escape becomes depends on which of the two shells takes it.
        let escapes: Vec<usize> = script.match_indices('\\').map(|(at, _)| at).collect();
        for at in escapes {
            if script[at..].starts_with("\\$") || script[at..].starts_with("\\\\") {
                script.overwrite(at..at + 2, '$', '_');
            }
        }
        command::note_references(self.context, &script);
        let script = program::script_in(Dialect::Posix, self.context, &ValueExpr::literal(script));
        steps.extend([
            Step::MayRead,
            Step::Scope(Scope::Container, vec![Step::Unordered(script)]),
        ]);
        true
    }

    /// `echo NAME=value >> "$GITHUB_ENV"`, and the same into a start-up file.
    fn writes_settings(&mut self, node: Node<'_>, steps: &mut Vec<Step>) -> bool {
        let [body, redirect] = children(node)[..] else {
            return false;
        };
        if body.kind() != "command" {
            return false;
        }
        let words = words::split(self.text, body.byte_range(), Quoting::Shell);
        let [program, line] = &words[..] else {
            return false;
        };
        let Some(line) = line
            .value
            .as_text()
            .filter(|_| program.value.head() == "echo")
        else {
            return false;
        };
        let Some(written) = later_steps::written_line(line, &self.text[redirect.byte_range()])
        else {
            return false;
        };
        steps.push(Step::Unordered(written));
        true
    }
}

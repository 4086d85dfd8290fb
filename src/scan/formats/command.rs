//! One simple command of a shell.

use std::ops::Range;

use super::context::ReadContext;
use super::program::{program_name, run};
use super::word_splitting;
use super::words::{self, Quoting, Word};
use crate::scan::script::{
    AssignedTo, Loss, Step, ValueExpr, ValuePart, is_name_character, name_length,
};
use crate::scan::syntax::Syntax;
use crate::scan::text::MappedText;

/// Stands among the exported names after `set -a`.
pub(super) const EVERY_VARIABLE: &str = "*";

pub(super) fn read(
    context: &mut ReadContext,
    text: &MappedText,
    range: Range<usize>,
    steps: &mut Vec<Step>,
) {
    if let Some(lost) = word_splitting::at_non_ascii_space(text, range.clone()) {
        return steps.push(lost);
    }
    let words = words::split(text, range.clone(), Quoting::Shell);
    if let [first, .., last] | [first @ last] = &words[..]
        && !matches!(first.value.head(), "echo" | "printf")
    {
        let syntax = match first.value.head() {
            "export" => Syntax::Export,
            _ => Syntax::Prefix,
        };
        if let Some(cut) = word_splitting::at_operator(text, last, syntax) {
            return steps.push(cut);
        }
    }
    let is_assignment = |word: &Word| {
        let written = &text[word.range.clone()];
        let rest = &written[name_length(written)..];
        rest.len() < written.len() && (rest.starts_with('=') || rest.starts_with("+="))
    };
    let (prefix, rest) =
        words.split_at(words.iter().take_while(|word| is_assignment(word)).count());
    let Some((program, arguments)) = rest.split_first() else {
        note_references(context, &text[range]);
        let variables = prefix.iter().filter_map(|word| assignment(&word.value));
        return steps.extend(variables.map(|(name, value)| shell_variable(name, value)));
    };
    let arguments: Vec<&ValueExpr> = arguments.iter().map(|word| &word.value).collect();
    let program_name = program_name(&program.value);
    if !matches!(&*program_name, "echo" | "printf") {
        note_references(context, &text[range.clone()]);
    }
    let prefix = prefix.iter().filter_map(|word| assignment(&word.value));
    match (&*program_name, &arguments[..]) {
        ("export", _) => declare(context, &arguments, !has_option(&arguments, 'n'), steps),
        ("declare" | "typeset" | "local" | "readonly", _) => {
            declare(context, &arguments, has_option(&arguments, 'x'), steps);
        }
        ("unset" | "unsetenv", _) => {
            steps.extend(
                arguments
                    .iter()
                    .map(|name| Step::Unset(name.head().to_owned())),
            );
        }
        ("let", _) => arithmetic(context, &text.slice(range), steps),
        ("printf", [option, name, ..]) if option.head() == "-v" => {
            steps.extend(name.as_text().map(|name| computed(context, name.clone())));
        }
        ("launchctl", [action, name, value]) if action.head() == "setenv" => {
            // It holds for programs that start later, and not for this shell.
            let step = name
                .as_text()
                .map(|name| Step::export(name.clone(), (*value).clone(), Syntax::Launchctl));
            steps.push(Step::Unordered(step.into_iter().collect()));
        }
        ("read" | "mapfile" | "readarray" | "getopts", _) => {
            let names = arguments.iter().filter_map(|name| name.as_text());
            steps.extend(
                names.map(|name| Step::export(name.clone(), ValueExpr::unknown(), Syntax::Export)),
            );
        }
        ("set", _) => set(context, &arguments, steps),
        ("setenv", [name, value]) => {
            let name = name.as_text().cloned();
            steps.extend(name.map(|name| Step::export(name, (*value).clone(), Syntax::CShell)));
        }
        (":", _) => steps.extend(words[1..].iter().filter_map(|word| default(text, word))),
        ("source" | ".", [file, ..]) if !is_activation(file) => steps.extend(Step::unknown_code()),
        ("source" | ".", _) => {}
        ("eval", _) if !text[range].contains("conda") => {
            steps.extend(Step::unknown_code());
        }
        ("exit" | "return", _) => steps.push(Step::Exit),
        ("cd", _) => steps.extend(
            prefix.map(|(name, value)| Step::lost(name, value, Loss::OnlyForCd, Syntax::Export)),
        ),
        (_, []) if program.value.head().contains("]=") => {
            let start = program.range.start;
            steps.push(computed(
                context,
                text.slice(start..start + name_length(&text[start..])),
            ));
        }
        (_, [sign, ..]) if sign.head().starts_with('=') => {
            steps.extend(spaced(&program.value, &arguments));
        }
        _ => {
            let own = prefix.map(|(name, value)| Step::export(name, value, Syntax::Prefix));
            let line: Vec<&ValueExpr> = rest.iter().map(|word| &word.value).collect();
            if !matches!(&*program_name, "echo" | "printf") {
                for word in &line {
                    word.each_reference(&mut |name| {
                        context.script.read_by_file.extend([name.to_owned()])
                    });
                }
            }
            run(context, own.collect(), &line, steps);
            if program_name == "exec" && !arguments.is_empty() {
                steps.push(Step::Exit);
            }
        }
    }
}

/// A variable that is used anywhere may be on its way to the environment.
pub(super) fn note_references(context: &mut ReadContext, written: &str) {
    for rest in written.split('$').skip(1) {
        let rest = rest.trim_start_matches('{');
        context
            .script
            .used_or_exported
            .insert(rest[..name_length(rest)].to_owned());
    }
}

fn shell_variable(name: MappedText, value: ValueExpr) -> Step {
    Step::set(name, value, AssignedTo::ShellVariable, Syntax::Export)
}

/// `NAME=value` or `NAME+=value`.
fn assignment(word: &ValueExpr) -> Option<(MappedText, ValueExpr)> {
    let (Some(ValuePart::Literal(text)), length) = (word.0.first(), name_length(word.head()))
    else {
        return None;
    };
    if !text[length..].starts_with("+=") {
        return word.as_assignment();
    }
    let earlier = ValueExpr::variable(text[..length].to_owned(), None);
    let sum = earlier.followed_by(word.after(length + 2));
    Some((text.slice(0..length), sum))
}

fn has_option(arguments: &[&ValueExpr], letter: char) -> bool {
    arguments
        .iter()
        .map(|word| word.head())
        .any(|word| word.starts_with('-') && !word.starts_with("--") && word.contains(letter))
}

fn declare(
    context: &mut ReadContext,
    arguments: &[&ValueExpr],
    exports: bool,
    steps: &mut Vec<Step>,
) {
    let is_integer = has_option(arguments, 'i');
    for (index, word) in arguments.iter().enumerate() {
        let rest = &arguments[index + 1..];
        let next = rest.first().map_or("", |next| next.head());
        let pair = assignment(word);
        // The words after a space are taken for more names.
        if let (Some((name, value)), Some(next)) = (&pair, rest.first())
            && let Some(cut) = word_splitting::at_space(name, value, next, Syntax::Export)
        {
            return steps.push(cut);
        }
        match pair {
            Some((name, _)) if is_integer && !exports => steps.push(computed(context, name)),
            Some((name, value)) if exports => {
                context.script.used_or_exported.insert(name.to_string());
                steps.push(Step::export(name, value, Syntax::Export));
            }
            Some((name, value)) => {
                steps.push(shell_variable(name, value));
            }
            None if next.starts_with('=') => return steps.extend(spaced(word, rest)),
            None if exports && word.as_text().is_none() => steps.push(Step::Include),
            None if exports => {
                context
                    .script
                    .used_or_exported
                    .insert(word.head().to_owned());
                context.script.exported.insert(word.head().to_owned());
            }
            None => {}
        }
    }
}

/// An assignment whose value the scanner cannot know.
fn computed(context: &mut ReadContext, name: MappedText) -> Step {
    context.script.used_or_exported.insert(name.to_string());
    shell_variable(name, ValueExpr::unknown())
}

/// The variables that the arithmetic in `text` change, as in `n *= 2` or `++n`.
pub(super) fn arithmetic(context: &mut ReadContext, text: &MappedText, steps: &mut Vec<Step>) {
    let mut end = 0;
    while let Some(start) = text[end..].find(is_name_character).map(|at| end + at) {
        end = start + name_length(&text[start..]);
        let (before, after) = (text[..start].trim_end(), text[end..].trim_start());
        let operators = ["<<", ">>", "+", "-", "*", "/", "%", "&", "|", "^"];
        let sign = operators
            .iter()
            .find_map(|operator| after.strip_prefix(operator))
            .unwrap_or(after);
        let counts = |step: &&str| before.ends_with(step) || after.starts_with(step);
        if sign.starts_with('=') && !sign.starts_with("==") || ["++", "--"].iter().any(counts) {
            steps.push(computed(context, text.slice(start..end)));
        }
    }
}

/// `NAME = value` or `NAME =value`.
fn spaced(name: &ValueExpr, rest: &[&ValueExpr]) -> Option<Step> {
    let value = match rest {
        [sign, value, ..] if sign.head() == "=" => (*value).clone(),
        _ => rest.first()?.after(1),
    };
    Some(Step::lost(
        name.as_text()?.clone(),
        value,
        Loss::Spaces,
        Syntax::Export,
    ))
}

/// `set -a`, fish's `set -x NAME value`, and the `set NAME=value` of cmd.exe.
fn set(context: &mut ReadContext, arguments: &[&ValueExpr], steps: &mut Vec<Step>) {
    if has_option(arguments, 'a') || arguments.iter().any(|word| word.head() == "allexport") {
        context
            .script
            .used_or_exported
            .insert(EVERY_VARIABLE.to_owned());
    }
    match arguments {
        [word] => {
            steps.extend(word.as_assignment().map(|(name, value)| {
                Step::lost(name, value, Loss::OtherShell("set"), Syntax::Export)
            }))
        }
        [.., name, value] if has_option(arguments, 'x') => {
            let name = name.as_text().cloned();
            steps.extend(name.map(|name| Step::export(name, (*value).clone(), Syntax::Fish)));
        }
        _ => {}
    }
}

/// `${NAME:=value}`.
fn default(text: &MappedText, word: &Word) -> Option<Step> {
    let start = word.range.start + text[word.range.clone()].find("${")? + 2;
    let end = start + name_length(&text[start..]);
    let assigns = text[end..].trim_start_matches(':').starts_with('=');
    assigns.then(|| {
        let name = text.slice(start..end);
        shell_variable(name, word.value.clone())
    })
}

/// Files that set up a Python or a shell, and are not where people keep allocator settings.
fn is_activation(file: &ValueExpr) -> bool {
    let name = program_name(file);
    ["activate", "conda.sh", ".bashrc", "profile"]
        .iter()
        .any(|known| name.ends_with(known))
}

//! One simple command of a shell.

use std::ops::Range;

use super::program::{program_name, run};
use super::words::{self, Quoting, Word};
use super::{Reader, cuts};
use crate::scan::script::{Destination, Loss, Part, Step, Value, is_name_character, name_length};
use crate::scan::syntax::Syntax;
use crate::scan::text::Text;

/// Stands among the exported names after `set -a`.
pub(super) const EVERY_VARIABLE: &str = "*";

pub(super) fn read(reader: &mut Reader, text: &Text, range: Range<usize>, steps: &mut Vec<Step>) {
    if let Some(lost) = cuts::at_false_space(text, range.clone()) {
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
        if let Some(cut) = cuts::at_operator(text, last, syntax) {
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
        note_references(reader, &text[range]);
        let variables = prefix.iter().filter_map(|word| assignment(&word.value));
        return steps.extend(variables.map(|(name, value)| {
            Step::set(name, value, Destination::ShellVariable, Syntax::Export)
        }));
    };
    let arguments: Vec<&Value> = arguments.iter().map(|word| &word.value).collect();
    let program_name = program_name(&program.value);
    if !matches!(&*program_name, "echo" | "printf") {
        note_references(reader, &text[range.clone()]);
    }
    let prefix = prefix.iter().filter_map(|word| assignment(&word.value));
    match (&*program_name, &arguments[..]) {
        ("export", _) => declare(reader, &arguments, !has_option(&arguments, 'n'), steps),
        ("declare" | "typeset" | "local" | "readonly", _) => {
            declare(reader, &arguments, has_option(&arguments, 'x'), steps);
        }
        ("unset" | "unsetenv", _) => {
            steps.extend(
                arguments
                    .iter()
                    .map(|name| Step::Unset(name.head().to_owned())),
            );
        }
        ("let", _) => arithmetic(reader, &text.slice(range), steps),
        ("printf", [option, name, ..]) if option.head() == "-v" => {
            steps.extend(name.as_text().map(|name| computed(reader, name.clone())));
        }
        ("launchctl", [action, name, value]) if action.head() == "setenv" => {
            // It holds for programs that start later, and not for this shell.
            let step = name
                .as_text()
                .map(|name| Step::export(name.clone(), (*value).clone(), Syntax::Launchctl));
            steps.push(Step::Loose(step.into_iter().collect()));
        }
        ("read" | "mapfile" | "readarray" | "getopts", _) => {
            let names = arguments.iter().filter_map(|name| name.as_text());
            steps.extend(
                names.map(|name| Step::export(name.clone(), Value::unknown(), Syntax::Export)),
            );
        }
        ("set", _) => set(reader, &arguments, steps),
        ("setenv", [name, value]) => {
            let name = name.as_text().cloned();
            steps.extend(name.map(|name| Step::export(name, (*value).clone(), Syntax::CShell)));
        }
        (":", _) => steps.extend(words[1..].iter().filter_map(|word| default(text, word))),
        ("source" | ".", [file, ..]) if !is_activation(file) => steps.extend(Step::unseen_code()),
        ("source" | ".", _) => {}
        ("eval", _) if !text[range].contains("conda") => {
            steps.extend(Step::unseen_code());
        }
        ("exit" | "return", _) => steps.push(Step::Exit),
        ("cd", _) => steps.extend(
            prefix.map(|(name, value)| Step::lost(name, value, Loss::OnlyForCd, Syntax::Export)),
        ),
        (_, []) if program.value.head().contains("]=") => {
            let start = program.range.start;
            steps.push(computed(
                reader,
                text.slice(start..start + name_length(&text[start..])),
            ));
        }
        (_, [sign, ..]) if sign.head().starts_with('=') => {
            steps.extend(spaced(&program.value, &arguments));
        }
        _ => {
            let own = prefix.map(|(name, value)| Step::export(name, value, Syntax::Prefix));
            let line: Vec<&Value> = rest.iter().map(|word| &word.value).collect();
            if !matches!(&*program_name, "echo" | "printf") {
                for word in &line {
                    word.each_reference(&mut |name| {
                        reader.script.consumed.extend([name.to_owned()])
                    });
                }
            }
            run(reader, own.collect(), &line, steps);
            if program_name == "exec" && !arguments.is_empty() {
                steps.push(Step::Exit);
            }
        }
    }
}

/// A variable that is used anywhere may be on its way to the environment.
pub(super) fn note_references(reader: &mut Reader, written: &str) {
    for rest in written.split('$').skip(1) {
        let rest = rest.trim_start_matches('{');
        reader
            .script
            .passed_on
            .insert(rest[..name_length(rest)].to_owned());
    }
}

/// `NAME=value` or `NAME+=value`.
fn assignment(word: &Value) -> Option<(Text, Value)> {
    let (Some(Part::Literal(text)), length) = (word.0.first(), name_length(word.head())) else {
        return None;
    };
    if !text[length..].starts_with("+=") {
        return word.as_assignment();
    }
    let earlier = Value::variable(text[..length].to_owned(), None);
    Some((
        text.slice(0..length),
        earlier.followed_by(word.after(length + 2)),
    ))
}

fn has_option(arguments: &[&Value], letter: char) -> bool {
    arguments
        .iter()
        .map(|word| word.head())
        .any(|word| word.starts_with('-') && !word.starts_with("--") && word.contains(letter))
}

fn declare(reader: &mut Reader, arguments: &[&Value], exports: bool, steps: &mut Vec<Step>) {
    let is_integer = has_option(arguments, 'i');
    for (index, word) in arguments.iter().enumerate() {
        let rest = &arguments[index + 1..];
        let next = rest.first().map_or("", |next| next.head());
        let pair = assignment(word);
        // The words after a space are taken for more names.
        if let (Some((name, value)), Some(next)) = (&pair, rest.first())
            && let Some(cut) = cuts::at_space(name, value, next, Syntax::Export)
        {
            return steps.push(cut);
        }
        match pair {
            Some((name, _)) if is_integer && !exports => steps.push(computed(reader, name)),
            Some((name, value)) if exports => {
                reader.script.passed_on.insert(name.to_string());
                steps.push(Step::export(name, value, Syntax::Export));
            }
            Some((name, value)) => {
                steps.push(Step::set(
                    name,
                    value,
                    Destination::ShellVariable,
                    Syntax::Export,
                ));
            }
            None if next.starts_with('=') => return steps.extend(spaced(word, rest)),
            None if exports && word.as_text().is_none() => steps.push(Step::Include),
            None if exports => {
                reader.script.passed_on.insert(word.head().to_owned());
                reader.script.exported.insert(word.head().to_owned());
            }
            None => {}
        }
    }
}

/// A variable that gets a value which is not worked out.
fn computed(reader: &mut Reader, name: Text) -> Step {
    reader.script.passed_on.insert(name.to_string());
    Step::set(
        name,
        Value::unknown(),
        Destination::ShellVariable,
        Syntax::Export,
    )
}

/// The variables that the sums in `text` change, as in `n *= 2` or `++n`.
pub(super) fn arithmetic(reader: &mut Reader, text: &Text, steps: &mut Vec<Step>) {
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
            steps.push(computed(reader, text.slice(start..end)));
        }
    }
}

/// `NAME = value` or `NAME =value`.
fn spaced(name: &Value, rest: &[&Value]) -> Option<Step> {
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
fn set(reader: &mut Reader, arguments: &[&Value], steps: &mut Vec<Step>) {
    if has_option(arguments, 'a') || arguments.iter().any(|word| word.head() == "allexport") {
        reader.script.passed_on.insert(EVERY_VARIABLE.to_owned());
    }
    match arguments {
        [word] => steps
            .extend(word.as_assignment().map(|(name, value)| {
                Step::lost(name, value, Loss::Foreign("set"), Syntax::Export)
            })),
        [.., name, value] if has_option(arguments, 'x') => {
            let name = name.as_text().cloned();
            steps.extend(name.map(|name| Step::export(name, (*value).clone(), Syntax::Fish)));
        }
        _ => {}
    }
}

/// `${NAME:=value}`.
fn default(text: &Text, word: &Word) -> Option<Step> {
    let start = word.range.start + text[word.range.clone()].find("${")? + 2;
    let end = start + name_length(&text[start..]);
    let assigns = text[end..].trim_start_matches(':').starts_with('=');
    assigns.then(|| {
        let name = text.slice(start..end);
        Step::set(
            name,
            word.value.clone(),
            Destination::ShellVariable,
            Syntax::Export,
        )
    })
}

/// Files that set up a Python or a shell, and are not where people keep allocator settings.
fn is_activation(file: &Value) -> bool {
    let name = program_name(file);
    ["activate", "conda.sh", ".bashrc", "profile"]
        .iter()
        .any(|known| name.ends_with(known))
}

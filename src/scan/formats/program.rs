//! A command line that starts a program, in any shell: what it passes on, and whether it reads the settings.

use super::context::ReadContext;
use super::dialect::Dialect;
use super::word_splitting;
use crate::runtimes::is_known;
use crate::scan::script::{Loss, Scope, Step, ValueExpr, ValuePart, may_read};
use crate::scan::syntax::Syntax;
use crate::scan::text::MappedText;

/// These start no program that has an allocator.
const PROGRAMS_WITHOUT_ALLOCATOR: &[&str] = &[
    "",
    ":",
    "[",
    "basename",
    "cat",
    "cd",
    "chmod",
    "cls",
    "cp",
    "date",
    "dirname",
    "echo",
    "false",
    "grep",
    "hostname",
    "ln",
    "ls",
    "mkdir",
    "module",
    "mv",
    "nproc",
    "nvidia-smi",
    "pause",
    "popd",
    "printenv",
    "printf",
    "pushd",
    "pwd",
    "readlink",
    "realpath",
    "rm",
    "sed",
    "shift",
    "sleep",
    "tee",
    "test",
    "title",
    "touch",
    "true",
    "ulimit",
    "which",
    "write-host",
    "write-output",
    "set-location",
];
const LAUNCHERS: &[&str] = &[
    "accelerate",
    "deepspeed",
    "gunicorn",
    "horovodrun",
    "ipython",
    "jupyter",
    "mpiexec",
    "mpirun",
    "py",
    "pytest",
    "srun",
    "torchrun",
    "uvicorn",
    "vllm",
];
/// These run the command that follows their own arguments.
const WRAPPERS: &[&str] = &[
    "command",
    "env",
    "exec",
    "nice",
    "nohup",
    "sudo",
    "time",
    "cross-env",
];
const CONTAINERS: &[&str] = &["docker", "docker-compose", "podman", "nerdctl", "kubectl"];
const SHELLS: &[&str] = &["bash", "sh", "zsh"];

/// A command line, with the variables in `own` set for it alone.
pub(super) fn run(
    context: &mut ReadContext,
    mut own: Vec<Step>,
    line: &[&ValueExpr],
    steps: &mut Vec<Step>,
) {
    let names: Vec<String> = line.iter().map(|word| program_name(word)).collect();
    let first = names.first().map_or("", |name| name);
    if PROGRAMS_WITHOUT_ALLOCATOR.contains(&first)
        && line.first().is_none_or(|word| word.as_text().is_some())
    {
        return steps.extend((!own.is_empty()).then_some(Step::Unordered(own)));
    }
    let is_container = names
        .iter()
        .take(3)
        .any(|name| CONTAINERS.contains(&&**name));
    // To most other programs, `-e` means a pattern or a script.
    let runs_something = is_container
        || names
            .iter()
            .any(|name| ["run", "exec", "start"].contains(&&**name));
    // `NAME=value` is a setting after a wrapper, and a plain argument after any other program.
    let mut is_after_wrapper = false;
    let mut script = Vec::new();
    let mut previous = "";
    for (index, (word, name)) in line.iter().zip(&names).enumerate() {
        let head = word.head();
        let is_option_value = matches!(previous, "--env" | "-x" | "-env" | "--setenv")
            || previous == "-e" && runs_something;
        match word.as_assignment() {
            Some((name, value)) if is_after_wrapper => {
                own.push(Step::export(name, value, Syntax::Prefix))
            }
            Some((name, value)) if is_option_value => {
                own.push(Step::export(name, value, Syntax::Argument))
            }
            _ if is_option_value && is_container => {
                let name = word.as_text().cloned().unwrap_or_default();
                let outer = ValueExpr::variable(name.to_string(), None);
                own.push(Step::export(name, outer, Syntax::Argument));
            }
            _ if previous == "-u" && is_after_wrapper => own.push(Step::Unset(head.to_owned())),
            _ if head.starts_with("--env=") => {
                let pair = word.after("--env=".len()).as_assignment();
                own.extend(pair.map(|(name, value)| Step::export(name, value, Syntax::Argument)));
            }
            _ if head.starts_with("--env-file") => own.push(Step::Include),
            _ if head.starts_with('-') => own.extend(slurm_export(word)),
            _ if matches!(previous, "-c" | "-lc" | "-ec" | "-exc")
                && names[index.saturating_sub(4)..index]
                    .iter()
                    .any(|name| SHELLS.contains(&&**name)) =>
            {
                script = script_in(Dialect::Posix, context, word);
            }
            _ => {
                is_after_wrapper =
                    WRAPPERS.contains(&&**name) || name == "set" && previous == "vars";
            }
        }
        previous = head;
    }

    let has_own = own
        .iter()
        .any(|step| matches!(step, Step::Set(assignment) if is_known(&assignment.key)));
    let start = if is_launch(&names) || has_own {
        Step::Launch
    } else {
        Step::MayRead
    };
    if own.is_empty() && script.is_empty() && !is_container {
        return match start {
            Step::MayRead => may_read(steps),
            start => steps.push(start),
        };
    }
    own.push(if script.is_empty() {
        start
    } else {
        Step::Scope(Scope::Nested, script)
    });
    let scope = if is_container {
        Scope::Container
    } else {
        Scope::Nested
    };
    steps.push(Step::Scope(scope, own));
}

/// A command line that has no variables of its own.
pub(super) fn run_words(context: &mut ReadContext, words: &[ValueExpr]) -> Vec<Step> {
    let mut steps = Vec::new();
    run(context, Vec::new(), &Vec::from_iter(words), &mut steps);
    steps
}

/// Reads the script in `word`, such as the argument of `sh -c`, with a placeholder for each part that is not known.
pub(super) fn script_in(
    dialect: Dialect,
    context: &mut ReadContext,
    word: &ValueExpr,
) -> Vec<Step> {
    let mut text = MappedText::default();
    for part in &word.0 {
        match part {
            ValuePart::Literal(literal) => text.push_all(literal),
            _ => text.push_implied("${_}"),
        }
    }
    if !context.descend(&text, 0) {
        return Vec::new();
    }
    let steps = context.read_script(dialect, &text);
    context.ascend();
    steps
}

/// The last part of a path, in lower case and without `.exe`.
pub(super) fn program_name(word: &ValueExpr) -> String {
    let path = match word.0.last() {
        Some(ValuePart::Literal(text)) => text,
        Some(ValuePart::Variable(name, _)) => &**name,
        _ => "",
    };
    let name = path
        .rsplit(['/', '\\'])
        .next()
        .unwrap_or(path)
        .to_ascii_lowercase();
    name.strip_suffix(".exe").unwrap_or(&name).to_owned()
}

/// Whether a command line certainly starts a program that reads the settings, and does not just prepare one.
fn is_launch(names: &[String]) -> bool {
    let is_launcher = |name: &String| {
        name.starts_with("python") || name.ends_with(".py") || LAUNCHERS.contains(&&**name)
    };
    let prepares = |name: &String| {
        [
            "pip",
            "pip3",
            "venv",
            "install",
            "create",
            "--version",
            "-v",
            "-c",
            "config",
        ]
        .contains(&&**name)
    };
    let is_wrapped = names
        .first()
        .is_some_and(|name| WRAPPERS.contains(&&**name))
        || names.get(1).is_some_and(|name| name == "run");
    let candidates = if is_wrapped { names.len() } else { 1 };
    names.iter().take(candidates).any(is_launcher) && !names.iter().take(3).any(prepares)
}

/// The variables of `--export=ALL,NAME=value`. Slurm splits at every comma.
pub(super) fn slurm_export(word: &ValueExpr) -> Vec<Step> {
    let Some(list) = word.as_text().filter(|text| text.starts_with("--export=")) else {
        return Vec::new();
    };
    let mut start = "--export=".len();
    let items = list[start..].split(',').filter_map(|item| {
        start += item.len() + 1;
        let (name, value) =
            ValueExpr::literal(list.slice(start - item.len() - 1..start - 1)).as_assignment()?;
        let options = list[start.min(list.len())..]
            .split(',')
            .take_while(|next| word_splitting::is_option(next) && !next.contains('='));
        let lost: usize = options.map(|option| option.len() + 1).sum();
        if lost > 0 && !item.contains(['"', '\'']) {
            let whole = word_splitting::joined(value, &list.slice(start..start + lost - 1));
            let loss = Loss::Truncated(
                "Slurm splits `--export` at every comma, so it has to come from the environment",
            );
            return Some(Step::lost(name, whole, loss, Syntax::Export));
        }
        // Slurm's own quoting is not followed.
        let value = if item.contains(['"', '\'']) {
            ValueExpr::unknown()
        } else {
            value
        };
        Some(Step::export(name, value, Syntax::Argument))
    });
    items.collect()
}

//! What a file does to the environment, in terms that every format shares.

use std::collections::HashSet;
use std::ops::Range;

use super::syntax::Syntax;
use super::text::Text;

/// A file's steps, and what its reader learnt about it as a whole.
#[derive(Default)]
pub(super) struct Script {
    pub(super) steps: Vec<Step>,
    /// Shell variables that the file exports or uses somewhere.
    pub(super) passed_on: HashSet<String>,
    /// Those of them that it exports by name.
    pub(super) exported: HashSet<String>,
    /// Variables whose value the file itself puts to use.
    pub(super) consumed: HashSet<String>,
    /// A setting before this offset may be meant for a child process, so it is never too late.
    pub(super) last_child: usize,
}

pub(super) enum Step {
    Set(Box<Assignment>),
    Unset(String),
    /// A Python dictionary starts afresh.
    Clear(String),
    /// Variables that the file does not show may be set, as by `source` or `env_file`.
    Include,
    /// Code that is not followed may change the script's own variables.
    Forget,
    /// The exported values may be put to use, though not by the program that they are for.
    Glance,
    /// Something runs that may read the environment.
    MayRead,
    /// A program starts that surely reads it.
    Launch,
    /// A framework reads its settings, at this place.
    Reach(Stage, Range<usize>),
    /// At most one of these happens.
    Branch(Vec<Vec<Step>>),
    /// These happen at a time that is not known, or never.
    Function(Vec<Step>),
    /// These change nothing for the steps that follow.
    Scope(Scope, Vec<Step>),
    /// The order of these is not to be trusted, so each value is checked by itself.
    Loose(Vec<Step>),
    Exit,
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Scope {
    Nested,
    /// It inherits no variable.
    Container,
    /// A shell that people expect to last, and that does not.
    Throwaway(Shell),
}

#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub(super) enum Shell {
    Notebook,
    Python,
    DockerRun,
    PipelineStep,
}

/// A moment after which some variables are no longer read.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub(super) enum Stage {
    TorchImport,
    Cuda,
    Mps,
    Jax,
    TensorFlow,
}

pub(super) struct Assignment {
    /// The name as it is looked up, which is in capitals on Windows.
    pub(super) key: String,
    pub(super) name: Text,
    pub(super) value: Value,
    pub(super) destination: Destination,
    pub(super) syntax: Syntax,
}

#[derive(Clone, Eq, PartialEq)]
pub(super) enum Destination {
    Environment,
    /// The environment, if the name is exported somewhere else.
    ShellVariable,
    /// A variable of the language, which matters only where a value refers to it.
    Helper,
    /// A Python dictionary that is some process's environment.
    Mapping(String),
    Nowhere(Loss),
}

/// Why an assignment does not do what it looks like.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub(super) enum Loss {
    Spaces,
    /// White space that is not ASCII, which a shell takes for a part of a word.
    FalseSpace,
    NotExported,
    PlainVariable,
    /// This command belongs to another shell.
    Foreign(&'static str),
    OnlyForCd,
    /// Only the start of the value arrives, for this reason.
    Cut(&'static str),
    /// `ENV NAME = value`, where the sign is a part of the value.
    SignInValue,
    NotAString,
    Throwaway(Shell),
}

impl Step {
    pub(super) fn set(name: Text, value: Value, destination: Destination, syntax: Syntax) -> Self {
        let key = match (&destination, &syntax) {
            (Destination::Helper, _) => helper_key(&name),
            (_, Syntax::Batch | Syntax::PowerShell) => name.to_ascii_uppercase(),
            _ => name.to_string(),
        };
        Self::Set(Box::new(Assignment {
            key,
            name,
            value,
            destination,
            syntax,
        }))
    }

    pub(super) fn export(name: Text, value: Value, syntax: Syntax) -> Self {
        Self::set(name, value, Destination::Environment, syntax)
    }

    pub(super) fn lost(name: Text, value: Value, loss: Loss, syntax: Syntax) -> Self {
        Self::set(name, value, Destination::Nowhere(loss), syntax)
    }

    /// `source` or `eval`: code that may start the program, and set anything.
    pub(super) fn unseen_code() -> [Self; 3] {
        [Self::MayRead, Self::Include, Self::Forget]
    }

    pub(super) fn optional(steps: Vec<Self>) -> Self {
        Self::Branch(vec![steps])
    }

    /// The lists of steps directly inside this one.
    pub(super) fn blocks(&self) -> &[Vec<Self>] {
        match self {
            Self::Branch(arms) => arms,
            Self::Function(steps) | Self::Scope(_, steps) | Self::Loose(steps) => {
                std::slice::from_ref(steps)
            }
            _ => &[],
        }
    }
}

/// Calls `visit` with every step, however deep.
pub(super) fn each_step<'a>(steps: &'a [Step], visit: &mut impl FnMut(&'a Step)) {
    for step in steps {
        visit(step);
        for block in step.blocks() {
            each_step(block, visit);
        }
    }
}

/// Keeps a Python or PowerShell variable apart from the environment variable of the same name.
pub(super) fn helper_key(name: &str) -> String {
    format!("${name}")
}

/// A value as it is written: text, with gaps for what has to be looked up.
#[derive(Clone, Default)]
pub(super) struct Value(pub(super) Vec<Part>);

#[derive(Clone)]
pub(super) enum Part {
    Literal(Text),
    /// The variable's value if the file shows it, else the fallback.
    Variable(String, Option<Value>),
    Unknown,
}

impl Value {
    pub(super) fn literal(text: Text) -> Self {
        Self(vec![Part::Literal(text)])
    }

    pub(super) fn unknown() -> Self {
        Self(vec![Part::Unknown])
    }

    pub(super) fn variable(key: String, fallback: Option<Self>) -> Self {
        Self(vec![Part::Variable(key, fallback)])
    }

    pub(super) fn push_text(&mut self, text: &Text, range: Range<usize>) {
        match self.0.last_mut() {
            Some(Part::Literal(last)) => last.push(text, range),
            _ => self.0.push(Part::Literal(text.slice(range))),
        }
    }

    #[must_use]
    pub(super) fn followed_by(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    /// The text before the first gap.
    pub(super) fn head(&self) -> &str {
        match self.0.first() {
            Some(Part::Literal(text)) => text,
            _ => "",
        }
    }

    /// The text, if there is no gap.
    pub(super) fn as_text(&self) -> Option<&Text> {
        match &self.0[..] {
            [Part::Literal(text)] => Some(text),
            _ => None,
        }
    }

    /// Without the first `length` bytes of [`Self::head`].
    pub(super) fn after(&self, length: usize) -> Self {
        let mut rest = self.clone();
        if let Some(Part::Literal(text)) = rest.0.first_mut() {
            *text = text.after(length);
        }
        rest
    }

    /// The two halves of `NAME=value`.
    pub(super) fn as_assignment(&self) -> Option<(Text, Self)> {
        let Some(Part::Literal(text)) = self.0.first() else {
            return None;
        };
        let length = name_length(text);
        (length > 0 && text[length..].starts_with('='))
            .then(|| (text.slice(0..length), self.after(length + 1)))
    }

    /// Whether this is the value of `key` with its last option carried on, and no new one begun.
    pub(super) fn continues(&self, key: &str) -> bool {
        let mut parts = self
            .0
            .iter()
            .filter(|part| !matches!(part, Part::Literal(text) if text.is_empty()));
        matches!(parts.next(), Some(Part::Variable(first, _)) if first == key)
            && parts
                .next()
                .is_some_and(|next| !matches!(next, Part::Literal(text) if text.starts_with(',')))
    }

    /// Calls `visit` with each variable that the value refers to.
    pub(super) fn each_reference<'a>(&'a self, visit: &mut impl FnMut(&'a str)) {
        for part in &self.0 {
            if let Part::Variable(key, fallback) = part {
                visit(key);
                if let Some(fallback) = fallback {
                    fallback.each_reference(visit);
                }
            }
        }
    }
}

pub(super) fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// How many bytes at the start of `text` can be a variable's name.
pub(super) fn name_length(text: &str) -> usize {
    text.find(|c| !is_name_character(c)).unwrap_or(text.len())
}

/// Whether `text` has the shape of an allocator setting, and so is neither prose nor a secret.
pub(super) fn looks_like_setting(text: &str) -> bool {
    const WORDS: [&str; 9] = [
        "true", "false", "yes", "no", "on", "off", "default", "platform", "native",
    ];
    let text = text.trim_matches(['"', '\'', ' ']);
    let (key, rest) = text.split_at(name_length(text));
    let is_key = (key.contains('_') || key == "backend")
        && key.bytes().all(|byte| !byte.is_ascii_uppercase())
        && key.bytes().filter(u8::is_ascii_digit).count() <= 1;
    let is_number = text.len() <= 6
        && text.contains(|c: char| c.is_ascii_digit())
        && text
            .chars()
            .all(|c| c.is_ascii_digit() || ".,%-GMB".contains(c));
    is_number
        || is_key && (rest.starts_with([':', '=']) || rest.is_empty() && key.starts_with("cuda_"))
        || WORDS.iter().any(|word| word.eq_ignore_ascii_case(text))
}

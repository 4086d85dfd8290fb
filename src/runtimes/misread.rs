//! Compares what a runtime does with a value with what the user meant by it.

use super::reader::Reader;
use super::row::{Reading, Row};
use crate::diagnostic::text::{listed, quoted, trimmed_range};
use crate::diagnostic::{Code, Diagnostic, Severity};
use crate::settings::flag::{Kind, Origin, Value};

/// What the user meant by a value, by our own strict reading of it.
struct Intent {
    value: Option<Value>,
    /// A few words on what is wrong with the text, unless our own flags would take it.
    problem: Option<String>,
    code: Code,
}

impl Intent {
    fn new(row: &Row, text: &str) -> Self {
        let (mut value, problem, code) = match row.flag().read(text) {
            Ok(value) => (Some(value), None, Code::InvalidValue),
            Err(fault) => (fault.meant, Some(fault.reason), fault.code),
        };
        if let Some((_, right)) = row
            .wrong_names
            .iter()
            .find(|(wrong, _)| wrong.eq_ignore_ascii_case(text))
        {
            value = row.flag().parse(right).ok();
        }
        if problem.is_none() && value.as_ref().is_some_and(|value| !row.allows(value)) {
            return Self {
                value: None,
                problem: Some("not an allowed value".to_owned()),
                code: Code::OutOfRange,
            };
        }
        Self {
            value,
            problem,
            code,
        }
    }

    fn label(&self, row: &Row, text: &str) -> String {
        if trimmed_range(text).is_empty() {
            return "has no value".to_owned();
        }
        match (&self.problem, row.reader) {
            _ if self.value == Some(Value::Null) => {
                "does not mean \"unset\" or \"no limit\"".to_owned()
            }
            (_, Reader::OnUnless([])) => "any value turns it on".to_owned(),
            (None, _) if text.trim() != text => "the white space is a part of the value".to_owned(),
            (_, Reader::OnUnless(off)) => format!("only {} turns it off", listed(off, "or")),
            (Some(problem), _) => problem.clone(),
            (None, Reader::Strtol) => "a leading 0 means octal".to_owned(),
            (None, Reader::PythonSwitch | Reader::StoiSwitch) => "not a whole number".to_owned(),
            (None, Reader::Words(_)) => "only those two spellings are read".to_owned(),
            (None, _) => "not a spelling that is read".to_owned(),
        }
    }
}

/// The value that the fix for `text` writes, if there is one.
pub(super) fn intended(row: &Row, text: &str) -> Option<Value> {
    (Intent::new(row, text).value).filter(|value| row.spell(value).is_some())
}

/// The diagnostic for a value that is not read as it was meant, or only by luck.
pub(super) fn diagnose(row: &Row, origin: &Origin, reading: &Reading) -> Option<Diagnostic> {
    let text = origin.value.text();
    let intent = Intent::new(row, text);
    let (name, found) = (origin.name(), shown_text(text));
    let refusal = || format!("{name} must be {}, but is {found}", row.expected());
    let diagnostic = match reading {
        Reading::Blank => return None,
        Reading::Fails(how) => Diagnostic::error(intent.code, format!("{how}: {}", refusal())),
        Reading::Ignores => {
            let kept = match row.flag().default() {
                Value::Null => "it is ignored".to_owned(),
                Value::Bool(_) => format!(
                    "it is ignored and stays {}",
                    shown(row, row.flag().default())
                ),
                default => format!("it is ignored and stays at {}", shown(row, default)),
            };
            Diagnostic::warning(intent.code, format!("{}, so {kept}", refusal()))
        }
        Reading::Takes { value, is_whole } => {
            let mut diagnostic = misreading(row, &name, &intent, value, *is_whole, refusal)?;
            if row.is_harmless {
                diagnostic.severity = diagnostic.severity.min(Severity::Warning);
            }
            diagnostic
        }
    };
    let diagnostic = diagnostic.at(origin.token(), intent.label(row, text));
    Some(advise(row, origin, diagnostic, intent.value))
}

/// What is wrong with the runtime taking `value`, if anything is.
fn misreading(
    row: &Row,
    name: &str,
    intent: &Intent,
    value: &Value,
    is_whole: bool,
    refusal: impl Fn() -> String,
) -> Option<Diagnostic> {
    let read_as = format!("{name} is read as {}", shown(row, value));
    if intent.value.as_ref() == Some(value) {
        let is_luck = !is_whole && intent.problem.is_some();
        return is_luck
            .then(|| Diagnostic::warning(Code::Misread, format!("{read_as}, but only by luck")));
    }
    let is_zero_or_on = value.as_float() == Some(0.0) || *value == Value::Bool(true);
    let effect = row
        .effect
        .filter(|_| is_zero_or_on)
        .map(|effect| format!(", which {effect}"));
    if is_whole && !row.allows(value) {
        let effect = effect.as_deref().unwrap_or(", and is used unchecked");
        return Some(Diagnostic::error(Code::OutOfRange, refusal() + effect));
    }
    // A spelling of the runtime's own, such as octal, may well be deliberate.
    let is_in_doubt = is_whole || intent.value.is_none() && *row.flag().kind() == Kind::Bool;
    let severity = if is_in_doubt {
        Severity::Warning
    } else {
        Severity::Error
    };
    Some(Diagnostic::new(
        severity,
        Code::Misread,
        read_as + &effect.unwrap_or_default(),
    ))
}

fn advise(
    row: &Row,
    origin: &Origin,
    mut diagnostic: Diagnostic,
    meant: Option<Value>,
) -> Diagnostic {
    if let Some(legend) = row.flag().bit_legend() {
        diagnostic = diagnostic.with_note(format!("the bits are {legend}"));
    }
    let text = meant.as_ref().and_then(|meant| row.spell(meant));
    match (&text, meant.as_ref()) {
        (Some(text), _) => origin.suggest_text(diagnostic, "write", text),
        (None, Some(meant)) if meant == row.flag().default() => origin.suggest_removal(
            diagnostic,
            "what you meant is the default, and no value stands for it: ",
        ),
        (None, _) => origin.suggest_removal(
            diagnostic.with_note(row.flag().summary()),
            &format!("write {}, or ", row.expected()),
        ),
    }
}

fn shown_text(text: &str) -> String {
    if text.is_empty() {
        "empty".to_owned()
    } else {
        quoted(text)
    }
}

/// A value inside a sentence, such as "on" or "512 MiB".
pub(super) fn shown(row: &Row, value: &Value) -> String {
    match (value, row.flag().unit()) {
        (Value::Bool(true), _) => "on".to_owned(),
        (Value::Bool(false), _) => "off".to_owned(),
        (Value::Null, _) => "unset".to_owned(),
        (Value::Integer(_), Some(unit)) => format!("{value} {unit}"),
        (Value::Integer(_) | Value::Float(_), _) => {
            value.to_string().trim_end_matches(".0").to_owned()
        }
        _ => quoted(&row.flag().print(value)),
    }
}

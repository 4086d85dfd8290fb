//! Sets what a runtime does with a value against what the user meant by it.

use std::sync::Arc;

use super::reader::Reader;
use super::table::{Reading, Row};
use crate::diagnostic::text::{listed, quoted, shell_word, trimmed_range};
use crate::diagnostic::{Code, Diagnostic, Fix, Location, Severity, SourceText};
use crate::settings::flag::{Kind, Origin, Setting, Spelling, Value};
use crate::settings::source::own_line;

/// A setting as the user wrote it: a variable, a pair of a conf string, or a setting of our own.
#[derive(Clone, Debug)]
pub(super) struct Written {
    pub(super) key: Location,
    pub(super) value: Location,
    pub(super) removal: Fix,
    /// Set if it is written in a source of our own, which the runtime does not read.
    pub(super) setting: Option<Setting>,
}

impl Written {
    pub(super) fn variable(variable: &Arc<SourceText>) -> Self {
        Self {
            key: variable.head(),
            value: variable.body(),
            removal: Fix::remove(&variable.whole()),
            setting: None,
        }
    }

    /// `None` for a default.
    pub(super) fn setting(setting: &Setting) -> Option<Self> {
        let Origin {
            key,
            value,
            spelling,
            ..
        } = setting.origin.clone()?;
        let pair = key.through(&value);
        let whole = if spelling == Spelling::Toml {
            own_line(&pair)
        } else {
            Some(pair)
        };
        Some(Self {
            key,
            value,
            removal: whole.as_ref().map(Fix::remove).unwrap_or_default(),
            setting: Some(setting.clone()),
        })
    }

    fn is_variable(&self) -> bool {
        self.setting.is_none() && self.key.span.start == 0
    }

    pub(super) fn name(&self) -> String {
        quoted(self.key.text())
    }

    /// What to underline for the value: itself, or the key if there is nothing to see.
    pub(super) fn token(&self) -> &Location {
        if self.value.text().is_empty() {
            &self.key
        } else {
            &self.value
        }
    }

    /// Helps with "`lead` `key:text`", and the edit that writes it.
    pub(super) fn suggest(&self, finding: Diagnostic, lead: &str, text: &str) -> Diagnostic {
        if let Some(Setting {
            flag,
            origin: Some(origin),
            ..
        }) = &self.setting
            && let Ok(value) = flag.parse(text)
        {
            return origin.suggest(finding, lead, flag, &value);
        }
        let corrected = if self.is_variable() {
            format!("{}={}", self.key.text(), shell_word(text))
        } else {
            format!("{}:{text}", self.key.text())
        };
        finding.with_fix(
            format!("{lead} {}", quoted(&corrected)),
            Fix::replace(&self.value, text),
        )
    }

    /// Helps with "`lead`remove it", and the edit that does so.
    pub(super) fn suggest_removal(&self, finding: Diagnostic, lead: &str) -> Diagnostic {
        let verb = if self.is_variable() {
            "unset"
        } else {
            "remove"
        };
        let help = format!("{lead}{verb} it");
        if self.removal.edits.is_empty() {
            finding.with_help(help)
        } else {
            finding.with_fix(help, self.removal.clone())
        }
    }
}

/// A value that is not read as it was meant, or only by luck.
pub(super) struct Flaw {
    pub(super) finding: Diagnostic,
    /// The value that the finding's fix writes.
    pub(super) meant: Option<Value>,
}

/// What the user meant by a value, by our own strict reading of it.
struct Intent {
    value: Option<Value>,
    /// A few words on what is wrong with the text, unless our own flags would take it.
    slip: Option<String>,
    code: Code,
}

impl Intent {
    fn new(row: &Row, text: &str) -> Self {
        let (mut value, slip, code) = match row.flag().read(text) {
            Ok(value) => (Some(value), None, Code::InvalidValue),
            Err(fault) => (fault.meant, Some(fault.reason), fault.code),
        };
        if let Some((_, right)) = row
            .mix_ups
            .iter()
            .find(|(wrong, _)| wrong.eq_ignore_ascii_case(text))
        {
            value = row.flag().parse(right).ok();
        }
        if slip.is_none() && value.as_ref().is_some_and(|value| !row.allows(value)) {
            return Self {
                value: None,
                slip: Some("not an allowed value".to_owned()),
                code: Code::OutOfRange,
            };
        }
        Self { value, slip, code }
    }

    fn label(&self, row: &Row, text: &str) -> String {
        if trimmed_range(text).is_empty() {
            return "has no value".to_owned();
        }
        match (&self.slip, row.reader) {
            _ if self.value == Some(Value::Null) => {
                "does not mean \"unset\" or \"no limit\"".to_owned()
            }
            (_, Reader::OnUnless([])) => "any value turns it on".to_owned(),
            (None, _) if text.trim() != text => "the white space is a part of the value".to_owned(),
            (_, Reader::OnUnless(off)) => format!("only {} turns it off", listed(off, "or")),
            (Some(slip), _) => slip.clone(),
            (None, Reader::Strtol) => "a leading 0 means octal".to_owned(),
            (None, Reader::PythonSwitch) => "not a whole number".to_owned(),
            (None, Reader::Words(_)) => "only those two spellings are read".to_owned(),
            (None, _) => "not a spelling that is read".to_owned(),
        }
    }
}

/// The flaw in `written`, to which the runtime responds with `reading`.
pub(super) fn judge(row: &Row, written: &Written, reading: &Reading) -> Option<Flaw> {
    let text = written.value.text();
    let intent = Intent::new(row, text);
    let (name, found) = (written.name(), shown_text(text));
    let refusal = || format!("{name} must be {}, but is {found}", row.expected());
    let finding = match reading {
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
            let mut finding = misreading(row, &name, &intent, value, *is_whole, refusal)?;
            if row.is_harmless {
                finding.severity = finding.severity.min(Severity::Warning);
            }
            finding
        }
    };
    let finding = finding.at(written.token(), intent.label(row, text));
    Some(advise(row, written, finding, intent.value))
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
        let is_luck = !is_whole && intent.slip.is_some();
        return is_luck
            .then(|| Diagnostic::warning(Code::Misread, format!("{read_as}, but only by luck")));
    }
    let is_zero_or_on = value.as_float() == Some(0.0) || *value == Value::Bool(true);
    let effect = row
        .misreading_means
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

fn advise(row: &Row, written: &Written, mut finding: Diagnostic, meant: Option<Value>) -> Flaw {
    if let Some(legend) = row.flag().bit_legend() {
        finding = finding.with_note(format!("the bits are {legend}"));
    }
    let text = meant.as_ref().and_then(|meant| row.spell(meant));
    let finding = match (&text, meant.as_ref()) {
        (Some(text), _) => written.suggest(finding, "write", text),
        (None, Some(meant)) if meant == row.flag().default() => written.suggest_removal(
            finding,
            "what you meant is the default, and no value stands for it: ",
        ),
        (None, _) => written.suggest_removal(
            finding.with_note(row.flag().summary()),
            &format!("write {}, or ", row.expected()),
        ),
    };
    Flaw {
        finding,
        meant: text.and(meant),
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

//! A diagnostic as JSON. The doc comments here are the descriptions in the report schemas.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};

use super::{Diagnostic, Fix, Label, Location, Severity};

/// One diagnostic.
#[derive(Serialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
struct JsonDiagnostic<'a> {
    severity: Severity,
    /// The kind of diagnostic. A code keeps its name and meaning in every release.
    code: &'static str,
    /// The runtime that the diagnostic is about.
    target: &'a str,
    message: &'a str,
    help: Option<&'a str>,
    #[serde(flatten)]
    place: JsonPlace<'a>,
    /// Other places that have a part in the diagnostic.
    related: Vec<JsonPlace<'a>>,
    notes: &'a [String],
    /// The help as changes that a program can apply.
    fix: Option<JsonFix<'a>>,
}

/// A place in the input. Every field is null for a diagnostic about a default.
#[derive(Serialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "cli", schemars(rename = "Place"))]
struct JsonPlace<'a> {
    /// A path, a variable's name, or `--set`.
    source: Option<&'a str>,
    /// From 1.
    line: Option<usize>,
    /// In characters, from 1. In a variable it counts from the start of the value.
    column: Option<usize>,
    /// The text that is underlined.
    text: Option<&'a str>,
    /// The words under it.
    label: Option<&'a str>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "cli", schemars(rename = "Correction"))]
struct JsonFix<'a> {
    /// Replacements in files and arguments. They do not overlap.
    edits: Vec<JsonEdit<'a>>,
    /// Variables to set, or to unset where the value is null.
    env: BTreeMap<String, Option<String>>,
    /// True if `check --fix` applies it, and absent otherwise.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    safe: bool,
}

#[derive(Serialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "cli", schemars(rename = "Replacement"))]
struct JsonEdit<'a> {
    source: &'a str,
    line: usize,
    column: usize,
    /// The text that starts there and is replaced. Empty for an insertion.
    text: &'a str,
    replacement: &'a str,
}

impl<'a> JsonPlace<'a> {
    fn new(label: Option<&'a Label>) -> Self {
        let location = label.map(|label| &label.location);
        Self {
            source: location.map(Location::source),
            line: location.map(Location::line),
            column: location.map(Location::column),
            text: location.map(Location::text),
            label: label.map(|label| label.text.as_str()),
        }
    }
}

impl<'a> JsonFix<'a> {
    fn new(fix: &'a Fix, safe: bool) -> Self {
        let edits = fix.edits().map(|edit| JsonEdit {
            source: edit.location.source(),
            line: edit.location.line(),
            column: edit.location.column(),
            text: edit.location.text(),
            replacement: &edit.replacement,
        });
        Self {
            edits: edits.collect(),
            env: fix.variables(),
            safe,
        }
    }
}

impl Serialize for Diagnostic {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        JsonDiagnostic {
            severity: self.severity,
            code: self.code.name(),
            target: &self.target,
            message: &self.message,
            help: self.help(),
            place: JsonPlace::new(self.primary.as_ref()),
            related: self
                .related
                .iter()
                .map(|label| JsonPlace::new(Some(label)))
                .collect(),
            notes: &self.notes,
            fix: self.fix().map(|fix| JsonFix::new(fix, self.is_fix_safe)),
        }
        .serialize(serializer)
    }
}

#[cfg(feature = "cli")]
impl schemars::JsonSchema for Diagnostic {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Diagnostic".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        JsonDiagnostic::json_schema(generator)
    }
}

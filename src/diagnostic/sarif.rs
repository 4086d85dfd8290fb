//! Diagnostics as a SARIF 2.1.0 log, which code scanning services and editors read.

use std::fmt::Write;
use std::path::Path;

use serde_json::{Value, json};

use super::{Code, Diagnostic, Edit, Location};

/// `is_complete` is false if the command could not check all that it was given.
pub(crate) fn log(diagnostics: &[Diagnostic], is_complete: bool) -> Value {
    let is_used = |code: &&Code| {
        diagnostics
            .iter()
            .any(|diagnostic| diagnostic.code == **code)
    };
    let codes: Vec<Code> = Code::ALL.iter().filter(is_used).copied().collect();
    let rule = |code: &Code| {
        let description = json!({ "text": code.description() });
        json!({ "id": code.name(), "shortDescription": description, "fullDescription": description, "help": description })
    };
    let (placed, unplaced): (Vec<_>, Vec<_>) =
        diagnostics.iter().partition(|it| it.location().is_some());
    // Code scanning refuses a result that has no location.
    let notification = |it: &Diagnostic| json!({ "level": it.severity, "message": message(it), "descriptor": { "id": it.code.name() } });
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": {
                "name": env!("CARGO_PKG_NAME"),
                "version": env!("CARGO_PKG_VERSION"),
                "rules": codes.iter().map(rule).collect::<Value>(),
            }},
            "columnKind": "unicodeCodePoints",
            "invocations": [{
                "executionSuccessful": is_complete,
                "toolExecutionNotifications": unplaced.into_iter().map(notification).collect::<Value>(),
            }],
            "results": placed.into_iter().map(|it| result(it, &codes)).collect::<Value>(),
        }],
    })
}

fn result(diagnostic: &Diagnostic, codes: &[Code]) -> Value {
    let related = diagnostic.related.iter().enumerate().map(|(id, label)| {
        let mut related = location(&label.location);
        related["id"] = id.into();
        related["message"] = plain_text(&label.text);
        related
    });
    let mut result = json!({
        "ruleId": diagnostic.code.name(),
        "ruleIndex": codes.iter().position(|&code| code == diagnostic.code),
        "level": diagnostic.severity,
        "message": message(diagnostic),
        "locations": diagnostic.location().map(location).into_iter().collect::<Value>(),
        "relatedLocations": related.collect::<Value>(),
        "properties": { "target": diagnostic.target },
    });
    let edits: Vec<&Edit> = diagnostic.fix.iter().flat_map(|fix| fix.edits()).collect();
    if let Some(first) = edits.first() {
        let replacement = |edit: &&Edit| json!({ "deletedRegion": region(&edit.location), "insertedContent": { "text": edit.replacement } });
        result["fixes"] = json!([{
            "description": plain_text(diagnostic.help().unwrap_or_default()),
            "artifactChanges": [{
                "artifactLocation": { "uri": uri(first.location.source()) },
                "replacements": edits.iter().map(replacement).collect::<Value>(),
            }],
        }]);
    }
    result
}

fn message(diagnostic: &Diagnostic) -> Value {
    let mut lines = vec![diagnostic.message.clone()];
    lines.extend(diagnostic.notes.iter().map(|note| format!("note: {note}")));
    lines.extend(diagnostic.help().map(|help| format!("help: {help}")));
    plain_text(&lines.join("\n"))
}

/// SARIF takes `[text](target)` in a message for a link, so a user's text must not form one.
fn plain_text(text: &str) -> Value {
    json!({ "text": text.replace("](", "] (") })
}

fn location(at: &Location) -> Value {
    if at.source.is_variable {
        return json!({ "logicalLocations": [{ "name": at.source(), "kind": "variable" }] });
    }
    json!({ "physicalLocation": { "artifactLocation": { "uri": uri(at.source()) }, "region": region(at) } })
}

fn region(at: &Location) -> Value {
    let end = at.source.at(at.span.end..at.span.end);
    json!({ "startLine": at.line(), "startColumn": at.column(), "endLine": end.line(), "endColumn": end.column() })
}

/// A relative path stays relative, so that a service can find it in the repository.
fn uri(path: &str) -> String {
    let is_absolute = Path::new(path).is_absolute();
    let path = path.replace(std::path::MAIN_SEPARATOR, "/");
    let mut uri = String::from(if is_absolute { "file:///" } else { "" });
    for byte in path.trim_start_matches('/').bytes() {
        if byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) || is_absolute && byte == b':' {
            uri.push(byte.into());
        } else {
            // Writing to a string cannot fail.
            let _ = write!(uri, "%{byte:02X}");
        }
    }
    uri
}

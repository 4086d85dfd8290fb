//! A diagnostic as a workflow command of GitHub Actions, which shows it beside the line in a pull request.

use std::fmt::Write;

use crate::diagnostic::text::printable;
use crate::diagnostic::{Diagnostic, Severity};

pub(crate) fn annotation(diagnostic: &Diagnostic) -> String {
    let level = match diagnostic.severity() {
        Severity::Error => "error",
        Severity::Warning => "warning",
        Severity::Note => "notice",
    };
    let mut command = format!("::{level} ");
    let mut lines = vec![diagnostic.message().to_owned()];
    match diagnostic.location() {
        Some(at) if at.source.is_variable => lines.push(format!("in {}", at.source())),
        Some(at) => {
            let (line, column) = (at.line(), at.column());
            let width = at.text().lines().next().unwrap_or_default().chars().count();
            let end = column + width.saturating_sub(1);
            // Writing to a string cannot fail.
            let _ = write!(
                command,
                "file={},line={line},col={column},endColumn={end},",
                property(at.source())
            );
        }
        None => {}
    }
    lines.extend(
        diagnostic
            .related
            .iter()
            .map(|label| format!("{}: {}", label.location, label.text)),
    );
    lines.extend(
        diagnostic
            .notes()
            .iter()
            .map(|note| format!("note: {note}")),
    );
    lines.extend(diagnostic.help().map(|help| format!("help: {help}")));
    let lines: Vec<String> = lines.iter().map(|line| data(line)).collect();
    let title = property(&format!("{} ({})", diagnostic.code(), diagnostic.target()));
    format!("{command}title={title}::{}", lines.join("%0A"))
}

/// With no line break left in it, text cannot start a command of its own.
fn data(text: &str) -> String {
    printable(text).replace('%', "%25")
}

fn property(text: &str) -> String {
    data(text).replace(':', "%3A").replace(',', "%2C")
}

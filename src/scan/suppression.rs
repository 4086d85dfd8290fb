//! `# allocconf: allow(CODE, ...)`, at the end of a line or on a line of its own above it.

use super::kind::FileKind;
use super::relocate::FileDiagnostic;
use crate::diagnostic::{Code, Location};

const MARK: &str = "allocconf:";
/// How far from a diagnostic a comment is looked for, so that one endless line does not cost its length each time.
const MAX_DISTANCE: usize = 1024;

/// The comment may go with the underlined text, or with the name of its variable.
pub(super) fn is_suppressed(found: &FileDiagnostic, kind: FileKind) -> bool {
    let code = found.diagnostic.code;
    found.diagnostic.location().is_some_and(|at| {
        let name = found
            .subjects
            .first()
            .map(|name| at.source.at(name.clone()));
        is_suppressed_at(at, code, kind)
            || name.is_some_and(|name| is_suppressed_at(&name, code, kind))
    })
}

pub(super) fn is_suppressed_at(at: &Location, code: Code, kind: FileKind) -> bool {
    let start = at.span.start;
    let around = at
        .source
        .at(start.saturating_sub(MAX_DISTANCE)..start + MAX_DISTANCE);
    if !around.text().contains(MARK) {
        return false;
    }
    let (before, after) = around.text().split_at(start - around.span.start);
    // A notebook's lines are JSON strings, with or without line breaks between them.
    let lines_of = |text: &str| match kind {
        FileKind::Notebook => text.replace("\\n\",\n", "\n").replace("\\n", "\n"),
        _ => text.to_owned(),
    };
    let (before, after) = (lines_of(before), lines_of(after));
    let above = before.rsplit('\n').nth(1).filter(|line| is_comment(line));
    after
        .lines()
        .take(1)
        .chain(above)
        .any(|line| allows(line, code))
}

fn is_comment(line: &str) -> bool {
    let line = line
        .trim_start_matches([' ', '\t', '"', ',', '@'])
        .to_ascii_lowercase();
    ["#", "::", "rem "]
        .iter()
        .any(|opener| line.starts_with(opener))
}

fn allows(line: &str, code: Code) -> bool {
    let codes = line
        .split_once(MARK)
        .and_then(|(_, rest)| rest.trim_start().strip_prefix("allow(")?.split_once(')'));
    codes.is_some_and(|(codes, _)| codes.split(',').any(|name| name.trim() == code.name()))
}

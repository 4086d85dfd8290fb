//! The findings for one file.

use std::collections::HashSet;
use std::sync::Arc;

use super::formats::{DEEPEST_NESTING, Obstacle, read};
use super::groups::Checker;
use super::kind::Kind;
use super::redact::Redactor;
use super::{Checked, Scan, allow, flow, mistakes};
use crate::diagnostic::text::quoted;
use crate::diagnostic::{Code, Diagnostic, Diagnostics, SourceText};
use crate::runtimes::Survey;
use crate::settings::source::Sources;

pub(super) fn check(scan: Scan<'_>, kind: Kind, file: &Arc<SourceText>) -> Checked {
    let (script, obstacle) = read(kind, &file.text);
    let verdict = flow::follow(&script);
    let mut findings = Vec::new();
    for (setting, mistake) in &verdict.mistakes {
        findings.extend(mistakes::finding(scan, file, setting, mistake));
    }
    let mut checker = Checker::new(scan, file, &script);
    for group in &verdict.groups {
        findings.extend(checker.findings(group));
    }

    // A name that the file reads back is its own, unless it is plainly a misspelling.
    findings.retain(|finding| {
        let diagnostic = &finding.diagnostic;
        diagnostic.code != Code::UnknownVariable
            || diagnostic.fix.is_some()
            || diagnostic
                .location()
                .is_none_or(|at| !script.consumed.contains(at.text()))
    });

    let mut seen = HashSet::new();
    let mut redactor = Redactor::default();
    findings.retain(|finding| {
        let place = finding.diagnostic.location().map(|at| at.span.clone());
        let is_reported = !scan.allowed.contains(&finding.diagnostic.code)
            && seen.insert((finding.diagnostic.code, place))
            && !allow::is_silenced(finding, kind);
        if is_reported {
            redactor.admit(finding);
        }
        is_reported
    });
    redactor.apply(file);
    let mut findings: Diagnostics = findings
        .into_iter()
        .map(|finding| finding.diagnostic)
        .collect();
    findings.tidy();
    if verdict.is_cut_short && !scan.allowed.contains(&Code::PastLimit) {
        let message = format!(
            "{} has too many branches or variables to follow, so some values are checked only one by one",
            quoted(&file.name)
        );
        findings.push(Diagnostic::note(Code::PastLimit, message).at(&file.at(0..0), ""));
    }
    Checked {
        findings,
        has_settings: !verdict.groups.is_empty() || !verdict.mistakes.is_empty(),
        obstacle: obstacle.map(|obstacle| describe(&obstacle, file)),
    }
}

pub(super) fn check_config(scan: Scan<'_>, file: &SourceText) -> Checked {
    let sources = Sources::new().toml_text(&file.name, &*file.text);
    if let Some(failure) = sources.failures().first() {
        return Checked::blocked(failure.clone());
    }
    let is_reported = |finding: &Diagnostic| {
        !scan.allowed.contains(&finding.code)
            && finding
                .location()
                .is_some_and(|at| !allow::is_silenced_at(at, finding.code, Kind::Config))
    };
    Checked {
        findings: Survey::of_file(scan.target, &sources, scan.device)
            .diagnostics
            .into_iter()
            .filter(is_reported)
            .collect(),
        has_settings: true,
        obstacle: None,
    }
}

fn describe(obstacle: &Obstacle, file: &Arc<SourceText>) -> Diagnostic {
    let name = quoted(&file.name);
    match obstacle {
        Obstacle::TooDeep(place) => {
            let message = format!(
                "{name} nests more deeply than the limit of {DEEPEST_NESTING}, so not all of it is checked"
            );
            Diagnostic::error(Code::PastLimit, message).at(&file.at(place.clone()), "too deep")
        }
        Obstacle::TooCostly(place) => {
            let message =
                format!("{name} takes too much work to parse, so not all of it is checked");
            Diagnostic::error(Code::PastLimit, message)
                .at(&file.at(place.clone()), "reading stopped here")
        }
        Obstacle::Template(place) => {
            let message = format!(
                "{name} is a template that is not YAML until it is filled in, so not all of it is checked"
            );
            Diagnostic::note(Code::UnreadableFile, message)
                .at(&file.at(place.clone()), "reading stopped here")
        }
        Obstacle::Malformed(format, place, cause) => {
            let message = format!("{name} is not valid {format}, so not all of it is checked");
            Diagnostic::error(Code::UnreadableFile, message).at(&file.at(place.clone()), cause)
        }
    }
}

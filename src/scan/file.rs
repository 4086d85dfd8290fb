//! The diagnostics for one file.

use std::collections::HashSet;
use std::sync::Arc;

use super::env_sets::EnvSetChecker;
use super::file_report::FileReport;
use super::formats::{ReadError, read};
use super::kind::FileKind;
use super::options::ScanOptions;
use super::redact::Redactor;
use super::{flow, mistakes, suppression};
use crate::diagnostic::text::quoted;
use crate::diagnostic::{Code, Diagnostic, Diagnostics, SourceText};
use crate::runtimes::check_config_file;
use crate::settings::MAX_NESTING;
use crate::settings::source::Sources;

pub(super) fn check(
    options: ScanOptions<'_>,
    kind: FileKind,
    file: &Arc<SourceText>,
) -> FileReport {
    let readers = &options.projects.readers_for(file.name.as_ref(), &[], false);
    let options = ScanOptions { readers, ..options };
    let (script, read_error) = read(kind, &file.text);
    let flow_result = flow::follow(&script);
    let mut diagnostics = Vec::new();
    for (setting, mistake) in &flow_result.mistakes {
        diagnostics.extend(mistakes::diagnostic(options, file, setting, mistake));
    }
    let mut checker = EnvSetChecker::new(options, file, &script);
    for env_set in &flow_result.env_sets {
        diagnostics.extend(checker.diagnostics(env_set));
    }

    // A name that the file reads back is its own, unless it is clearly a misspelling.
    diagnostics.retain(|found| {
        let diagnostic = &found.diagnostic;
        diagnostic.code != Code::UnknownVariable
            || diagnostic.fix.is_some()
            || diagnostic
                .location()
                .is_none_or(|at| !script.read_by_file.contains(at.text()))
    });

    let mut seen = HashSet::new();
    let mut redactor = Redactor::default();
    diagnostics.retain(|found| {
        let place = found.diagnostic.location().map(|at| at.span.clone());
        let is_reported = !options.allowed.contains(&found.diagnostic.code)
            && seen.insert((found.diagnostic.code, place))
            && !suppression::is_suppressed(found, kind);
        if is_reported {
            redactor.allow_showing(found);
        }
        is_reported
    });
    redactor.apply(file);
    let mut diagnostics: Diagnostics = diagnostics
        .into_iter()
        .map(|found| found.diagnostic)
        .collect();
    diagnostics.tidy();
    if flow_result.hit_limit && !options.allowed.contains(&Code::PastLimit) {
        let message = format!(
            "{} has too many branches or variables to follow, so some values are checked only one by one",
            quoted(&file.name)
        );
        diagnostics.push(Diagnostic::note(Code::PastLimit, message).at(&file.at(0..0), ""));
    }
    FileReport {
        diagnostics,
        has_settings: !flow_result.env_sets.is_empty() || !flow_result.mistakes.is_empty(),
        read_error: read_error.map(|read_error| describe(&read_error, file)),
    }
}

pub(super) fn check_config(options: ScanOptions<'_>, file: &SourceText) -> FileReport {
    let sources = Sources::new().toml_text(&file.name, &*file.text);
    if let Some(failure) = sources.failures().first() {
        return FileReport::failed(failure.clone());
    }
    let is_reported = |diagnostic: &Diagnostic| {
        !options.allowed.contains(&diagnostic.code)
            && diagnostic.location().is_some_and(|at| {
                !suppression::is_suppressed_at(at, diagnostic.code, FileKind::Config)
            })
    };
    FileReport {
        diagnostics: check_config_file(
            &sources,
            &options.projects.readers_for(file.name.as_ref(), &[], false),
            options.device,
        )
        .into_iter()
        .filter(is_reported)
        .collect(),
        has_settings: true,
        read_error: None,
    }
}

fn describe(read_error: &ReadError, file: &Arc<SourceText>) -> Diagnostic {
    let name = quoted(&file.name);
    match read_error {
        ReadError::TooDeep(place) => {
            let message = format!(
                "{name} nests more deeply than the limit of {MAX_NESTING}, so not all of it is checked"
            );
            Diagnostic::error(Code::PastLimit, message).at(&file.at(place.clone()), "too deep")
        }
        ReadError::TooCostly(place) => {
            let message =
                format!("{name} takes too much work to parse, so not all of it is checked");
            Diagnostic::error(Code::PastLimit, message)
                .at(&file.at(place.clone()), "reading stopped here")
        }
        ReadError::Template(place) => {
            let message = format!(
                "{name} is a template that is not YAML until it is filled in, so not all of it is checked"
            );
            Diagnostic::note(Code::UnreadableFile, message)
                .at(&file.at(place.clone()), "reading stopped here")
        }
        ReadError::Malformed(format, place, cause) => {
            let message = format!("{name} is not valid {format}, so not all of it is checked");
            Diagnostic::error(Code::UnreadableFile, message).at(&file.at(place.clone()), cause)
        }
    }
}

//! `allocconf check PATH...`.
#![cfg(feature = "scan")]

mod autofix;
mod data;
mod fallback;
mod fixes;
mod hostile;
mod output;
mod paths;
mod python;
mod python_idioms;
mod secrets;
mod shell;
mod shell_idioms;
#[path = "../support/mod.rs"]
mod support;
mod values;
mod windows;

use serde_json::Value;
use support::binary::{Run, Sandbox};

/// Short names for the variables in the tests' files.
fn expand_names(text: &str) -> String {
    text.replace("CONF", "PYTORCH_CUDA_ALLOC_CONF")
        .replace("GENERIC", "PYTORCH_ALLOC_CONF")
        .replace("HIGH", "PYTORCH_MPS_HIGH_WATERMARK_RATIO")
        .replace("LOW", "PYTORCH_MPS_LOW_WATERMARK_RATIO")
        .replace("PREALLOC", "XLA_PYTHON_CLIENT_PREALLOCATE")
        .replace("SHARE", "XLA_CLIENT_MEM_FRACTION")
        .replace("MARKED", "max_split_size_mb‸=128")
        .replace("BAD", "max_split_size_mb=128")
        .replace("GOOD", "max_split_size_mb:128")
}

fn check(name: &str, text: &str, options: &[&str]) -> Run {
    let arguments = [&["check", name, "--allow", "deprecated-variable"], options].concat();
    Sandbox::new().file(name, text).run(&arguments)
}

/// The errors and warnings.
fn diagnostics(name: &str, text: &str) -> Vec<Value> {
    let report = check(name, text, &["--format", "json"]).json();
    let all = report["diagnostics"].as_array().unwrap();
    all.iter()
        .filter(|diagnostic| diagnostic["severity"] != "note")
        .cloned()
        .collect()
}

/// The offset of a place in a report. The text there must be what the report says.
fn offset(text: &str, place: &Value) -> usize {
    let number = |field: &str| place[field].as_u64().unwrap() as usize - 1;
    let line: usize = text
        .split_inclusive('\n')
        .take(number("line"))
        .map(str::len)
        .sum();
    let at = line
        + text[line..]
            .chars()
            .take(number("column"))
            .map(char::len_utf8)
            .sum::<usize>();
    assert!(
        text[at..].starts_with(place["text"].as_str().unwrap()),
        "{place} in {text}"
    );
    at
}

/// Each case is a file with `‸` where each diagnostic starts, and those diagnostics' codes.
///
/// Every fix on offer must also clear its diagnostic, and bring no new one.
#[track_caller]
fn assert_cases(name: &str, cases: &[(&str, &str)]) {
    let mut faults = Vec::new();
    for (marked, codes) in cases {
        let marked = expand_names(marked);
        let text = marked.replace('‸', "");
        let found = diagnostics(name, &text);
        let mut remarked = text.clone();
        found
            .iter()
            .rev()
            .for_each(|diagnostic| remarked.insert(offset(&text, diagnostic), '‸'));
        let found_codes: Vec<&str> = found
            .iter()
            .map(|diagnostic| diagnostic["code"].as_str().unwrap())
            .collect();
        if remarked != marked || found_codes.join(" ") != *codes {
            faults.push(format!(
                "wanted [{codes}] in\n{marked}\nfound {found_codes:?} in\n{remarked}"
            ));
        }
        for edits in found
            .iter()
            .filter_map(|diagnostic| diagnostic["fix"]["edits"].as_array())
        {
            let mut edits: Vec<_> = edits
                .iter()
                .map(|edit| (offset(&text, edit), edit))
                .collect();
            edits.sort_by_key(|(at, _)| std::cmp::Reverse(*at));
            let mut fixed = text.clone();
            for (at, edit) in edits {
                let end = at + edit["text"].as_str().unwrap().len();
                fixed.replace_range(at..end, edit["replacement"].as_str().unwrap());
            }
            if diagnostics(name, &fixed).len() >= found.len() {
                faults.push(format!("the fix does not help:\n{fixed}"));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}

#[test]
fn the_field_cases_pass() {
    let mut cases = support::cases::load("field");
    cases.retain(|case| case.file.is_some());
    cases.extend(
        ["field-2", "projects"]
            .into_iter()
            .flat_map(support::cases::load),
    );
    support::cases::assert_all_pass(&cases);
}

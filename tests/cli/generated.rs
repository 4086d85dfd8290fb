//! The committed files that follow from the code. `SNAPSHOTS=overwrite cargo test` rewrites them.

use std::collections::BTreeSet;
use std::fmt::Write;

use allocconf::Code;

use crate::support::binary::Sandbox;
use crate::support::{assert_generated, project_file};

const NOTICE: &str = "<!-- Generated from the code by `SNAPSHOTS=overwrite cargo test`. -->";

/// What `allocconf schema` can describe, from its own usage error.
fn subjects() -> Vec<String> {
    let usage = Sandbox::new().run(&["schema", "?"]).stderr;
    let list = usage
        .split_once("possible values: ")
        .unwrap()
        .1
        .split_once(']')
        .unwrap()
        .0;
    list.split(',')
        .map(|subject| subject.trim().to_owned())
        .collect()
}

#[test]
fn schemas_are_current() {
    let mut names = BTreeSet::new();
    for subject in subjects() {
        let name = format!("{subject}.schema.json");
        assert_generated(
            &format!("schemas/{name}"),
            &Sandbox::new().run(&["schema", &subject]).stdout,
        );
        names.insert(name);
    }
    let committed = std::fs::read_dir(project_file("schemas"))
        .unwrap()
        .map(|file| file.unwrap().file_name().into_string().unwrap());
    assert_eq!(committed.collect::<BTreeSet<_>>(), names);
}

#[test]
fn reports_match_their_schemas() {
    let sandbox = Sandbox::new()
        .file(
            "allocconf.toml",
            "[mps]\nlow_watermark_ratio = 0.9\nhazard_traking = true\n[runtime.other]",
        )
        .file("valid.toml", "mps.high_watermark_ratio = 2")
        .file("trace.csv", "op,id,bytes\nalloc,0,4096\nfree,0,\n")
        .env("PYTORCH_MPS_LOW_WATERMARK_RATIO", "1.8");
    for arguments in [
        &["check"][..],
        &["show"],
        &["flags"],
        &["export"],
        &["replay", "trace.csv", "--config", "valid.toml"],
    ] {
        let schema =
            jsonschema::validator_for(&sandbox.run(&["schema", arguments[0]]).json()).unwrap();
        let report = sandbox
            .run(&[arguments, &["--format", "json"]].concat())
            .json();
        assert_eq!(
            schema.validate(&report).map_err(|error| error.to_string()),
            Ok(()),
            "{arguments:?}"
        );
        assert!(!schema.is_valid(&serde_json::json!({})), "{arguments:?}");
    }
}

#[test]
fn the_settings_reference_is_current() {
    let reference = Sandbox::new().run(&["flags", "--markdown"]).stdout;
    let introduction = "Every shipped setting, as `allocconf flags` prints it. [Configuration](configuration.md) says where to write them.";
    assert_generated(
        "docs/settings.md",
        &format!("{NOTICE}\n\n# Settings\n\n{introduction}\n\n{reference}"),
    );
}

#[test]
fn the_list_of_codes_is_current() {
    let mut page = format!(
        "{NOTICE}\n\n# Diagnostic codes\n\nA code keeps its name and its meaning in every release.\n\n| Code | Meaning |\n|---|---|\n"
    );
    for code in Code::ALL {
        writeln!(page, "| `{code}` | {} |", code.description()).unwrap();
    }
    assert_generated("docs/diagnostics.md", &page);
}

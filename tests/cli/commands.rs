//! `check`, `show` and `flags` for a program that embeds the library.

use serde_json::json;

use crate::support::binary::Sandbox;
use crate::support::{cases, project_file};

const MPS_CONF: &str = "PYTORCH_MPS_ALLOC_CONF";

#[test]
fn conf_string_cases() {
    cases::assert_all_pass(&cases::load("conf-string"));
}

#[test]
fn layer_cases() {
    cases::assert_all_pass(&cases::load("layers"));
}

fn has_row(output: &str, cells: &str) -> bool {
    output
        .lines()
        .any(|line| line.split_whitespace().eq(cells.split(' ')))
}

#[test]
fn a_clean_check_says_what_it_got() {
    let sandbox = Sandbox::new()
        .file("allocconf.toml", "[mps]\nhigh_watermark_ratio = 1.2\n")
        .env(MPS_CONF, "high_watermark_ratio:0.75");
    let run = sandbox.run(&["check", "--device", "mac-64gb"]);
    for row in [
        "mps.high_watermark_ratio 0.75 PYTORCH_MPS_ALLOC_CONF:1:22, over 1.2 from allocconf.toml:2:24",
        "mps.low_watermark_ratio 0.75 default, following another setting",
        "high watermark (the cap) 36.00 GiB 56% of RAM",
    ] {
        assert!(has_row(&run.stdout, row), "{}", run.stdout);
    }
    assert!(
        run.stdout.contains("simulated 64 GB Mac")
            && !run.stdout.contains("debug_verbosity")
            && !run.stdout.contains("note[")
    );
    assert_eq!((run.status, run.stderr.as_str()), (0, ""));
}

#[test]
fn the_default_cap_draws_a_note_that_never_fails_a_check() {
    let run = Sandbox::new().run(&["check", "--strict", "--device", "mac-16gb"]);
    assert!(
        run.stdout
            .contains("the default cap of 18.13 GiB is above the device's 16.00 GiB of RAM"),
        "{}",
        run.stdout
    );
    assert_eq!(run.status, 0);
}

#[test]
fn the_example_config_is_clean_with_every_line_switched_on() {
    let example = std::fs::read_to_string(project_file("examples/allocconf.toml")).unwrap();
    let is_setting = |line: &&str| line.starts_with('[') || line.split(' ').nth(1) == Some("=");
    let switched_on: Vec<&str> = example
        .lines()
        .map(|line| line.strip_prefix("# ").filter(is_setting).unwrap_or(line))
        .collect();
    assert!(switched_on.contains(&"max_split_size_mb = 512"));
    for text in [&example, &switched_on.join("\n")] {
        let run = Sandbox::new()
            .file("allocconf.toml", text)
            .run(&["check", "--strict"]);
        assert_eq!(run.status, 0, "{}", run.stdout);
    }
}

#[test]
fn the_exit_status_tells_findings_from_unusable_input() {
    let warned = Sandbox::new().env(MPS_CONF, "high_watermark_ratio:0");
    for (arguments, status) in [
        (&["check"][..], 0),
        (&["check", "--strict"], 1),
        (&["check", "--set", "mps.debug_verbosity=32"], 1),
        (&["show", "--set", "mps.debug_verbosity=32"], 1),
        (&["check", "--config", "missing.toml"], 2),
        (&["check", "--device", "sim:lots"], 2),
        (&["check", "--target", "nobody"], 2),
        (&["flags", "nothing"], 2),
        (&[], 2),
    ] {
        let run = warned.run(arguments);
        assert_eq!(
            (run.status, run.stderr.is_empty()),
            (status, status < 2),
            "{arguments:?}: {run:?}"
        );
    }
}

#[test]
fn the_file_is_the_option_then_the_variable_then_the_one_here() {
    let file = |sandbox: Sandbox, (name, value): (&str, u8)| {
        sandbox.file(name, format!("mps.debug_verbosity = {value}"))
    };
    let sandbox = [
        ("allocconf.toml", 1),
        ("named.toml", 2),
        ("option.toml", 3),
        ("below/other", 4),
    ]
    .into_iter()
    .fold(Sandbox::new(), file);
    let shown = |json: serde_json::Value| json["settings"]["mps.debug_verbosity"]["value"].clone();
    assert_eq!(shown(sandbox.run(&["show", "--format", "json"]).json()), 1);

    let below = sandbox
        .command(&["show", "--format", "json"])
        .current_dir(sandbox.path().join("below"))
        .output()
        .unwrap();
    assert_eq!(shown(serde_json::from_slice(&below.stdout).unwrap()), 0);

    let sandbox = sandbox.env("ALLOCCONF_CONFIG", "named.toml");
    assert_eq!(shown(sandbox.run(&["show", "--format", "json"]).json()), 2);
    assert_eq!(
        shown(
            sandbox
                .run(&["show", "--format", "json", "--config", "option.toml"])
                .json()
        ),
        3
    );
    assert_eq!(
        sandbox
            .env("ALLOCCONF_CONFIG", "missing.toml")
            .run(&["show"])
            .status,
        2
    );
}

#[test]
fn a_finding_as_json_has_its_places_and_its_fix() {
    let sandbox = Sandbox::new()
        .file("allocconf.toml", "[mps]\nlow_watermark_ratio = 0.9\n")
        .env(MPS_CONF, "high_watermark_ratio:0.5");
    let expected = json!([{
        "severity": "error",
        "code": "conflict",
        "target": "allocconf",
        "message": "`low_watermark_ratio` is 0.9, which is above `high_watermark_ratio` of 0.5",
        "help": "raise the high watermark, or lower this one: `low_watermark_ratio = 0.5`",
        "source": "allocconf.toml", "line": 2, "column": 23, "text": "0.9", "label": "above the high watermark",
        "related": [{"source": MPS_CONF, "line": 1, "column": 22, "text": "0.5", "label": "the high watermark is set here"}],
        "notes": [],
        "fix": {"edits": [{"source": "allocconf.toml", "line": 2, "column": 23, "text": "0.9", "replacement": "0.5"}], "env": {}},
    }]);
    assert_eq!(
        sandbox.run(&["check", "--format", "json"]).json()["diagnostics"],
        expected
    );
}

#[test]
fn flags_finds_a_setting_by_any_of_its_names() {
    let sandbox = Sandbox::new();
    for name in [
        "mps.low_watermark_ratio",
        "low_watermark_ratio",
        "PYTORCH_MPS_LOW_WATERMARK_RATIO",
    ] {
        let run = sandbox.run(&["flags", name]);
        assert!(
            run.stdout.starts_with("mps.low_watermark_ratio\n")
                && has_row(&run.stdout, "Takes: a number from 0 to 2")
        );
        assert!(!run.stdout.contains("mps.high"));
    }
    assert!(
        sandbox
            .run(&["flags", "verbosity"])
            .stderr
            .contains("did you mean `mps.debug_verbosity`?")
    );
}

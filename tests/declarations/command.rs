//! `--declarations`.

use crate::support::binary::{Run, Sandbox};
use crate::support::cases;

const ENGINE: &str = include_str!("../../examples/engine.flags.toml");
const HEAP: &str = "format = 1\nshipped = []\n[[group]]\ntable = 'runtime.engine.heap'\nrenames = 'mps'\nconf_variable = 'ENGINE_ALLOC_CONF'";

fn sandbox() -> Sandbox {
    Sandbox::new()
        .file("engine.toml", ENGINE)
        .file("heap.toml", HEAP)
}

fn run(sandbox: &Sandbox, command: &str, rest: &[&str]) -> Run {
    sandbox.run(&[&[command, "--declarations", "engine.toml"], rest].concat())
}

#[test]
fn the_cases_pass() {
    cases::assert_all_pass(&cases::load("declarations"));
}

#[test]
fn flags_and_schema_describe_the_declared_flags() {
    let flags = run(&sandbox(), "flags", &["ENGINE_THREADS", "--format", "json"]).json();
    assert_eq!(flags["flags"][0]["takes"], "a whole number from 1 to 64");
    let schema = run(&sandbox(), "schema", &[]).json();
    let is_valid =
        |engine| jsonschema::is_valid(&schema, &serde_json::json!({"runtime": {"engine": engine}}));
    assert!(is_valid(
        serde_json::json!({"workers": 2, "batch_sizes": [4]})
    ));
    assert!(!is_valid(serde_json::json!({"wokers": 2})));
}

#[test]
fn export_and_run_hand_over_the_declared_flags() {
    let config = "[runtime.engine]\nbatch_sizes = [2, 4]\nprecision = 'fp16'";
    let sandbox = sandbox()
        .file("allocconf.toml", config)
        .env("ENGINE_THREADS", "6");
    let export = run(&sandbox, "export", &["--shell", "sh"]);
    for line in [
        "ENGINE_PRECISION=fp16",
        "ENGINE_CONF='workers:6,batch_sizes:[2,4]'",
        "unset ENGINE_THREADS",
    ] {
        assert!(export.stdout.contains(line), "{export:?}");
    }
    if cfg!(unix) {
        let child = run(
            &sandbox,
            "run",
            &["--", "/bin/sh", "-c", "echo $ENGINE_CONF"],
        );
        assert_eq!(child.stdout, "workers:6,batch_sizes:[2,4]\n");
    }
}

#[test]
fn the_scanner_finds_declared_and_misspelt_variables_in_a_folder() {
    let sandbox = sandbox()
        .file(
            "a.py",
            "import os\nos.environ['ENGINE_CONF'] = 'workers:0'\n",
        )
        .file("b.sh", "export ENGINE_PRECISON=fp16\n")
        .file("c.sh", "export ENGINE_THREADS=4\n")
        .file("d/allocconf.toml", "[runtime.engine]\nwokers = 'banana'\n")
        .file(
            "e.sh",
            "export ENGINE_CONF=workers:2 ENGINE_NAME=x OMP_NUM_THREADS=4\n",
        );
    let report = run(&sandbox, "check", &[".", "--format", "json"]).json();
    let codes = report["diagnostics"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| &it["code"]);
    let wanted = [
        "out-of-range",
        "unknown-variable",
        "deprecated-variable",
        "unknown-key",
    ];
    assert!(codes.eq(&wanted), "{report:#}");
}

#[test]
fn the_scanner_suggests_a_declared_key_of_one_word() {
    let sandbox = sandbox().file("a.sh", "ENGINE_CONF=wokers=3 ./engine\n");
    let check = run(&sandbox, "check", &["a.sh"]);
    assert!(check.stdout.contains("did you mean `workers"), "{check:?}");
}

#[test]
fn the_scanner_lets_a_declared_string_hold_any_words() {
    let name = "[[group.flag]]\nkey = 'name'\ndoc = 'N.'\ntype = 'string'\ndefault = ''\nvariable = 'ENGINE_NAME'";
    for (assignment, status) in [
        ("ENGINE_NAME='my little server'", 0),
        ("ENGINE_NAME=a#b", 0),
        ("ENGINE_CONF='name:my sérver,workers:2'", 0),
        ("ENGINE_CONF='name:my server,workers:0'", 1),
        ("ENGINE_CONF='workers:2 HF_TOKEN=hf_secret'", 1),
    ] {
        let sandbox = (Sandbox::new().file("engine.toml", format!("{ENGINE}{name}")))
            .file("a.sh", format!("export {assignment}\n"));
        let check = run(&sandbox, "check", &["a.sh"]);
        assert!(
            check.status == status && !check.stdout.contains("hf_secret"),
            "{check:?}"
        );
    }
}

#[test]
fn a_renamed_allocator_gives_the_limits() {
    let sandbox = sandbox()
        .env("ENGINE_ALLOC_CONF", "high_watermark_ratio:0.5")
        .env("TF_CPU_BFC_MEM_LIMIT_IN_MB", "4G");
    let rest = [
        "--declarations",
        "heap.toml",
        "--device",
        "sim:1GiB",
        "--format",
        "json",
    ];
    let show = run(&sandbox, "show", &rest);
    assert_eq!(show.status, 0, "{show:?}");
    assert_eq!(
        show.json()["derived"]["high_watermark_limit_bytes"],
        1 << 29
    );
    assert!(!show.stdout.contains("\"mps."));
}

#[test]
fn a_bad_or_missing_file_stops_the_command() {
    let sandbox = Sandbox::new().file("engine.toml", ENGINE.replace("min = 1", "mni = 1"));
    let check = run(&sandbox, "check", &["--format", "json"]);
    assert_eq!(
        (check.status, &check.json()["diagnostics"][0]["line"]),
        (2, &15.into())
    );
    let missing = run(&Sandbox::new(), "run", &["--", "true"]);
    assert!(missing.status == 125 && missing.stderr.contains("no such file"));
}

//! `allocconf run`.

use std::os::unix::process::ExitStatusExt;

use crate::support::binary::{Run, Sandbox};
use crate::{diagnostics, setup};

fn sh(sandbox: &Sandbox, options: &[&str], script: &str) -> Run {
    sandbox.run(&[&["run"], options, &["--", "/bin/sh", "-c", script]].concat())
}

#[test]
fn the_command_gets_the_variables_and_keeps_its_output_and_status() {
    let sandbox = setup(
        "mps.max_split_size_mb = 64",
        &[
            ("PYTORCH_MPS_ALLOC_CONF", "high_watermark_ratio:0.5"),
            ("OTHER", "kept"),
        ],
    );
    let script =
        "echo $PYTORCH_MPS_LOW_WATERMARK_RATIO ${PYTORCH_MPS_ALLOC_CONF-unset} $OTHER; exit 7";
    let run = sh(&sandbox, &["--target", "pytorch-mps"], script);
    assert_eq!((run.status, &*run.stdout), (7, "0.4 unset kept\n"));
    assert!(run.stderr.starts_with("warning[cannot-express]"), "{run:?}");
}

#[test]
fn without_a_target_no_other_runtime_loses_anything_unawares() {
    let high = "PYTORCH_MPS_HIGH_WATERMARK_RATIO";
    let sandbox = setup(
        "[pytorch_cuda]\nexpandable_segments = true",
        &[(high, "0.8")],
    );
    let script = format!("echo ${{{high}-unset}}");
    let run = sh(&sandbox, &[], &script);
    assert_eq!(run.stdout, "0.8\n");
    for target in ["pytorch-cuda", "pytorch-mps"] {
        assert!(
            run.stderr.contains(&format!("needs `--target {target}`")),
            "{run:?}"
        );
    }
    let run = sh(&sandbox, &["--target=allocconf"], &script);
    assert_eq!((&*run.stdout, &*run.stderr), ("unset\n", ""));
}

#[test]
fn it_has_no_json_to_give() {
    let run = sh(&Sandbox::new(), &["--format=json"], "echo started");
    assert!(
        run.status == 125 && !run.stdout.contains("started"),
        "{run:?}"
    );
}

#[test]
fn it_becomes_the_command() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(&["run", "/bin/sh", "-c", "echo $$ --help; kill -TERM $$"]);
    let child = command
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let id = child.id();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.stdout, format!("{id} --help\n").as_bytes());
    assert_eq!(output.status.signal(), Some(15));
}

#[test]
fn its_own_failures_are_125_to_127() {
    let sandbox = setup("jax.memory_fraction = 75", &[]);
    for options in [
        ["--target", "jax"],
        ["--target", "nope"],
        ["--config", "missing.toml"],
    ] {
        let run = sh(&sandbox, &options, "echo started");
        assert_eq!((run.status, &*run.stdout), (125, ""), "{run:?}");
    }
    assert_eq!(sandbox.run(&["run", "--", "./allocconf.toml"]).status, 126);
    assert_eq!(sandbox.run(&["run", "--", "./missing"]).status, 127);
}

#[test]
fn settings_with_no_variable_arrive_through_the_file() {
    let sandbox =
        setup("cpu.numa = true", &[("ALLOCCONF_CONFIG", "other.toml")]).file("other.toml", "");
    let script = format!(
        "cd / && '{}' show --format json",
        env!("CARGO_BIN_EXE_allocconf")
    );
    let run = sh(
        &sandbox,
        &[
            "--target=allocconf",
            "--config",
            "allocconf.toml",
            "--set",
            "mps.high_watermark_ratio=1",
        ],
        &script,
    );
    assert_eq!(run.stderr, "");
    assert_eq!(run.json()["settings"]["cpu.numa"]["value"], true);
    assert_eq!(
        run.json()["settings"]["mps.high_watermark_ratio"]["value"],
        1.0
    );
    assert_eq!(diagnostics(&run.json()), [""; 0]);

    let run = sh(&sandbox, &["--set", "cpu.numa=true"], "");
    assert!(
        run.status == 0 && run.stderr.contains("cannot express `cpu.numa`"),
        "{run:?}"
    );
}

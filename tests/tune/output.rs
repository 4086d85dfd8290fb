//! What is printed and written, and what is refused.

use serde_json::Value;

use crate::support::binary::Sandbox;
use crate::{MIB, TARGETS, heaps, holding, random_trace, report, reserved, tune};

#[test]
fn the_number_of_threads_changes_nothing() {
    for target in TARGETS {
        let [one, many] = ["1", "7"].map(|threads| {
            let sandbox = Sandbox::new().file("trace.csv", random_trace(3));
            tune(
                &sandbox.env("RAYON_NUM_THREADS", threads),
                target,
                &["--limit=3GiB"],
            )
        });
        assert_eq!(
            (one.status, &one.stdout, &*one.stderr),
            (0, &many.stdout, "")
        );
        assert_eq!(one.stdout.contains("predictions"), target == "pytorch-mps");
    }
}

#[test]
fn each_row_of_the_trade_off_can_be_picked() {
    let sandbox = Sandbox::new().file("trace.csv", random_trace(5));
    let schema = jsonschema::validator_for(&sandbox.run(&["schema", "tune"]).json()).unwrap();
    for target in TARGETS {
        let (_, found) = report(&sandbox, target, &[]);
        assert!(schema.is_valid(&found));
        let rows = found["trade_off"].as_array().unwrap();
        assert!(rows.len() > 1 && rows.iter().filter(|row| row["chosen"] == true).count() == 1);
        assert!(rows.is_sorted_by(|a, b| reserved(a) < reserved(b) && heaps(a) >= heaps(b)));
        for (number, row) in (1..).zip(rows) {
            let (_, picked) = report(&sandbox, target, &[&format!("--pick={number}")]);
            let figures = |of: &Value| (reserved(of), heaps(of), of["buffers_created"].clone());
            assert_eq!(
                (&picked["env"], figures(&picked["after"])),
                (&row["env"], figures(row))
            );
        }
        let run = tune(&sandbox, target, &["--pick=0"]);
        assert!(run.status == 2 && run.stderr.contains("there is no row 0"));
    }
}

#[test]
fn the_lines_are_in_the_shell_asked_for() {
    let sandbox = holding(&[20 * MIB]);
    for (shell, start) in [("sh", "\nexport PYTORCH_"), ("fish", "\nset -gx PYTORCH_")] {
        assert!(
            tune(&sandbox, "pytorch-mps", &["--shell", shell])
                .stdout
                .contains(start)
        );
    }
}

#[test]
fn the_plot_has_before_and_after_and_never_overwrites_the_trace() {
    let sandbox = holding(&[20 * MIB]);
    assert_eq!(tune(&sandbox, "pytorch-mps", &["--plot=out.svg"]).status, 0);
    let svg = std::fs::read_to_string(sandbox.path().join("out.svg")).unwrap();
    assert!(svg.contains("Before") && svg.contains("After"));
    assert_eq!(
        tune(&sandbox, "pytorch-mps", &["--plot=trace.csv"]).status,
        2
    );
}

#[cfg(unix)]
#[test]
fn an_interrupted_run_leaves_no_temporary_file() {
    use std::io::Write;
    use std::process::Stdio;
    for options in [["tune", "--plot=out.svg"], ["replay", "--events=out.csv"]] {
        let sandbox = Sandbox::new();
        let mut command = sandbox.command(&[options[0], "-", options[1]]);
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        // More than a pipe holds, so the command is at work once this is written.
        let rows = "op,id,bytes\n".to_owned() + &"alloc,0,1\nfree,0,\n".repeat(30_000);
        (child.stdin.as_mut().unwrap().write_all(rows.as_bytes())).unwrap();
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!(std::fs::read_dir(sandbox.path()).unwrap().count(), 0);
    }
}

#[test]
fn a_failure_is_one_json_object_too() {
    let sandbox = holding(&[1]);
    for (line, code) in [
        ("tune missing.csv", "unreadable-file"),
        ("replay missing.csv", "unreadable-file"),
        ("tune trace.csv --config missing.toml", "unreadable-file"),
        ("tune trace.csv --target jax", "command-failed"),
        ("tune trace.csv --plot no/such.svg", "command-failed"),
        ("tune trace.csv --limit lots", "command-failed"),
    ] {
        let run = sandbox.run(&Vec::from_iter(line.split(' ').chain(["--format", "json"])));
        let finding = &run.json()["diagnostics"][0];
        assert!(run.status == 2 && finding["code"] == code, "{run:?}");
        assert!(
            run.stderr.contains(finding["message"].as_str().unwrap()),
            "{run:?}"
        );
    }
}

#[test]
fn the_default_target_is_said_not_to_be_stock_pytorch() {
    let sandbox = Sandbox::new().file("trace.csv", random_trace(5));
    let note = "for PyTorch, pass `--target pytorch-mps`";
    assert!(sandbox.run(&["tune", "trace.csv"]).stdout.contains(note));
    assert!(!tune(&sandbox, "allocconf", &[]).stdout.contains(note));
}

#[test]
fn the_low_watermark_is_the_highest_that_gives_the_result() {
    // Any mark under the 2 GiB that come first keeps the second request from opening 1 GiB.
    let sandbox = holding(&[2048 * MIB, 400 * MIB + 1]);
    let arguments = [
        "--device=sim:10GiB",
        "--set=pytorch_mps.mps_large_alloc_threshold_mb=0",
    ];
    let (_, found) = report(&sandbox, "pytorch-mps", &arguments);
    let low = serde_json::json!({"mps.low_watermark_ratio": 0.2});
    assert_eq!(found["trade_off"][0]["settings"], low);
    assert!(
        tune(&sandbox, "pytorch-mps", &arguments)
            .stdout
            .contains("commits GPU work more often")
    );
}

#[test]
fn a_real_device_can_be_tuned_for_more_than_it_has() {
    let arguments = ["--device=host", "--set=mps.high_watermark_ratio=0"];
    let (status, found) = report(&holding(&[512 * MIB; 200]), "allocconf", &arguments);
    assert!(status == 0 && reserved(&found["after"]) >= 200 * 512 * MIB);
}

#[test]
fn what_cannot_be_tuned_is_refused_with_the_reason() {
    let sandbox = holding(&[1]);
    for (target, argument, reason) in [
        ("jax", "--color=never", "no model of its allocator"),
        (
            "pytorch-mps@1.13",
            "--color=never",
            "the models start at PyTorch 2.0",
        ),
        ("allocconf", "--limit=lots", "not a size"),
    ] {
        let run = tune(&sandbox, target, &[argument]);
        assert!(run.status == 2 && run.stderr.contains(reason), "{run:?}");
    }
    let run = tune(
        &Sandbox::new().file("trace.csv", "op,id,bytes\nfree,1,\n"),
        "allocconf",
        &[],
    );
    assert!(run.status == 2 && run.stderr.contains("line 2"), "{run:?}");
    let wrong = sandbox.env("PYTORCH_MPS_HIGH_WATERMARK_RATIO", "3");
    for target in TARGETS {
        let (status, found) = report(&wrong, target, &[]);
        assert!(
            status == 1 && found["env"].is_null() && found["diagnostics"][0]["severity"] == "error"
        );
    }
}

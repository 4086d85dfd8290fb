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
fn the_plot_has_before_and_after_and_spares_the_trace() {
    let sandbox = holding(&[20 * MIB]);
    assert_eq!(tune(&sandbox, "pytorch-mps", &["--plot=out.svg"]).status, 0);
    let svg = std::fs::read_to_string(sandbox.path().join("out.svg")).unwrap();
    assert!(svg.contains("Before") && svg.contains("After"));
    assert_eq!(
        tune(&sandbox, "pytorch-mps", &["--plot=trace.csv"]).status,
        2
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
            "pytorch-mps@2.6",
            "--color=never",
            "the model is of PyTorch 2.16",
        ),
        (
            "pytorch-mps",
            "--set=mps.low_watermark_ratio=1",
            "reads only variables",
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

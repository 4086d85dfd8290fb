//! Tuning PyTorch's CUDA allocator.

use serde_json::{Value, json};

use crate::support::binary::Sandbox;
use crate::support::project_file;
use crate::support::traces::{csv_trace, cuda_snapshot, pickled};
use crate::{MIB, RECORDED, pasted, random_trace, report, reserved, tune};

const CONF: &str = "PYTORCH_CUDA_ALLOC_CONF";
const GPU: &str = "--device=cuda:8GiB";

/// Each request is a little larger than the last, so none fits the segment that the last one left.
fn growing() -> Sandbox {
    let words = "260 -1 270 -2 280 -3 290 -4 300 -5 310 -6 320";
    Sandbox::new().file("trace.csv", csv_trace(words))
}

fn conf(found: &Value) -> &str {
    found["env"][CONF]
        .as_str()
        .unwrap_or_else(|| panic!("{found}"))
}

#[test]
fn the_lines_pass_check_and_reproduce_the_figures_on_every_release() {
    let presents = [
        ("HOME", ""),
        (CONF, "max_split_size_mb:128"),
        (
            CONF,
            "garbage_collection_threshold:0.8,roundup_power2_divisions:[256:1,>:4]",
        ),
        (
            "PYTORCH_ALLOC_CONF",
            "max_split_size_mb:64,pinned_use_background_threads:True",
        ),
    ];
    for (seed, release) in (0..).zip(["1.13", "2.0", "2.4", "2.9", "2.16"]) {
        let target = format!("pytorch-cuda@{release}");
        let usable = [2, 3, 3, 3, 4][seed as usize];
        for (name, value) in &presents[..usable] {
            let sandbox = Sandbox::new()
                .file("trace.csv", random_trace(seed))
                .env(name, value);
            let (status, found) = report(&sandbox, &target, &[GPU]);
            assert_eq!(status, 0, "{found}");
            assert!(reserved(&found["after"]) <= reserved(&found["before"]));
            let sandbox = pasted(sandbox, &found);
            let check = sandbox.run(&["check", "--strict", "--target", &target]);
            assert_eq!(check.status, 0, "{check:?}");
            let again = sandbox.run(&[
                "replay",
                "trace.csv",
                GPU,
                "--target",
                &target,
                "--format=json",
            ]);
            assert_eq!(reserved(&again.json()), reserved(&found["after"]));
        }
    }
}

#[test]
fn expandable_segments_are_recommended_only_where_they_work() {
    let words = "100 100 100 -1 -2 -3 300 -4 410 -5 700";
    let sandbox = Sandbox::new().file("trace.csv", csv_trace(words));
    let (_, found) = report(&sandbox, "pytorch-cuda", &[GPU]);
    assert_eq!(
        (conf(&found), reserved(&found["after"])),
        ("expandable_segments:True", 700 * MIB)
    );
    for (target, shell) in [
        ("pytorch-cuda@2.0", "sh"),
        ("pytorch-cuda@2.8.0+rocm6.4", "sh"),
        ("pytorch-cuda", "powershell"),
        ("pytorch-cuda", "cmd"),
    ] {
        let (status, found) = report(&sandbox, target, &[GPU, "--shell", shell]);
        assert!(
            status == 0 && !found["trade_off"].to_string().contains("expandable"),
            "{target}: {found}"
        );
    }
    let (_, old) = report(&growing(), "pytorch-cuda@2.0", &[GPU]);
    assert_eq!(
        (conf(&old), reserved(&old["after"])),
        ("roundup_power2_divisions:4", 320 * MIB)
    );
}

#[test]
fn a_key_that_harms_expandable_segments_is_removed_and_the_others_stay() {
    let words = "100 100 100 -1 -2 -3 300 -4 410 -5 700";
    let present =
        "max_split_size_mb:512,garbage_collection_threshold:0.8,pinned_num_register_threads:4";
    let sandbox = Sandbox::new()
        .file("trace.csv", csv_trace(words))
        .env(CONF, present);
    for (target, keeps_collection) in [("pytorch-cuda@2.4", false), ("pytorch-cuda", true)] {
        let (_, found) = report(&sandbox, target, &[GPU]);
        let has = |key| conf(&found).contains(key);
        assert!(
            has("expandable") && has("register_threads:4") && !has("max_split"),
            "{found}"
        );
        assert_eq!(has("garbage"), keeps_collection);
    }
}

#[test]
fn a_variable_that_the_build_does_not_read_has_no_part_in_the_lines() {
    let sandbox = Sandbox::new()
        .file(
            "trace.csv",
            csv_trace("100 100 100 -1 -2 -3 300 -4 410 -5 700"),
        )
        .env("PYTORCH_HIP_ALLOC_CONF", "max_split_size_mb:128");
    let (_, found) = report(&sandbox, "pytorch-cuda@2.6.0+cu124", &[GPU]);
    assert_eq!(found["env"], json!({CONF: "expandable_segments:True"}));
}

#[test]
fn a_fragmented_job_fits_with_settings_and_a_large_one_says_what_it_needs() {
    let pinned = Sandbox::new().file("trace.csv", csv_trace("200 -1 20 20 -2 300"));
    let text = tune(&pinned, "pytorch-cuda", &["--device=cuda:400MiB"]).stdout;
    assert!(
        text.starts_with("fits with the settings below: it needs 3"),
        "{text}"
    );

    let (status, found) = report(&growing(), "pytorch-cuda", &["--device=cuda:300MiB"]);
    assert_eq!((status, &found["outcome"]), (1, &json!("over-device")));
    assert_eq!(found["answer"]["needed_bytes"], 320 * MIB);
    let capped = growing().env(CONF, "per_process_memory_fraction:0.01");
    assert_eq!(
        report(&capped, "pytorch-cuda", &[GPU]).1["outcome"],
        "over-cap"
    );
}

#[test]
fn no_setting_gets_credit_for_the_cache_that_a_snapshot_starts_with() {
    let events = ["alloc 1000 100", "free 1000 100", "alloc 1000 100"];
    let snapshot = cuda_snapshot(&events, &[(1000, &[100, -900])], "");
    let sandbox = Sandbox::new().file("trace.csv", pickled(&snapshot));
    let (_, found) = report(&sandbox, "pytorch-cuda", &[GPU]);
    assert_eq!(
        (&found["env"], reserved(&found["after"])),
        (&json!({}), 1000 * MIB)
    );
    let text = tune(&sandbox, "pytorch-cuda", &[GPU]).stdout;
    assert!(text.contains("900.00 MiB of the present peak"), "{text}");
}

#[test]
fn the_lines_keep_a_snapshots_recorded_settings() {
    let events = [
        "segment_alloc 1000 100",
        "alloc 1000 100",
        "free 1000 100",
        "segment_alloc 2000 300",
        "alloc 2000 300",
    ];
    let snapshot = cuda_snapshot(
        &events,
        &[(1000, &[-100]), (2000, &[300])],
        "pinned_num_register_threads:4",
    );
    let sandbox = Sandbox::new().file("trace.csv", pickled(&snapshot));
    let (_, found) = report(&sandbox, "pytorch-cuda", &[GPU]);
    assert_eq!(
        conf(&found),
        "expandable_segments:True,pinned_num_register_threads:4"
    );
}

#[test]
#[ignore = "slow unless it is optimised"]
fn the_recorded_traces_come_down_to_the_goal() {
    let waste = RECORDED.map(|name| {
        let trace = std::fs::read(project_file(&format!("tests/data/traces/{name}-a.csv.gz")));
        let sandbox = Sandbox::new().file("trace.csv", trace.unwrap());
        let (_, found) = report(&sandbox, "pytorch-cuda", &["--device=cuda:80GiB"]);
        reserved(&found["after"]) as f64 / found["needs"]["peak_live_bytes"].as_f64().unwrap()
    });
    assert!(waste.iter().sum::<f64>() / 6.0 <= 1.06, "{waste:?}");
}

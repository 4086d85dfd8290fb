//! The answer that comes first, and when no change is the best advice.

use serde_json::json;

use crate::support::binary::Sandbox;
use crate::support::traces::csv_trace;
use crate::{MIB, TARGETS, heaps, holding, random_trace, report, reserved, tune};

/// Each step frees its tensor and makes a larger one, which fills a cache of whole buffers.
fn growing() -> Sandbox {
    let steps = (1..=30).map(|step| format!("{} -{step}", 600 + 40 * step));
    Sandbox::new().file("trace.csv", csv_trace(&Vec::from_iter(steps).join(" ")))
}

#[test]
fn a_job_with_room_is_not_tuned_at_a_cost_in_speed() {
    for (seed, target) in (0..4).flat_map(|seed| TARGETS.map(|target| (seed, target))) {
        let sandbox = Sandbox::new().file("trace.csv", random_trace(seed));
        let run = sandbox.run(&["tune", "trace.csv", "--target", target, "--format=json"]);
        let (before, after) = (&run.json()["before"], &run.json()["after"]);
        assert_eq!(run.json()["answer"]["verdict"], "fits");
        assert!(heaps(after) <= heaps(before));
        let low = "low_watermark_limit_bytes";
        assert!(target == "allocconf" || after[low] == before[low]);
        assert!(reserved(&report(&sandbox, target, &[]).1["after"]) <= reserved(after));
    }
    let text = holding(&[20 * MIB; 3])
        .run(&["tune", "trace.csv", "--target=pytorch-mps"])
        .stdout;
    assert!(
        text.starts_with("fits: it needs 1.00 GiB, with 31.00 GiB to spare"),
        "{text}"
    );
    assert!(
        text.contains("`--save-memory`") && !text.contains("export") && !text.contains("churn"),
        "{text}"
    );
}

#[test]
fn a_job_that_swaps_is_brought_into_the_ram_or_told_what_it_needs() {
    let arguments = [
        "tune",
        "trace.csv",
        "--target=pytorch-mps",
        "--device=mac-8gb",
        "--format=json",
    ];
    let sandbox = growing().env("PYTORCH_MPS_LOW_WATERMARK_RATIO", "0");
    let found = sandbox.run(&arguments).json();
    assert!(reserved(&found["before"]) > 8 << 30);
    assert_eq!(found["answer"]["verdict"], "fits-with-settings");

    for target in TARGETS {
        let (status, found) = report(&holding(&[1024 * MIB; 17]), target, &["--device=mac-16gb"]);
        let answer = json!({"verdict": "swaps", "needed_bytes": 17_u64 << 30, "spare_bytes": null, "smallest_mac": "mac-24gb"});
        assert_eq!((status, &found["answer"]), (0, &answer));
        // The largest buffer of the 18 GB Mac is 9 GiB too.
        let (_, found) = report(&holding(&[9216 * MIB]), target, &["--device=mac-16gb"]);
        assert_eq!(found["answer"]["smallest_mac"], "mac-24gb");
    }
}

#[test]
fn an_old_release_is_tuned_as_an_estimate_and_told_what_an_upgrade_saves() {
    let sandbox = Sandbox::new().file("trace.csv", csv_trace("480 480 -1 -2 900 -3 960"));
    let (_, old) = report(&sandbox, "pytorch-mps@2.8", &[]);
    let (_, new) = report(&sandbox, "pytorch-mps@2.14", &[]);
    assert_eq!(
        old["upgrade"]["peak_reserved_bytes"],
        reserved(&new["before"])
    );
    assert_eq!(
        (&old["after"]["estimate"], &new["upgrade"]),
        (&json!(true), &json!(null))
    );
    let text = tune(&sandbox, "pytorch-mps@2.8", &[]).stdout;
    assert!(
        text.split("\n\n")
            .next()
            .unwrap()
            .contains("PyTorch 2.14 and later"),
        "{text}"
    );
    assert_eq!(
        report(&holding(&[1024 * MIB]), "pytorch-mps@2.8", &[]).1["upgrade"],
        json!(null)
    );
}

#[test]
fn only_the_keys_of_the_release_are_recommended() {
    let sandbox = Sandbox::new().file("trace.csv", random_trace(5));
    for (release, has_threshold) in [("2.0", false), ("2.15", false), ("2.16", true)] {
        let (status, found) = report(&sandbox, &format!("pytorch-mps@{release}"), &[]);
        assert_eq!((status, &found["outcome"]), (0, &json!("tuned")));
        assert_eq!(
            found["trade_off"].to_string().contains("threshold"),
            has_threshold
        );
    }
}

#[test]
fn the_expected_peak_is_supplied_where_it_saves_heaps() {
    for (conf, allocator) in [("", "heap"), ("stitching:true", "heap-stitched")] {
        let sandbox = holding(&[30 * MIB; 100]).env("PYTORCH_MPS_ALLOC_CONF", conf);
        let (_, found) = report(&sandbox, "allocconf", &["--limit=3100MiB"]);
        assert_eq!(
            (&found["after"]["allocator"], heaps(&found["after"])),
            (&json!(allocator), 1)
        );
        assert!(
            found["env"].to_string().contains("expected_peak_mb:3000"),
            "{found}"
        );
    }
}

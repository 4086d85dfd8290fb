//! Limits, caps, and traces at the edges.

use serde_json::json;

use crate::support::binary::Sandbox;
use crate::support::project_file;
use crate::{MIB, RECORDED, TARGETS, heaps, holding, pasted, random_trace, report, reserved, tune};

#[test]
fn a_limit_gives_fewer_heaps_or_reports_what_is_needed() {
    let sandbox = Sandbox::new().file("trace.csv", random_trace(7));
    for target in TARGETS {
        let limited = |bytes: u64| report(&sandbox, target, &[&format!("--limit={bytes}")]);
        let (_, free) = report(&sandbox, target, &[]);
        let (_, roomy) = limited(8 << 30);
        assert!(heaps(&roomy["after"]) < heaps(&free["after"]));
        assert!(heaps(&roomy["after"]) <= heaps(&roomy["before"]));
        let (status, same) = limited(reserved(&free["after"]));
        assert_eq!(status, 0);
        assert!(reserved(&same["after"]) <= reserved(&free["after"]));
        assert!(heaps(&same["after"]) <= heaps(&free["after"]));

        let (status, over) = limited(100 * MIB);
        assert_eq!(
            (status, &over["outcome"], &over["env"]),
            (1, &json!("over-limit"), &json!({}))
        );
        assert_eq!(
            over["needs"]["peak_live_bytes"],
            free["before"]["peak_live_bytes"]
        );
        let needed = over["needs"]["peak_reserved_bytes"].as_u64().unwrap();
        let (status, exact) = limited(needed);
        assert!(status == 0 && reserved(&exact["after"]) <= needed);
    }
}

#[test]
fn a_trace_that_fails_now_completes_once_tuned_under_the_same_cap() {
    // The first request opens a heap of 1 GiB, and the second does not fit beside it.
    let sandbox = holding(&[20 * MIB, 1010 * MIB]);
    let sandbox = (sandbox.env("PYTORCH_MPS_HIGH_WATERMARK_RATIO", "1"))
        .env("PYTORCH_MPS_LOW_WATERMARK_RATIO", "1");
    let (status, found) = report(&sandbox, "pytorch-mps", &["--device=sim:1500MiB"]);
    let (before, after) = (&found["before"], &found["after"]);
    assert_eq!(
        (status, &before["completed"], &after["completed"]),
        (0, &json!(false), &json!(true))
    );
    assert_eq!(
        (&after["limit_bytes"], &found["tight"]),
        (&before["limit_bytes"], &json!(false))
    );
    // The replay that failed has no peaks to show.
    let text = tune(&sandbox, "pytorch-mps", &["--device=sim:1500MiB"]).stdout;
    let row = text
        .lines()
        .find(|line| line.contains("peak live"))
        .unwrap();
    assert!(
        row.split_whitespace()
            .eq(["peak", "live", "-", "1.01", "GiB"]),
        "{text}"
    );
}

#[test]
fn the_cap_is_raised_only_for_a_limit() {
    for target in TARGETS {
        let sandbox = holding(&[600 * MIB; 6])
            .env("PYTORCH_MPS_HIGH_WATERMARK_RATIO", "0.2")
            .env("PYTORCH_MPS_LOW_WATERMARK_RATIO", "0.1");
        let run = tune(&sandbox, target, &["--device=mac-16gb"]);
        assert!(
            run.status == 1 && run.stdout.contains("over the cap"),
            "{run:?}"
        );
        let advice = run
            .stdout
            .split_once("`--limit ")
            .unwrap()
            .1
            .split_once('`')
            .unwrap()
            .0;
        let (status, found) = report(&sandbox, target, &["--device=mac-16gb", "--limit", advice]);
        assert_eq!((status, &found["tight"]), (0, &json!(false)));
        assert_eq!(
            report(&pasted(sandbox, &found), target, &["--device=mac-16gb"]).0,
            0
        );
    }
    let held = ["--set=mps.high_watermark_ratio=0.01", "--limit=8GiB"];
    let (status, found) = report(&holding(&[600 * MIB; 6]), "allocconf", &held);
    assert_eq!((status, &found["outcome"]), (1, &json!("over-cap")));
}

#[test]
fn a_run_that_only_just_fits_is_called_tight() {
    let run = tune(
        &holding(&[560 * MIB; 3]),
        "allocconf",
        &["--device=sim:1000MiB"],
    );
    assert!(
        run.status == 0 && run.stdout.contains("with every request 5% larger"),
        "{run:?}"
    );
}

#[test]
fn a_row_with_room_is_preferred_to_a_tight_one() {
    let (mut csv, mut live) = (String::from("op,id,bytes\n"), Vec::new());
    for id in 0..120_usize {
        csv += &format!("alloc,{id},{}\n", (id * 41 % 97 + 1).pow(2) * 30_000);
        live.push(id);
        if live.len() > 20 {
            csv += &format!("free,{},\n", live.remove(id * 7 % 20));
        }
    }
    // The cap is 7% above peak live memory, and the best trials all fail with 5% more.
    let sandbox = Sandbox::new().file("trace.csv", csv);
    let (_, found) = report(&sandbox, "allocconf", &["--device=sim:1337MiB"]);
    assert_eq!(found["tight"], false, "{found}");
}

#[test]
fn the_least_memory_has_pressure_from_the_first_request() {
    // Without pressure the first request would open a heap of 1 GiB, which the second cannot use.
    let arguments = ["--device=mac-16gb", "--limit=4000MiB"];
    let trace = "op,id,bytes\nalloc,0,10485760\nalloc,1,3221225472\n";
    let (status, found) = report(
        &Sandbox::new().file("trace.csv", trace),
        "pytorch-mps",
        &arguments,
    );
    assert_eq!((status, reserved(&found["after"])), (0, 3082 * MIB));
    assert_eq!(
        (&found["target"], &found["reserved_limit_bytes"]),
        (&json!("pytorch-mps"), &json!(4000 * MIB))
    );
}

#[test]
fn a_run_that_died_is_not_said_to_have_room() {
    let trace =
        "op,id,bytes\nalloc,0,4096\n# out of memory: a request for 3221225472 bytes failed\n";
    let sandbox = Sandbox::new().file("trace.csv", trace);
    for target in TARGETS {
        let text = tune(&sandbox, target, &[]).stdout;
        assert!(
            text.contains("3.00 GiB, so the job needs more") && !text.contains("is left"),
            "{text}"
        );
        assert_eq!(report(&sandbox, target, &[]).1["tight"], json!(null));
    }
    assert!(
        sandbox
            .run(&["replay", "trace.csv"])
            .stdout
            .contains("the job needs more")
    );
}

#[test]
fn what_cannot_fit_the_device_says_so() {
    for target in TARGETS {
        for (sizes, cause) in [
            (&[6 << 30; 5][..], "30.00 GiB reserved with the leanest"),
            (&[9 << 30], "one request is for 9.00 GiB"),
            (&[u64::MAX >> 1; 2], "the largest buffer"),
        ] {
            let run = tune(&holding(sizes), target, &["--device=mac-16gb"]);
            assert!(
                run.status == 1 && run.stdout.contains("does not fit the device"),
                "{run:?}"
            );
            assert!(
                run.stdout.contains(cause) && !run.stdout.contains("export"),
                "{run:?}"
            );
        }
    }
}

#[test]
fn where_nothing_can_be_gained_the_present_settings_stay() {
    for target in TARGETS {
        for sizes in [&[][..], &[0, 0], &[1], &[1024 * MIB]] {
            let (status, found) = report(&holding(sizes), target, &[]);
            assert_eq!((status, &found["env"]), (0, &json!({})), "{found}");
            assert_eq!(found["before"], found["after"]);
            assert!(
                tune(&holding(sizes), target, &[])
                    .stdout
                    .contains("already best")
            );
        }
    }
}

#[test]
fn devices_of_any_size_get_an_answer() {
    for target in TARGETS {
        for device in ["sim:1", "sim:20MiB", "sim:8EiB"] {
            let (status, found) = report(&holding(&[1, 3 * MIB]), target, &["--device", device]);
            assert_eq!(status == 0, found["after"]["completed"] == true, "{found}");
        }
    }
}

#[test]
#[ignore = "minutes unless it is optimised, as .ci/run does"]
fn the_recorded_traces_come_down_to_the_goal() {
    let waste = RECORDED.map(|name| {
        let trace = std::fs::read(project_file(&format!("tests/data/traces/{name}-a.csv.gz")));
        let sandbox = Sandbox::new().file("trace.csv", trace.unwrap());
        let (_, found) = report(&sandbox, "pytorch-mps", &["--device=mac-32gb"]);
        assert!(heaps(&found["after"]) < 1000);
        reserved(&found["after"]) as f64 / found["needs"]["peak_live_bytes"].as_f64().unwrap()
    });
    assert!(waste.iter().sum::<f64>() / 6.0 <= 1.14, "{waste:?}");
}

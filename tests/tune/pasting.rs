//! What is printed, once it is pasted into the environment that it was found in.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::binary::Sandbox;
use crate::{MIB, TARGETS, holding, pasted, random_trace, report, reserved};

const HIGH: &str = "PYTORCH_MPS_HIGH_WATERMARK_RATIO";
const LOW: &str = "PYTORCH_MPS_LOW_WATERMARK_RATIO";

/// Present settings, and the pairs of a conf string that have nothing to do with tuning.
fn random_environment(random: &mut Rng, target: &str) -> (Sandbox, &'static str) {
    let mut sandbox = Sandbox::new().file("trace.csv", random_trace(random.u64(..)));
    let watermarks: [&[_]; 5] = [
        &[],
        &[(HIGH, "0.9"), (LOW, "0.8")],
        &[(HIGH, "0.0")],
        &[(LOW, "0")],
        &[(HIGH, "0.4"), (LOW, "0.4")],
    ];
    for (name, value) in random.choice(watermarks).unwrap() {
        sandbox = sandbox.env(name, value);
    }
    let (name, unrelated, related) = match target {
        "allocconf" => (
            "PYTORCH_MPS_ALLOC_CONF",
            "fence_timeout_ms:5",
            "growth_heap_size_mb : 900",
        ),
        _ => (
            "PYTORCH_ALLOC_CONF",
            "roundup_power2_divisions:[256:1,>:4]",
            "mps_large_alloc_threshold_mb:500",
        ),
    };
    if target == "allocconf" && random.bool() {
        let file = "[mps]\nxlarge_heap_divisor = 2\nmax_pow2_roundup_size_mb = 256\nmax_split_size_mb = 300";
        sandbox = sandbox.file("allocconf.toml", file);
    }
    match random.u8(..3) {
        0 => (sandbox, ""),
        1 => (sandbox.env(name, unrelated), unrelated),
        _ => (
            sandbox.env(name, format!("{related},{unrelated}")),
            unrelated,
        ),
    }
}

fn replay(sandbox: &Sandbox, target: &str, device: &str) -> Value {
    let allocator = if target == "allocconf" {
        "heap"
    } else {
        "pytorch-2.16"
    };
    let arguments = [
        "replay",
        "trace.csv",
        device,
        "--allocator",
        allocator,
        "--format=json",
    ];
    let mut report = sandbox.run(&arguments).json();
    (report.as_object_mut().unwrap())
        .retain(|key, _| !["answer", "diagnostics", "target", "trace"].contains(&key.as_str()));
    report
}

/// The codes of what `check --strict` fails on.
fn check_diagnostics(sandbox: &Sandbox, target: &str, device: &str) -> Vec<Value> {
    let report = sandbox
        .run(&["check", "--target", target, device, "--format=json"])
        .json();
    let findings = report["diagnostics"].as_array().unwrap().iter();
    findings
        .filter(|it| it["severity"] != "note")
        .map(|it| it["code"].clone())
        .collect()
}

#[test]
fn the_lines_pass_check_keep_the_cap_and_reproduce_the_figures() {
    let mut tuned = 0;
    for seed in 0..16 {
        let random = &mut Rng::with_seed(seed);
        let target = TARGETS[seed as usize % 2];
        let device = random
            .choice(["--device=mac-16gb", "--device=sim:4GiB"])
            .unwrap();
        let (sandbox, unrelated) = random_environment(random, target);
        let (status, found) = report(&sandbox, target, &[device]);
        let (before, after) = (&found["before"], &found["after"]);
        assert_eq!(status == 0, after["completed"] == true, "{found}");
        assert_eq!(*before, replay(&sandbox, target, device), "seed {seed}");
        let known = check_diagnostics(&sandbox, target, device);

        let sandbox = pasted(sandbox, &found);
        assert_eq!(*after, replay(&sandbox, target, device), "seed {seed}");
        let left = check_diagnostics(&sandbox, target, device);
        assert!(
            left.iter()
                .all(|code| known.contains(code) && code != "no-limit"),
            "{left:?} {found}"
        );
        assert!(before["limit_bytes"].is_null() || after["limit_bytes"] == before["limit_bytes"]);
        if before["completed"] == true && !before["limit_bytes"].is_null() {
            assert!(reserved(after) <= reserved(before), "{found}");
        }
        for (name, value) in found["env"].as_object().unwrap() {
            assert!(
                !name.ends_with("CONF") || value.as_str().unwrap().contains(unrelated),
                "{found}"
            );
        }
        assert_eq!(
            report(&sandbox, target, &[device]).1["env"],
            json!({}),
            "seed {seed}, again"
        );
        tuned += usize::from(found["outcome"] == "tuned");
    }
    assert!(tuned >= 10, "only {tuned} were tuned");
}

#[test]
fn every_printed_setting_matters() {
    for seed in 0..2 {
        let fresh = || Sandbox::new().file("trace.csv", random_trace(seed));
        let (_, found) = report(&fresh(), "allocconf", &["--device=mac-16gb"]);
        let pairs: Vec<_> = found["env"]["PYTORCH_MPS_ALLOC_CONF"]
            .as_str()
            .unwrap()
            .split(',')
            .collect();
        for pair in &pairs {
            let others: Vec<_> = pairs
                .iter()
                .copied()
                .filter(|other| other != pair)
                .collect();
            let sandbox = fresh().env("PYTORCH_MPS_ALLOC_CONF", others.join(","));
            assert_ne!(
                replay(&sandbox, "allocconf", "--device=mac-16gb"),
                found["after"]
            );
        }
    }
}

#[test]
fn what_set_gives_is_held_and_the_lines_reproduce_it() {
    let device = "--device=mac-16gb";
    for (target, key, value) in [
        ("allocconf", "mps.growth_heap_size_mb", json!(999)),
        ("allocconf", "mps.max_cached_buffers", json!(16)),
        ("pytorch-mps", "mps.high_watermark_ratio", json!(0.5)),
        ("pytorch-mps", "mps.low_watermark_ratio", json!(0.3)),
    ] {
        let random = Sandbox::new().file("trace.csv", random_trace(1));
        for (sandbox, outcome) in [(random, "tuned"), (holding(&[1]), "already-best")] {
            let (_, found) = report(&sandbox, target, &[device, &format!("--set={key}={value}")]);
            assert_eq!(
                (&found["held"], &found["outcome"]),
                (&json!({key: value}), &json!(outcome))
            );
            let (sandbox, again) = (pasted(sandbox, &found), format!("--set={key}={value}"));
            assert_ne!(found["env"], json!({}));
            assert_eq!(replay(&sandbox, target, device), found["after"]);
            assert_eq!(
                report(&sandbox, target, &[device, &again]).1["env"],
                json!({})
            );
        }
    }
}

#[test]
fn a_cap_that_set_turns_off_comes_back_if_the_workload_fits() {
    let arguments = ["--device=sim:1GiB", "--set=mps.high_watermark_ratio=0"];
    for target in TARGETS {
        for (count, is_capped) in [(1, true), (8, false)] {
            let sandbox = holding(&vec![600 * MIB; count]);
            let (_, found) = report(&sandbox, target, &arguments);
            assert_eq!(found["after"]["limit_bytes"].is_u64(), is_capped);
            assert_eq!(found["held"] == json!({}), is_capped);
            assert_eq!(
                replay(&pasted(sandbox, &found), target, arguments[0]),
                found["after"]
            );
        }
    }
}

/// The replay of stock PyTorch, as `allocconf run` would start it.
#[cfg(unix)]
fn replay_under_run(sandbox: &Sandbox, device: &str) -> Value {
    let program = env!("CARGO_BIN_EXE_allocconf");
    let replay = [
        "replay",
        "trace.csv",
        "--allocator=pytorch-2.16",
        "--format=json",
        device,
    ];
    sandbox
        .run(&[&["run", "--target=pytorch-mps", "--", program], &replay[..]].concat())
        .json()
}

#[cfg(unix)]
#[test]
fn the_lines_for_stock_pytorch_work_bare_and_under_run() {
    let device = "--device=sim:8GiB";
    for (file, conf_string) in [
        ("mps.low_watermark_ratio = 0.9", ""),
        ("pytorch_mps.mps_large_alloc_threshold_mb = 2", ""),
        ("", "low_watermark_ratio:1.0"),
        ("mps.high_watermark_ratio = 0.2", ""),
    ] {
        for options in [&[device][..], &[device, "--config=allocconf.toml"]] {
            let sandbox = holding(&[1024 * MIB, 20 * MIB, 3 * MIB, 3 * MIB])
                .file("allocconf.toml", file)
                .env("PYTORCH_MPS_ALLOC_CONF", conf_string);
            let (_, found) = report(&sandbox, "pytorch-mps", options);
            let is_noted = found["diagnostics"]
                .to_string()
                .contains("reads only variables");
            assert_eq!(is_noted, options.len() == 1 && !file.is_empty(), "{found}");
            let arguments = [
                "replay",
                "trace.csv",
                "--allocator=pytorch-2.16",
                "--format=json",
            ];
            let before = sandbox.run(&[&arguments, options].concat()).json();
            assert_eq!(before["diagnostics"], found["diagnostics"]);
            assert_eq!(reserved(&before), reserved(&found["before"]));

            let sandbox = pasted(sandbox, &found);
            assert_eq!(replay(&sandbox, "pytorch-mps", device), found["after"]);
            let under_run = replay_under_run(&sandbox, device);
            assert_eq!(reserved(&under_run), reserved(&found["after"]), "{found}");
        }
    }
}

#[test]
fn the_low_watermark_stays_under_a_cap_that_only_run_exports() {
    let sandbox = Sandbox::new()
        .file("trace.csv", random_trace(2))
        .file("allocconf.toml", "mps.high_watermark_ratio = 0.01");
    let (_, found) = report(&sandbox, "pytorch-mps", &["--device=mac-16gb"]);
    assert!(found["outcome"] == "tuned" && found["env"][HIGH].is_null());
    for row in found["trade_off"].as_array().unwrap() {
        let low = row["settings"]["mps.low_watermark_ratio"].as_f64();
        assert!(low.is_none_or(|low| low <= 0.01), "{row}");
    }
}

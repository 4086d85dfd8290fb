//! Chrome traces from `torch.profiler`.

use super::*;

pub(super) const CPU: (u8, i8) = (0, -1);

pub(super) fn memory((kind, index): (u8, i8), time: &str, address: u64, bytes: i128) -> String {
    format!(
        r#"{{"name": "[memory]", "ph": "i", "pid": 1, "ts": {time}, "args": {{"Bytes": {bytes},
        "Device Id": {index}, "Device Type": {kind}, "Addr": {address}}}}}"#
    )
}

pub(super) fn operator(name: &str) -> String {
    format!(r#"{{"ph": "X", "name": "{name}", "pid": "Spans", "ts": 1, "dur": 2}}"#)
}

pub(super) fn profile(events: &[String]) -> String {
    let events = events.join(",\n");
    format!(r#" {{"deviceProperties": [{{}}], "traceEvents": [{events}], "traceName": "a]"}}"#)
}

fn pair() -> [String; 2] {
    [memory(CPU, "1", 16, 64), memory(CPU, "2", 16, -64)]
}

#[test]
fn a_real_profile_has_the_profilers_own_peak() {
    let (operations, summary) = import(fixture("traces/profiler-small.json.gz"), None).unwrap();
    let (mut live, mut peak) = (0, 0);
    for change in changes(&operations) {
        live += change;
        peak = live.max(peak);
    }
    assert_eq!((operations.len(), peak, live), (933, 109_786_064, 475_592));
    assert_noted(&summary, "was not recorded: 1 (11.72 KiB)");
}

#[test]
fn every_way_to_save_a_profile_reads_alike() {
    let text = profile(&pair());
    let sorted: serde_json::Value = serde_json::from_str(&text).unwrap();
    for text in [
        format!("\u{feff}{}\r\n", text.replace('\n', "\r\n")),
        format!("\n[{},]", pair().join(",")),
        format!("{sorted:#}"),
        sorted.to_string(),
        text.replace("64,", "64.0,").replace(": 16", ": \"1.6e1\""),
    ] {
        for bytes in encodings(&text) {
            assert_eq!(changes_in(bytes), [64, -64], "{text}");
        }
    }
}

#[test]
fn invalid_json_in_other_events_does_no_harm() {
    let long = "x".repeat(3 << 20);
    let names = [
        r#"5" disk"#,
        r#"{"a": "b", "c": "d"}(1): run"#,
        r"torch\utils\x.py",
        "a\nb\x01",
        r#"\"[memory]\""#,
        "~",
        &long,
    ];
    let values = r#"{"name": "x", "args": {"a": inf, "b": [NaN, -Infinity, "]"], "c": N/A, "d": , "name": "[memory]"}}"#;
    for other in names
        .map(operator)
        .into_iter()
        .chain([values.into(), "null".into()])
    {
        let [allocation, free] = pair();
        let text = profile(&[other.clone(), allocation, other, free]);
        let bytes: Vec<_> = text
            .bytes()
            .map(|b| if b == b'~' { 0xff } else { b })
            .collect();
        assert_eq!(changes_in(bytes), [64, -64], "{text:.200}");
    }
}

#[test]
fn events_are_ordered_by_their_exact_time() {
    // All three times are one `f64`.
    let text = profile(&[
        memory(CPU, "1790857026000000.003", 16, 8),
        memory(CPU, "1790857026000000.002", 16, -64),
        memory(CPU, "1790857026000000.001", 16, 64),
        memory(CPU, "1790857026000000.003", 16, -8),
    ]);
    assert_eq!(changes_in(text), [64, -64, 8, -8]);
}

#[test]
fn an_address_used_again_frees_what_was_there() {
    let events = [
        memory(CPU, "1", 16, 64),
        memory(CPU, "2", 16, 8),
        memory(CPU, "2", 16, -64),
    ];
    let (operations, tied) = import(profile(&events), None).unwrap();
    assert_eq!(
        (changes(&operations), tied.notes.len()),
        (vec![64, -64, 8], 1)
    );
    let (operations, lost) = import(profile(&events[..2]), None).unwrap();
    assert_eq!(changes(&operations), [64, -64, 8]);
    assert_noted(&lost, "no recorded free");
}

#[test]
fn the_accelerator_that_holds_the_most_is_read_unless_another_is_asked_for() {
    let text = profile(&[
        memory(CPU, "1", 16, 900),
        memory((1, 0), "2", 16, 10),
        memory((1, 1), "3", 16, 20),
    ]);
    for (wanted, device, bytes) in [
        (None, "cuda:1", 20),
        (Some("cuda"), "cuda:1", 20),
        (Some("CUDA:0"), "cuda:0", 10),
        (Some("cpu"), "cpu", 900),
    ] {
        let (operations, summary) = import(&text, wanted).unwrap();
        assert_eq!(
            (summary.device.as_deref(), changes(&operations)),
            (Some(device), vec![bytes])
        );
        assert_eq!(summary.other_devices.len(), 2);
    }
    for (wanted, problem) in [
        ("cuda:2", "only on `cpu`, `cuda:0` and `cuda:1`"),
        ("mps", "sees no memory on MPS"),
        ("gpu", "is no device"),
    ] {
        let error = import(&text, Some(wanted)).unwrap_err();
        assert!(error.message().contains(problem), "{error}");
    }
}

#[test]
fn what_is_not_replayed_is_noted() {
    let text = profile(&[
        memory((1, 0), "1", 16, 1024).replace("\"Addr", "\"Total Allocated\": 3072, \"Addr"),
        memory((1, 0), "2", 0, 1 << 30)
            .replace("[memory]", "[OutOfMemory]")
            .replace("Addr", "x"),
        r#"{"name": "[memory]", "ph": "i"}"#.into(),
    ]);
    let (operations, summary) = import(text, None).unwrap();
    assert_eq!(changes(&operations), [1024]);
    for note in [
        "2.00 KiB was allocated before",
        "the largest for 1.00 GiB",
        "no figures",
    ] {
        assert_noted(&summary, note);
    }
}

#[test]
fn host_allocations_do_not_pass_for_an_mps_run() {
    for (name, count, problem) in [
        ("aten::_mps_convolution", 1, "ran on MPS"),
        ("aten::empty", 16, "run elsewhere"),
    ] {
        let text = profile(&[vec![operator(name); count], pair().into()].concat());
        assert_refused(&text, problem);
        assert_eq!(import(text, Some("cpu")).unwrap().0.len(), 2);
    }
    let others = ["aten::clamps", "my_mps_label", "aten::empty"].map(operator);
    assert_eq!(
        changes_in(profile(&[&others[..], &pair()].concat())),
        [64, -64]
    );
}

#[test]
fn a_profile_that_cannot_be_read_says_why() {
    let whole = profile(&pair());
    let most = |address| memory(CPU, "1", address, u64::MAX.into());
    for (text, problem) in [
        (profile(&[operator("aten::add")]), "profile_memory=True"),
        ("[]".into(), "profile_memory=True"),
        (r#"{"a": {"traceEvents": []}}"#.into(), "no `traceEvents`"),
        (
            whole.replace("Addr", "x"),
            "line 1: this memory event has no `Addr`",
        ),
        (
            whole.replace("-64", "-6.5"),
            "line 3: this memory event has `-6.5` for `Bytes`",
        ),
        (
            whole.replace("\"ts\": 2", "\"ts\": null"),
            "no number for `ts`",
        ),
        (whole.replace("-64", "NaN"), "cannot be read"),
        (whole.repeat(2), "more after the end"),
        (
            profile(&[r#"{"name": "C:\"}"#.into(), most(1)]),
            "string is not closed",
        ),
        (profile(&[most(1), most(2)]), "more than fits in 64 bits"),
        ("[".repeat(100_000), "nesting limit of 64"),
    ] {
        assert_refused(text, problem);
    }
    for length in 2..whole.len() {
        assert_refused(&whole[..length], "the JSON is truncated");
    }
}

#[test]
fn damage_is_survived() {
    assert_damage_is_survived(profile(&pair()).as_bytes());
}

//! The memory that the allocator and the models need. None of it depends on timing.

use allocconf::replay::{AllocatorKind, PytorchSettings, ReplayError, Report, Sample};
use serde_json::Value;

use super::*;

const MIB: u64 = 1 << 20;

fn baselines() -> Value {
    let path = support::project_file("tests/data/traces/baselines.json");
    serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
}

fn run(replay: Replay<'_>, operations: &[Operation]) -> Report {
    replay.run(operations.iter().copied().map(Ok)).unwrap()
}

fn model_216(operations: &[Operation], change: impl FnOnce(&mut PytorchSettings)) -> Report {
    let (config, mut settings) = (Config::default(), PytorchSettings::default());
    change(&mut settings);
    let replay = on_a_mac(&config).allocator(AllocatorKind::Pytorch216);
    run(replay.pytorch_settings(settings), operations)
}

fn overhead(report: &Report) -> f64 {
    assert!(report.completed);
    report.reserved_over_live().unwrap()
}

fn geometric_mean(reports: &[Report], figure: impl Fn(&Report) -> f64) -> f64 {
    let logarithms = reports.iter().map(|report| figure(report).ln());
    (logarithms.sum::<f64>() / reports.len() as f64).exp()
}

#[test]
fn the_models_are_within_two_percent_of_the_baselines() {
    let (baselines, config) = (baselines(), Config::default());
    for name in RECORDED {
        let operations = load(name);
        let first = on_a_mac(&config).allocator(AllocatorKind::Pytorch2022);
        for (row, report) in [
            ("pytorch-2022", run(first, &operations)),
            ("pytorch-2.16", model_216(&operations, |_| ())),
            (
                "pytorch-2.16-low-near-0",
                model_216(&operations, |s| s.low_watermark_ratio = 1e-10),
            ),
        ] {
            assert_eq!(report.peak_live_bytes, baselines[name]["peak_live_bytes"]);
            assert_eq!(report.operations, baselines[name]["operations"]);
            let expected = baselines[name][row]["reserved_over_live"].as_f64().unwrap();
            assert!(
                (overhead(&report) / expected - 1.0).abs() < 0.02,
                "{name} {row}"
            );
        }
    }
}

#[test]
fn the_cuda_and_2_13_models_give_the_reference_figures() {
    let path = support::project_file("tests/data/traces/cuda-peak-reserved.json");
    let cuda: Value = serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
    let config = Config::default();
    let peak = |operations: &[Operation], allocator, device: &str| {
        let device = device.parse::<DeviceSpec>().unwrap().open().unwrap();
        run(
            Replay::new(&config, device).allocator(allocator),
            operations,
        )
        .peak_reserved_bytes
    };
    // The 2.13 figures, in GiB, come from an independent model of the same rules.
    for (name, gib) in RECORDED
        .into_iter()
        .zip([7.17, 34.08, 4.05, 6.19, 7.49, 8.37])
    {
        let operations = load(name);
        assert_eq!(
            peak(&operations, AllocatorKind::PytorchCuda, "cuda:80GiB"),
            cuda[name]["default"]
        );
        let old = peak(&operations, AllocatorKind::Pytorch213, "sim:24GiB");
        assert!(
            (old as f64 / f64::from(1 << 30) - gib).abs() < 0.01,
            "{name}"
        );
    }
}

#[test]
fn the_model_passes_its_high_watermark_as_pytorch_does() {
    let operations = [0, 1].map(|id| Operation::Alloc {
        id,
        bytes: 16 * MIB,
    });
    let report = model_216(&operations, |settings| {
        (settings.high_watermark_ratio, settings.low_watermark_ratio) = (0.01, 0.01);
    });
    assert_eq!(
        (report.peak_reserved_bytes, report.operations),
        (1024 * MIB, 1)
    );
    assert!(report.limit_bytes < Some(report.peak_reserved_bytes));
}

#[test]
fn the_models_threshold_gives_large_requests_dedicated_heaps() {
    let operations =
        [(0, 63 * MIB), (1, 21 * MIB)].map(|(id, bytes)| Operation::Alloc { id, bytes });
    for (threshold, reserved) in [(0, 1024), (20, 64 + 22), (40, 64 + 1024)] {
        let report = model_216(&operations, |s| s.large_alloc_threshold_mb = threshold);
        assert_eq!(report.peak_reserved_bytes, reserved * MIB);
    }
}

#[test]
fn the_heap_allocator_needs_less_memory_than_pytorch() {
    let (baselines, config) = (baselines(), Config::default());
    let (mut idle, mut lagging) = (Vec::new(), Vec::new());
    for name in RECORDED {
        let operations = load(name);
        let report = run(on_a_mac(&config), &operations);
        let pytorch = baselines[name]["pytorch-2.16"]["reserved_over_live"].as_f64();
        assert!(overhead(&report) < pytorch.unwrap().min(1.30), "{name}");
        idle.push(report);
        lagging.push(run(on_a_mac(&config).gpu_lag(1000), &operations));
    }
    assert!(geometric_mean(&idle, overhead) <= 1.10);
    assert!(geometric_mean(&idle, |report| report.heaps_created as f64) <= 28.0);
    assert!(geometric_mean(&idle, |report| report.buffers_created as f64) <= 2179.0);
    assert!(geometric_mean(&lagging, overhead) <= 1.05 * geometric_mean(&idle, overhead));
    assert!(lagging.iter().all(|report| report.fence_waits == 0));
    assert!(overhead(&run(on_a_mac(&config), &load(GROWING))) <= 1.20);
}

#[test]
fn samples_follow_live_and_reserved_memory() {
    let operations = [
        Operation::Alloc { id: 9, bytes: 100 },
        Operation::Free { id: 9 },
    ];
    let (config, mut samples) = (Config::default(), Vec::new());
    let mut keep = |s: Sample| samples.push((s.operation, s.live_bytes, s.reserved_bytes));
    let reserved = run(on_a_mac(&config).on_sample(&mut keep), &operations).peak_reserved_bytes;
    assert_eq!(samples, [(1, 100, reserved), (2, 0, reserved)]);
}

#[test]
fn operations_from_memory_are_checked_too() {
    let alloc = Operation::Alloc { id: 1, bytes: 0 };
    for (second, problem) in [
        (alloc, "id 1 is already live"),
        (Operation::Free { id: 2 }, "id 2 is not live"),
    ] {
        let outcome = on_a_mac(&Config::default()).run([alloc, second].map(Ok));
        let Err(ReplayError::Trace(error)) = outcome else {
            panic!("{outcome:?}")
        };
        assert_eq!(error.message(), format!("operation 2: {problem}"));
    }
}

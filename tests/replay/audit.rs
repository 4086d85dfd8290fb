//! The event log of every trace, checked by code that shares nothing with the allocator.

use std::collections::{BTreeMap, HashMap, HashSet};

use allocconf::replay::{AllocatorKind, Report};

use super::*;

#[derive(Default)]
struct Heap {
    size: u64,
    /// The offset and end of each live range.
    live: BTreeMap<u64, u64>,
    objects: HashSet<(u64, u64)>,
    is_mapped: bool,
}

fn audit(events: &str, operations: &[Operation], report: &Report) {
    let mut rows = events.lines();
    assert_eq!(rows.next(), Some("event,id,heap,offset,bytes"));
    let mut trace = operations.iter();
    let mut heaps = HashMap::<u64, Heap>::new();
    let mut places = HashMap::<u64, Vec<_>>::new();
    // The request whose pieces are being listed, and the bytes that it still lacks.
    let (mut current, mut missing, mut mapping_calls) = (None, 0_u64, 0);
    let (mut reserved, mut peak, mut heaps_created, mut buffers_created) = (0, 0, 0, 0);
    for row in rows {
        let mut cells = row.split(',');
        let event = cells.next().unwrap();
        let [id, heap, offset, bytes] =
            [(); 4].map(|()| cells.next().unwrap().parse().unwrap_or(0));
        assert!(event == "piece" || missing == 0, "{row}");
        match event {
            "heap_create" => {
                let new = Heap {
                    size: bytes,
                    ..Heap::default()
                };
                assert!(heaps.insert(heap, new).is_none(), "{row}");
                heaps_created += 1;
                reserved += bytes;
                peak = reserved.max(peak);
            }
            "heap_release" => {
                let released = heaps.remove(&heap).unwrap();
                assert!(released.live.is_empty(), "{row}");
                reserved -= released.size;
            }
            "map" => {
                let heap = heaps.get_mut(&heap).unwrap();
                assert!(offset + bytes <= heap.size || heap.is_mapped, "{row}");
                heap.is_mapped = true;
                mapping_calls += 1;
            }
            "buffer_create" if row.starts_with("buffer_create,,,") => buffers_created += 1,
            "buffer_create" => {
                let heap = heaps.get_mut(&heap).unwrap();
                assert!(offset % 256 == 0 && offset + bytes <= heap.size, "{row}");
                heap.objects.insert((offset, bytes.next_multiple_of(256)));
                buffers_created += 1;
            }
            "alloc" | "piece" => {
                if event == "alloc" {
                    let Some(&Operation::Alloc { id, bytes }) = trace.next() else {
                        panic!("the trace has no {row}");
                    };
                    (current, missing) = (Some(id), bytes);
                }
                assert_eq!(current, Some(id), "{row}");
                missing = missing.saturating_sub(bytes);
                places.entry(id).or_default().push((heap, offset));
                let heap = heaps.get_mut(&heap).unwrap();
                let has_object = match report.allocator {
                    AllocatorKind::Heap => heap.objects.contains(&(offset, bytes)),
                    _ => heap.is_mapped || heap.objects.contains(&(0, heap.size)),
                };
                assert!(has_object && offset + bytes <= heap.size, "{row}");
                let below = heap.live.range(..offset + bytes).next_back();
                assert!(below.is_none_or(|(_, &end)| end <= offset), "{row}");
                heap.live.insert(offset, offset + bytes);
            }
            _ => {
                assert_eq!(
                    (event, trace.next()),
                    ("free", Some(&Operation::Free { id }))
                );
                for (heap, offset) in places.remove(&id).unwrap() {
                    heaps.get_mut(&heap).unwrap().live.remove(&offset).unwrap();
                }
            }
        }
    }
    assert_eq!((trace.next(), mapping_calls), (None, report.mapping_calls));
    assert!(peak <= report.limit_bytes.unwrap());
    assert_eq!(
        (peak, heaps_created, buffers_created),
        (
            report.peak_reserved_bytes,
            report.heaps_created,
            report.buffers_created
        )
    );
}

fn replay_and_audit(
    kind: AllocatorKind,
    operations: &[Operation],
    settings: &str,
    gpu_lag: u64,
) -> Report {
    let config = Config::default().with_mps_settings(settings).unwrap();
    let mut events = Vec::new();
    let replay = on_a_mac(&config)
        .allocator(kind)
        .gpu_lag(gpu_lag)
        .events(&mut events);
    let report = replay.run(operations.iter().copied().map(Ok)).unwrap();
    assert_eq!(report.failure, None);
    audit(str::from_utf8(&events).unwrap(), operations, &report);
    report
}

#[test]
fn every_trace_passes_the_audit() {
    for name in RECORDED.into_iter().chain([GROWING]) {
        replay_and_audit(AllocatorKind::Heap, &load(name), "", 0);
    }
}

#[test]
fn a_tight_cap_holds_with_a_lagging_gpu() {
    let settings = "high_watermark_ratio:0.15,low_watermark_ratio:0.12";
    let operations = load("diffusion-a");
    for kind in [
        AllocatorKind::Heap,
        AllocatorKind::HeapRanges,
        AllocatorKind::HeapStitched,
    ] {
        let report = replay_and_audit(kind, &operations, settings, 200);
        assert!(report.limit_bytes < Some(report.peak_live_bytes * 5 / 4));
    }
}

/// Audits a mode on the seven traces with a lagging GPU, and holds it to its goals: the mean and
/// the worst of reserved / live, the mean of the driver calls, and the most waits.
fn meets_its_goals(kind: AllocatorKind, settings: fn(u64) -> String, goals: (f64, f64, f64, u64)) {
    let replay = |name| {
        let operations = load(name);
        let (mut sizes, mut live, mut peak) = (HashMap::new(), 0, 0);
        for &operation in &operations {
            match operation {
                Operation::Alloc { id, bytes } => live += *sizes.entry(id).or_insert(bytes),
                Operation::Free { id } => live -= sizes.remove(&id).unwrap(),
            }
            peak = live.max(peak);
        }
        replay_and_audit(kind, &operations, &settings(peak), 1000)
    };
    let reports: Vec<_> = RECORDED.into_iter().chain([GROWING]).map(replay).collect();
    let ratio = |report: &Report| report.reserved_over_live().unwrap();
    let calls = |it: &Report| (it.heaps_created + it.buffers_created + it.mapping_calls) as f64;
    let mean = |figure: &dyn Fn(&Report) -> f64| {
        reports.iter().map(figure).product::<f64>().powf(1.0 / 7.0)
    };
    assert!(
        mean(&ratio) <= goals.0 && mean(&calls) <= goals.2,
        "{} with {} calls",
        mean(&ratio),
        mean(&calls)
    );
    for report in &reports {
        assert!(
            ratio(report) <= goals.1 && report.fence_waits <= goals.3,
            "{report:?}"
        );
    }
}

#[test]
fn ranges_meet_their_goals() {
    let settings = |_| "wait_before_growing:true".into();
    meets_its_goals(AllocatorKind::HeapRanges, settings, (1.10, 1.35, 60.0, 10));
}

#[test]
fn stitching_meets_its_goals() {
    meets_its_goals(
        AllocatorKind::HeapStitched,
        |_| String::new(),
        (1.02, 1.05, 150.0, 0),
    );
}

#[test]
fn stitching_meets_its_goals_when_told_the_peak() {
    let settings = |peak: u64| format!("expected_peak_mb:{}", peak.div_ceil(1 << 20));
    meets_its_goals(AllocatorKind::HeapStitched, settings, (1.02, 1.05, 20.0, 0));
}

#[test]
fn kept_results_pin_little_memory_in_any_mode() {
    let operations = load("kept-results-a");
    for (kind, most) in [
        (AllocatorKind::Heap, 1.1),
        (AllocatorKind::HeapRanges, 1.1),
        (AllocatorKind::HeapStitched, 1.03),
    ] {
        let report = replay_and_audit(kind, &operations, "", 0);
        assert!(report.reserved_over_live() < Some(most), "{report:?}");
    }
}

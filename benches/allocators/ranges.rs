//! Ranges and stitching against their goals, and jobs that keep small results.

use allocconf::MemoryStats;
use allocconf::trace::Operation;

use crate::contender::{Contender, HEAP, MODEL, RANGES, STITCHED, Setup, TOLD_THE_PEAK};
use crate::timing::times;
use crate::workload::Workload;
use crate::{LAGGING, Memory, header, row};

const MIB: u64 = 1 << 20;

/// Each mode, with its goals for reserved / live, driver calls and time.
const MODES: [(Contender, [&str; 3]); 4] = [
    (HEAP, ["", "", ""]),
    (RANGES, ["1.10 (1.35)", "60", "0.33"]),
    (STITCHED, ["1.02 (1.05)", "150", "1.00"]),
    (TOLD_THE_PEAK, ["1.02 (1.05)", "20", "1.00"]),
];

fn driver_calls(stats: &MemoryStats) -> Option<u64> {
    Some(stats.heaps_created? + stats.buffers_created? + stats.mapping_calls?)
}

pub(crate) fn print_ranges(baseline: &[Workload], others: &[Workload]) {
    header(&[
        "Mode",
        "Reserved / live (worst)",
        "goal",
        "Driver calls",
        "goal",
        "Most waits",
        "Time / 2.16",
        "goal",
        "with lag",
        &format!("{} others (worst)", others.len()),
    ]);
    let mut cases = vec![(&MODEL, baseline, Setup::DEFAULT)];
    for (mode, _) in &MODES {
        cases.extend([Setup::DEFAULT, LAGGING].map(|setup| (mode, baseline, setup)));
    }
    let times = times(&cases);
    for ((mode, goals), time) in MODES.iter().zip(times[1..].chunks(2)) {
        let memory = Memory::of(mode, baseline, LAGGING);
        let waits = memory.stats.iter().filter_map(|stats| stats.fence_waits);
        row(&[
            mode.name.into(),
            memory.overhead(),
            goals[0].into(),
            memory.count(driver_calls),
            goals[1].into(),
            waits.max().unwrap_or(0).to_string(),
            format!("{:.2}", time[0] / times[0]),
            goals[2].into(),
            format!("{:.2}", time[1] / times[0]),
            Memory::of(mode, others, LAGGING).overhead(),
        ]);
    }
}

/// An evaluation loop: each step makes two temporaries of a random size, and keeps a result.
fn keeps_results(bytes: u64, seed: u64) -> Workload {
    let mut random = fastrand::Rng::with_seed(seed * 1000 + bytes);
    let step = |step: u64| {
        let (id, temporary) = (3 * step, random.u64(16 * MIB..1024 * MIB));
        let alloc = |id, bytes| Operation::Alloc { id, bytes };
        let free = |id| Operation::Free { id };
        [
            alloc(id, temporary),
            alloc(id + 1, temporary),
            alloc(id + 2, bytes),
            free(id),
            free(id + 1),
        ]
    };
    let steps = 0..1000.min(8192 * MIB / bytes);
    Workload::new(format!("kept-{bytes}-{seed}"), steps.flat_map(step))
}

pub(crate) fn print_kept() {
    header(&[
        "Kept result",
        "Reserved / live (worst)",
        "2.16 model",
        "Below the model",
        "Stitched",
    ]);
    let sizes = [4, 64, 256, 300, 1 << 10, 4 << 10, 16 << 10, 64 << 10].map(|kib| {
        let workloads = (0..8).map(|seed| keeps_results(kib << 10, seed));
        (format!("{kib} KiB"), workloads.collect())
    });
    let trace = (
        "kept-results-a".into(),
        vec![Workload::load("kept-results-a")],
    );
    let large_device = Setup {
        working_set: 96 << 30,
        ..Setup::DEFAULT
    };
    for (name, workloads) in [trace].into_iter().chain(sizes) {
        let [ours, model, stitched] =
            [HEAP, MODEL, STITCHED].map(|it| Memory::of(&it, &workloads, large_device));
        let wins = (ours.ratios.iter().zip(&model.ratios)).filter(|(ours, model)| ours < model);
        let wins = format!("{} of {}", wins.count(), workloads.len());
        row(&[
            name,
            ours.overhead(),
            model.overhead(),
            wins,
            stitched.overhead(),
        ]);
    }
}

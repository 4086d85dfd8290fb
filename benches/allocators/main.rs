//! The heap allocator beside its peers. `docs/benchmarks.md` gives the method.
//!
//! `cargo bench --bench allocators -- [peers] [traces] [ranges] [kept] [scaling] [variations] [cpu]`
//! prints only those tables, and `-- each` lists every variation.

mod contender;
mod cpu;
mod fences;
mod generated;
mod peers;
mod ranges;
mod timing;
mod workload;

use allocconf::MemoryStats;

use contender::{ALL, Contender, HEAP, MODEL, Setup, WORKING_SET};
use timing::times;
use workload::Workload;

const LAGGING: Setup = Setup {
    gpu_lag: 1000,
    ..Setup::DEFAULT
};

fn main() {
    let chosen: Vec<_> = (std::env::args().skip(1))
        .filter(|a| !a.starts_with('-'))
        .collect();
    let named = |table: &str| chosen.iter().any(|name| name == table);
    let wanted = |table| chosen.is_empty() || named(table);
    let recorded = Workload::recorded();
    let growing = Workload::load("growing-cache-a");
    if wanted("peers") {
        print_peers(&recorded, &growing);
    }
    if wanted("traces") {
        print_each(recorded.iter().chain([&growing]));
    }
    if wanted("scaling") {
        print_scaling(&recorded);
    }
    if wanted("scaling") || named("fences") {
        fences::print_fences();
    }
    if wanted("kept") {
        ranges::print_kept();
    }
    if wanted("cpu") {
        cpu::print_cpu(&recorded);
    }
    let variations = || -> [Vec<_>; 2] {
        let scale = |factor| recorded.iter().map(move |trace| trace.scaled(factor));
        let factors = [0.4, 0.55, 0.7, 0.85, 1.15, 1.3, 1.5].into_iter();
        [
            factors.flat_map(scale).collect(),
            (0..8).flat_map(generated::all_kinds).collect(),
        ]
    };
    if wanted("ranges") {
        let mut baseline = Workload::recorded();
        baseline.push(Workload::load("growing-cache-a"));
        let others = variations()
            .into_iter()
            .flatten()
            .filter(|it| it.peak_live >= 1 << 30);
        ranges::print_ranges(&baseline, &others.collect::<Vec<_>>());
    }
    if wanted("variations") || named("each") {
        let [scaled, generated] = variations();
        print_variations(&[
            ("recorded", &recorded),
            ("scaled", &scaled),
            ("generated", &generated),
        ]);
        if named("each") {
            print_each(scaled.iter().chain(&generated));
        }
    }
}

fn print_peers(recorded: &[Workload], growing: &Workload) {
    header(&[
        "Allocator",
        "ns/op",
        "Time / 2.16",
        "Reserved / live (worst)",
        "Smallest cap / live",
        "Heaps",
        "Buffer objects",
        "Growing cache",
    ]);
    let times = times(
        &ALL.iter()
            .map(|c| (c, recorded, Setup::DEFAULT))
            .collect::<Vec<_>>(),
    );
    let model_time = times[ALL.iter().position(|c| c.name == MODEL.name).unwrap()];
    for (contender, time) in ALL.iter().zip(times) {
        let memory = Memory::of(contender, recorded, Setup::DEFAULT);
        let caps = recorded.iter().map(|trace| smallest_cap(contender, trace));
        row(&[
            contender.name.into(),
            format!("{time:.1}"),
            format!("{:.2}", time / model_time),
            memory.overhead(),
            if contender.has_cap {
                format!("{:.3}", geometric_mean(caps))
            } else {
                String::new()
            },
            memory.count(|stats| stats.heaps_created),
            memory.count(|stats| stats.buffers_created),
            Memory::of(contender, [growing], Setup::DEFAULT).mean(),
        ]);
    }
}

fn print_each<'a>(workloads: impl Iterator<Item = &'a Workload>) {
    header(&[
        "Trace",
        "Reserved / live",
        "with lag",
        "2.16 model",
        "Heaps",
        "2.16 model",
        "Buffer objects",
        "2.16 model",
    ]);
    for workload in workloads {
        let [ours, model] = [HEAP, MODEL].map(|c| Memory::of(&c, [workload], Setup::DEFAULT));
        row(&[
            workload.name.clone(),
            ours.mean(),
            Memory::of(&HEAP, [workload], LAGGING).mean(),
            model.mean(),
            ours.count(|stats| stats.heaps_created),
            model.count(|stats| stats.heaps_created),
            ours.count(|stats| stats.buffers_created),
            model.count(|stats| stats.buffers_created),
        ]);
    }
}

fn print_variations(sets: &[(&str, &[Workload])]) {
    header(&[
        "Workloads",
        "Reserved / live (worst)",
        "with lag",
        "Waits",
        "2.16 model",
        "Below the model",
        "Heaps",
        "Buffer objects",
        "2.16 model",
    ]);
    for &(name, workloads) in sets {
        let [ours, model] = [HEAP, MODEL].map(|c| Memory::of(&c, workloads, Setup::DEFAULT));
        let lagging = Memory::of(&HEAP, workloads, LAGGING);
        let waits: u64 = lagging
            .stats
            .iter()
            .filter_map(|stats| stats.fence_waits)
            .sum();
        let wins = (ours.ratios.iter().zip(&model.ratios)).filter(|(ours, model)| ours < model);
        row(&[
            format!("{} {name}", workloads.len()),
            ours.overhead(),
            lagging.overhead(),
            waits.to_string(),
            model.overhead(),
            wins.count().to_string(),
            ours.count(|stats| stats.heaps_created),
            ours.count(|stats| stats.buffers_created),
            model.count(|stats| stats.buffers_created),
        ]);
    }
}

fn print_scaling(recorded: &[Workload]) {
    header(&[
        "Allocator",
        "ns/op",
        "10 x live buffers",
        "2 threads",
        "GPU lagging",
    ]);
    let tenfold: Vec<_> = recorded.iter().map(|trace| trace.multiplied(10)).collect();
    let large_device = Setup {
        working_set: 10 * WORKING_SET,
        ..Setup::DEFAULT
    };
    let two_threads = Setup {
        threads: 2,
        ..large_device
    };
    let cases = [
        (recorded, Setup::DEFAULT),
        (&tenfold, large_device),
        (recorded, two_threads),
        (recorded, LAGGING),
    ];
    for contender in ALL {
        // The other allocators have no fences.
        let cases = &cases[..if contender.name == HEAP.name { 4 } else { 3 }];
        let times = times(
            &cases
                .iter()
                .map(|&(w, setup)| (contender, w, setup))
                .collect::<Vec<_>>(),
        );
        let relative = times[1..]
            .iter()
            .map(|time| format!("{:.2} x", time / times[0]));
        let mut cells = vec![contender.name.into(), format!("{:.1}", times[0])];
        cells.extend(relative);
        cells.resize(5, String::new());
        row(&cells);
    }
}

/// What one allocator needed for each of several workloads.
struct Memory {
    stats: Vec<MemoryStats>,
    /// Peak reserved over peak live.
    ratios: Vec<f64>,
}

impl Memory {
    fn of<'a>(
        contender: &Contender,
        workloads: impl IntoIterator<Item = &'a Workload>,
        setup: Setup,
    ) -> Self {
        let measure = |workload| {
            let stats = (contender.run)(workload, setup)
                .expect("the workload fits")
                .stats;
            let reserved = stats.peak_reserved_bytes.unwrap_or(0);
            (stats, reserved as f64 / workload.peak_live as f64)
        };
        let (stats, ratios) = workloads.into_iter().map(measure).unzip();
        Self { stats, ratios }
    }

    fn mean(&self) -> String {
        format!("{:.3}", geometric_mean(self.ratios.iter().copied()))
    }

    fn overhead(&self) -> String {
        let worst = self.ratios.iter().copied().fold(0.0, f64::max);
        format!("{} ({worst:.2})", self.mean())
    }

    fn count(&self, figure: fn(&MemoryStats) -> Option<u64>) -> String {
        let counts: Option<Vec<_>> = self.stats.iter().map(|s| Some(figure(s)? as f64)).collect();
        counts.map_or_else(String::new, |counts| {
            format!("{:.0}", geometric_mean(counts))
        })
    }
}

/// The lowest cap, in steps of 0.5% of peak live, under which the workload completes.
/// Completing is not monotonic in the cap, so every step is tried.
fn smallest_cap(contender: &Contender, workload: &Workload) -> f64 {
    let completes = |&ratio: &f64| {
        let cap = Some((workload.peak_live as f64 * ratio) as u64);
        let run = (contender.run)(
            workload,
            Setup {
                cap,
                ..Setup::DEFAULT
            },
        );
        run.is_some()
    };
    let mut ratios = (200..600).map(|step| f64::from(step) / 200.0);
    ratios.find(completes).unwrap_or(f64::INFINITY)
}

fn geometric_mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let logarithms: Vec<_> = values.into_iter().map(f64::ln).collect();
    (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp()
}

fn header(titles: &[&str]) {
    println!("\n| {} |", titles.join(" | "));
    println!("|---|{}", "--:|".repeat(titles.len() - 1));
}

fn row(cells: &[String]) {
    println!("| {} |", cells.join(" | "));
}

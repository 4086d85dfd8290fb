//! The allocators under test, and one run of one of them.

use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use allocconf::device::{DeviceInfo, SimulatedDevice};
use allocconf::replay::{
    AllocatorKind, HeapSubject, Pytorch216, Pytorch2022, PytorchSettings, Subject,
};
use allocconf::trace::Operation;
use allocconf::{Config, HeapAllocator, MemoryStats};

use crate::peers::{GpuAlloc, Offset};
use crate::workload::Workload;

/// The recommended working set of a 32 GB Mac.
pub(crate) const WORKING_SET: u64 = 22_906_503_168;

/// The length of a timed lap. It is short enough that
/// most laps run without the thread being interrupted.
const OPERATIONS_PER_LAP: usize = 4096;

/// The parameters of a run.
#[derive(Clone, Copy)]
pub(crate) struct Setup {
    pub(crate) working_set: u64,
    /// A high watermark in place of the default one. The low watermark is at most as high.
    pub(crate) cap: Option<u64>,
    pub(crate) gpu_lag: u64,
    /// Each runs the whole workload, on the same allocator.
    pub(crate) threads: usize,
}

impl Setup {
    pub(crate) const DEFAULT: Self = Self {
        working_set: WORKING_SET,
        cap: None,
        gpu_lag: 0,
        threads: 1,
    };

    fn device(self) -> DeviceInfo {
        DeviceInfo::new("benchmark", self.working_set)
    }

    fn cap_ratio(self) -> Option<f64> {
        Some(self.cap? as f64 / self.working_set as f64)
    }
}

pub(crate) struct Run {
    pub(crate) stats: MemoryStats,
    /// The time of each lap of operations. With several threads there is one lap.
    pub(crate) laps: Vec<Duration>,
}

/// One row of the table.
pub(crate) struct Contender {
    pub(crate) name: &'static str,
    pub(crate) has_cap: bool,
    /// `None` if a request was refused.
    pub(crate) run: fn(&Workload, Setup) -> Option<Run>,
}

pub(crate) const HEAP: Contender = Contender {
    name: "allocconf",
    has_cap: true,
    run: |workload, setup| run_heap(AllocatorKind::Heap, "", workload, setup),
};

pub(crate) const RANGES: Contender = Contender {
    name: "ranges, waiting before growing",
    has_cap: true,
    run: |workload, setup| {
        run_heap(
            AllocatorKind::HeapRanges,
            "wait_before_growing:true",
            workload,
            setup,
        )
    },
};

pub(crate) const STITCHED: Contender = Contender {
    name: "stitched",
    has_cap: true,
    run: |workload, setup| run_heap(AllocatorKind::HeapStitched, "", workload, setup),
};

pub(crate) const TOLD_THE_PEAK: Contender = Contender {
    name: "stitched, told the peak",
    has_cap: true,
    run: |workload, setup| {
        let peak = format!("expected_peak_mb:{}", workload.peak_live.div_ceil(1 << 20));
        run_heap(AllocatorKind::HeapStitched, &peak, workload, setup)
    },
};

fn run_heap(kind: AllocatorKind, settings: &str, workload: &Workload, setup: Setup) -> Option<Run> {
    let device = Arc::new(SimulatedDevice::from_info(setup.device()));
    let allocator = HeapAllocator::new(&Config::default(), device).ok()?;
    allocator.set_allocator_settings(settings).ok()?;
    if let Some(ratio) = setup.cap_ratio() {
        allocator.set_per_process_memory_fraction(ratio).ok()?;
    }
    run(
        HeapSubject::of_kind(kind, allocator, setup.gpu_lag),
        workload,
        setup,
    )
}

pub(crate) const MODEL: Contender = Contender {
    name: "PyTorch 2.16 (model)",
    has_cap: true,
    run: |workload, setup| {
        let mut settings = PytorchSettings::default();
        if let Some(ratio) = setup.cap_ratio() {
            // With both marks at the cap, its 1 GiB heaps would overshoot and fail it early.
            settings.low_watermark_ratio *= ratio / settings.high_watermark_ratio;
            settings.high_watermark_ratio = ratio;
        }
        run(Pytorch216::new(&setup.device(), settings), workload, setup)
    },
};

pub(crate) const ALL: &[Contender] = &[
    HEAP,
    MODEL,
    Contender {
        name: "PyTorch 2022 (model)",
        has_cap: false,
        run: |workload, setup| run(Pytorch2022::new(&setup.device()), workload, setup),
    },
    Contender {
        name: "offset-allocator",
        has_cap: false,
        run: |workload, setup| run(Offset::new(), workload, setup),
    },
    Contender {
        name: "gpu-alloc",
        has_cap: false,
        run: |workload, setup| run(GpuAlloc::new(), workload, setup),
    },
];

/// Runs the workload on a fresh allocator, so the time includes all its growth.
pub(crate) fn run<S: Subject + Sync>(subject: S, workload: &Workload, setup: Setup) -> Option<Run> {
    let barrier = Barrier::new(setup.threads);
    let timed = || {
        let mut slots: Vec<_> = (0..workload.slots).map(|_| None).collect();
        barrier.wait();
        let mut clock = Vec::with_capacity(workload.operations.len() / OPERATIONS_PER_LAP + 2);
        clock.push(Instant::now());
        let completed = workload.operations.chunks(OPERATIONS_PER_LAP).all(|lap| {
            let served = drive(&subject, lap, &mut slots);
            clock.push(Instant::now());
            served
        });
        barrier.wait();
        for handle in slots.into_iter().flatten() {
            subject.free(handle);
        }
        completed.then_some(clock)
    };
    let clock = std::thread::scope(|scope| {
        let others: Vec<_> = (1..setup.threads).map(|_| scope.spawn(timed)).collect();
        others.into_iter().try_fold(timed()?, |clock, other| {
            let both = [clock, other.join().unwrap()?].concat();
            Some(vec![*both.iter().min()?, *both.iter().max()?])
        })
    })?;
    Some(Run {
        stats: subject.stats(),
        laps: clock.windows(2).map(|lap| lap[1] - lap[0]).collect(),
    })
}

#[inline(never)]
fn drive<S: Subject>(
    subject: &S,
    operations: &[Operation],
    slots: &mut [Option<S::Handle>],
) -> bool {
    for &operation in operations {
        match operation {
            Operation::Alloc { id, bytes } => match subject.allocate(bytes) {
                Ok(handle) => slots[id as usize] = Some(handle),
                Err(_) => return false,
            },
            Operation::Free { id } => {
                if let Some(handle) = slots[id as usize].take() {
                    subject.free(handle);
                }
            }
        }
    }
    true
}

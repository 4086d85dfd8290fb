//! How the time of a request, and of shutting down, grows with the pending fences.

use std::sync::Arc;
use std::time::Instant;

use allocconf::device::{SimulatedDevice, SimulatedQueue};
use allocconf::{Buffer, Config, HeapAllocator, Request};

use crate::{header, row};

const MIB: u64 = 1 << 20;
const ROUNDS: usize = 9;
const REQUESTS: u64 = 4000;
const LAP: u64 = 250;

/// Times a case with this many fences pending. The laps add up to its figure in nanoseconds, and
/// are short enough that each runs without interruption in some round.
type Case = fn(u64) -> Vec<f64>;

pub(crate) fn print_fences() {
    header(&["Case", "Fences", "ns", "Fences", "ns", "Ratio", "goal"]);
    let requests = [100, 4000];
    let cases: [(&str, Case, _, _); 6] = [
        (
            "A CPU request beside busy ranges",
            |n| beside_busy(n, false, false),
            requests,
            3,
        ),
        (
            "The same, with live buffers between them",
            |n| beside_busy(n, true, false),
            requests,
            3,
        ),
        (
            "The same, for another queue",
            |n| beside_busy(n, true, true),
            requests,
            3,
        ),
        (
            "A CPU request whose buffer the GPU then uses",
            staging,
            requests,
            3,
        ),
        (
            "Dropping large buffers after the allocator",
            |n| shutdown(n, MIB),
            [2000, 20_000],
            15,
        ),
        (
            "Dropping small buffers after the allocator",
            |n| shutdown(n, 256),
            [2000, 20_000],
            15,
        ),
    ];
    for (name, case, counts, goal) in cases {
        let rounds: Vec<_> = (0..ROUNDS).map(|_| counts.map(case)).collect();
        let [few, many] = [0, 1].map(|index| {
            let fastest = |lap| {
                (rounds.iter()).fold(f64::INFINITY, |best, it: &[Vec<f64>; 2]| {
                    best.min(it[index][lap])
                })
            };
            (0..rounds[0][index].len()).map(fastest).sum::<f64>()
        });
        row(&[
            name.into(),
            counts[0].to_string(),
            format!("{few:.0}"),
            counts[1].to_string(),
            format!("{many:.0}"),
            format!("{:.1} x", many / few),
            format!("{goal} x"),
        ]);
    }
}

fn allocator() -> HeapAllocator {
    HeapAllocator::new(&Config::default(), Arc::new(SimulatedDevice::new(1 << 40))).unwrap()
}

fn for_cpu(allocator: &HeapAllocator, bytes: u64) -> Buffer {
    allocator.allocate(Request::for_cpu(bytes)).unwrap()
}

fn laps(count: u64, mut action: impl FnMut()) -> Vec<f64> {
    let lap = |_| {
        let start = Instant::now();
        (0..LAP).for_each(|_| action());
        start.elapsed().as_nanos() as f64
    };
    (0..count / LAP).map(lap).collect()
}

fn time_each(request: impl FnMut()) -> Vec<f64> {
    let laps = laps(REQUESTS, request).into_iter();
    laps.map(|lap| lap / REQUESTS as f64).collect()
}

fn beside_busy(fences: u64, keeps_apart: bool, is_for_queue: bool) -> Vec<f64> {
    let (allocator, gpu) = (allocator(), SimulatedQueue::new());
    let pair = |_| {
        (
            for_cpu(&allocator, MIB),
            keeps_apart.then(|| for_cpu(&allocator, MIB)),
        )
    };
    let (busy, _kept): (Vec<_>, Vec<_>) = (0..fences).map(pair).unzip();
    busy.into_iter().for_each(|it| it.used_until(&gpu.submit()));
    let request = match is_for_queue {
        true => Request::for_queue(MIB, SimulatedQueue::new().queue()).shared(),
        false => Request::for_cpu(MIB),
    };
    let time = time_each(|| drop(allocator.allocate(request).unwrap()));
    gpu.complete_all();
    time
}

/// Uploads of varying size, with the GPU that many uploads behind.
fn staging(fences: u64) -> Vec<f64> {
    let (allocator, gpu) = (allocator(), SimulatedQueue::lagging(fences));
    let mut random = fastrand::Rng::with_seed(1);
    let mut upload = || for_cpu(&allocator, random.u64(1..5) * MIB).used_until(&gpu.submit());
    (0..2 * REQUESTS).for_each(|_| upload());
    let time = time_each(upload);
    gpu.complete_all();
    time
}

fn shutdown(count: u64, bytes: u64) -> Vec<f64> {
    let (allocator, gpu) = (allocator(), SimulatedQueue::new());
    let mut buffers: Vec<_> = (0..count).map(|_| for_cpu(&allocator, bytes)).collect();
    buffers.iter().for_each(|it| it.used_until(&gpu.submit()));
    drop(allocator);
    let time = laps(count, || drop(buffers.pop()));
    gpu.complete_all();
    time
}

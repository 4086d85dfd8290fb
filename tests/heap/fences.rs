//! Memory that the GPU still uses.

use std::time::Duration;

use allocconf::device::HostDevice;
use allocconf::{AccessError, OutOfMemoryCause};

use super::*;

const SIZES: [u64; 2] = [KIB, 4 * MIB];

#[test]
fn only_the_same_queue_reuses_a_busy_range() {
    for bytes in SIZES {
        let fixture = simulated(GIB, "");
        let busy = fixture.drop_busy(fixture.shared(bytes));
        let other = SimulatedQueue::new();
        let foreign = Request::for_queue(bytes, other.queue()).shared();
        let refused = [
            fixture.cpu(bytes),
            fixture.allocator.allocate(foreign).unwrap(),
        ];
        assert!(!refused.iter().any(|buffer| overlap(at(buffer), busy)));
        assert_eq!(at(&fixture.shared(bytes)), busy);
        assert_eq!(fixture.gpu.waits(), 0);
    }
}

#[test]
fn without_hazard_tracking_no_queue_reuses_a_busy_range() {
    for bytes in SIZES {
        let fixture = simulated(GIB, "hazard_tracking:false");
        let busy = fixture.drop_busy(fixture.private(bytes));
        let next = fixture.private(bytes);
        assert!(!overlap(at(&next), busy));
        fixture.gpu.complete_all();
        assert_eq!(at(&fixture.private(bytes)), busy);
    }
}

#[test]
fn a_queues_ordering_decides_whether_it_reuses_busy_bytes() {
    use QueueOrdering::{Serial, Tracked, Unordered};
    for (ordering, tracking, reuses) in [
        (Tracked, true, true),
        (Tracked, false, false),
        (Serial, true, true),
        (Serial, false, true),
        (Unordered, true, false),
        (Unordered, false, false),
    ] {
        for (bytes, allocate) in SIZES.into_iter().flat_map(|it| {
            [
                (it, Fixture::private as fn(&_, _) -> _),
                (it, Fixture::range),
            ]
        }) {
            let fixture =
                simulated(GIB, &format!("hazard_tracking:{tracking}")).with_ordering(ordering);
            let busy = fixture.drop_busy(allocate(&fixture, bytes));
            let next = at(&allocate(&fixture, bytes));
            assert_eq!(
                overlap(next, busy),
                reuses,
                "{ordering:?}, tracking {tracking}"
            );
        }
    }
}

#[test]
fn failed_work_frees_its_memory_and_makes_access_an_error() {
    let fixture = Fixture::new(HostDevice::with_working_set(GIB), "");
    let [failed, other] = [(); 2].map(|()| fixture.cpu(KIB));
    // The failure is neither the first nor the last use, and the other buffer's uses surround it.
    for value in 1..=40 {
        let fence = fixture.gpu.submit();
        failed.used_until(&fence);
        match value {
            7 => fixture.gpu.fail(value),
            _ => other.used_until(&fence),
        }
    }
    assert_eq!(failed.read(0, &mut [0]), Err(AccessError::FencePending));
    fixture.gpu.complete_all();
    assert_eq!(failed.read(0, &mut [0]), Err(AccessError::WorkFailed));
    assert_eq!(failed.as_ptr(), Err(AccessError::WorkFailed));
    assert_eq!(other.read(0, &mut [0]), Ok(()));

    let place = at(&failed);
    drop(failed);
    let next = fixture.cpu(KIB);
    assert_eq!((at(&next), next.read(0, &mut [0])), (place, Ok(())));
}

#[test]
fn the_failure_of_an_earlier_owner_is_not_inherited() {
    let fixture = Fixture::new(HostDevice::with_working_set(GIB), "");
    let busy = fixture.drop_busy(fixture.shared(MIB));
    let next = fixture.shared(MIB);
    fixture.gpu.fail(1);
    assert_eq!((at(&next), next.write(0, &[1])), (busy, Ok(())));
}

#[test]
fn the_search_finds_the_one_idle_range_among_many_busy_ones() {
    for idle in [0, 17, 150, 199] {
        let fixture = simulated(
            400 * MIB,
            "high_watermark_ratio:1,large_heap_divisor:1,fence_timeout_ms:0",
        );
        let mut buffers: Vec<_> = (0..400).map(|_| fixture.cpu(MIB)).collect();
        // The first half merges into one block, and live buffers keep the rest apart.
        let mut index = 0;
        let expected = at(&buffers[idle * 2]);
        buffers.retain(|buffer| {
            let is_kept = index > 200 && index % 2 == 1;
            if !is_kept && index != idle * 2 {
                buffer.used_until(&fixture.gpu.submit());
            }
            index += 1;
            is_kept
        });
        for _ in 0..2 {
            assert_eq!(at(&fixture.cpu(MIB)), expected);
        }
        fixture.gpu.complete_all();
    }
}

#[test]
fn a_busy_scalar_is_never_overwritten() {
    let fixture = Fixture::new(HostDevice::with_working_set(GIB), "");
    let busy = fixture.drop_busy(fixture.allocator.scalar(&[1]).unwrap());
    assert!(!overlap(at(&fixture.allocator.scalar(&[2]).unwrap()), busy));
}

#[test]
fn the_cpu_is_refused_until_every_queue_is_done() {
    let fixture = Fixture::new(HostDevice::with_working_set(GIB), "");
    let other = SimulatedQueue::new();
    let buffer = fixture.cpu(KIB);
    let [early, late] = [fixture.gpu.submit(), fixture.gpu.submit()];
    for fence in [&late, &early, &other.submit()] {
        buffer.used_until(fence);
    }
    assert_eq!(buffer.pending_fences().len(), 2);
    other.complete_all();
    fixture.gpu.complete(early.value());
    assert_eq!(buffer.read(0, &mut [0]), Err(AccessError::FencePending));
    fixture.gpu.complete(late.value());
    assert_eq!(buffer.read(0, &mut [0]), Ok(()));
}

#[test]
fn a_new_owner_inherits_the_fences_of_its_range() {
    let fixture = Fixture::new(HostDevice::with_working_set(GIB), "");
    let busy = fixture.drop_busy(fixture.shared(8 * MIB));
    let new_owner = fixture.shared(2 * MIB);
    assert!(overlap(at(&new_owner), busy));
    assert_eq!(new_owner.write(0, &[1]), Err(AccessError::FencePending));
    assert_eq!(new_owner.pending_fences()[0].value(), 1);
    drop(new_owner);
    assert!(!overlap(at(&fixture.cpu(2 * MIB)), busy));
}

#[test]
fn a_merged_range_keeps_every_fence_and_its_idle_part_stays_usable() {
    let fixture = simulated(
        64 * MIB,
        "high_watermark_ratio:1,large_heap_divisor:1,fence_timeout_ms:0",
    );
    let other = SimulatedQueue::new();
    let [first, idle, last] = [(); 3].map(|()| fixture.shared(8 * MIB));
    let _rest = fixture.shared(40 * MIB);
    let middle = at(&idle);
    last.used_until(&other.submit());
    fixture.drop_busy(first);
    drop((idle, last));

    assert_eq!(at(&fixture.cpu(8 * MIB)), middle);
    let all = Request::for_cpu(24 * MIB);
    other.complete_all();
    out_of_memory(fixture.allocator.allocate(all));
    fixture.gpu.complete_all();
    fixture.allocator.allocate(all).unwrap();
}

#[test]
fn no_heap_or_object_goes_back_under_a_fence() {
    let fixture = simulated(GIB, "low_watermark_ratio:0.001");
    for bytes in SIZES {
        fixture.drop_busy(fixture.private(bytes));
    }
    fixture.allocator.empty_cache();
    let counters = fixture.device.counters();
    assert_eq!((counters.live_heaps, counters.live_buffers), (2, 2));
    fixture.gpu.complete_all();
    fixture.allocator.empty_cache();
    assert_eq!(fixture.device.allocated_bytes(), 0);
}

/// A fixture whose whole cap is one heap that the GPU still uses.
fn full_of_busy_memory(settings: &str) -> Fixture<SimulatedDevice> {
    let fixture = simulated(128 * MIB, &format!("high_watermark_ratio:0.5,{settings}"));
    fixture.drop_busy(fixture.private(64 * MIB));
    fixture
}

#[test]
fn running_out_calls_back_and_then_waits() {
    let fixture = full_of_busy_memory("");
    fixture.gpu.set_stalled(true);
    let gpu = fixture.gpu.clone();
    fixture.allocator.set_pressure_callback(move |pressure| {
        assert_eq!((gpu.waits(), pressure.fences[0].value()), (0, 1));
        gpu.set_stalled(false);
    });
    fixture.cpu(64 * MIB);
    assert_eq!(fixture.allocator.stats().fence_waits, Some(1));
}

#[test]
fn a_fence_that_never_signals_times_out() {
    let fixture = full_of_busy_memory("fence_timeout_ms:20");
    fixture.gpu.set_stalled(true);
    let figures = out_of_memory(fixture.allocator.allocate(Request::for_cpu(MIB)));
    assert_eq!(
        figures.cause,
        OutOfMemoryCause::FenceTimeout(Duration::from_millis(20))
    );
    fixture.private(64 * MIB);
}

#[test]
fn a_request_that_can_never_fit_does_not_wait() {
    let fixture = full_of_busy_memory("");
    let figures = out_of_memory(fixture.try_private(65 * MIB));
    assert_eq!(
        (figures.cause, fixture.gpu.waits()),
        (OutOfMemoryCause::HighWatermark, 0)
    );
}

#[test]
fn the_lock_is_free_during_a_wait() {
    let fixture = full_of_busy_memory(&format!("fence_timeout_ms:{}", u32::MAX));
    fixture.gpu.set_stalled(true);
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| fixture.cpu(MIB));
        while fixture.gpu.waits() == 0 {
            std::thread::yield_now();
        }
        drop(fixture.private(MIB));
        fixture.gpu.complete_all();
        waiter.join().unwrap();
    });
}

#[test]
fn a_stalled_queue_does_not_hide_one_that_runs() {
    let fixture = simulated(64 * MIB, "high_watermark_ratio:1,large_heap_divisor:1");
    let running = SimulatedQueue::new();
    let [small, _kept, large] = [8, 8, 48].map(|size| fixture.shared(size * MIB));
    fixture.gpu.set_stalled(true);
    fixture.drop_busy(small);
    large.used_until(&running.submit());
    drop(large);
    assert_eq!(at(&fixture.cpu(8 * MIB)).offset, 16 * MIB);
}

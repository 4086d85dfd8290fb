//! Memory that the GPU still uses.

use std::time::Duration;

use allocconf::device::HostDevice;
use allocconf::{AccessError, OutOfMemoryCause};

use super::*;

const SIZES: [u64; 2] = [KIB, 4 * MIB];

#[test]
fn only_the_same_queue_reuses_a_busy_range() {
    for bytes in SIZES {
        let rig = simulated(GIB, "");
        let busy = rig.drop_busy(rig.shared(bytes));
        let other = SimulatedQueue::new();
        let foreign = Request::for_queue(bytes, other.queue()).shared();
        let refused = [rig.cpu(bytes), rig.allocator.allocate(foreign).unwrap()];
        assert!(!refused.iter().any(|buffer| overlap(at(buffer), busy)));
        assert_eq!(at(&rig.shared(bytes)), busy);
        assert_eq!(rig.gpu.waits(), 0);
    }
}

#[test]
fn without_hazard_tracking_even_the_same_queue_waits_its_turn() {
    for bytes in SIZES {
        let rig = simulated(GIB, "hazard_tracking:false");
        let busy = rig.drop_busy(rig.private(bytes));
        let next = rig.private(bytes);
        assert!(!overlap(at(&next), busy));
        rig.gpu.complete_all();
        assert_eq!(at(&rig.private(bytes)), busy);
    }
}

#[test]
fn a_busy_scalar_is_never_overwritten() {
    let rig = Rig::new(HostDevice::with_working_set(GIB), "");
    let busy = rig.drop_busy(rig.allocator.scalar(&[1]).unwrap());
    assert!(!overlap(at(&rig.allocator.scalar(&[2]).unwrap()), busy));
}

#[test]
fn the_cpu_is_refused_until_every_queue_is_done() {
    let rig = Rig::new(HostDevice::with_working_set(GIB), "");
    let other = SimulatedQueue::new();
    let buffer = rig.cpu(KIB);
    let [early, late] = [rig.gpu.submit(), rig.gpu.submit()];
    for fence in [&late, &early, &other.submit()] {
        buffer.used_until(fence);
    }
    assert_eq!(buffer.pending_fences().len(), 2);
    other.complete_all();
    rig.gpu.complete(early.value());
    assert_eq!(buffer.read(0, &mut [0]), Err(AccessError::FencePending));
    rig.gpu.complete(late.value());
    assert_eq!(buffer.read(0, &mut [0]), Ok(()));
}

#[test]
fn a_new_owner_inherits_the_fences_of_its_range() {
    let rig = Rig::new(HostDevice::with_working_set(GIB), "");
    let busy = rig.drop_busy(rig.shared(8 * MIB));
    let heir = rig.shared(2 * MIB);
    assert!(overlap(at(&heir), busy));
    assert_eq!(heir.write(0, &[1]), Err(AccessError::FencePending));
    assert_eq!(heir.pending_fences()[0].value(), 1);
    drop(heir);
    assert!(!overlap(at(&rig.cpu(2 * MIB)), busy));
}

#[test]
fn a_merged_range_keeps_every_fence_and_its_idle_part_stays_usable() {
    let rig = simulated(
        64 * MIB,
        "high_watermark_ratio:1,large_heap_divisor:1,fence_timeout_ms:0",
    );
    let other = SimulatedQueue::new();
    let [first, idle, last] = [(); 3].map(|()| rig.shared(8 * MIB));
    let _rest = rig.shared(40 * MIB);
    let middle = at(&idle);
    last.used_until(&other.submit());
    rig.drop_busy(first);
    drop((idle, last));

    assert_eq!(at(&rig.cpu(8 * MIB)), middle);
    let all = Request::for_cpu(24 * MIB);
    other.complete_all();
    out_of_memory(rig.allocator.allocate(all));
    rig.gpu.complete_all();
    rig.allocator.allocate(all).unwrap();
}

#[test]
fn no_heap_or_object_goes_back_under_a_fence() {
    let rig = simulated(GIB, "low_watermark_ratio:0.001");
    for bytes in SIZES {
        rig.drop_busy(rig.private(bytes));
    }
    rig.allocator.empty_cache();
    let counters = rig.device.counters();
    assert_eq!((counters.live_heaps, counters.live_buffers), (2, 2));
    rig.gpu.complete_all();
    rig.allocator.empty_cache();
    assert_eq!(rig.device.allocated_bytes(), 0);
}

/// A rig whose whole cap is one heap that the GPU still uses.
fn full_of_busy_memory(settings: &str) -> Rig<SimulatedDevice> {
    let rig = simulated(128 * MIB, &format!("high_watermark_ratio:0.5,{settings}"));
    rig.drop_busy(rig.private(64 * MIB));
    rig
}

#[test]
fn running_out_calls_back_and_then_waits() {
    let rig = full_of_busy_memory("");
    rig.gpu.set_stalled(true);
    let gpu = rig.gpu.clone();
    rig.allocator.set_pressure_callback(move |pressure| {
        assert_eq!((gpu.waits(), pressure.fences[0].value()), (0, 1));
        gpu.set_stalled(false);
    });
    rig.cpu(64 * MIB);
    assert_eq!(rig.allocator.stats().fence_waits, Some(1));
}

#[test]
fn a_fence_that_never_signals_times_out() {
    let rig = full_of_busy_memory("fence_timeout_ms:20");
    rig.gpu.set_stalled(true);
    let figures = out_of_memory(rig.allocator.allocate(Request::for_cpu(MIB)));
    assert_eq!(
        figures.cause,
        OutOfMemoryCause::FenceTimeout(Duration::from_millis(20))
    );
    rig.private(64 * MIB);
}

#[test]
fn a_hopeless_request_does_not_wait() {
    let rig = full_of_busy_memory("");
    let figures = out_of_memory(rig.try_private(65 * MIB));
    assert_eq!(
        (figures.cause, rig.gpu.waits()),
        (OutOfMemoryCause::HighWatermark, 0)
    );
}

#[test]
fn the_lock_is_free_during_a_wait() {
    let rig = full_of_busy_memory(&format!("fence_timeout_ms:{}", u32::MAX));
    rig.gpu.set_stalled(true);
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| rig.cpu(MIB));
        while rig.gpu.waits() == 0 {
            std::thread::yield_now();
        }
        drop(rig.private(MIB));
        rig.gpu.complete_all();
        waiter.join().unwrap();
    });
}

#[test]
fn a_stalled_queue_does_not_hide_one_that_runs() {
    let rig = simulated(64 * MIB, "high_watermark_ratio:1,large_heap_divisor:1");
    let running = SimulatedQueue::new();
    let [small, _kept, large] = [8, 8, 48].map(|size| rig.shared(size * MIB));
    rig.gpu.set_stalled(true);
    rig.drop_busy(small);
    large.used_until(&running.submit());
    drop(large);
    assert_eq!(at(&rig.cpu(8 * MIB)).offset, 16 * MIB);
}

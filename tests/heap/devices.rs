//! Devices that are discrete, limited, or failing.

use allocconf::device::{BufferLayout, DeviceInfo};
use allocconf::{AccessError, OutOfMemoryCause};

use super::*;

fn device(change: impl FnOnce(&mut DeviceInfo)) -> SimulatedDevice {
    let mut info = DeviceInfo::new("test device", 8 * GIB);
    change(&mut info);
    SimulatedDevice::from_info(info)
}

#[test]
fn a_discrete_device_refuses_shared_memory() {
    let fixture = Fixture::new(device(|info| info.unified_memory = false), "");
    assert!(!fixture.private(KIB).is_shared());
    let shared = Request::for_queue(MIB, fixture.gpu.queue()).shared();
    for refused in [
        fixture.allocator.pin(b"x"),
        fixture.allocator.scalar(b"x"),
        fixture.allocator.allocate(shared),
    ] {
        assert_eq!(refused.unwrap_err(), AllocError::NoSharedMemory);
    }
}

#[test]
fn a_simulated_device_cannot_pin() {
    let refusal = simulated(GIB, "").allocator.pin(b"x").unwrap_err();
    assert_eq!(refusal, AllocError::Access(AccessError::NoContents));
}

#[test]
fn without_placement_heaps_plain_buffers_are_cached_whole() {
    let fixture = Fixture::new(device(|info| info.placement_heaps = false), "");
    let sizes = [100, 100, 64 * KIB, 8 * MIB];
    let first = sizes.map(|bytes| fixture.private(bytes));
    assert_eq!(first.each_ref().map(|b| at(b).heap), [0, 1, 2, 3]);
    assert_eq!(
        fixture.allocator.stats().allocated_bytes,
        Some(fixture.reserved())
    );
    drop(first);
    drop(sizes.map(|bytes| fixture.private(bytes)));
    assert_eq!(at(&fixture.private(7 * MIB)).heap, 3);
    assert_eq!(at(&fixture.private(MIB)).heap, 4);
    assert_eq!(fixture.device.counters().buffers_created, 5);
}

#[test]
fn cached_plain_buffers_are_bounded_in_bytes_and_in_number() {
    let fixture = Fixture::new(
        device(|info| info.placement_heaps = false),
        "max_cached_buffers:64",
    );
    (1..=100).for_each(|step| drop(fixture.private(step * MIB)));
    assert!(fixture.allocator.stats().peak_reserved_bytes < Some(130 * MIB));
    drop((0..1000).map(|_| fixture.private(KIB)).collect::<Vec<_>>());
    assert!(fixture.device.counters().live_heaps <= 64);
}

#[test]
fn size_and_alignment_come_from_the_device() {
    let layout = |length| BufferLayout {
        size: length + 64,
        alignment: if length < 512 * KIB { 512 } else { 64 * KIB },
    };
    let fixture = Fixture::new(SimulatedDevice::new(GIB).with_layout(layout), "");
    let [_, _, first, second] = [KIB, 300 * KIB, MIB, MIB].map(|bytes| fixture.private(bytes));
    assert_eq!(at(&first).size, MIB + 64 * KIB);
    assert_eq!(at(&second).offset % (64 * KIB), 0);
}

#[test]
fn a_refused_heap_is_tried_again_smaller() {
    let fixture = simulated(8 * GIB, "");
    fixture.device.refuse_heaps(1);
    let _held = fixture.private(MIB);
    assert_eq!(fixture.reserved(), MIB);
}

#[test]
fn a_refused_object_is_tried_again_without_the_cached_ones() {
    let fixture = simulated(8 * GIB, "");
    fixture.private(MIB);
    fixture.device.refuse_buffers(1);
    let _held = fixture.private(2 * MIB);
    assert_eq!(fixture.device.counters().live_buffers, 1);
}

#[test]
fn a_device_that_keeps_refusing_gives_an_error_and_leaks_nothing() {
    for refuse in [
        SimulatedDevice::refuse_heaps,
        SimulatedDevice::refuse_buffers,
    ] {
        let fixture = simulated(8 * GIB, "");
        refuse(&fixture.device, u64::MAX);
        let cause = out_of_memory(fixture.try_private(MIB)).cause;
        assert!(matches!(cause, OutOfMemoryCause::DeviceRefused(_)));
        refuse(&fixture.device, 0);
        assert_eq!(at(&fixture.private(MIB)).offset, 0);
        fixture.allocator.empty_cache();
        assert_eq!(fixture.device.allocated_bytes(), 0);
    }
}

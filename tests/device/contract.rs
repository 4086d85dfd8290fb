//! What the `Device` trait promises, tried without an allocator.

use std::time::{Duration, Instant};

use allocconf::Request;
use allocconf::device::{DeviceBuffer, DeviceHeap, Fence, HeapDescriptor, MemoryOptions, Storage};

use crate::rig::{MIB, Rig, TIMEOUT};

fn heap(rig: &Rig, size: u64, options: MemoryOptions) -> Box<dyn DeviceHeap> {
    let descriptor = HeapDescriptor::new(0, size, options);
    rig.device.create_heap(&descriptor).unwrap()
}

pub(crate) fn the_device_info_is_plausible(rig: &Rig) {
    let info = rig.info();
    assert!(!info.name.is_empty());
    assert!(info.recommended_working_set_bytes >= 256 * MIB);
    assert!(info.max_buffer_bytes >= 256 * MIB);
    assert!(info.page_bytes.is_power_of_two());
    let shared = HeapDescriptor::new(0, MIB, MemoryOptions::new(Storage::Shared, true));
    assert_eq!(rig.device.create_heap(&shared).is_ok(), info.unified_memory);
}

pub(crate) fn a_layout_holds_its_length_and_never_changes(rig: &Rig) {
    let largest = rig.info().max_buffer_bytes;
    for options in rig.modes() {
        for length in [1, 255, 256, 257, 16385, MIB + 1, largest, u64::MAX] {
            let layout = rig.device.buffer_layout(length, options);
            assert!(layout.size >= length, "{length}: {layout:?}");
            assert!(layout.alignment.is_power_of_two(), "{length}: {layout:?}");
            assert_eq!(rig.device.buffer_layout(length, options), layout);
        }
    }
}

pub(crate) fn a_heap_counts_until_its_last_buffer_goes(rig: &Rig) {
    let length = 64 * MIB + 1;
    for options in rig.modes() {
        let size = rig.device.buffer_layout(length, options).size;
        let mut heap = heap(rig, size, options);
        assert!(heap.size() >= size);
        let whole = if rig.info().placement_heaps {
            length
        } else {
            size
        };
        let buffer = heap.create_buffer(0, whole).unwrap();
        drop(heap);
        assert!(rig.holds_at_least(size));
        if options.storage == Storage::Shared && rig.has_cpu_access() {
            write(&*buffer, length - 1, 7);
            assert_eq!(read(&*buffer, length - 1), 7);
        }
        drop(buffer);
        rig.assert_all_returned();
    }
}

pub(crate) fn bad_placements_are_refused(rig: &Rig) {
    for options in rig.modes() {
        let mut heap = heap(rig, MIB, options);
        let size = heap.size();
        let alignment = rig.device.buffer_layout(1, options).alignment;
        let wraps = 0u64.wrapping_sub(alignment);
        for (offset, length) in [
            (0, 0),
            (alignment / 2, 1),
            (0, size + 1),
            (size, 1),
            (size - alignment, alignment + 1),
            (wraps, alignment),
            (alignment, wraps),
        ] {
            let refused = heap.create_buffer(offset, length).is_err();
            assert!(refused, "{length} bytes at {offset}");
        }
        let last = heap.create_buffer(size - alignment, 1);
        assert_eq!(last.is_ok(), rig.info().placement_heaps);
    }
}

pub(crate) fn buffers_share_bytes_only_where_they_overlap(rig: &Rig) {
    let options = rig.modes().last().unwrap();
    let [mut one, mut other] = [(); 2].map(|()| heap(rig, MIB, options));
    let length = if rig.info().placement_heaps {
        MIB / 2
    } else {
        MIB
    };
    let first = one.create_buffer(0, length).unwrap();
    assert_eq!(first.contents().is_some(), rig.has_cpu_access());
    if !rig.has_cpu_access() {
        return;
    }
    let middle = MIB / 4;
    write(&*first, middle, 1);
    write(&*other.create_buffer(0, length).unwrap(), middle, 2);
    // A new object finds the bytes as they were.
    assert_eq!(read(&*one.create_buffer(0, length).unwrap(), middle), 1);
    if rig.info().placement_heaps {
        write(&*one.create_buffer(middle, 1).unwrap(), 0, 3);
        assert_eq!(read(&*first, middle), 3);
    }
}

pub(crate) fn a_fence_is_signalled_only_after_its_work(rig: &Rig) {
    let (allocator, mut gpu) = (rig.allocator(""), rig.gpu());
    let buffer = allocator.allocate(Request::for_queue(256, gpu.queue()));
    let buffer = buffer.unwrap();
    let first = gpu.fill(&buffer, 1);
    for timeout in [0, 300, 2500].map(Duration::from_micros) {
        let start = Instant::now();
        assert!(!first.wait(timeout));
        assert!(start.elapsed() >= timeout, "the wait gave up early");
    }
    gpu.finish();
    let second = gpu.fill(&buffer, 2);
    assert!(first.is_signaled() && !second.is_signaled());
    std::thread::scope(|scope| {
        let waiters = [TIMEOUT, Duration::MAX].map(|timeout| {
            let second = &second;
            scope.spawn(move || second.wait(timeout))
        });
        std::thread::sleep(Duration::from_millis(10));
        gpu.finish();
        assert!(waiters.into_iter().all(|waiter| waiter.join().unwrap()));
    });
}

pub(crate) fn failed_work_is_signalled_and_says_so(rig: &Rig) {
    let (allocator, mut gpu) = (rig.allocator(""), rig.gpu());
    let buffer = allocator.allocate(Request::for_queue(256, gpu.queue()));
    let buffer = buffer.unwrap();
    let failures = [false, true, false, true, true];
    let mut fences = Vec::new();
    for fails in failures {
        if fails && !gpu.fail_next() {
            return;
        }
        fences.push(gpu.fill(&buffer, 1));
    }
    assert!(
        !fences
            .iter()
            .any(|fence| fence.is_signaled() || fence.has_failed())
    );
    gpu.finish();
    assert!(fences.iter().all(Fence::is_signaled));
    assert_eq!(
        Vec::from_iter(fences.iter().map(Fence::has_failed)),
        failures
    );
}

pub(crate) fn write(buffer: &dyn DeviceBuffer, offset: u64, byte: u8) {
    // SAFETY: each caller stays inside its buffer, which no other thread or GPU uses.
    unsafe { buffer.contents().unwrap().add(offset as usize).write(byte) }
}

pub(crate) fn read(buffer: &dyn DeviceBuffer, offset: u64) -> u8 {
    // SAFETY: as in `write`.
    unsafe { buffer.contents().unwrap().add(offset as usize).read() }
}

//! A request served from the cache makes no host allocation.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use super::*;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises carry over.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises carry over.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static COUNTING: Counting = Counting;

#[test]
fn no_request_that_needs_no_new_object_allocates() {
    let fixture = simulated(8 * GIB, "");
    let gpu = SimulatedQueue::lagging(50);
    let mut random = fastrand::Rng::with_seed(5);
    let mut slots: [Option<Buffer>; 12] = Default::default();
    let mut hits = 0;
    for _ in 0..5000 {
        let slot = &mut slots[random.usize(..12)];
        slot.take()
            .inspect(|buffer| buffer.used_until(&gpu.submit()));
        let bytes = [100, 9 * KIB, MIB, 2 * MIB, 4 * MIB][random.usize(..5)];
        let (objects, before) = (fixture.device.counters().buffers_created, ALLOCATIONS.get());
        *slot = fixture
            .allocator
            .allocate(Request::for_queue(bytes, gpu.queue()))
            .ok();
        if fixture.device.counters().buffers_created == objects {
            assert_eq!(ALLOCATIONS.get(), before);
            hits += 1;
        }
    }
    assert!(hits > 4000);
    gpu.complete_all();
}

#[test]
fn a_steady_cycle_with_fences_allocates_nothing() {
    let fixture = simulated(8 * GIB, "");
    let cycle = || {
        for allocate in [Fixture::private, Fixture::range, Fixture::shared] {
            for buffer in [100, 9 * KIB, MIB, 40 * MIB].map(|bytes| allocate(&fixture, bytes)) {
                fixture.drop_busy(buffer);
            }
        }
    };
    (0..3).for_each(|_| cycle());
    let before = ALLOCATIONS.get();
    (0..100).for_each(|_| cycle());
    assert_eq!(ALLOCATIONS.get(), before);
    fixture.gpu.complete_all();
}

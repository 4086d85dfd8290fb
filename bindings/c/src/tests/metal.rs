//! The Metal path, on the stand-in classes of `.ci/metal`. They abort if an object is leaked or
//! released once too often.

use std::ffi::c_void;

use objc2::msg_send;
use objc2::rc::{Retained, autoreleasepool};
use objc2::runtime::AnyObject;

use super::*;

/// Rows of `MODELS` in the stand-ins.
const APPLE: i32 = 0;
const PARAVIRTUAL: i32 = 1;
const DISCRETE: i32 = 2;

unsafe extern "C" {
    safe fn stand_in_new_device(model: i32) -> *mut AnyObject;
}

fn device_and_event(model: i32) -> [Retained<AnyObject>; 2] {
    let device = unsafe { Retained::from_raw(stand_in_new_device(model)) }.unwrap();
    let event = unsafe { msg_send![&*device, newSharedEvent] };
    [device, event]
}

fn raw(object: &AnyObject) -> *mut c_void {
    std::ptr::from_ref(object).cast_mut().cast()
}

fn on_metal(device: &AnyObject) -> (Status, AllocatorHandle) {
    try_call(|out| unsafe {
        allocconf_allocator_create_on_metal(config_with(&[]), raw(device), out, None)
    })
}

#[test]
fn the_pointer_is_the_mtl_buffer_and_the_event_is_the_fence() {
    for model in [APPLE, PARAVIRTUAL] {
        autoreleasepool(|_| {
            let [device, event] = device_and_event(model);
            let (status, allocator) = on_metal(&device);
            ok(status);
            drop(device);
            let info = unsafe { &*get(|out| allocconf_allocator_device(allocator, out)) };
            assert_eq!(info.placement_heaps, model == APPLE);
            let queue = get(|out| unsafe { allocconf_queue_create_on_metal(raw(&event), out) });

            let made =
                [0, 0, 4, 3 * MIB].map(|bytes| for_queue(allocator, bytes, queue, Storage::Shared));
            for Allocation { buffer, pointer } in made {
                assert_eq!(get(|out| allocconf_buffer_metal(buffer, out)), pointer);
                assert_eq!(get(|out| allocconf_pointer_find(pointer, out)), buffer);
                let contents: *mut c_void =
                    unsafe { msg_send![pointer.cast::<AnyObject>(), contents] };
                assert_eq!(get(|out| allocconf_buffer_contents(buffer, out)), contents);
            }

            let buffer = made[2].buffer;
            ok(allocconf_buffer_used_until(
                buffer,
                Fence { queue, value: 2 },
            ));
            fails(write(buffer, 0, b"four"), Status::FencePending, "GPU");
            fails(
                allocconf_queue_signal(queue, 2),
                Status::Unsupported,
                "MTLSharedEvent",
            );
            ok(allocconf_queue_destroy(queue));
            assert_eq!(
                pending(buffer),
                [Fence {
                    queue: QueueHandle::default(),
                    value: 2
                }]
            );
            let () = unsafe { msg_send![&*event, setSignaledValue: 2u64] };
            ok(write(buffer, 0, b"four"));

            ok(allocconf_allocator_destroy(allocator));
            made.iter()
                .for_each(|made| ok(allocconf_pointer_free(made.pointer)));
        });
    }
}

#[test]
fn the_wrong_object_or_memory_is_an_error() {
    autoreleasepool(|_| {
        let [device, event] = device_and_event(DISCRETE);
        fails(on_metal(&event).0, Status::InvalidArgument, "another type");
        let status =
            try_call(|out| unsafe { allocconf_queue_create_on_metal(raw(&device), out) }).0;
        fails(status, Status::InvalidArgument, "another type");

        let allocator = on_metal(&device).1;
        let status = try_call(|out| allocconf_allocate_for_cpu(allocator, 1, 0, out)).0;
        fails(status, Status::Unsupported, "discrete");
        ok(allocconf_allocator_destroy(allocator));
    });
}

#[test]
fn a_failure_raises_the_runtimes_event() {
    autoreleasepool(|_| {
        let [_, event] = device_and_event(APPLE);
        let queue = get(|out| unsafe { allocconf_queue_create_on_metal(raw(&event), out) });
        ok(allocconf_queue_fail(queue, 4));
        let signaled: u64 = unsafe { msg_send![&*event, signaledValue] };
        assert_eq!(signaled, 4);
        fails(
            allocconf_fence_wait(Fence { queue, value: 4 }, 0),
            Status::WorkFailed,
            "failed",
        );
        ok(allocconf_queue_destroy(queue));
    });
}

#[test]
fn the_runtime_gets_the_sets_of_the_wired_heaps() {
    let allocator = allocator_with(c"metal", &[c"mps.wired_limit_mb=1024"]);
    let made = for_cpu(allocator, 64 * MIB);
    let mut sets = [std::ptr::null_mut(); 32];
    let count = get(|out| unsafe {
        allocconf_allocator_residency_sets(allocator, sets.as_mut_ptr(), sets.len(), out)
    });
    assert_eq!(count, 1);
    let wired: u64 = unsafe { msg_send![sets[0].cast::<AnyObject>(), allocatedSize] };
    assert_eq!(wired, stat(allocator, Stat::ReservedBytes));
    ok(allocconf_buffer_free(made.buffer));
    ok(allocconf_allocator_destroy(allocator));
}

#[test]
fn a_range_is_an_offset_in_its_heaps_mtl_buffer() {
    let (allocator, queue) = (allocator(c"metal"), queue());
    let made = [(); 2].map(|()| range(allocator, 4096, queue, Storage::Shared).buffer);
    let [object, other] = made.map(|buffer| get(|out| allocconf_buffer_metal(buffer, out)));
    assert_eq!(object, other);
    let start: *mut c_void =
        autoreleasepool(|_| unsafe { msg_send![object.cast::<AnyObject>(), contents] });
    for buffer in made {
        let offset = get(|out| allocconf_buffer_offset(buffer, out)) as usize;
        assert_eq!(
            get(|out| allocconf_buffer_contents(buffer, out)),
            start.wrapping_byte_add(offset)
        );
        ok(allocconf_buffer_free(buffer));
    }
    ok(allocconf_allocator_destroy(allocator));
}

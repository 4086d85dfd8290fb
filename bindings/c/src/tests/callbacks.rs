//! Callbacks, which may call the library back.

use std::ffi::c_void;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use super::*;

type Action = Box<dyn Fn(&Pressure)>;

fn on_pressure(allocator: AllocatorHandle, action: impl Fn(&Pressure) + 'static) -> Status {
    unsafe extern "C" fn call(pressure: *const Pressure, action: *mut c_void) {
        unsafe { (*action.cast::<Action>())(&*pressure) }
    }
    unsafe extern "C" fn release(action: *mut c_void) {
        drop(unsafe { Box::from_raw(action.cast::<Action>()) });
    }
    let action = Box::into_raw(Box::<Action>::new(Box::new(action))).cast();
    unsafe {
        allocconf_allocator_set_pressure_callback(allocator, Some(call), action, Some(release))
    }
}

/// An allocator with room for one buffer of 40 MiB, and that buffer.
fn full() -> (AllocatorHandle, BufferHandle) {
    let allocator = allocator_with(c"sim:64MiB", &[c"mps.high_watermark_ratio=1"]);
    (allocator, for_cpu(allocator, 40 * MIB).buffer)
}

fn second(allocator: AllocatorHandle) -> Status {
    try_call(|out| allocconf_allocate_for_cpu(allocator, 40 * MIB, 0, out)).0
}

#[test]
fn the_callback_signals_the_fences_in_the_way() {
    let (allocator, buffer) = full();
    let fence = Fence {
        queue: queue(),
        value: 5,
    };
    ok(allocconf_buffer_free_after(buffer, fence));
    ok(on_pressure(allocator, move |pressure| {
        assert_eq!(
            (pressure.requested_bytes, pressure.fence_count),
            (40 * MIB, 1)
        );
        assert_eq!(unsafe { *pressure.fences }, fence);
        ok(allocconf_queue_signal(fence.queue, fence.value));
    }));
    ok(second(allocator));
}

#[test]
fn the_callback_is_not_called_for_its_own_request() {
    let ((allocator, _), calls) = (full(), Arc::new(AtomicUsize::new(0)));
    let counted = Arc::clone(&calls);
    ok(on_pressure(allocator, move |pressure| {
        counted.fetch_add(1, SeqCst);
        assert!(pressure.fences.is_null() && pressure.fence_count == 0);
        assert_eq!(second(pressure.allocator), Status::OutOfMemory);
    }));
    fails(second(allocator), Status::OutOfMemory, "high watermark");
    assert_eq!(calls.load(SeqCst), 1);

    let nothing = std::ptr::null_mut();
    ok(unsafe { allocconf_allocator_set_pressure_callback(allocator, None, nothing, None) });
    assert_eq!(Arc::strong_count(&calls), 1);
    assert_eq!(second(allocator), Status::OutOfMemory);
    assert_eq!(stat(allocator, Stat::OutOfMemoryErrors), 3);
}

#[test]
fn the_callback_may_replace_itself_and_destroy_the_allocator() {
    let ((allocator, buffer), data) = (full(), Arc::new(()));
    let held = Arc::clone(&data);
    ok(on_pressure(allocator, move |pressure| {
        ok(allocconf_buffer_free(buffer));
        ok(allocconf_allocator_empty_cache(pressure.allocator));
        ok(allocconf_allocator_set_memory_fraction(
            pressure.allocator,
            0.9,
            None,
        ));
        ok(on_pressure(pressure.allocator, |_| {}));
        ok(allocconf_allocator_destroy(pressure.allocator));
        assert_eq!(Arc::strong_count(&held), 2);
    }));
    let made = for_cpu(allocator, 40 * MIB);
    assert_eq!(Arc::strong_count(&data), 1);
    ok(allocconf_buffer_free(made.buffer));

    let held = Arc::clone(&data);
    let status = on_pressure(allocator, move |_| drop(Arc::clone(&held)));
    fails(status, Status::StaleHandle, "allocator");
    assert_eq!(Arc::strong_count(&data), 1);
}

/// Checks that `set` releases its data before it returns.
fn assert_releases_at_once(set: impl FnOnce(*mut c_void, ReleaseCallback) -> Status) {
    unsafe extern "C" fn release(count: *mut c_void) {
        unsafe { *count.cast::<u32>() += 1 }
    }
    let mut count = 0u32;
    ok(set((&raw mut count).cast(), Some(release)));
    assert_eq!(count, 1);
}

#[test]
fn without_a_callback_its_data_is_not_kept() {
    assert_releases_at_once(|data, release| unsafe {
        allocconf_allocator_set_pressure_callback(allocator(c"host"), None, data, release)
    });
}

#[test]
fn the_log_callback_gets_messages_and_may_call_back() {
    // Other tests log too, on their own threads.
    thread_local!(static HEARD: Mutex<Vec<(Severity, String)>> = Mutex::default());
    unsafe extern "C" fn on_message(
        severity: Severity,
        message: *const c_char,
        allocator: *mut c_void,
    ) {
        let allocator = unsafe { *allocator.cast::<AllocatorHandle>() };
        ok(allocconf_buffer_free(for_cpu(allocator, 1).buffer));
        HEARD.with(|heard| heard.lock().unwrap().push((severity, string(message))));
    }
    let allocator = allocator_with(c"sim:1GiB", &[c"mps.debug_verbosity=4"]);
    let data = Box::into_raw(Box::new(allocator)).cast();
    ok(unsafe { allocconf_set_log_callback(Some(on_message), data, None) });
    allocconf_deleter(for_cpu(allocator, 1).pointer);
    assert_releases_at_once(|data, release| unsafe {
        allocconf_set_log_callback(None, data, release)
    });
    allocconf_deleter(for_cpu(allocator, 1).pointer);

    let mut heard = HEARD.with(|heard| heard.lock().unwrap().clone());
    heard.retain(|(severity, line)| *severity == Severity::Note && line.contains("freed"));
    assert_eq!(heard.len(), 1, "{heard:?}");
}

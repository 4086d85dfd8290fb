//! A queue's ordering, failed work, and residency sets where there is no Metal.

use super::*;

#[test]
fn an_ordering_is_set_before_the_queue_has_work() {
    let (queue, buffer) = (queue(), for_cpu(allocator(c"host"), 8).buffer);
    let set = |ordering| allocconf_queue_set_ordering(queue, ordering);
    fails(
        set(3),
        Status::InvalidArgument,
        "3 is no allocconf_ordering",
    );
    ok(set(Ordering::Unordered as u32));
    ok(allocconf_buffer_used_until(
        buffer,
        Fence { queue, value: 1 },
    ));
    fails(
        set(Ordering::Serial as u32),
        Status::InvalidArgument,
        "has work already",
    );
}

#[test]
fn a_failure_raises_the_counter_and_marks_only_its_own_fence() {
    let simulated = get(|out| allocconf_queue_create_simulated(10, out));
    fails(
        allocconf_queue_fail(simulated, 1),
        Status::InvalidArgument,
        "ends at 0",
    );
    for _ in 0..3 {
        get(|out| allocconf_queue_submit(simulated, out));
    }
    for queue in [queue(), simulated] {
        let wait = |value| allocconf_fence_wait(Fence { queue, value }, 0);
        ok(allocconf_queue_fail(queue, 2));
        assert_eq!(get(|out| allocconf_queue_signaled_value(queue, out)), 2);
        ok(allocconf_queue_signal(queue, 3));
        ok(wait(1));
        fails(wait(2), Status::WorkFailed, "ends at 2");
        ok(wait(3));
    }
}

#[test]
fn a_device_that_cannot_wire_says_so_and_has_no_sets() {
    let (config, mut list) = (
        config_with(&[c"mps.wired_limit_mb=64"]),
        MaybeUninit::uninit(),
    );
    let allocator =
        get(|out| allocconf_allocator_create(config, c"host".into(), out, Some(&mut list)));
    let text = string(get(|out| {
        allocconf_diagnostics_render(unsafe { list.assume_init() }, false, out)
    }));
    assert!(
        text.contains("`wired_limit_mb` has no effect on host memory"),
        "{text}"
    );
    let count = get(|out| unsafe {
        allocconf_allocator_residency_sets(allocator, std::ptr::null_mut(), 0, out)
    });
    assert_eq!(count, 0);

    let status =
        try_call(|out| allocconf_allocator_create(config, c"sim:63MiB".into(), out, None)).0;
    fails(status, Status::InvalidSettings, "working set");
}

#[test]
fn the_ordering_decides_whether_busy_bytes_are_reused() {
    for (ordering, tracking, is_reused) in [
        (Ordering::Tracked, c"mps.hazard_tracking=true", true),
        (Ordering::Tracked, c"mps.hazard_tracking=false", false),
        (Ordering::Serial, c"mps.hazard_tracking=false", true),
        (Ordering::Unordered, c"mps.hazard_tracking=true", false),
    ] {
        let (allocator, queue) = (
            allocator_with(c"sim:1GiB", &[tracking]),
            ordered_queue(ordering),
        );
        let [first, second] = [1, 2].map(|value| {
            let buffer = for_queue(allocator, MIB, queue, Storage::Private).buffer;
            let placement = get(|out| allocconf_buffer_placement(buffer, out));
            ok(allocconf_buffer_free_after(buffer, Fence { queue, value }));
            placement
        });
        assert_eq!(first == second, is_reused, "{tracking:?}");
    }
}

#[test]
fn bytes_that_were_never_computed_are_not_read() {
    let (allocator, queue) = (allocator(c"host"), queue());
    let buffer = for_cpu(allocator, 4).buffer;
    ok(allocconf_buffer_used_until(
        buffer,
        Fence { queue, value: 1 },
    ));
    ok(allocconf_queue_fail(queue, 1));
    let status = unsafe { allocconf_buffer_read(buffer, 0, [0u8; 4].as_mut_ptr().cast(), 4) };
    fails(status, Status::WorkFailed, "fail");
    ok(allocconf_buffer_free(buffer));
    ok(write(for_cpu(allocator, 4).buffer, 0, b"anew"));
    ok(allocconf_queue_destroy(queue));
}

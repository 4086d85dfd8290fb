//! Buffers by handle and by pointer, their fences, and statistics.

use std::collections::HashSet;
use std::thread;

use super::*;

#[test]
fn every_live_buffer_has_a_pointer_of_its_own() {
    let (queue, mut live) = (queue(), Vec::new());
    for allocator in [c"host", c"host", c"sim:1GiB", c"sim:1GiB"].map(allocator) {
        for bytes in [0, 0, 1, 4096, 3 * MIB] {
            live.push((bytes, for_cpu(allocator, bytes)));
            live.push((bytes, for_queue(allocator, bytes, queue, Storage::Private)));
            live.push((
                bytes,
                get(|out| allocconf_allocate_for_scalar(allocator, bytes, 0, out)),
            ));
        }
    }
    let pointers: HashSet<_> = live.iter().map(|(_, made)| made.pointer).collect();
    assert_eq!(pointers.len(), live.len());
    for (bytes, Allocation { buffer, pointer }) in live {
        assert_eq!(get(|out| allocconf_pointer_find(pointer, out)), buffer);
        assert_eq!(get(|out| allocconf_buffer_pointer(buffer, out)), pointer);
        assert_eq!(get(|out| allocconf_buffer_size(buffer, out)), bytes);
        ok(allocconf_pointer_free(pointer));
        // The allocator still caches the object, so no other test can have got its address.
        fails(
            allocconf_pointer_free(pointer),
            Status::StaleHandle,
            "no live buffer",
        );
        fails(
            allocconf_buffer_free(buffer),
            Status::StaleHandle,
            "buffer handle",
        );
    }
}

#[test]
fn a_reused_pointer_comes_with_a_new_handle() {
    let allocator = allocator(c"host");
    let first = for_cpu(allocator, 4096);
    ok(allocconf_buffer_free(first.buffer));
    let second = for_cpu(allocator, 4096);
    assert_eq!(second.pointer, first.pointer);
    fails(
        allocconf_buffer_free(first.buffer),
        Status::StaleHandle,
        "freed",
    );
    assert_eq!(
        get(|out| allocconf_pointer_find(first.pointer, out)),
        second.buffer
    );
}

#[test]
fn access_stays_inside_what_was_asked_for() {
    let host = allocator(c"host");
    let buffer = for_cpu(host, 5).buffer;
    ok(write(buffer, 1, b"four"));
    assert_eq!(&read(buffer, 1), b"four");
    let contents = get(|out| allocconf_buffer_contents(buffer, out));
    assert_eq!(unsafe { *contents.cast::<u8>().add(4) }, b'r');
    for offset in [2, u64::MAX] {
        fails(
            write(buffer, offset, b"four"),
            Status::OutOfBounds,
            "of 5 bytes",
        );
    }
    let status = unsafe { allocconf_buffer_read(buffer, 0, contents, usize::MAX) };
    fails(status, Status::OutOfBounds, "of 5 bytes");

    let empty = for_cpu(host, 0).buffer;
    ok(unsafe { allocconf_buffer_write(empty, 0, std::ptr::null(), 0) });
    fails(write(empty, 0, b"x"), Status::OutOfBounds, "of 0 bytes");
    let private = for_queue(host, 8, queue(), Storage::Private).buffer;
    fails(write(private, 0, b"x"), Status::Unsupported, "private");
    let storage = |buffer| get(|out| allocconf_buffer_storage(buffer, out)) as u32;
    assert_eq!([storage(private), storage(buffer)], [0, 1]);
    let simulated = for_cpu(allocator(c"sim:1GiB"), 8).buffer;
    fails(write(simulated, 0, b"x"), Status::Unsupported, "no memory");
    fails(
        try_call(|out| allocconf_buffer_metal(buffer, out)).0,
        Status::Unsupported,
        "Metal",
    );
}

#[test]
fn a_fence_guards_a_freed_range_until_the_runtime_signals() {
    let (allocator, queue) = (allocator(c"host"), queue());
    let placement = |buffer| get(|out| allocconf_buffer_placement(buffer, out));
    let first = for_queue(allocator, 4096, queue, Storage::Shared).buffer;
    let (range, fence) = (placement(first), Fence { queue, value: 3 });
    ok(allocconf_buffer_free_after(first, fence));

    assert_ne!(placement(for_cpu(allocator, 4096).buffer), range);
    let heir = for_queue(allocator, 4096, queue, Storage::Shared).buffer;
    assert_eq!((placement(heir), pending(heir)), (range, vec![fence]));
    ok(allocconf_queue_signal(queue, 2));
    ok(allocconf_queue_signal(queue, 1));
    fails(write(heir, 0, b"x"), Status::FencePending, "GPU");
    fails(
        allocconf_buffer_wait(heir, 1),
        Status::FencePending,
        "reached 2",
    );
    fails(
        allocconf_queue_destroy(queue),
        Status::FencePending,
        "until 3",
    );

    thread::spawn(move || allocconf_queue_signal(queue, 3));
    ok(allocconf_buffer_wait(heir, u64::MAX));
    ok(write(heir, 0, b"x"));
    ok(allocconf_queue_destroy(queue));
    fails(
        allocconf_buffer_free_after(heir, fence),
        Status::StaleHandle,
        "queue",
    );
    ok(allocconf_buffer_free(heir));
}

#[test]
fn a_simulated_queue_lags_and_catches_up() {
    let gpu = get(|out| allocconf_queue_create_simulated(2, out));
    let reached = || get(|out| allocconf_queue_signaled_value(gpu, out));
    let fences = [(); 3].map(|()| get(|out| allocconf_queue_submit(gpu, out)));
    assert_eq!(reached(), 1);
    ok(allocconf_fence_wait(fences[1], 0));
    assert_eq!(reached(), 2);
    let (buffer, fourth) = (
        for_cpu(allocator(c"host"), 1).buffer,
        Fence {
            queue: gpu,
            value: 4,
        },
    );
    ok(allocconf_buffer_free_after(buffer, fourth));
    fails(
        allocconf_queue_signal(gpu, 4),
        Status::InvalidArgument,
        "ends at 3",
    );
    fails(
        allocconf_queue_destroy(gpu),
        Status::FencePending,
        "submit work",
    );
    assert_eq!(reached(), 2);
    assert_eq!(get(|out| allocconf_queue_submit(gpu, out)), fourth);
    fails(
        allocconf_queue_destroy(gpu),
        Status::FencePending,
        "signal that",
    );
    ok(allocconf_queue_signal(gpu, 4));
    ok(allocconf_queue_destroy(gpu));
    fails(
        try_call(|out| allocconf_queue_submit(queue(), out)).0,
        Status::Unsupported,
        "simulated",
    );
}

#[test]
fn of_a_use_and_a_destroy_that_race_exactly_one_works() {
    let buffer = for_cpu(allocator(c"host"), 1).buffer;
    for _ in 0..20 {
        let queue = queue();
        // Each use is signalled at once, so the other thread's destroy gets many chances.
        thread::scope(|scope| {
            scope.spawn(|| while allocconf_queue_destroy(queue) != Status::Ok {});
            for value in 1.. {
                if allocconf_buffer_used_until(buffer, Fence { queue, value }) != Status::Ok {
                    break;
                }
                ok(allocconf_queue_signal(queue, value));
            }
        });
    }
    assert_eq!(pending(buffer), []);
}

#[test]
fn buffers_outlive_their_allocator() {
    let allocator = allocator(c"host");
    let Allocation { buffer, pointer } = for_cpu(allocator, 4);
    ok(write(buffer, 0, b"kept"));
    ok(allocconf_allocator_destroy(allocator));
    assert_eq!(&read(buffer, 0), b"kept");
    ok(allocconf_pointer_free(pointer));
}

#[test]
fn threads_pass_buffers_to_each_other_by_pointer() {
    let allocator = allocator(c"host");
    let pool = std::sync::Mutex::new(Vec::new());
    let work = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..5000 {
            let made = for_cpu(allocator, 8 << random.u32(0..4));
            ok(write(made.buffer, 0, &made.buffer.id.to_le_bytes()));
            pool.lock().unwrap().push(made.pointer.addr());
            let address = pool.lock().unwrap().swap_remove(0);
            let pointer = std::ptr::without_provenance(address);
            let buffer = get(|out| allocconf_pointer_find(pointer, out));
            assert_eq!(read(buffer, 0), buffer.id.to_le_bytes());
            ok(allocconf_pointer_free(pointer));
        }
    };
    thread::scope(|scope| (0..4).for_each(|seed| drop(scope.spawn(move || work(seed)))));
    assert_eq!(stat(allocator, Stat::Allocations), 20_000);
    assert_eq!(stat(allocator, Stat::LiveAllocations), 0);
}

#[test]
fn statistics_suit_an_older_or_a_newer_caller() {
    let allocator = allocator(c"sim:1GiB");
    ok(allocconf_buffer_free(for_cpu(allocator, 3 * MIB).buffer));
    for_cpu(allocator, 1000);
    let first = |count| {
        let mut values = [7; ALLOCCONF_STAT_COUNT + 2];
        ok(unsafe { allocconf_allocator_stats(allocator, values.as_mut_ptr(), count) });
        values
    };
    assert_eq!(first(2)[..3], [1000, 3 * MIB, 7]);
    assert_eq!(
        first(ALLOCCONF_STAT_COUNT + 1)[ALLOCCONF_STAT_COUNT..],
        [u64::MAX, 7]
    );
    ok(allocconf_allocator_reset_peak_stats(allocator));
    assert_eq!(stat(allocator, Stat::PeakRequestedBytes), 1000);
}

#[test]
fn each_figure_of_the_rust_allocator_has_its_name_and_index() {
    let allocator = allocator(c"sim:1GiB");
    let figures = serde_json::to_value(allocator.get().ok().unwrap().heap.stats()).unwrap();
    let mut figures = figures.as_object().unwrap().clone();
    figures.retain(|_, figure| !figure.is_null());
    let header = include_str!("../../include/allocconf.h");
    for index in 0..ALLOCCONF_STAT_COUNT as u32 {
        let name = string(allocconf_stat_name(index));
        assert!(figures.remove(&name).is_some(), "{name}");
        let constant = format!("ALLOCCONF_STAT_{} = {index},", name.to_uppercase());
        assert!(header.contains(&constant), "{constant}");
    }
    assert!(figures.is_empty(), "C cannot read {figures:?}");
    assert!(allocconf_stat_name(ALLOCCONF_STAT_COUNT as u32).is_null());
}

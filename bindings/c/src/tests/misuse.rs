//! Bad arguments and panics end in a status.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use allocconf::device::{BufferLayout, SimulatedDevice};

use super::*;

type Call = fn(u64) -> Status;

/// Gives a call somewhere to write.
fn out<'a, T>() -> Option<&'a mut MaybeUninit<T>> {
    Some(Box::leak(Box::new_uninit()))
}

/// For each kind: a new handle, its destructor, and every other function that takes one.
#[rustfmt::skip]
fn kinds() -> [(u64, Call, Vec<Call>); 8] {
    fn s(id: u64) -> SourcesHandle { SourcesHandle { id } }
    fn c(id: u64) -> ConfigHandle { ConfigHandle { id } }
    fn d(id: u64) -> DiagnosticsHandle { DiagnosticsHandle { id } }
    fn a(id: u64) -> AllocatorHandle { AllocatorHandle { id } }
    fn q(id: u64) -> QueueHandle { QueueHandle { id } }
    fn b(id: u64) -> BufferHandle { BufferHandle { id } }
    fn h(id: u64) -> HostHandle { HostHandle { id } }
    fn r(id: u64) -> RegistryHandle { RegistryHandle { id } }
    fn fence(id: u64) -> Fence { Fence { queue: q(id), value: 0 } }
    fn key() -> InStr<'static> { c"cpu.numa".into() }
    let host = allocator(c"host");
    [
        (get(|out| allocconf_sources_create(out)).id, |id| allocconf_sources_destroy(s(id)), vec![
            |id| allocconf_sources_set_process_environment(s(id)),
            |id| unsafe { allocconf_sources_set_environment(s(id), &InStr::NULL) },
            |id| allocconf_sources_add_file(s(id), key()),
            |id| allocconf_sources_add_toml(s(id), key(), key()),
            |id| allocconf_sources_add_override(s(id), key()),
            |id| allocconf_config_load(s(id), out(), out()),
        ]),
        (registry::registry().id, |id| allocconf_registry_destroy(r(id)), vec![
            |id| allocconf_registry_help(r(id), out()),
            |id| allocconf_registry_declarations(r(id), out()),
            |id| allocconf_config_load_from(r(id), SourcesHandle::default(), out(), out()),
            |id| unsafe { allocconf_sources_take_arguments(SourcesHandle::default(), r(id), null(), None, null_mut()) },
        ]),
        (config_with(&[]).id, |id| allocconf_config_destroy(c(id)), vec![
            |id| allocconf_config_get(c(id), key(), out()),
            |id| allocconf_config_count(c(id), out()),
            |id| allocconf_config_at(c(id), 0, out()),
            |id| allocconf_config_get_bool(c(id), key(), out()),
            |id| allocconf_config_get_int64(c(id), key(), out()),
            |id| allocconf_config_get_uint64(c(id), key(), out()),
            |id| allocconf_config_get_double(c(id), key(), out()),
            |id| unsafe { allocconf_config_get_doubles(c(id), key(), null_mut(), 0, out()) },
            |id| unsafe { allocconf_config_get_int64s(c(id), key(), null_mut(), 0, out()) },
            |id| unsafe { allocconf_config_get_texts(c(id), key(), null_mut(), 0, out()) },
            |id| allocconf_config_update(c(id), key(), key(), out(), out()),
            |id| allocconf_allocator_create(c(id), c"host".into(), out(), None),
            |id| unsafe { allocconf_allocator_create_on_metal(c(id), null_mut(), out(), None) },
        ]),
        (get(|out| allocconf_allocator_set_settings(host, c"".into(), out)).id, |id| allocconf_diagnostics_destroy(d(id)), vec![
            |id| allocconf_diagnostics_count(d(id), out()),
            |id| allocconf_diagnostics_at(d(id), 0, out()),
            |id| allocconf_diagnostics_render(d(id), false, out()),
        ]),
        (host.id, |id| allocconf_allocator_destroy(a(id)), vec![
            |id| allocconf_allocator_device(a(id), out()),
            |id| allocconf_allocator_copy_config(a(id), out()),
            |id| allocconf_allocator_set_settings(a(id), key(), None),
            |id| allocconf_allocator_set_memory_fraction(a(id), 1.0, None),
            |id| allocconf_allocator_empty_cache(a(id)),
            |id| unsafe { allocconf_allocator_stats(a(id), null_mut(), 0) },
            |id| allocconf_allocator_reset_peak_stats(a(id)),
            |id| unsafe { allocconf_allocator_residency_sets(a(id), null_mut(), 0, out()) },
            |id| allocconf_allocator_headroom(a(id), out()),
            |id| unsafe { allocconf_allocator_set_pressure_callback(a(id), None, null_mut(), None) },
            |id| allocconf_allocate_for_queue(a(id), 1, queue(), 0, 0, out()),
            |id| allocconf_allocate_for_cpu(a(id), 1, 0, out()),
            |id| allocconf_allocate_for_scalar(a(id), 1, 0, out()),
        ]),
        (host_allocator(c"heap").id, |id| allocconf_host_destroy(h(id)), vec![
            |id| allocconf_host_allocate(h(id), 1, 1, out()),
            |id| allocconf_host_set_settings(h(id), key(), None),
            |id| allocconf_host_empty_cache(h(id)),
            |id| unsafe { allocconf_host_stats(h(id), null_mut(), 0) },
            |id| allocconf_host_reset_peak_stats(h(id)),
        ]),
        (queue().id, |id| allocconf_queue_destroy(q(id)), vec![
            |id| allocconf_queue_signal(q(id), 1),
            |id| allocconf_queue_fail(q(id), 1),
            |id| allocconf_queue_set_ordering(q(id), 0),
            |id| allocconf_queue_submit(q(id), out()),
            |id| allocconf_queue_signaled_value(q(id), out()),
            |id| allocconf_fence_wait(fence(id), 0),
            |id| allocconf_allocate_for_queue(allocator(c"host"), 1, q(id), 0, 0, out()),
            |id| allocconf_buffer_used_until(for_cpu(allocator(c"sim:1GiB"), 1).buffer, fence(id)),
        ]),
        (for_cpu(host, 1).buffer.id, |id| allocconf_buffer_free(b(id)), vec![
            |id| allocconf_buffer_used_until(b(id), fence(queue().id)),
            |id| allocconf_buffer_free_after(b(id), fence(queue().id)),
            |id| allocconf_buffer_size(b(id), out()),
            |id| allocconf_buffer_storage(b(id), out()),
            |id| allocconf_buffer_placement(b(id), out()),
            |id| allocconf_buffer_offset(b(id), out()),
            |id| unsafe { allocconf_buffer_pieces(b(id), null_mut(), 0, out()) },
            |id| allocconf_buffer_pointer(b(id), out()),
            |id| allocconf_buffer_metal(b(id), out()),
            |id| allocconf_buffer_contents(b(id), out()),
            |id| unsafe { allocconf_buffer_pending_fences(b(id), null_mut(), 0, out()) },
            |id| allocconf_buffer_wait(b(id), 0),
            |id| unsafe { allocconf_buffer_write(b(id), 0, null(), 0) },
            |id| unsafe { allocconf_buffer_read(b(id), 0, null_mut(), 0) },
        ]),
    ]
}

#[test]
fn a_zero_stale_foreign_or_made_up_handle_is_refused_everywhere() {
    let (dying, living) = (kinds(), kinds().map(|kind| kind.0));
    for (kind, (id, destroy, calls)) in dying.into_iter().enumerate() {
        ok(destroy(id));
        for call in &calls {
            fails(call(0), Status::NullArgument, "handle is zero");
        }
        let earlier = allocconf_queue_create(None);
        ok(destroy(0));
        ok(allocconf_pointer_free(null()));
        fails(earlier, Status::NullArgument, "`queue` is NULL");
        for call in calls.into_iter().chain([destroy]) {
            for stale in [id, id ^ (1 << 23), id ^ (1 << 53), 1, u64::MAX] {
                fails(call(stale), Status::StaleHandle, "never given out");
            }
            for other in (0..living.len()).filter(|&other| other != kind) {
                fails(call(living[other]), Status::WrongHandle, "that is needed");
            }
        }
    }
}

#[test]
fn a_null_pointer_is_refused_by_name() {
    let (config, host) = (config_with(&[]), allocator(c"host"));
    let (sources, made) = (get(|out| allocconf_sources_create(out)), for_cpu(host, 8));
    let refused = |status, name| fails(status, Status::NullArgument, &format!("`{name}` is NULL"));
    refused(allocconf_sources_create(None), "sources");
    refused(allocconf_sources_add_file(sources, InStr::NULL), "path");
    refused(
        allocconf_sources_add_toml(sources, c"a".into(), InStr::NULL),
        "text",
    );
    refused(allocconf_config_load_from_process(None, None), "config");
    refused(allocconf_config_get(config, InStr::NULL, out()), "key");
    refused(
        allocconf_config_get_bool(config, c"cpu.numa".into(), None),
        "value",
    );
    refused(
        allocconf_allocator_create(config, InStr::NULL, out(), None),
        "device",
    );
    refused(allocconf_allocate_for_cpu(host, 8, 0, None), "allocation");
    refused(allocconf_queue_create(None), "queue");
    refused(allocconf_pointer_find(null(), out()), "pointer");
    unsafe {
        refused(
            allocconf_sources_set_environment(sources, null()),
            "variables",
        );
        refused(
            allocconf_allocator_create_on_metal(config, null_mut(), out(), None),
            "mtl_device",
        );
        refused(
            allocconf_queue_create_on_metal(null_mut(), out()),
            "mtl_shared_event",
        );
        refused(allocconf_allocator_stats(host, null_mut(), 1), "values");
        refused(
            allocconf_buffer_pending_fences(made.buffer, null_mut(), 1, out()),
            "fences",
        );
        refused(allocconf_buffer_write(made.buffer, 0, null(), 1), "bytes");
        refused(
            allocconf_buffer_read(made.buffer, 0, null_mut(), 1),
            "bytes",
        );
    }
    assert_eq!(stat(host, Stat::Allocations), 1);
}

#[test]
fn bad_text_and_numbers_are_refused() {
    let (config, host) = (config_with(&[]), allocator(c"host"));
    let (sources, bad) = (get(|out| allocconf_sources_create(out)), c"ab\xff".into());
    let refused = |status| fails(status, Status::InvalidUtf8, "at byte 2");
    refused(allocconf_sources_add_toml(sources, bad, c"".into()));
    refused(allocconf_sources_add_override(sources, bad));
    refused(allocconf_config_get(config, bad, out()));
    refused(allocconf_allocator_create(config, bad, out(), None));
    refused(allocconf_allocator_set_settings(host, bad, None));

    let status = allocconf_allocator_create(config, c"gpu".into(), out(), None);
    fails(status, Status::InvalidArgument, "expected auto");
    let status = allocconf_allocate_for_queue(host, 1, queue(), 2, 0, out());
    fails(status, Status::InvalidArgument, "2 is no allocconf_storage");
    let refused = |status| fails(status, Status::InvalidArgument, "`flags` has the bits 0x4");
    refused(allocconf_allocate_for_queue(host, 1, queue(), 0, 4, out()));
    refused(allocconf_allocate_for_cpu(host, 1, 4, out()));
    refused(allocconf_allocate_for_scalar(host, 1, 4, out()));
    let status = unsafe { allocconf_allocator_stats(host, &mut 0, usize::MAX) };
    fails(status, Status::InvalidArgument, "`values` cannot be");
    let (status, made) = try_call(|out| allocconf_allocate_for_cpu(host, u64::MAX, 0, out));
    fails(status, Status::BufferTooLarge, "largest");
    assert!(made.pointer.is_null() && made.buffer.id == 0);
}

#[test]
fn a_panic_becomes_a_status_and_the_allocator_goes_on() {
    let device = SimulatedDevice::new(1 << 30).with_layout(|size| {
        assert!(size < 600 * MIB, "the driver panicked");
        BufferLayout {
            size: size.next_multiple_of(256),
            alignment: 256,
        }
    });
    let open = || Ok(Arc::new(device) as _);
    let allocator = get(|out| crate::allocator::create(config_with(&[]), open, out, None));
    let status = allocconf_allocate_for_cpu(allocator, 600 * MIB, 0, out());
    fails(
        status,
        Status::InternalError,
        "a bug in allocconf: the driver panicked",
    );
    ok(allocconf_buffer_free(for_cpu(allocator, MIB).buffer));
    ok(allocconf_allocator_destroy(allocator));
}

#[test]
fn the_error_text_belongs_to_its_thread_even_while_that_ends() {
    struct LastAct;
    impl Drop for LastAct {
        fn drop(&mut self) {
            assert_eq!(string(allocconf_last_error()), "`sources` is NULL");
            fails(
                allocconf_queue_create(None),
                Status::NullArgument,
                "`queue`",
            );
        }
    }
    thread_local!(static LAST_ACT: LastAct = const { LastAct });
    let status = allocconf_queue_create(None);
    let other = std::thread::spawn(|| {
        LAST_ACT.with(|_| {});
        assert_eq!(string(allocconf_last_error()), "");
        allocconf_sources_create(None);
    });
    other.join().unwrap();
    fails(status, Status::NullArgument, "`queue`");
}

#[test]
fn a_long_error_text_is_cut_between_characters() {
    let config = config_with(&[]);
    for start in ["", "a"] {
        let key = CString::new(start.to_owned() + &"é".repeat(5000)).unwrap();
        let status = allocconf_config_get(config, key.as_c_str().into(), out());
        fails(status, Status::UnknownKey, "é...");
        assert!((4094..4096).contains(&string(allocconf_last_error()).len()));
    }
}

#[test]
fn each_status_has_the_name_that_the_header_gives_it() {
    let lines = include_str!("../../include/allocconf.h")
        .lines()
        .map(str::trim);
    let constants: Vec<_> = lines
        .filter(|line| line.starts_with("ALLOCCONF_STATUS_"))
        .collect();
    let name = |number: usize| string(allocconf_status_name(number as u32));
    for (number, constant) in constants.iter().enumerate() {
        assert_eq!(*constant, format!("{} = {number},", name(number)));
    }
    assert_eq!(name(constants.len()), "unknown status");
}

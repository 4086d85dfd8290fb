//! One suite for every device: the simulated and host devices everywhere, Metal on a Mac, and
//! Metal's stand-ins under `.ci/metal`.
#![allow(unsafe_code)]

mod allocator;
mod contract;
#[cfg(any(target_os = "macos", metal_stand_in))]
mod metal;
#[cfg(any(target_os = "macos", metal_stand_in))]
mod questions;
mod ranges;
mod rig;
mod sparse;
#[cfg(metal_stand_in)]
mod stand_in;

/// Makes a module of tests for each rig. A rig that is `None` is not on this machine.
macro_rules! suite {
    ($($name:ident: $rig:expr,)*) => {$(
        mod $name {
            use crate::rig::Rig;

            $crate::cases! { $rig;
                contract::the_device_info_is_plausible,
                contract::a_layout_holds_its_length_and_never_changes,
                contract::a_heap_counts_until_its_last_buffer_goes,
                contract::bad_placements_are_refused,
                contract::buffers_share_bytes_only_where_they_overlap,
                contract::a_fence_is_signalled_only_after_its_work,
                contract::failed_work_is_signalled_and_says_so,
                sparse::sparse_buffers_exist_exactly_where_a_page_is_reported,
                sparse::a_heap_counts_until_its_last_page_is_unmapped,
                sparse::bad_mappings_are_refused_whole,
                sparse::mapped_pages_alias_their_heaps,
                allocator::shared_memory_works_or_is_refused,
                allocator::a_freed_buffer_comes_back_with_its_object,
                allocator::the_cap_counts_the_whole_device,
                allocator::only_its_own_queue_gets_a_busy_range,
                allocator::the_cpu_is_refused_until_the_gpu_is_done,
                allocator::busy_memory_is_never_released,
                allocator::running_out_waits_for_the_gpu,
                allocator::a_stalled_gpu_times_out,
                allocator::no_work_disturbs_another_owner,
                ranges::busy_bytes_are_reused_only_where_something_orders_the_work,
                ranges::failed_work_frees_its_memory_and_its_bytes_are_not_read,
                ranges::holes_are_stitched_where_the_device_can_and_a_note_says_if_not,
                ranges::no_work_on_a_range_disturbs_another_owner,
                allocator::threads_share_an_allocator,
                allocator::a_handle_may_be_dropped_as_its_thread_ends,
            }
        }
    )*};
}

macro_rules! cases {
    ($rig:expr; $($module:ident::$case:ident,)*) => {$(
        #[test]
        fn $case() {
            if let Some(rig) = Option::<Rig>::from($rig) {
                crate::$module::$case(&rig);
                rig.assert_all_returned();
            }
        }
    )*};
}
use cases;

suite! {
    simulated: Rig::simulated(|_| {}),
    simulated_discrete: Rig::simulated(|info| info.unified_memory = false),
    simulated_without_heaps: Rig::simulated(|info| info.placement_heaps = false),
    host: Rig::host(),
}

/// The suite, and the tests of what only Metal has.
#[cfg(any(target_os = "macos", metal_stand_in))]
macro_rules! metal_suite {
    ($($name:ident: $rig:expr,)*) => {$(
        mod $name {
            use crate::rig::Rig;

            suite! { common: $rig, }
            $crate::cases! { $rig;
                metal::a_handle_gives_the_buffer_that_was_asked_for,
                metal::a_runtime_brings_its_own_device_and_event,
                metal::work_that_is_never_committed_guards_its_range_until_the_event_is_set,
                metal::memory_goes_back_inside_a_pool_that_has_not_drained,
                metal::running_out_waits_for_a_command_buffer_to_release_its_buffers,
                metal::a_runtime_reports_a_failure_on_its_own_event,
                metal::an_abandoned_command_buffer_keeps_no_memory_and_signals_nothing,
                metal::heaps_are_wired_up_to_the_limit_or_a_warning_says_why_not,
                metal::sizes_that_metal_would_abort_on_are_errors,
                metal::a_dropped_input_keeps_its_bytes_until_the_gpu_has_read_them,
            }
        }
    )*};
}

#[cfg(any(target_os = "macos", metal_stand_in))]
metal_suite! {
    system_gpu: Rig::system(|device| device),
    system_gpu_without_heaps: Rig::system(|device| device.without_heaps()),
}

#[cfg(metal_stand_in)]
metal_suite! {
    apple_gpu_on_macos_14: Rig::stand_in(crate::stand_in::Model::Sonoma),
    paravirtual_gpu: Rig::stand_in(crate::stand_in::Model::Paravirtual),
    discrete_gpu: Rig::stand_in(crate::stand_in::Model::Discrete),
    integrated_gpu: Rig::stand_in(crate::stand_in::Model::Integrated),
    mac1_gpu_on_macos_11: Rig::stand_in(crate::stand_in::Model::Mac1),
}

#[cfg(not(any(target_os = "macos", metal_stand_in)))]
#[test]
fn without_metal_the_error_names_a_device_that_works() {
    let error = allocconf::device::DeviceSpec::Metal.open().unwrap_err();
    assert!(error.to_string().contains("`mac-32gb`"), "{error}");
}

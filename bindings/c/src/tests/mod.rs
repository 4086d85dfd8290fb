//! The exported functions, called as C calls them. They are here because the crate has no rlib.
#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each block is a call from C, or reads what one gave"
)]

mod buffers;
mod callbacks;
mod host;
#[cfg(metal_stand_in)]
mod metal;
mod misuse;
mod queues;
mod ranges;
mod registry;
mod settings;

use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;

use crate::access::*;
use crate::allocator::*;
use crate::buffer::*;
use crate::callback::*;
use crate::config::*;
use crate::diagnostics::*;
use crate::getters::*;
use crate::host::*;
use crate::queue::*;
use crate::registry::*;
use crate::residency::*;
use crate::setting::*;
use crate::sources::*;
use crate::stats::*;
use crate::status::*;
use crate::text::InStr;

const MIB: u64 = 1 << 20;

fn string(text: *const c_char) -> String {
    unsafe { CStr::from_ptr(text) }.to_str().unwrap().into()
}

#[track_caller]
fn ok(status: Status) {
    assert_eq!(status, Status::Ok, "{}", string(allocconf_last_error()));
}

#[track_caller]
fn fails(status: Status, expected: Status, words: &str) {
    let error = string(allocconf_last_error());
    assert_eq!(status, expected, "{error}");
    assert!(error.contains(words), "{error}");
}

/// The status of a call, and its output, which every call fills.
fn try_call<T>(call: impl FnOnce(Option<&mut MaybeUninit<T>>) -> Status) -> (Status, T) {
    let mut output = MaybeUninit::uninit();
    let status = call(Some(&mut output));
    (status, unsafe { output.assume_init() })
}

#[track_caller]
fn get<T>(call: impl FnOnce(Option<&mut MaybeUninit<T>>) -> Status) -> T {
    let (status, output) = try_call(call);
    ok(status);
    output
}

fn config_with(overrides: &[&CStr]) -> ConfigHandle {
    let sources = get(|out| allocconf_sources_create(out));
    for &assignment in overrides {
        ok(allocconf_sources_add_override(sources, assignment.into()));
    }
    let config = get(|out| allocconf_config_load(sources, out, None));
    ok(allocconf_sources_destroy(sources));
    config
}

fn allocator_with(device: &CStr, overrides: &[&CStr]) -> AllocatorHandle {
    let config = config_with(overrides);
    let allocator = get(|out| allocconf_allocator_create(config, device.into(), out, None));
    ok(allocconf_config_destroy(config));
    allocator
}

fn allocator(device: &CStr) -> AllocatorHandle {
    allocator_with(device, &[])
}

fn host_allocator(kind: &CStr) -> HostHandle {
    get(|out| allocconf_host_create(config_with(&[]), kind.into(), out, None))
}

fn queue() -> QueueHandle {
    get(|out| allocconf_queue_create(out))
}

#[track_caller]
fn for_cpu(allocator: AllocatorHandle, bytes: u64) -> Allocation {
    get(|out| allocconf_allocate_for_cpu(allocator, bytes, 0, out))
}

#[track_caller]
fn for_queue(
    allocator: AllocatorHandle,
    bytes: u64,
    queue: QueueHandle,
    storage: Storage,
) -> Allocation {
    get(|out| allocconf_allocate_for_queue(allocator, bytes, queue, storage as u32, 0, out))
}

fn range(
    allocator: AllocatorHandle,
    bytes: u64,
    queue: QueueHandle,
    storage: Storage,
) -> Allocation {
    let (storage, flags) = (storage as u32, ALLOCCONF_ALLOCATE_RANGE);
    get(|out| allocconf_allocate_for_queue(allocator, bytes, queue, storage, flags, out))
}

fn ordered_queue(ordering: Ordering) -> QueueHandle {
    let queue = queue();
    ok(allocconf_queue_set_ordering(queue, ordering as u32));
    queue
}

fn stat(allocator: AllocatorHandle, stat: Stat) -> u64 {
    let mut values = [0; ALLOCCONF_STAT_COUNT];
    ok(unsafe { allocconf_allocator_stats(allocator, values.as_mut_ptr(), values.len()) });
    values[stat as usize]
}

fn write(buffer: BufferHandle, offset: u64, bytes: &[u8]) -> Status {
    unsafe { allocconf_buffer_write(buffer, offset, bytes.as_ptr().cast(), bytes.len()) }
}

#[track_caller]
fn read<const N: usize>(buffer: BufferHandle, offset: u64) -> [u8; N] {
    let mut bytes = [0; N];
    ok(unsafe { allocconf_buffer_read(buffer, offset, bytes.as_mut_ptr().cast(), N) });
    bytes
}

fn pending(buffer: BufferHandle) -> Vec<Fence> {
    let count =
        get(|out| unsafe { allocconf_buffer_pending_fences(buffer, std::ptr::null_mut(), 0, out) });
    let mut fences = vec![Fence::default(); count];
    get(|out| unsafe { allocconf_buffer_pending_fences(buffer, fences.as_mut_ptr(), count, out) });
    fences
}

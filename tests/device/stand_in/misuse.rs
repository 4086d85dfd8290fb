//! Proof that the stand-ins catch what they claim to: each test misuses Metal in a child process,
//! which must abort with the right message.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use allocconf::Request;
use allocconf::device::QueueOrdering;
use objc2::rc::{Retained, autoreleasepool};
use objc2::runtime::ProtocolObject;
use objc2_foundation::NSRange;
use objc2_metal::{
    MTLBlitCommandEncoder, MTLBuffer, MTLCommandBuffer, MTLCommandEncoder, MTLCommandQueue,
    MTLDevice, MTLHeap, MTLHeapDescriptor, MTLHeapType, MTLPurgeableState, MTLResidencySet,
    MTLResidencySetDescriptor, MTLResourceOptions, MTLSharedEvent,
};

use super::{Model, raw_device, stand_in_ignore_tracking};
use crate::metal::MetalGpu;
use crate::questions::gpu::{Gpu, PAGE, TRACKED, UNTRACKED};
use crate::rig::{Gpu as _, Rig};

type Heap = Retained<ProtocolObject<dyn MTLHeap>>;
type Buffer = Retained<ProtocolObject<dyn MTLBuffer>>;

const IN_CHILD: &str = "STAND_IN_MISUSE";
const SIGABRT: i32 = 6;
const HEAP_SIZE: usize = 1 << 20;
const PRIVATE: MTLResourceOptions = MTLResourceOptions::StorageModePrivate;
const SHARED: MTLResourceOptions = MTLResourceOptions::StorageModeShared;

fn assert_aborts(test: &str, message: &str) {
    let child = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", &format!("stand_in::misuse::{test}")])
        .env(IN_CHILD, "1")
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&child.stderr);
    assert_eq!(child.status.signal(), Some(SIGABRT), "{child:?}");
    assert!(errors.contains(message), "{errors}");
}

macro_rules! aborts {
    ($($name:ident: $message:literal => $misuse:expr;)*) => {$(
        #[test]
        fn $name() {
            match std::env::var_os(IN_CHILD) {
                Some(_) => autoreleasepool(|_| _ = $misuse),
                None => assert_aborts(stringify!($name), $message),
            }
        }
    )*};
}

fn heap(model: Model, options: MTLResourceOptions) -> Heap {
    let descriptor = MTLHeapDescriptor::new();
    descriptor.setType(MTLHeapType::Placement);
    descriptor.setResourceOptions(options);
    descriptor.setSize(HEAP_SIZE);
    let heap = raw_device(model)
        .newHeapWithDescriptor(&descriptor)
        .unwrap();
    heap.setPurgeableState(MTLPurgeableState::NonVolatile);
    heap
}

fn private_heap() -> Heap {
    heap(Model::Apple, PRIVATE)
}

fn place(heap: &Heap, offset: usize, length: usize, options: MTLResourceOptions) -> Buffer {
    // SAFETY: a stand-in aborts on a bad placement, before it touches any memory.
    unsafe { heap.newBufferWithLength_options_offset(length, options, offset) }.unwrap()
}

/// Lets the GPU fill `length` bytes of a buffer of 256, which is first freed unless `keep` is set.
fn fill(length: usize, keep: bool) {
    let device = raw_device(Model::Apple);
    let queue = device.newCommandQueue().unwrap();
    let commands = queue.commandBufferWithUnretainedReferences().unwrap();
    let _kept = autoreleasepool(|_| {
        let buffer = device.newBufferWithLength_options(256, PRIVATE).unwrap();
        let blit = commands.blitCommandEncoder().unwrap();
        blit.fillBuffer_range_value(&buffer, NSRange::new(0, length), 1);
        blit.endEncoding();
        keep.then_some(buffer)
    });
    commands.commit();
    commands.waitUntilCompleted();
}

fn gpu() -> Gpu {
    Gpu::new(raw_device(Model::Apple))
}

/// Commits a write to each buffer, in an encoder of its own.
fn fill_each(gpu: &Gpu, buffers: &[&Buffer]) {
    gpu.run(|commands| {
        buffers
            .iter()
            .for_each(|buffer| gpu.fill(commands, buffer, 0..256, 1))
    });
}

fn residency_set(
    device: &ProtocolObject<dyn MTLDevice>,
) -> Retained<ProtocolObject<dyn MTLResidencySet>> {
    let descriptor = MTLResidencySetDescriptor::new();
    device
        .newResidencySetWithDescriptor_error(&descriptor)
        .unwrap()
}

aborts! {
    overlapping_work_on_an_untracked_heap: "nothing orders" => {
        let gpu = gpu();
        let heap = gpu.heap(PAGE, UNTRACKED, false);
        let [one, other] = [256, 512].map(|length| place(&heap, 0, length, UNTRACKED));
        fill_each(&gpu, &[&one, &other])
    };
    relying_on_tracking_on_a_metal_4_queue: "nothing orders" => {
        let gpu = gpu();
        stand_in_ignore_tracking(&gpu.queue);
        let heap = gpu.heap(PAGE, TRACKED, false);
        let [one, other] = [256, 512].map(|length| place(&heap, 0, length, TRACKED));
        fill_each(&gpu, &[&one, &other])
    };
    a_metal_4_queue_that_is_left_tracked: "nothing orders" => {
        let rig = Rig::stand_in(Model::Apple);
        let mut gpu = MetalGpu::new(rig.metal(), QueueOrdering::Tracked);
        stand_in_ignore_tracking(&gpu.queue);
        let (allocator, request) = (rig.allocator(""), Request::for_queue(4096, gpu.queue()));
        [1, 2].map(|byte| gpu.fill(&allocator.allocate(request).unwrap(), byte))
    };
    relying_on_tracking_across_two_sparse_buffers: "nothing orders" => {
        let mut gpu = gpu();
        let heap = gpu.resident_heap(PAGE, TRACKED);
        let [one, other] = [(); 2].map(|()| gpu.view(&[(&heap, 0)], TRACKED));
        fill_each(&gpu, &[&one, &other])
    };
    a_page_that_is_not_mapped: "not mapped" => {
        let gpu = gpu();
        fill_each(&gpu, &[&gpu.sparse_buffer(PAGE, TRACKED).unwrap()])
    };
    a_sparse_buffer_whose_heap_is_not_resident: "not resident" => {
        let gpu = gpu();
        let heap = gpu.heap(PAGE, TRACKED, true);
        fill_each(&gpu, &[&gpu.view(&[(&heap, 0)], TRACKED)])
    };
    mapping_an_ordinary_heap: "not made for pages" => {
        let gpu = gpu();
        gpu.view(&[(&gpu.heap(PAGE, TRACKED, false), 0)], TRACKED)
    };
    a_mapping_past_the_end_of_a_heap: "ends past its heap" => {
        let gpu = gpu();
        gpu.view(&[(&gpu.heap(PAGE, TRACKED, true), 1)], TRACKED)
    };
    a_heap_that_goes_while_it_is_mapped: "freed while its pages were mapped" => {
        let gpu = gpu();
        autoreleasepool(|_| gpu.view(&[(&gpu.heap(PAGE, TRACKED, true), 0)], TRACKED))
    };
    a_sparse_buffer_on_a_gpu_without_them: "has no sparse buffers" =>
        Gpu::new(raw_device(Model::Apple7)).sparse_buffer(PAGE, TRACKED);
    a_heap_that_goes_before_its_removal_is_committed: "committed its removal" => {
        let gpu = gpu();
        let set = residency_set(&gpu.device);
        autoreleasepool(|_| {
            let heap = gpu.heap(PAGE, TRACKED, false);
            set.addAllocation(ProtocolObject::from_ref(&*heap));
            set.commit();
            set.removeAllocation(ProtocolObject::from_ref(&*heap));
        })
    };
    too_many_residency_sets: "only 32 residency sets" => {
        let gpu = gpu();
        gpu.run(|commands| (0..33).for_each(|_| commands.useResidencySet(&residency_set(&gpu.device))))
    };
    a_residency_set_before_macos_15: "this macOS has no newResidencySet" =>
        residency_set(&raw_device(Model::Sonoma));
    a_misaligned_offset: "offset 128 is not aligned to 256" =>
        place(&private_heap(), 128, 1, PRIVATE);
    an_alignment_that_was_assumed: "offset 256 is not aligned to 4096" =>
        place(&heap(Model::Sonoma, PRIVATE), 256, 1, PRIVATE);
    a_size_that_was_assumed: "end past a heap" =>
        place(&heap(Model::Sonoma, PRIVATE), 0, HEAP_SIZE, PRIVATE);
    a_range_past_the_end: "end past a heap" =>
        place(&private_heap(), HEAP_SIZE - 256, 257, PRIVATE);
    an_empty_buffer: "cannot be 0 bytes long" =>
        place(&private_heap(), 0, 0, PRIVATE);
    a_buffer_that_is_too_long: "cannot be 4294967296 bytes long" =>
        raw_device(Model::Apple).newBufferWithLength_options(4 << 30, PRIVATE);
    another_storage_mode_than_the_heaps: "modes must be its heap's" =>
        place(&private_heap(), 0, 1, SHARED);
    tracking_in_an_untracked_heap: "cannot be tracked" =>
        place(&private_heap(), 0, 1, PRIVATE | MTLResourceOptions::HazardTrackingModeTracked);
    the_contents_of_a_private_buffer: "cannot reach a private buffer" =>
        place(&private_heap(), 0, 1, PRIVATE).contents();
    a_placement_heap_on_a_virtual_mac: "not safe on Apple Paravirtual device" =>
        heap(Model::Paravirtual, PRIVATE);
    a_heap_on_another_makers_gpu: "not safe on Stand-in discrete GPU" =>
        heap(Model::Discrete, PRIVATE);
    a_managed_heap: "storage mode 1 is not allowed" =>
        heap(Model::Apple, MTLResourceOptions::StorageModeManaged);
    a_purge_under_a_buffer: "purged under its buffers" => {
        let heap = private_heap();
        let _buffer = place(&heap, 0, 1, PRIVATE);
        heap.setPurgeableState(MTLPurgeableState::Empty)
    };
    a_heap_that_goes_before_its_buffer: "freed before its buffers" =>
        autoreleasepool(|_| place(&private_heap(), 0, 1, PRIVATE));
    a_buffer_freed_under_the_gpu: "freed while the GPU used it" =>
        fill(256, false);
    work_past_the_end_of_a_buffer: "went past the end" =>
        fill(260, true);
    an_event_that_falls: "fell from 2 to 1" => {
        let event = raw_device(Model::Apple).newSharedEvent().unwrap();
        [2, 1].map(|value| event.setSignaledValue(value))
    };
    a_method_of_a_later_macos: "this macOS has no waitUntilSignaledValue" =>
        raw_device(Model::Mac1).newSharedEvent().unwrap().waitUntilSignaledValue_timeoutMS(1, 1);
    a_call_without_a_pool: "no pool in place" => {
        let device = raw_device(Model::Apple);
        std::thread::scope(|scope| _ = scope.spawn(|| device.name().len()))
    };
    a_leak: "1 objects were never released" =>
        Retained::into_raw(MTLHeapDescriptor::new());
    a_release_too_many: "released once too often" => {
        let descriptor = Retained::into_raw(MTLHeapDescriptor::new());
        // SAFETY: a stand-in keeps a freed object's memory, and aborts on the second release.
        [(); 2].map(|()| drop(unsafe { Retained::from_raw(descriptor) }))
    };
}

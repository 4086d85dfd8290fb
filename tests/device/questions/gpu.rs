//! Plain Metal calls, with no allocconf in between, so that an answer is about Metal alone.

use std::ops::Range;
use std::ptr::NonNull;

use objc2::rc::Retained;
use objc2::runtime::ProtocolObject;
use objc2_foundation::{NSRange, NSString};
use objc2_metal::{
    MTL4CommandQueue, MTL4UpdateSparseBufferMappingOperation, MTLBlitCommandEncoder, MTLBuffer,
    MTLCommandBuffer, MTLCommandBufferStatus, MTLCommandEncoder, MTLCommandQueue,
    MTLComputeCommandEncoder, MTLComputePipelineState, MTLDevice, MTLHeap, MTLHeapDescriptor,
    MTLHeapType, MTLLibrary, MTLPurgeableState, MTLResidencySet, MTLResidencySetDescriptor,
    MTLResourceOptions, MTLSharedEvent, MTLSize, MTLSparsePageSize, MTLSparseTextureMappingMode,
};

pub(crate) type Buffer = Retained<ProtocolObject<dyn MTLBuffer>>;
pub(crate) type Heap = Retained<ProtocolObject<dyn MTLHeap>>;
pub(crate) type Commands = ProtocolObject<dyn MTLCommandBuffer>;

pub(crate) const PAGE: usize = 256 << 10;
pub(crate) const SHARED: MTLResourceOptions = MTLResourceOptions::StorageModeShared;
pub(crate) const TRACKED: MTLResourceOptions =
    MTLResourceOptions::StorageModePrivate.union(MTLResourceOptions::HazardTrackingModeTracked);
pub(crate) const UNTRACKED: MTLResourceOptions =
    MTLResourceOptions::StorageModePrivate.union(MTLResourceOptions::HazardTrackingModeUntracked);

const THREADS: usize = 32;
/// The bytes that `slow_copy` copies.
pub(crate) const COPIED: Range<usize> = 0..4 * THREADS;

/// One small threadgroup spins for tens of milliseconds before it touches memory, which leaves the
/// rest of the GPU free to overtake it. A xorshift never reaches 0, but the compiler cannot know.
const SOURCE: &str = "
    kernel void slow_copy(device const uint *from [[buffer(0)]],
                          device uint *to [[buffer(1)]],
                          uint i [[thread_position_in_grid]]) {
        uint x = i + 1;
        for (uint n = 0; n < 2000000; n++) {
            x ^= x << 13;
            x ^= x >> 17;
            x ^= x << 5;
        }
        uint at = x == 0 ? 0 : i;
        to[at] = from[at];
    }";

pub(crate) struct Gpu {
    pub(crate) device: Retained<ProtocolObject<dyn MTLDevice>>,
    pub(crate) queue: Retained<ProtocolObject<dyn MTLCommandQueue>>,
    slow_copy: Retained<ProtocolObject<dyn MTLComputePipelineState>>,
    /// Every command buffer uses these.
    sets: Vec<Retained<ProtocolObject<dyn MTLResidencySet>>>,
    /// They come after the sets, which must not outlive them.
    resident_heaps: Vec<Heap>,
}

impl Gpu {
    pub(crate) fn new(device: Retained<ProtocolObject<dyn MTLDevice>>) -> Self {
        let library = device.newLibraryWithSource_options_error(&NSString::from_str(SOURCE), None);
        let function = (library.unwrap()).newFunctionWithName(&NSString::from_str("slow_copy"));
        Self {
            slow_copy: (device.newComputePipelineStateWithFunction_error(&function.unwrap()))
                .unwrap(),
            queue: device.newCommandQueue().unwrap(),
            device,
            sets: Vec::new(),
            resident_heaps: Vec::new(),
        }
    }

    pub(crate) fn heap(&self, size: usize, options: MTLResourceOptions, mappable: bool) -> Heap {
        let descriptor = MTLHeapDescriptor::new();
        descriptor.setType(MTLHeapType::Placement);
        descriptor.setResourceOptions(options);
        descriptor.setSize(size);
        if mappable {
            descriptor.setMaxCompatiblePlacementSparsePageSize(MTLSparsePageSize::Size256);
        }
        let heap = self.device.newHeapWithDescriptor(&descriptor).unwrap();
        heap.setPurgeableState(MTLPurgeableState::NonVolatile);
        heap
    }

    /// Puts a heap in a residency set that every later command buffer uses.
    pub(crate) fn make_resident(&mut self, heap: &Heap) {
        let descriptor = MTLResidencySetDescriptor::new();
        let set = self
            .device
            .newResidencySetWithDescriptor_error(&descriptor)
            .unwrap();
        set.addAllocation(ProtocolObject::from_ref(&**heap));
        set.commit();
        self.sets.push(set);
        self.resident_heaps.push(heap.clone());
    }

    /// A mappable heap in a residency set, as allocconf makes them.
    pub(crate) fn resident_heap(&mut self, size: usize, options: MTLResourceOptions) -> Heap {
        let heap = self.heap(size, options, true);
        self.make_resident(&heap);
        heap
    }

    pub(crate) fn sparse_buffer(
        &self,
        length: usize,
        options: MTLResourceOptions,
    ) -> Option<Buffer> {
        let page = MTLSparsePageSize::Size256;
        // SAFETY: at worst Metal aborts, and each question has a process of its own.
        unsafe {
            (self.device).newBufferWithLength_options_placementSparsePageSize(length, options, page)
        }
    }

    /// Maps one page, and says whether that was done within three seconds.
    pub(crate) fn map(
        &self,
        buffer: &Buffer,
        buffer_page: usize,
        heap: &Heap,
        heap_page: usize,
    ) -> bool {
        let queue = self.device.newMTL4CommandQueue().unwrap();
        let event = self.device.newSharedEvent().unwrap();
        let mut operation = MTL4UpdateSparseBufferMappingOperation {
            mode: MTLSparseTextureMappingMode::Map,
            bufferRange: NSRange::new(buffer_page, 1),
            heapOffset: heap_page,
        };
        // SAFETY: there is one operation, and the caller keeps both objects.
        unsafe {
            queue.updateBufferMappings_heap_operations_count(
                buffer,
                Some(heap),
                NonNull::from(&mut operation),
                1,
            )
        };
        queue.signalEvent_value(ProtocolObject::from_ref(&*event), 1);
        event.waitUntilSignaledValue_timeoutMS(1, 3000)
    }

    /// A sparse buffer that shows these pages of heaps side by side.
    pub(crate) fn view(&self, pages: &[(&Heap, usize)], options: MTLResourceOptions) -> Buffer {
        let buffer = self.sparse_buffer(pages.len() * PAGE, options);
        let buffer = buffer.expect("Metal refused a sparse buffer");
        for (index, &(heap, page)) in pages.iter().enumerate() {
            assert!(self.map(&buffer, index, heap, page), "a mapping timed out");
        }
        buffer
    }

    pub(crate) fn commit(&self, encode: impl FnOnce(&Commands)) -> Retained<Commands> {
        let commands = self.queue.commandBuffer().unwrap();
        self.sets
            .iter()
            .for_each(|set| commands.useResidencySet(set));
        encode(&commands);
        commands.commit();
        commands
    }

    pub(crate) fn run(&self, encode: impl FnOnce(&Commands)) {
        wait(&self.commit(encode));
    }

    pub(crate) fn fill(&self, commands: &Commands, buffer: &Buffer, range: Range<usize>, byte: u8) {
        let blit = commands.blitCommandEncoder().unwrap();
        blit.fillBuffer_range_value(buffer, range.into(), byte);
        blit.endEncoding();
    }

    pub(crate) fn slow_copy(&self, commands: &Commands, from: &Buffer, to: &Buffer) {
        let encoder = commands.computeCommandEncoder().unwrap();
        encoder.setComputePipelineState(&self.slow_copy);
        for (index, buffer) in [from, to].into_iter().enumerate() {
            // SAFETY: every buffer here is longer than `COPIED`.
            unsafe { encoder.setBuffer_offset_atIndex(Some(buffer), 0, index) };
        }
        let row = |width| MTLSize {
            width,
            height: 1,
            depth: 1,
        };
        encoder.dispatchThreadgroups_threadsPerThreadgroup(row(1), row(THREADS));
        encoder.endEncoding();
    }

    /// Whether the GPU finds `byte` all through the range. Earlier work must have completed.
    pub(crate) fn holds(&self, buffer: &Buffer, range: Range<usize>, byte: u8) -> bool {
        let length = range.len();
        let staging = self
            .device
            .newBufferWithLength_options(length, SHARED)
            .unwrap();
        self.run(|commands| {
            let blit = commands.blitCommandEncoder().unwrap();
            // SAFETY: the caller's range is inside its buffer, and the other is as long.
            unsafe {
                blit.copyFromBuffer_sourceOffset_toBuffer_destinationOffset_size(
                    buffer,
                    range.start,
                    &staging,
                    0,
                    length,
                );
            }
            blit.endEncoding();
        });
        // SAFETY: the buffer is shared and that long, and the GPU is done with it.
        let bytes =
            unsafe { std::slice::from_raw_parts(staging.contents().cast::<u8>().as_ptr(), length) };
        bytes.iter().all(|&found| found == byte)
    }
}

pub(crate) fn place(
    heap: &Heap,
    offset: usize,
    length: usize,
    options: MTLResourceOptions,
) -> Option<Buffer> {
    // SAFETY: each caller stays inside its heap, at an offset that Metal's alignment divides.
    unsafe { heap.newBufferWithLength_options_offset(length, options, offset) }
}

#[track_caller]
pub(crate) fn wait(commands: &Commands) {
    commands.waitUntilCompleted();
    assert_eq!(
        commands.status(),
        MTLCommandBufferStatus::Completed,
        "a command buffer failed"
    );
}

//! Placement heaps, plain buffers that implement the heap interface, and the buffer objects of both.
//!
//! Memory goes back by being released, and is never purged. A fence is signalled before its command
//! buffer has completed, so Metal may still count the memory as in use at that moment.

use std::ffi::c_void;
use std::ptr::NonNull;

use objc2::msg_send;
use objc2::rc::Retained;
use objc2::runtime::ProtocolObject;
use objc2_foundation::NSString;
use objc2_metal::{
    MTLBuffer, MTLDevice, MTLHeap, MTLHeapDescriptor, MTLHeapType, MTLPurgeableState, MTLResource,
    MTLResourceOptions,
};

use super::MetalDevice;
use super::autorelease::{Pooled, with_pool};
use crate::allocators::device::{
    BufferLayout, DeviceBuffer, DeviceError, DeviceHeap, HeapDescriptor, MemoryOptions, Storage,
};

type RawHeap = Retained<ProtocolObject<dyn MTLHeap>>;
type RawBuffer = Retained<ProtocolObject<dyn MTLBuffer>>;

/// Both modes are spelled out, because the default for tracking differs between heaps and buffers.
fn resource_options(options: MemoryOptions) -> MTLResourceOptions {
    let storage = match options.storage {
        Storage::Private => MTLResourceOptions::StorageModePrivate,
        Storage::Shared => MTLResourceOptions::StorageModeShared,
    };
    let tracking = match options.hazard_tracking {
        true => MTLResourceOptions::HazardTrackingModeTracked,
        false => MTLResourceOptions::HazardTrackingModeUntracked,
    };
    storage | tracking
}

pub(super) fn placed_layout(
    device: &ProtocolObject<dyn MTLDevice>,
    length: usize,
    options: MemoryOptions,
) -> BufferLayout {
    let layout = device.heapBufferSizeAndAlignWithLength_options(length, resource_options(options));
    BufferLayout {
        size: layout.size as u64,
        alignment: layout.align as u64,
    }
}

/// The name that Xcode's GPU tools show, with the number that the allocator's messages use.
fn label(descriptor: &HeapDescriptor) -> Retained<NSString> {
    NSString::from_str(&format!("allocconf heap {}", descriptor.id))
}

fn refused(object: &str, bytes: usize) -> DeviceError {
    DeviceError::new(format!("Metal refused a {object} of {bytes} bytes"))
}

pub(super) struct PlacementHeap {
    raw: Pooled<RawHeap>,
    device: MetalDevice,
    size: u64,
    options: MemoryOptions,
}

// SAFETY: a Metal heap belongs to no thread, and only `&mut self` sends this one a message.
unsafe impl Send for PlacementHeap {}

impl PlacementHeap {
    pub(super) fn new(
        device: &MetalDevice,
        size: usize,
        descriptor: &HeapDescriptor,
    ) -> Result<Self, DeviceError> {
        let raw_descriptor = MTLHeapDescriptor::new();
        raw_descriptor.setType(MTLHeapType::Placement);
        raw_descriptor.setResourceOptions(resource_options(descriptor.options));
        raw_descriptor.setSize(size);
        let raw = device.raw().newHeapWithDescriptor(&raw_descriptor);
        let raw = raw.ok_or_else(|| refused("heap", size))?;
        raw.setPurgeableState(MTLPurgeableState::NonVolatile);
        raw.setLabel(Some(&label(descriptor)));
        Ok(Self {
            size: raw.size() as u64,
            raw: Pooled::new(raw),
            device: device.clone(),
            options: descriptor.options,
        })
    }
}

impl DeviceHeap for PlacementHeap {
    fn size(&self) -> u64 {
        self.size
    }

    fn create_buffer(
        &mut self,
        offset: u64,
        length: u64,
    ) -> Result<Box<dyn DeviceBuffer>, DeviceError> {
        let length = self.device.checked_length(length)?;
        placed_layout(self.device.raw(), length, self.options)
            .check_placement(offset, self.size)?;
        with_pool(|| -> Result<Box<dyn DeviceBuffer>, _> {
            let options = resource_options(self.options);
            // SAFETY: the range was checked against Metal's own size and alignment, and the modes
            // are the heap's.
            let raw = unsafe {
                (self.raw).newBufferWithLength_options_offset(length, options, offset as usize)
            };
            let raw = raw.ok_or_else(|| refused("buffer", length))?;
            let heap = Some(RawHeap::clone(&self.raw));
            Ok(Box::new(MetalBuffer::new(raw, heap, self.options.storage)?))
        })
    }
}

/// One plain buffer, where the GPU has no placement heaps.
pub(super) struct PlainHeap {
    buffer: MetalBuffer,
    size: u64,
}

impl PlainHeap {
    pub(super) fn new(
        device: &MetalDevice,
        size: usize,
        descriptor: &HeapDescriptor,
    ) -> Result<Self, DeviceError> {
        let options = resource_options(descriptor.options);
        let raw = device.raw().newBufferWithLength_options(size, options);
        let raw = raw.ok_or_else(|| refused("buffer", size))?;
        raw.setLabel(Some(&label(descriptor)));
        Ok(Self {
            buffer: MetalBuffer::new(raw, None, descriptor.options.storage)?,
            size: descriptor.size,
        })
    }
}

impl DeviceHeap for PlainHeap {
    fn size(&self) -> u64 {
        self.size
    }

    fn create_buffer(
        &mut self,
        offset: u64,
        length: u64,
    ) -> Result<Box<dyn DeviceBuffer>, DeviceError> {
        if (offset, length) != (0, self.size) {
            return Err(DeviceError::new("a plain buffer cannot be split"));
        }
        Ok(Box::new(self.buffer.clone()))
    }
}

#[derive(Clone)]
pub(crate) struct MetalBuffer {
    /// Apple does not promise that a buffer retains its heap, so this does, and releases it last.
    objects: Pooled<(RawBuffer, Option<RawHeap>)>,
    contents: Option<NonNull<u8>>,
}

// SAFETY: Metal's buffers and heaps belong to no thread, and any thread may release them.
unsafe impl Send for MetalBuffer {}
// SAFETY: a shared reference only retains the objects, which is atomic, or gives the buffer to
// `Buffer::metal_buffer`, whose caller is responsible for the messages that it sends.
unsafe impl Sync for MetalBuffer {}

impl MetalBuffer {
    fn new(raw: RawBuffer, heap: Option<RawHeap>, storage: Storage) -> Result<Self, DeviceError> {
        let contents = match storage {
            Storage::Private => None,
            Storage::Shared => Some(cpu_address(&raw)?),
        };
        Ok(Self {
            objects: Pooled::new((raw, heap)),
            contents,
        })
    }

    pub(crate) fn raw(&self) -> &ProtocolObject<dyn MTLBuffer> {
        &self.objects.0
    }
}

/// A shared buffer's first byte. The binding does not check the pointer for null.
fn cpu_address(buffer: &ProtocolObject<dyn MTLBuffer>) -> Result<NonNull<u8>, DeviceError> {
    // SAFETY: every `MTLBuffer` has this method, which takes nothing and returns a `void *`.
    let contents: *mut c_void = unsafe { msg_send![buffer, contents] };
    NonNull::new(contents.cast())
        .ok_or_else(|| DeviceError::new("Metal could not map a shared buffer for the CPU"))
}

impl DeviceBuffer for MetalBuffer {
    fn contents(&self) -> Option<NonNull<u8>> {
        self.contents
    }
}

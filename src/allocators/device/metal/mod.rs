//! The Metal device. `docs/metal.md` shows how a runtime uses it.

mod autorelease;
mod event;
mod mapper;
mod memory;
mod residency;
mod timeline;

use std::fmt;
use std::sync::Arc;

use objc2::rc::Retained;
use objc2::runtime::{NSObjectProtocol, ProtocolObject};
use objc2::sel;
use objc2_foundation::NSArray;
use objc2_metal::{MTLCreateSystemDefaultDevice, MTLDevice, MTLGPUFamily, MTLResidencySet};

pub(crate) use memory::MetalBuffer;
pub use timeline::MetalTimeline;

use super::host::physical_memory;
use super::simulated::aligned_layout;
use super::{
    BufferLayout, Device, DeviceBuffer, DeviceError, DeviceHeap, DeviceInfo, HeapDescriptor,
    MemoryOptions, Storage, sparse,
};
use autorelease::{Pooled, with_pool};
use mapper::Mapper;
use memory::{PlacementHeap, PlainHeap};
use residency::Residency;

// Without CoreGraphics in the process, Metal finds no default device.
#[cfg_attr(target_os = "macos", link(name = "CoreGraphics", kind = "framework"))]
unsafe extern "C" {
    // objc2-metal's own wrapper panics on nil, and calls this only on macOS, so not on the stand-ins.
    safe fn MTLCopyAllDevices() -> *mut NSArray<ProtocolObject<dyn MTLDevice>>;
}

/// A Metal GPU: the system's, or the one that a runtime already uses.
///
/// It makes placement heaps on Apple's GPUs, and plain buffers elsewhere.
/// [`DeviceInfo::placement_heaps`] says which. Clones share their residency sets.
#[derive(Clone)]
pub struct MetalDevice {
    raw: Pooled<Retained<ProtocolObject<dyn MTLDevice>>>,
    info: DeviceInfo,
    residency: Option<Arc<Residency>>,
    mapper: Option<Arc<Mapper>>,
}

impl MetalDevice {
    /// Opens the system's default GPU. A process that has none, as may happen under ssh, gets the
    /// first GPU that is not low-power, or else the first.
    pub fn system() -> Result<Self, DeviceError> {
        let raw = with_pool(|| MTLCreateSystemDefaultDevice().or_else(best_listed_gpu));
        let raw = raw.ok_or_else(|| {
            DeviceError::new(
                "Metal finds no GPU on this Mac; simulate one with a device such as `mac-32gb`",
            )
        })?;
        Self::new(raw)
    }

    /// Takes a runtime's own device. It fails before macOS 10.15.
    pub fn new(raw: Retained<ProtocolObject<dyn MTLDevice>>) -> Result<Self, DeviceError> {
        let raw = Pooled::new(raw);
        if !raw.respondsToSelector(sel!(supportsFamily:)) {
            return Err(DeviceError::new(
                "the Metal device needs macOS 10.15 or later",
            ));
        }
        Ok(with_pool(|| {
            let info = describe(&raw);
            let mapper = Mapper::new(&raw).filter(|_| info.placement_heaps);
            Self {
                residency: Residency::new(&raw).map(Arc::new),
                mapper: mapper.map(Arc::new),
                raw,
                info,
            }
        }))
    }

    /// Makes plain buffers even if the GPU has placement heaps.
    #[must_use]
    pub fn without_heaps(mut self) -> Self {
        self.info.placement_heaps = false;
        self.mapper = None;
        self
    }

    /// The `MTLDevice`, for making queues and pipelines.
    pub fn raw(&self) -> &ProtocolObject<dyn MTLDevice> {
        &self.raw
    }

    /// The residency sets of the wired heaps and of the mappable ones. There are at most 32, and none
    /// unless `mps.wired_limit_mb` or `mps.stitching` is set.
    ///
    /// [`MetalTimeline::signal`] gives them to each command buffer. A runtime that does not call it
    /// adds them to its queue before each commit: an allocation may make a new set, and no set ever
    /// goes. The sets are the device's, so do not change them.
    pub fn residency_sets(&self) -> Vec<Retained<ProtocolObject<dyn MTLResidencySet>>> {
        let mut sets = Vec::new();
        if let Some(residency) = &self.residency {
            residency.for_each_set(|set| sets.push(set.clone()));
        }
        sets
    }

    /// The bytes of the heaps that are wired now.
    pub fn wired_bytes(&self) -> u64 {
        self.residency.as_deref().map_or(0, Residency::wired_bytes)
    }

    /// Nothing documents that the CPU can reach a sparse buffer, so only private memory is mapped.
    fn mapper_for(&self, storage: Storage) -> Option<&Arc<Mapper>> {
        self.mapper.as_ref().filter(|_| storage == Storage::Private)
    }

    fn supports(&self, storage: Storage) -> bool {
        storage == Storage::Private || self.info.unified_memory
    }

    /// `length` as Metal takes it, if a buffer can be that long. Metal may abort on any other.
    fn checked_length(&self, length: u64) -> Result<usize, DeviceError> {
        let max = self.info.max_buffer_bytes;
        if (1..=max).contains(&length) {
            return Ok(length as usize);
        }
        Err(DeviceError::new(format!(
            "cannot ask Metal for {length} bytes; this GPU takes 1 to {max}"
        )))
    }
}

fn best_listed_gpu() -> Option<Retained<ProtocolObject<dyn MTLDevice>>> {
    // SAFETY: a function with `Copy` in its name gives its caller one reference.
    let all = unsafe { Retained::from_raw(MTLCopyAllDevices()) }?;
    let gpus = (0..all.count()).map(|index| all.objectAtIndex(index));
    gpus.min_by_key(|gpu| gpu.isLowPower())
}

fn describe(device: &ProtocolObject<dyn MTLDevice>) -> DeviceInfo {
    let name = device.name().to_string();
    let mut info = DeviceInfo::new(name, device.recommendedMaxWorkingSetSize());
    info.max_buffer_bytes = device.maxBufferLength() as u64;
    info.physical_memory_bytes = physical_memory();
    info.unified_memory = device.hasUnifiedMemory();
    info.placement_heaps = has_placement_heaps(device, &info);
    info
}

/// Decided without trying, because Metal may abort on a descriptor that the GPU does not support.
fn has_placement_heaps(device: &ProtocolObject<dyn MTLDevice>, info: &DeviceInfo) -> bool {
    // The GPU of a virtual Mac claims an Apple family, so only its name identifies it.
    if info.name.to_ascii_lowercase().contains("paravirtual") {
        return false;
    }
    // Other makers' heaps cannot be shared, and MoltenVK reports that AMD's corrupt data.
    device.supportsFamily(MTLGPUFamily::Apple2)
}

// SAFETY: each heap or plain buffer is a Metal allocation of its own, in pages that the kernel
// has filled. A placed buffer is checked to lie inside its heap and retains it, and a sparse
// buffer has no contents. Nothing here encodes GPU work on that memory or makes it purgeable.
unsafe impl Device for MetalDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocated_bytes(&self) -> u64 {
        self.raw.currentAllocatedSize() as u64
    }

    fn buffer_layout(&self, length: u64, options: MemoryOptions) -> BufferLayout {
        let page = self.info.page_bytes;
        match self.checked_length(length) {
            Ok(length) if self.info.placement_heaps && self.supports(options.storage) => {
                memory::placed_layout(&self.raw, length, options)
            }
            // A plain buffer takes whole pages, and the watermarks must count them.
            Ok(_) if length > page => aligned_layout(length.next_multiple_of(page)),
            _ => aligned_layout(length),
        }
    }

    fn create_heap(&self, descriptor: &HeapDescriptor) -> Result<Box<dyn DeviceHeap>, DeviceError> {
        if !self.supports(descriptor.options.storage) {
            let name = &self.info.name;
            return Err(DeviceError::new(format!("{name} has no shared memory")));
        }
        sparse::check_heap(
            descriptor,
            self.sparse_page_bytes(descriptor.options.storage),
        )?;
        let size = self.checked_length(descriptor.size)?;
        with_pool(|| -> Result<Box<dyn DeviceHeap>, _> {
            Ok(match self.info.placement_heaps {
                true => Box::new(PlacementHeap::new(self, size, descriptor)?),
                false => Box::new(PlainHeap::new(self, size, descriptor)?),
            })
        })
    }

    fn sparse_page_bytes(&self, storage: Storage) -> Option<u64> {
        self.mapper_for(storage).map(|_| sparse::PAGE_BYTES)
    }

    fn create_sparse_buffer(
        &self,
        length: u64,
        options: MemoryOptions,
    ) -> Result<Box<dyn DeviceBuffer>, DeviceError> {
        Ok(Box::new(with_pool(|| {
            MetalBuffer::sparse(self, length, options)
        })?))
    }

    fn set_wired_limit(&self, bytes: u64) -> Result<(), DeviceError> {
        match &self.residency {
            Some(residency) => residency.set_limit(bytes),
            None if bytes == 0 => Ok(()),
            None => Err(DeviceError::new(
                "residency sets need macOS 15, and a GPU of the family Metal 3",
            )),
        }
    }

    fn as_metal(&self) -> Option<&MetalDevice> {
        Some(self)
    }
}

impl fmt::Debug for MetalDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MetalDevice").field(&self.info).finish()
    }
}

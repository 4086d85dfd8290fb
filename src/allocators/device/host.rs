//! A device whose heaps are mapped host memory.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::{MmapOptions, MmapRaw};

#[cfg(unix)]
use super::host_sparse::{MappableHeap, SparseBuffer};
use super::simulated::aligned_layout;
use super::{
    BufferLayout, Device, DeviceBuffer, DeviceError, DeviceHeap, DeviceInfo, HeapDescriptor,
    MemoryOptions, Storage, sparse,
};

/// The working set where the machine's RAM cannot be read.
const FALLBACK_WORKING_SET: u64 = 8 << 30;

/// Real memory from the operating system, mapped a heap at a time and committed as it is touched.
#[derive(Debug)]
pub struct HostDevice {
    info: DeviceInfo,
    mapped_bytes: Arc<AtomicU64>,
}

impl HostDevice {
    /// A device whose recommended working set is three quarters of the machine's RAM.
    pub fn new() -> Self {
        Self::with_working_set(physical_memory().map_or(FALLBACK_WORKING_SET, |ram| ram / 4 * 3))
    }

    /// A device with this recommended working set.
    pub fn with_working_set(bytes: u64) -> Self {
        let mut info = DeviceInfo::new("host memory", bytes);
        info.physical_memory_bytes = physical_memory();
        Self {
            info,
            mapped_bytes: Arc::default(),
        }
    }
}

impl Default for HostDevice {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(unix)]
pub(super) fn physical_memory() -> Option<u64> {
    // SAFETY: sysconf takes any name, and touches no memory of ours.
    let read = |name| u64::try_from(unsafe { libc::sysconf(name) }).ok();
    read(libc::_SC_PHYS_PAGES)?.checked_mul(read(libc::_SC_PAGESIZE)?)
}

#[cfg(not(unix))]
pub(super) fn physical_memory() -> Option<u64> {
    None
}

// SAFETY: each heap is a fresh anonymous mapping or file, which the system fills with zeros. A buffer is
// checked to lie inside its mapping and keeps it alive, and nothing here touches the bytes.
unsafe impl Device for HostDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocated_bytes(&self) -> u64 {
        self.mapped_bytes.load(Relaxed)
    }

    fn buffer_layout(&self, length: u64, _: MemoryOptions) -> BufferLayout {
        aligned_layout(length)
    }

    fn create_heap(&self, descriptor: &HeapDescriptor) -> Result<Box<dyn DeviceHeap>, DeviceError> {
        let size = descriptor.size;
        sparse::check_heap(
            descriptor,
            self.sparse_page_bytes(descriptor.options.storage),
        )?;
        #[cfg(unix)]
        if descriptor.mappable {
            return Ok(Box::new(MappableHeap::new(size, &self.mapped_bytes)?));
        }
        let map_error = |cause: &dyn std::fmt::Display| {
            DeviceError::new(format!("cannot map {size} bytes: {cause}"))
        };
        let length = usize::try_from(size).map_err(|error| map_error(&error))?;
        let map = (MmapOptions::new().len(length).map_anon()).map_err(|error| map_error(&error))?;
        self.mapped_bytes.fetch_add(size, Relaxed);
        Ok(Box::new(Heap(Arc::new(Mapping {
            map: map.into(),
            mapped_bytes: Arc::clone(&self.mapped_bytes),
        }))))
    }

    fn sparse_page_bytes(&self, _: Storage) -> Option<u64> {
        cfg!(unix).then_some(sparse::PAGE_BYTES)
    }

    #[cfg(unix)]
    fn create_sparse_buffer(
        &self,
        length: u64,
        _: MemoryOptions,
    ) -> Result<Box<dyn DeviceBuffer>, DeviceError> {
        Ok(Box::new(SparseBuffer::new(
            length,
            self.info.max_buffer_bytes,
        )?))
    }
}

struct Mapping {
    map: MmapRaw,
    mapped_bytes: Arc<AtomicU64>,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        self.mapped_bytes.fetch_sub(self.map.len() as u64, Relaxed);
    }
}

struct Heap(Arc<Mapping>);

impl DeviceHeap for Heap {
    fn size(&self) -> u64 {
        self.0.map.len() as u64
    }

    fn create_buffer(
        &mut self,
        offset: u64,
        length: u64,
    ) -> Result<Box<dyn DeviceBuffer>, DeviceError> {
        aligned_layout(length).check_placement(offset, self.size())?;
        Ok(Box::new(Buffer {
            mapping: Arc::clone(&self.0),
            offset: offset as usize,
        }))
    }
}

struct Buffer {
    mapping: Arc<Mapping>,
    offset: usize,
}

impl DeviceBuffer for Buffer {
    fn contents(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.mapping.map.as_mut_ptr().wrapping_add(self.offset))
    }
}

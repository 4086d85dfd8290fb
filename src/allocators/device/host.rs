//! A device whose heaps are mapped host memory.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::{MmapOptions, MmapRaw};

#[cfg(unix)]
use super::host_sparse::{MappableHeap, SparseBuffer};
use super::simulated::{ALIGNMENT, aligned_layout};
use super::usage::Usage;
use super::{
    BufferLayout, Device, DeviceBuffer, DeviceError, DeviceHeap, DeviceInfo, HeapDescriptor,
    MemoryOptions, Storage, cgroup, sparse,
};

/// The working set where the machine's RAM cannot be read.
const FALLBACK_WORKING_SET: u64 = 8 << 30;

/// Heaps of this size or more ask for huge pages. A smaller one could waste most of a page.
#[cfg(target_os = "linux")]
const MIN_HUGE_PAGE_HEAP: u64 = 4 << 20;

/// Real memory from the operating system, mapped a heap at a time and committed as it is touched.
///
/// It has no largest buffer of its own. On Linux, large heaps use transparent huge pages.
#[derive(Debug)]
pub struct HostDevice {
    info: DeviceInfo,
    mapped_bytes: Arc<AtomicU64>,
}

impl HostDevice {
    /// A device whose recommended working set is three quarters of the machine's RAM, or of the
    /// container's memory limit if that is lower.
    pub fn new() -> Self {
        let memory = physical_memory()
            .into_iter()
            .chain(cgroup::memory_limit())
            .min();
        Self::with_working_set(memory.map_or(FALLBACK_WORKING_SET, |bytes| bytes / 4 * 3))
    }

    /// A device with this recommended working set.
    pub fn with_working_set(bytes: u64) -> Self {
        let mut info = DeviceInfo::new("host memory", bytes);
        info.physical_memory_bytes = physical_memory();
        info.max_buffer_bytes = isize::MAX as u64;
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
fn system_value(name: libc::c_int) -> Option<u64> {
    // SAFETY: sysconf takes any name, and touches no memory of ours.
    u64::try_from(unsafe { libc::sysconf(name) }).ok()
}

#[cfg(unix)]
pub(super) fn physical_memory() -> Option<u64> {
    system_value(libc::_SC_PHYS_PAGES)?.checked_mul(system_value(libc::_SC_PAGESIZE)?)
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
        #[cfg(target_os = "linux")]
        if size >= MIN_HUGE_PAGE_HEAP {
            // A kernel without huge pages refuses the advice, and the heap works all the same.
            let _ = map.advise(memmap2::Advice::HugePage);
        }
        Ok(Box::new(Heap(Arc::new(Memory {
            map: map.into(),
            _usage: Usage::add(&self.mapped_bytes, size)?,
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

struct Memory {
    map: MmapRaw,
    _usage: Usage,
}

struct Heap(Arc<Memory>);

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
        Ok(Box::new(HostBuffer {
            memory: Arc::clone(&self.0),
            offset: offset as usize,
        }))
    }

    #[cfg(unix)]
    fn discard(&mut self, range: std::ops::Range<u64>) {
        // On macOS, only `MADV_FREE` lets pages go without writing them to swap.
        #[cfg(not(target_os = "macos"))]
        use memmap2::UncheckedAdvice::DontNeed as Release;
        #[cfg(target_os = "macos")]
        use memmap2::UncheckedAdvice::Free as Release;

        let page = system_value(libc::_SC_PAGESIZE).unwrap_or(u64::MAX);
        let (first, end) = (
            range.start.div_ceil(page),
            range.end.min(self.size()) / page,
        );
        if first < end {
            let (offset, length) = ((first * page) as usize, ((end - first) * page) as usize);
            // SAFETY: these are whole pages of the mapping, which is reached only by raw pointers.
            // They stay mapped, and read as zeros or as they were.
            let _ = unsafe { self.0.map.unchecked_advise_range(Release, offset, length) };
        }
    }
}

pub(crate) struct HostBuffer {
    memory: Arc<Memory>,
    offset: usize,
}

impl HostBuffer {
    /// Every buffer starts at a multiple of this.
    pub(crate) const ALIGNMENT: usize = ALIGNMENT as usize;
}

impl DeviceBuffer for HostBuffer {
    fn contents(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.memory.map.as_mut_ptr().wrapping_add(self.offset))
    }
}

//! An allocator shaped like `malloc`, for runtimes that free by the data address alone.

use std::alloc::Layout;
use std::fmt;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use allocator_api2::alloc::Allocator;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{CpuAllocError, CpuAllocator, NodeAllocator, RawBlock};
use crate::allocators::config::Config;
use crate::allocators::device::{DeviceBuffer, HostBuffer, HostDevice};
use crate::allocators::heap::{AllocError, Buffer, HeapAllocator, Request};
use crate::allocators::stats::MemoryStats;
use crate::diagnostic::Diagnostics;
use crate::sync::{Mutex, lock};

const SHARD_BITS: u32 = 6;

/// The live allocations of all host allocators, by address. A header before the data would push a
/// tensor whose size is a power of two into the next size class, and could not tell whether an
/// address is ours.
static LIVE: [Shard; 1 << SHARD_BITS] =
    [const { Shard(Mutex::new(FxHashMap::with_hasher(FxBuildHasher))) }; _];

/// Keeps two shards off one cache line.
#[repr(align(128))]
struct Shard(Mutex<FxHashMap<usize, Allocation>>);

fn shard_of(address: usize) -> &'static Mutex<FxHashMap<usize, Allocation>> {
    let hash = (address as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    &LIVE[(hash >> (u64::BITS - SHARD_BITS)) as usize].0
}

/// Each kind keeps its allocator's memory alive.
enum Allocation {
    Heap(Buffer),
    Node(NodeAllocator, RawBlock),
}

/// Hands out host memory by address, from the heap allocator, BFC or the pool. Threads share it by
/// reference, a forked child can go on using it, and its allocations may outlive it.
///
/// ```
/// use allocconf::{Config, cpu::HostAllocator};
///
/// let allocator = HostAllocator::on_heaps(&Config::default())?;
/// let data = allocator.allocate(1000, 64)?;
/// // SAFETY: the 1000 bytes are ours until they are freed, which happens once.
/// unsafe {
///     data.write_bytes(0, 1000);
///     assert!(HostAllocator::free(data));
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct HostAllocator(Backend);

#[derive(Debug)]
enum Backend {
    Heap(HeapAllocator),
    Node(NodeAllocator),
}

/// A request that a [`HostAllocator`] refused. The allocator is intact after it.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum HostAllocError {
    /// This alignment is not a power of two.
    InvalidAlignment(usize),
    /// This size, rounded up to its alignment, is larger than any object can be.
    TooLarge(usize),
    /// The heap allocator refused.
    Heap(AllocError),
    /// BFC or the pool refused.
    Cpu(CpuAllocError),
}

impl HostAllocator {
    /// An allocator over a new heap allocator on the host device, with the `mps` settings.
    pub fn on_heaps(config: &Config) -> Result<Self, Diagnostics> {
        let heaps = HeapAllocator::new(config, Arc::new(HostDevice::new()))?;
        Ok(Self(Backend::Heap(heaps)))
    }

    /// An allocator over BFC or the pool, from [`ProcessState::allocator`](super::ProcessState::allocator).
    pub fn on_node(allocator: NodeAllocator) -> Self {
        Self(Backend::Node(allocator))
    }

    /// Allocates `size` uninitialised bytes at a multiple of `alignment`. Zero bytes give null.
    pub fn allocate(&self, size: usize, alignment: usize) -> Result<*mut u8, HostAllocError> {
        if !alignment.is_power_of_two() {
            return Err(HostAllocError::InvalidAlignment(alignment));
        } else if size == 0 {
            return Ok(ptr::null_mut());
        }
        let layout = Layout::from_size_align(size, alignment);
        let layout = layout.map_err(|_| HostAllocError::TooLarge(size))?;
        let (start, allocation) = match &self.0 {
            Backend::Heap(heaps) => {
                let (start, buffer) =
                    aligned_buffer(heaps, layout).map_err(HostAllocError::Heap)?;
                (start, Allocation::Heap(buffer))
            }
            Backend::Node(node) => {
                let start = node
                    .try_allocate(layout)
                    .map_err(HostAllocError::Cpu)?
                    .cast();
                (
                    start,
                    Allocation::Node(node.clone(), RawBlock { start, layout }),
                )
            }
        };
        let address = start.addr().get();
        lock(shard_of(address)).insert(address, allocation);
        Ok(start.as_ptr())
    }

    /// Frees an allocation of any host allocator. Null is accepted too.
    ///
    /// For any other address this does nothing and returns false, so a runtime that changes its
    /// allocator while it runs can pass that address on to the old one.
    ///
    /// # Safety
    ///
    /// If a live allocation starts at `data`, nothing may use its bytes afterwards.
    #[must_use = "false means that nothing was freed"]
    pub unsafe fn free(data: *mut u8) -> bool {
        // The entry goes first: once the memory is free, another thread may be given its address.
        let allocation = lock(shard_of(data.addr())).remove(&data.addr());
        match allocation {
            Some(Allocation::Heap(buffer)) => drop(buffer),
            // SAFETY: the block came from this allocator with this layout, and was live until now.
            Some(Allocation::Node(node, block)) => unsafe {
                node.deallocate(block.start, block.layout)
            },
            None => return data.is_null(),
        }
        true
    }

    /// The statistics of the allocator underneath.
    pub fn stats(&self) -> MemoryStats {
        match &self.0 {
            Backend::Heap(heaps) => heaps.stats(),
            Backend::Node(node) => node.stats(),
        }
    }

    /// Sets each peak to its current figure.
    pub fn reset_peak_stats(&self) {
        match &self.0 {
            Backend::Heap(heaps) => heaps.reset_peak_stats(),
            Backend::Node(node) => node.reset_peak_stats(),
        }
    }

    /// Gives the memory that is not in use back to the system.
    pub fn empty_cache(&self) {
        match &self.0 {
            Backend::Heap(heaps) => heaps.empty_cache(),
            Backend::Node(node) => drop(node.empty_cache()),
        }
    }

    /// The heap allocator underneath, if there is one, to change its settings or set its pressure callback.
    pub fn heaps(&self) -> Option<&HeapAllocator> {
        match &self.0 {
            Backend::Heap(heaps) => Some(heaps),
            Backend::Node(_) => None,
        }
    }
}

/// A buffer that holds `layout`, and the aligned address in it.
fn aligned_buffer(
    heaps: &HeapAllocator,
    layout: Layout,
) -> Result<(NonNull<u8>, Buffer), AllocError> {
    let padding = layout.align().saturating_sub(HostBuffer::ALIGNMENT);
    let buffer = heaps.allocate(Request::for_cpu((layout.size() + padding) as u64))?;
    // `Buffer::as_ptr` would take two locks to look for fences, and this buffer has none.
    let start = (buffer.device_buffer().and_then(HostBuffer::contents))
        .expect("a buffer of the host device has memory");
    let skip = start.addr().get().wrapping_neg() & (layout.align() - 1);
    // SAFETY: the buffer starts at a multiple of its own alignment, so `skip` is within the padding.
    Ok((unsafe { start.add(skip) }, buffer))
}

impl fmt::Display for HostAllocError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InvalidAlignment(alignment) => {
                write!(f, "an alignment must be a power of two, but is {alignment}")
            }
            Self::TooLarge(size) => write!(f, "{size} bytes do not fit in the address space"),
            Self::Heap(error) => error.fmt(f),
            Self::Cpu(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for HostAllocError {}

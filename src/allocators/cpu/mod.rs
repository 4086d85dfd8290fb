//! Allocators of ordinary memory, chosen by the `cpu` settings as TensorFlow chooses its own.
//!
//! A [`ProcessState`] builds a [`Bfc`] or a [`Pool`] for each NUMA node. Each is an
//! [`Allocator`], so collections can live in it. A [`HostAllocator`] puts either, or the heap
//! allocator, behind the interface of `malloc`.
//!
//! ```
//! use allocconf::cpu::{CpuAllocator, ProcessState, allocator_api2::vec::Vec};
//! use allocconf::{Config, Environment};
//!
//! let environment = Environment::from_iter([("TF_CPU_ALLOCATOR_USE_BFC", "1")]);
//! let state = ProcessState::new(&Config::from_environment(environment)?);
//! let mut weights = Vec::new_in(state.allocator(0));
//! weights.resize(1000, 0.5_f32);
//! assert_eq!(state.allocator(0).stats().requested_bytes, Some(4000));
//! # Ok::<(), allocconf::Diagnostics>(())
//! ```
#![allow(unsafe_code)]

mod bfc;
mod cache;
mod chunks;
mod error;
mod host;
#[cfg(target_os = "linux")]
mod numa;
#[cfg(not(target_os = "linux"))]
mod numa {
    use super::{Layout, NonNull};

    pub(super) fn map_on_node(_: Layout, _: u32) -> Result<NonNull<u8>, &'static str> {
        Err("only Linux binds memory to a node")
    }

    /// It is never called, since nothing is ever mapped.
    pub(super) unsafe fn unmap(_: NonNull<u8>, _: Layout) {}
}
mod pool;
mod process;
#[cfg(feature = "replay")]
mod simulated;
mod system;
mod tracking;
mod usage;

use std::alloc::Layout;
use std::ptr::{self, NonNull};

pub use allocator_api2;
use allocator_api2::alloc::Allocator;

pub use bfc::Bfc;
pub use error::{CpuAllocError, CpuAllocErrorKind};
pub use host::{HostAllocError, HostAllocator};
pub use pool::{Pool, PoolCounters};
pub use process::{NodeAllocator, Owner, ProcessState, Strategy};
#[cfg(feature = "replay")]
pub(crate) use simulated::{SimulatedCpuAllocator, SimulatedCpuBlock};
pub use system::{Region, RegionVisitor, SystemMemory};
pub use tracking::{LiveAllocation, Tracker, Tracking, TrackingTotals};

use crate::allocators::stats::MemoryStats;

/// What the CPU allocators offer beyond [`Allocator`].
///
/// # Safety
///
/// [`try_allocate`](Self::try_allocate) must be [`Allocator::allocate`] with a fuller error, and
/// no other method may invalidate a live allocation.
pub unsafe trait CpuAllocator: Allocator {
    /// As [`Allocator::allocate`], but a refusal says why. Free the memory with [`Allocator::deallocate`].
    ///
    /// A request for zero bytes takes no memory and is not counted.
    fn try_allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, CpuAllocError>;

    /// What the allocator holds and has done. A region or a pool's block counts as a heap.
    fn stats(&self) -> MemoryStats;

    /// Lowers each peak to its current figure, and forgets the largest allocation.
    fn reset_peak_stats(&self);

    /// Gives back every region or cached block that holds no allocation, and returns their size.
    fn empty_cache(&self) -> u64;

    /// The record of live allocations, if one is kept.
    fn tracker(&self) -> Option<&Tracker> {
        None
    }
}

/// The dangling block that serves a request for zero bytes.
fn empty_block(layout: Layout) -> NonNull<[u8]> {
    let aligned = NonNull::new(ptr::without_provenance_mut(layout.align()));
    NonNull::slice_from_raw_parts(aligned.unwrap_or(NonNull::dangling()), 0)
}

/// Memory from a backing allocator, which its owner deallocates exactly once.
#[derive(Clone, Copy, Debug)]
struct RawBlock {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: it stands for bytes that one allocator owns and never reads. That allocator crosses
// threads only if its backing allocator can.
unsafe impl Send for RawBlock {}

impl RawBlock {
    fn allocate(backing: &impl Allocator, size: usize, align: usize) -> Option<Self> {
        let layout = Layout::from_size_align(size, align).ok()?;
        let start = backing.allocate(layout).ok()?.cast();
        Some(Self { start, layout })
    }

    fn bytes(&self) -> u64 {
        self.layout.size() as u64
    }

    /// # Safety
    ///
    /// It came from `backing`, and nothing refers to it any more.
    unsafe fn deallocate(self, backing: &impl Allocator) {
        // SAFETY: the caller guarantees that the block is unused, and the layout is the one it was allocated with.
        unsafe { backing.deallocate(self.start, self.layout) }
    }
}

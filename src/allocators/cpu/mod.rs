//! Allocators of ordinary memory, chosen by the `cpu` settings as TensorFlow chooses its own.
//!
//! A [`ProcessState`] builds a [`Bfc`] or a [`Pool`] for each NUMA node. Each is an
//! [`Allocator`], so collections can live in it.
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
#[cfg(feature = "replay")]
mod counted;
mod error;
mod numa;
mod pool;
mod process;
mod system;
mod tracking;
mod usage;

use std::alloc::Layout;
use std::ptr::{self, NonNull};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use allocator_api2;
use allocator_api2::alloc::Allocator;

pub use bfc::Bfc;
#[cfg(feature = "replay")]
pub(crate) use counted::{CountedAllocator, CountedBlock};
pub use error::{CpuAllocError, CpuAllocErrorKind};
pub use pool::{Pool, PoolCounters};
pub use process::{NodeAllocator, Owner, ProcessState, Strategy};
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

/// The answer to a request for zero bytes.
fn empty_block(layout: Layout) -> NonNull<[u8]> {
    let aligned = NonNull::new(ptr::without_provenance_mut(layout.align()));
    NonNull::slice_from_raw_parts(aligned.unwrap_or(NonNull::dangling()), 0)
}

/// Only a visitor or a backing allocator can panic under a lock, and the books are straight whenever one is called.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Memory from a backing allocator, which its holder gives back exactly once.
#[derive(Clone, Copy, Debug)]
struct Held {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: it stands for bytes that one allocator owns and never reads. That allocator crosses
// threads only if its backing allocator can.
unsafe impl Send for Held {}

impl Held {
    fn take(backing: &impl Allocator, size: usize, align: usize) -> Option<Self> {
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
    unsafe fn give_back(self, backing: &impl Allocator) {
        // SAFETY: the caller vouches for the block, and the layout is the one it was taken with.
        unsafe { backing.deallocate(self.start, self.layout) }
    }
}

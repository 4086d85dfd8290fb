//! A record of what is live in any CPU allocator.

use std::alloc::Layout;
use std::ptr::NonNull;

use allocator_api2::alloc::{AllocError, Allocator};
use rustc_hash::FxHashMap;

use super::usage::Gauge;
use super::{CpuAllocError, CpuAllocator};
use crate::allocators::stats::MemoryStats;
use crate::sync::{Mutex, lock};

/// Wraps an allocator, and records each allocation that passes through it in a [`Tracker`].
#[derive(Debug)]
pub struct Tracking<A> {
    inner: A,
    tracker: Tracker,
}

/// The live allocations of a [`Tracking`] allocator, from [`CpuAllocator::tracker`].
#[derive(Debug)]
pub struct Tracker(Mutex<TrackerState>);

#[derive(Debug, Default)]
struct TrackerState {
    live: FxHashMap<usize, LiveAllocation>,
    last_id: u64,
    total_bytes: u64,
    live_bytes: Gauge,
}

/// One allocation that has not been freed.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct LiveAllocation {
    /// Its place among the tracker's allocations, from 1.
    pub id: u64,
    /// Where it starts.
    pub address: usize,
    /// The size asked for.
    pub requested_bytes: u64,
    /// The size handed out: a whole chunk from BFC, and the size asked for from a pool.
    pub allocated_bytes: u64,
}

/// Sums of [`LiveAllocation::allocated_bytes`].
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct TrackingTotals {
    /// All allocations so far, freed or not.
    pub total_bytes: u64,
    /// The highest `live_bytes` since the peaks were reset.
    pub peak_bytes: u64,
    /// The allocations not yet freed.
    pub live_bytes: u64,
}

impl<A: CpuAllocator> Tracking<A> {
    /// Starts to track `inner`. A [`ProcessState`](super::ProcessState) does this if `cpu.track_allocations` is on.
    pub fn new(inner: A) -> Self {
        let tracker = Tracker(Mutex::default());
        Self { inner, tracker }
    }
}

impl Tracker {
    /// What has not been freed, oldest first.
    pub fn live(&self) -> Vec<LiveAllocation> {
        let mut live: Vec<_> = lock(&self.0).live.values().copied().collect();
        live.sort_unstable_by_key(|allocation| allocation.id);
        live
    }

    /// The live allocation that starts at `start`.
    pub fn find<T: ?Sized>(&self, start: *const T) -> Option<LiveAllocation> {
        lock(&self.0).live.get(&start.addr()).copied()
    }

    /// The bytes allocated in all, at the peak, and now.
    pub fn totals(&self) -> TrackingTotals {
        let state = lock(&self.0);
        TrackingTotals {
            total_bytes: state.total_bytes,
            peak_bytes: state.live_bytes.peak,
            live_bytes: state.live_bytes.now,
        }
    }

    fn add(&self, block: NonNull<[u8]>, layout: Layout) {
        let state = &mut *lock(&self.0);
        state.last_id += 1;
        let allocation = LiveAllocation {
            id: state.last_id,
            address: block.addr().get(),
            requested_bytes: layout.size() as u64,
            allocated_bytes: block.len() as u64,
        };
        state.total_bytes = state.total_bytes.saturating_add(allocation.allocated_bytes);
        state.live_bytes.add(allocation.allocated_bytes);
        state.live.insert(allocation.address, allocation);
    }

    fn remove(&self, start: NonNull<u8>) {
        let state = &mut *lock(&self.0);
        if let Some(allocation) = state.live.remove(&start.addr().get()) {
            state.live_bytes.now -= allocation.allocated_bytes;
        }
    }
}

// SAFETY: every call goes to `inner`, which makes the same promise.
unsafe impl<A: CpuAllocator> CpuAllocator for Tracking<A> {
    fn try_allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, CpuAllocError> {
        let block = self.inner.try_allocate(layout)?;
        if layout.size() > 0 {
            self.tracker.add(block, layout);
        }
        Ok(block)
    }

    fn stats(&self) -> MemoryStats {
        self.inner.stats()
    }

    fn reset_peak_stats(&self) {
        self.inner.reset_peak_stats();
        let live_bytes = &mut lock(&self.tracker.0).live_bytes;
        live_bytes.peak = live_bytes.now;
    }

    fn empty_cache(&self) -> u64 {
        self.inner.empty_cache()
    }

    fn tracker(&self) -> Option<&Tracker> {
        Some(&self.tracker)
    }
}

// SAFETY: every block is one of `inner`, unchanged.
unsafe impl<A: CpuAllocator> Allocator for Tracking<A> {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        Ok(self.try_allocate(layout)?)
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        // The record goes first: once the block is free, another thread may be given its address.
        if layout.size() > 0 {
            self.tracker.remove(start);
        }
        // SAFETY: the caller's promise is about a block of `inner`.
        unsafe { self.inner.deallocate(start, layout) }
    }
}

//! Best fit with coalescing, over regions that double in size.

use std::alloc::Layout;
use std::fmt;
use std::ptr::NonNull;

use allocator_api2::alloc::{AllocError, Allocator};
use rustc_hash::FxHashMap;
use slab::Slab;

use super::chunks::{Chunks, GRANULARITY};
use super::usage::Usage;
use super::{CpuAllocError, CpuAllocErrorKind, CpuAllocator, RawBlock, SystemMemory, empty_block};
use crate::allocators::config::{Config, cpu};
use crate::allocators::range::BlockId;
use crate::allocators::stats::MemoryStats;
use crate::sync::{Mutex, lock};

const FIRST_REGION: u64 = 2 << 20;

/// Cuts requests out of large regions by the rules of TensorFlow's BFC allocator, up to `cpu.bfc_mem_limit_mb`.
///
/// Regions are kept until [`empty_cache`](CpuAllocator::empty_cache) is called or the
/// allocator is dropped, which frees whatever is still allocated from it.
pub struct Bfc<B: Allocator = SystemMemory> {
    backing: B,
    limit_bytes: u64,
    state: Mutex<State>,
}

struct State {
    chunks: Chunks,
    /// The regions, each with its first chunk.
    regions: Slab<(RawBlock, BlockId)>,
    /// Maps each allocation's address to its chunk and its requested size.
    live: FxHashMap<usize, (BlockId, u64)>,
    next_region_bytes: u64,
    usage: Usage,
}

impl Bfc {
    /// An allocator over the system's memory. It takes none until the first request.
    pub fn new(config: &Config) -> Self {
        Self::with_backing(config, SystemMemory::new())
    }
}

impl<B: Allocator> Bfc<B> {
    /// An allocator that takes its regions from `backing`, which it calls with its lock held.
    pub fn with_backing(config: &Config, backing: B) -> Self {
        Self {
            backing,
            limit_bytes: config.get(&cpu::BFC_MEM_LIMIT_MB) << 20,
            state: Mutex::new(State {
                chunks: Chunks::default(),
                regions: Slab::new(),
                live: FxHashMap::default(),
                next_region_bytes: FIRST_REGION,
                usage: Usage::default(),
            }),
        }
    }

    /// Adds a region that starts at `align` and holds `size` bytes, and returns its one chunk.
    #[cold]
    fn add_region(
        &self,
        state: &mut State,
        size: u64,
        align: u64,
    ) -> Result<BlockId, CpuAllocErrorKind> {
        let limit_bytes = self.limit_bytes;
        let room = limit_bytes - state.usage.reserved_bytes();
        if size > room {
            return Err(CpuAllocErrorKind::Limit { limit_bytes });
        }
        let target = state.next_region_bytes.max(size.next_power_of_two());
        let mut bytes = target.min(room);
        let region = loop {
            let length = usize::try_from(bytes).ok();
            let align = align.max(GRANULARITY) as usize;
            match length.and_then(|length| RawBlock::allocate(&self.backing, length, align)) {
                Some(region) => break region,
                None if bytes == size => return Err(CpuAllocErrorKind::Refused),
                None => bytes = back_off(bytes).max(size),
            }
        };
        // The size doubles once for each region: to cover this request, or else for the next.
        state.next_region_bytes = if target == state.next_region_bytes {
            target.saturating_add(target) & !(GRANULARITY - 1)
        } else {
            target
        };
        state.usage.add_region(bytes);
        let slot = state.regions.vacant_entry();
        let first = state.chunks.add_region(slot.key() as u32, bytes);
        slot.insert((region, first));
        Ok(first)
    }
}

/// 90% of `bytes` in multiples of the granularity, and always less than `bytes`.
fn back_off(bytes: u64) -> u64 {
    (bytes - bytes.div_ceil(10))
        .next_multiple_of(GRANULARITY)
        .min(bytes - GRANULARITY)
}

// SAFETY: `allocate` is this, and `empty_cache` gives back only regions that are wholly free.
unsafe impl<B: Allocator> CpuAllocator for Bfc<B> {
    fn try_allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, CpuAllocError> {
        if layout.size() == 0 {
            return Ok(empty_block(layout));
        }
        // A layout is smaller than 2^63 bytes, so rounding it cannot overflow.
        let (requested, align) = (layout.size() as u64, layout.align() as u64);
        let size = requested.next_multiple_of(GRANULARITY);
        let state = &mut *lock(&self.state);
        let start_of = |region: u32| state.regions[region as usize].0.start.addr().get() as u64;
        let (free, skip) = match state.chunks.best_fit(size, align, start_of) {
            Some(fit) => fit,
            None => match self.add_region(state, size, align) {
                Ok(whole) => (whole, 0),
                Err(kind) => return Err(state.usage.record_failure(kind, layout)),
            },
        };
        let id = state.chunks.take(free, skip, size);
        let chunk = state.chunks.get(id);
        let region = state.regions[chunk.region as usize].0.start;
        let start = region.map_addr(|address| address.saturating_add(chunk.offset as usize));
        state.live.insert(start.addr().get(), (id, requested));
        state.usage.allocate(requested, chunk.size);
        Ok(NonNull::slice_from_raw_parts(start, chunk.size as usize))
    }

    fn stats(&self) -> MemoryStats {
        let state = lock(&self.state);
        MemoryStats {
            limit_bytes: Some(self.limit_bytes),
            largest_free_block_bytes: Some(state.chunks.largest_free()),
            ..state.usage.stats()
        }
    }

    fn reset_peak_stats(&self) {
        lock(&self.state).usage.reset_peak_stats();
    }

    fn empty_cache(&self) -> u64 {
        let mut unused = Vec::new();
        {
            let state = &mut *lock(&self.state);
            state.regions.retain(|_, &mut (region, first)| {
                let is_free = state.chunks.remove_region_if_free(first);
                if is_free {
                    state.usage.remove_region(region.bytes());
                    unused.push(region);
                }
                !is_free
            });
            // Without this reset, a program that releases after each step would soon reserve its whole limit.
            if !unused.is_empty() {
                state.next_region_bytes = FIRST_REGION;
            }
        }
        for region in &unused {
            // SAFETY: no chunk of it is in use, and it has been removed from the state.
            unsafe { region.deallocate(&self.backing) };
        }
        unused.iter().map(RawBlock::bytes).sum()
    }
}

// SAFETY: chunks never overlap, and each lies in a region that is held until the chunk is freed or
// the allocator is dropped. A chunk is found by its address, so any layout that fits will free it.
unsafe impl<B: Allocator> Allocator for Bfc<B> {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        Ok(self.try_allocate(layout)?)
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        if layout.size() == 0 {
            return;
        }
        let state = &mut *lock(&self.state);
        let found = state.live.remove(&start.addr().get());
        debug_assert!(found.is_some(), "{start:p} is no live allocation");
        if let Some((id, requested)) = found {
            state.usage.free(requested, state.chunks.get(id).size);
            state.chunks.free(id);
        }
    }
}

impl<B: Allocator> Drop for Bfc<B> {
    fn drop(&mut self) {
        for (region, _) in lock(&self.state).regions.drain() {
            // SAFETY: an allocation is valid only as long as its allocator.
            unsafe { region.deallocate(&self.backing) };
        }
    }
}

impl<B: Allocator> fmt::Debug for Bfc<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bfc")
            .field("limit_bytes", &self.limit_bytes)
            .finish_non_exhaustive()
    }
}

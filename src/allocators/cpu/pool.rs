//! A cache of freed blocks in front of the system allocator.

use std::alloc::Layout;
use std::ptr::NonNull;
use std::{fmt, iter};

use allocator_api2::alloc::{AllocError, Allocator};

use super::cache::Cache;
use super::usage::Usage;
use super::{CpuAllocError, CpuAllocErrorKind, CpuAllocator, RawBlock, SystemMemory, empty_block};
use crate::allocators::config::Config;
use crate::allocators::config::cpu::{self, PoolRounding};
use crate::allocators::stats::MemoryStats;
use crate::sync::{Mutex, lock};

/// What `malloc` gives anyway. Requests that need less share their blocks.
const MIN_ALIGNMENT: usize = 16;
const EVICTIONS_PER_CHECK: u64 = 1000;
/// The cache grows if more than one free in this many evicts, and more than one request in this many misses.
const THRASHING_ONE_IN: u64 = 500;
const MIN_RESIZED_LIMIT: usize = 100;
const MIN_DEFAULT_CACHED_BYTES: u64 = 64 << 20;

/// Takes a block from the system for each request, unless a freed one has just that size and alignment.
///
/// The cache is bounded in blocks and in bytes. Nothing bounds the memory in use.
pub struct Pool<B: Allocator = SystemMemory> {
    backing: B,
    rounding: PoolRounding,
    auto_resize: bool,
    max_cached_bytes: Option<u64>,
    state: Mutex<State>,
}

/// How well a [`Pool`]'s cache works. The four counts start again whenever the cache grows.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub struct PoolCounters {
    /// The requests served from the cache.
    pub hits: u64,
    /// The requests that went to the system.
    pub misses: u64,
    /// The blocks put into the cache.
    pub frees: u64,
    /// The blocks given back to make room for others.
    pub evictions: u64,
    /// The blocks in the cache now.
    pub cached_blocks: usize,
    /// The most blocks that the cache may hold now.
    pub cache_limit: usize,
}

struct State {
    cache: Cache,
    /// Its `cached_blocks` is filled in when it is read.
    counters: PoolCounters,
    usage: Usage,
    /// Unlike the peak in the statistics, this is never reset.
    peak_in_use: u64,
}

impl Pool {
    /// A pool over the system's memory.
    pub fn new(config: &Config) -> Self {
        Self::with_backing(config, SystemMemory::new())
    }
}

impl<B: Allocator> Pool<B> {
    /// A pool that takes its blocks from `backing`, which it calls without its lock.
    pub fn with_backing(config: &Config, backing: B) -> Self {
        Self {
            backing,
            rounding: config.get(&cpu::POOL_ROUNDING),
            auto_resize: config.get(&cpu::POOL_AUTO_RESIZE),
            max_cached_bytes: config.get(&cpu::POOL_CACHED_MB).map(|mib| mib << 20),
            state: Mutex::new(State {
                cache: Cache::default(),
                counters: PoolCounters {
                    cache_limit: config.get(&cpu::POOL_CACHED_BLOCKS) as usize,
                    ..PoolCounters::default()
                },
                usage: Usage::default(),
                peak_in_use: 0,
            }),
        }
    }

    /// The cache's hits, misses and size.
    pub fn counters(&self) -> PoolCounters {
        let state = lock(&self.state);
        PoolCounters {
            cached_blocks: state.cache.len(),
            ..state.counters
        }
    }

    /// The layout of the block that serves `request`. `None` if it would be too large to exist.
    fn block_layout(&self, request: Layout) -> Option<Layout> {
        let size = match self.rounding {
            PoolRounding::Exact => request.size(),
            PoolRounding::PowerOfTwo => request.size().checked_next_power_of_two()?,
        };
        Layout::from_size_align(size, request.align().max(MIN_ALIGNMENT)).ok()
    }

    fn take_or_allocate(&self, layout: Layout, requested: u64) -> Option<RawBlock> {
        {
            let state = &mut *lock(&self.state);
            if let Some(block) = state.cache.take(layout) {
                state.counters.hits += 1;
                state.usage.allocate(requested, block.bytes());
                return Some(block);
            }
            state.counters.misses += 1;
        }
        let ask = || RawBlock::allocate(&self.backing, layout.size(), layout.align());
        let block = ask().or_else(|| (self.empty_cache() > 0).then(ask)?)?;
        let usage = &mut lock(&self.state).usage;
        usage.add_region(block.bytes());
        usage.allocate(requested, block.bytes());
        Some(block)
    }

    /// Caches `block`, and returns those that must go back to the system.
    fn cache(&self, block: RawBlock, requested: u64) -> Evicted {
        let state = &mut *lock(&self.state);
        state.peak_in_use = state.peak_in_use.max(state.usage.allocated_bytes());
        let max_bytes =
            (self.max_cached_bytes).unwrap_or(state.peak_in_use.max(MIN_DEFAULT_CACHED_BYTES));
        state.usage.free(requested, block.bytes());
        state.counters.frees += 1;
        let mut evicted = Evicted::default();
        if block.bytes() > max_bytes {
            evicted.first = Some(state.evict(block));
            return evicted;
        }
        state.cache.put(block);
        if state.cache.len() > state.counters.cache_limit {
            evicted.first = state.evict_oldest();
            if self.auto_resize {
                state.counters.grow_if_thrashing();
            }
        }
        while state.cache.bytes() > max_bytes {
            evicted.rest.extend(state.evict_oldest());
        }
        evicted
    }
}

/// Blocks to deallocate once the lock is released. The usual single block needs no allocation.
#[derive(Default)]
struct Evicted {
    first: Option<RawBlock>,
    rest: Vec<RawBlock>,
}

impl State {
    fn evict(&mut self, block: RawBlock) -> RawBlock {
        self.usage.remove_region(block.bytes());
        self.counters.evictions += 1;
        block
    }

    fn evict_oldest(&mut self) -> Option<RawBlock> {
        self.cache.take_oldest().map(|block| self.evict(block))
    }
}

impl PoolCounters {
    fn grow_if_thrashing(&mut self) {
        let is_common = |count: u64, among: u64| count > among / THRASHING_ONE_IN;
        if self.evictions.is_multiple_of(EVICTIONS_PER_CHECK)
            && is_common(self.evictions, self.frees)
            && is_common(self.misses, self.hits + self.misses)
        {
            let cache_limit = match self.cache_limit {
                ..MIN_RESIZED_LIMIT => MIN_RESIZED_LIMIT,
                limit => limit + limit / 10,
            };
            *self = Self {
                cache_limit,
                ..Self::default()
            };
        }
    }
}

// SAFETY: `allocate` is this, and `empty_cache` gives back only blocks that were freed.
unsafe impl<B: Allocator> CpuAllocator for Pool<B> {
    fn try_allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, CpuAllocError> {
        if layout.size() == 0 {
            return Ok(empty_block(layout));
        }
        let rounded = self.block_layout(layout);
        match rounded.and_then(|rounded| self.take_or_allocate(rounded, layout.size() as u64)) {
            Some(block) => Ok(NonNull::slice_from_raw_parts(block.start, layout.size())),
            None => Err(lock(&self.state)
                .usage
                .record_failure(CpuAllocErrorKind::Refused, layout)),
        }
    }

    fn stats(&self) -> MemoryStats {
        lock(&self.state).usage.stats()
    }

    fn reset_peak_stats(&self) {
        lock(&self.state).usage.reset_peak_stats();
    }

    fn empty_cache(&self) -> u64 {
        let unused: Vec<RawBlock> = {
            let State { cache, usage, .. } = &mut *lock(&self.state);
            iter::from_fn(|| cache.take_oldest())
                .inspect(|block| usage.remove_region(block.bytes()))
                .collect()
        };
        for block in &unused {
            // SAFETY: it was freed, and has left the cache.
            unsafe { block.deallocate(&self.backing) };
        }
        unused.iter().map(RawBlock::bytes).sum()
    }
}

// SAFETY: a block belongs to one caller or to the cache. Callers are given just the length that they
// asked for, so the layout that frees a block is the one that made it, and gives the block's own again.
unsafe impl<B: Allocator> Allocator for Pool<B> {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        Ok(self.try_allocate(layout)?)
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        let Some(rounded) = self.block_layout(layout).filter(|_| layout.size() > 0) else {
            return;
        };
        let block = RawBlock {
            start,
            layout: rounded,
        };
        let Evicted { first, rest } = self.cache(block, layout.size() as u64);
        for evicted in first.into_iter().chain(rest) {
            // SAFETY: it was freed, and has left the cache.
            unsafe { evicted.deallocate(&self.backing) };
        }
    }
}

impl<B: Allocator> Drop for Pool<B> {
    fn drop(&mut self) {
        self.empty_cache();
    }
}

impl<B: Allocator> fmt::Debug for Pool<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("rounding", &self.rounding)
            .finish_non_exhaustive()
    }
}

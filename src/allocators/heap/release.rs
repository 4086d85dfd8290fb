//! Releasing objects and heaps.

use std::time::Instant;

use super::debug_log::LogCategory;
use super::policy::{FIRST_SMALL_HEAP, SIZE_CLASSES};
use super::pool::{Heap, PoolId};
use super::state::State;
use crate::allocators::device::Fence;
use crate::allocators::range::Block;

/// How many unreleasable empty heaps one free examines. Later frees examine the others.
const MAX_HEAPS_SKIPPED: usize = 4;

impl State {
    /// Frees the blocks that a pool's free lists hold, and says whether there were any.
    pub(super) fn flush_free_lists(&mut self, pool: PoolId) -> bool {
        let mut merged = false;
        for class in 0..SIZE_CLASSES {
            while let Some(object) = self.pools[pool as usize].free_lists[class].pop_front() {
                let ranges = &mut self.pools[pool as usize].ranges;
                let block = ranges.free(object.block);
                if ranges.block(block).is_whole() {
                    self.list_as_emptied(object.key.heap as usize);
                }
                self.cache.insert(object);
                merged = true;
            }
        }
        merged
    }

    pub(super) fn flush_all_free_lists(&mut self) {
        for pool in PoolId::ALL.into_iter().filter(|pool| pool.is_small()) {
            self.flush_free_lists(pool);
        }
    }

    /// The block of each heap that holds no buffer. The GPU may still be using some.
    pub(super) fn empty_heaps(&self) -> impl Iterator<Item = &Block> {
        self.emptied
            .iter()
            .filter_map(|&slot| self.block_if_empty(slot))
    }

    fn block_if_empty(&self, slot: usize) -> Option<&Block> {
        let heap = &self.heaps[slot];
        let block = self.pools[heap.pool as usize]
            .ranges
            .block(heap.first_block);
        (block.is_whole() && block.is_free()).then_some(block)
    }

    pub(super) fn list_as_emptied(&mut self, slot: usize) {
        if !std::mem::replace(&mut self.heaps[slot].is_listed, true) {
            self.emptied.push_front(slot);
        }
    }

    /// Takes the first heap off the list, and says whether it is still there and empty.
    /// It is released if it is also `selected` and idle, and otherwise goes to the back.
    fn try_release_first_emptied(&mut self, selected: impl Fn(&Self, &Heap) -> bool) -> bool {
        let Some(slot) = self.emptied.pop_front() else {
            return false;
        };
        if self.block_if_empty(slot).is_none() {
            self.heaps[slot].is_listed = false;
            return false;
        }
        // It stays listed meanwhile, so that it is not lost if the device panics.
        self.emptied.push_back(slot);
        let is_released = selected(self, &self.heaps[slot]) && self.heaps[slot].fences.prune();
        if is_released {
            self.emptied.pop_back();
            self.release_heap(slot);
        }
        !is_released
    }

    /// The bytes in heaps that could go back now.
    pub(super) fn releasable_bytes(&self) -> u64 {
        let idle = self.empty_heaps().filter(|block| {
            let fences = &self.heaps[block.region as usize].fences;
            fences.busy_until(0..block.size, None).is_none()
        });
        idle.map(|block| block.size).sum()
    }

    /// Releases the selected heaps that are empty and idle, oldest first, until `goal` bytes have gone.
    pub(super) fn release_empty_heaps(&mut self, goal: u64, selected: impl Fn(&Heap) -> bool) {
        if goal == 0 {
            return;
        }
        let heaps = &self.heaps;
        self.emptied
            .make_contiguous()
            .sort_unstable_by_key(|&slot| heaps[slot].id);
        let target = self.counters.reserved.saturating_sub(goal);
        for _ in 0..self.emptied.len() {
            self.try_release_first_emptied(|state, heap| {
                state.counters.reserved > target && selected(heap)
            });
        }
    }

    fn release_heap(&mut self, slot: usize) {
        let heap = self.heaps.remove(slot);
        let pool = &mut self.pools[heap.pool as usize];
        pool.ranges.remove_region(heap.first_block);
        pool.reserved_bytes -= heap.size;
        self.counters.reserved -= heap.size;
        self.idle_objects -= heap.objects.len();
        // Objects go before their heap, whose memory they would otherwise keep alive. They leave
        // the cache together, so that none stays behind if the device panics while dropping one.
        let keys = heap.objects.iter();
        let objects: Vec<_> = keys.map(|(_, &key)| self.cache.remove(key)).collect();
        let expected_total = self.device.allocated_bytes().saturating_sub(heap.size);
        drop(objects);
        drop(heap.native);
        if self.device.allocated_bytes() > expected_total {
            self.release_lagging_since = Some(Instant::now());
        }
        self.log_heap(LogCategory::Release, heap.id, heap.pool, heap.size);
    }

    /// Releases every empty heap that it can, and says whether the GPU still uses any.
    pub(super) fn release_unused_heaps(&mut self) -> bool {
        self.flush_all_free_lists();
        self.release_empty_heaps(u64::MAX, |_| true);
        self.empty_heaps().next().is_some()
    }

    pub(super) fn empty_cache(&mut self) {
        self.release_unused_heaps();
        self.drop_cached_objects(0);
    }

    /// Reads whether the device's total is above a watermark. While it is, the free lists stay empty.
    pub(super) fn check_watermark(&mut self) -> bool {
        let above = |limit| self.device.allocated_bytes() > limit;
        let is_over_watermark = self.lowest_watermark().is_some_and(above);
        if is_over_watermark && !self.is_over_watermark {
            self.flush_all_free_lists();
        }
        self.is_over_watermark = is_over_watermark;
        is_over_watermark
    }

    /// After a free, which may have `emptied` a heap: above a watermark, releases the empty heaps
    /// that the GPU has finished with by now.
    #[inline(never)]
    pub(super) fn release_over_watermark(&mut self, emptied: Option<usize>) {
        if let Some(slot) = emptied {
            self.list_as_emptied(slot);
        }
        if !self.check_watermark() {
            return;
        }
        // Without its last heap, a small pool would make and release one for every scalar.
        let may_release = |state: &Self, heap: &Heap| {
            let is_last = state.pools[heap.pool as usize].reserved_bytes == heap.size;
            !(heap.pool.is_small() && is_last && heap.size <= FIRST_SMALL_HEAP)
        };
        let mut skipped = 0;
        while skipped < MAX_HEAPS_SKIPPED.min(self.emptied.len()) {
            skipped += usize::from(self.try_release_first_emptied(may_release));
        }
    }

    /// Brings the idle objects well under their bound, so that this runs rarely.
    #[cold]
    pub(super) fn trim_objects(&mut self) {
        let bound = self.policy.limits.max_cached_buffers;
        let batch = bound.div_ceil(4);
        self.flush_all_free_lists();
        self.drop_cached_objects(bound - batch);
        if !self.device.info().placement_heaps {
            self.release_empty_heaps(u64::MAX, |heap| heap.objects.is_empty());
        }
        // Objects that the GPU still uses cannot go, and may be more than the bound.
        self.trim_at = bound.max(self.idle_objects + batch.max(self.idle_objects / 4));
    }

    /// Drops the cached objects that have been idle longest, until `keep` idle ones are left.
    pub(super) fn drop_cached_objects(&mut self, keep: usize) {
        let mut cached = self.cache.take_all();
        cached.sort_unstable_by_key(|object| object.freed_at);
        let mut dropped = Vec::new();
        for mut object in cached {
            if self.idle_objects > keep && object.uses_mut().iter().all(Fence::is_signaled) {
                self.idle_objects -= 1;
                let heap = &mut self.heaps[object.key.heap as usize];
                heap.objects.remove(object.entry);
                self.log_buffer(LogCategory::Release, "destroyed", &object);
                dropped.push(object);
            } else {
                self.cache.insert(object);
            }
        }
    }
}

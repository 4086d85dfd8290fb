//! Searching a pool for a free range that no fence keeps from a request.

use super::object::ObjectKey;
use super::policy::{Plan, Policy, RANGE_ALIGNMENT};
use super::pool::{Heap, PoolId, PoolKind};
use super::state::State;
use crate::allocators::device::BufferLayout;
use crate::allocators::range::BlockId;

/// How many places the search for the best fit examines before it settles for the next fit.
const SHORT_SEARCH: usize = 16;

/// The same for a queue's request. Those make up most of memory, and the next fit wastes more of it.
const LONG_SEARCH: usize = 512;

/// After a long search has found nothing, this many of the pool's searches are short.
const SHORT_SEARCHES_AFTER_MISS: u8 = 31;

/// A free range that a request may use.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub(super) pool: PoolId,
    pub(super) block: BlockId,
    pub(super) key: ObjectKey,
    pub(super) size: u64,
}

impl State {
    /// The room that an object of `length` bytes takes.
    pub(super) fn object_layout(&self, pool: PoolId, length: u64) -> BufferLayout {
        let layout = self.device.buffer_layout(length, self.pools[pool].options);
        let alignment = layout.alignment.max(1).next_power_of_two();
        BufferLayout {
            size: align(layout.size.max(length), alignment),
            alignment,
        }
    }

    /// The room that a request takes in `pool`.
    #[inline]
    pub(super) fn layout(&self, pool: PoolId, plan: &Plan) -> BufferLayout {
        match plan.is_range && self.pools[pool].splits {
            true => BufferLayout {
                size: align(plan.length, RANGE_ALIGNMENT),
                alignment: RANGE_ALIGNMENT,
            },
            false => self.object_layout(pool, plan.length),
        }
    }

    /// Whether ranges of a heap can share one buffer object.
    #[inline]
    pub(super) fn holds_ranges(&self, heap: &Heap) -> bool {
        *heap.holds_ranges.get_or_init(|| {
            heap.pool.is_stitched()
                || self.pools[heap.pool].splits
                    && heap.size <= self.policy.max_buffer
                    && self.object_layout(heap.pool, heap.size).size <= heap.size
        })
    }

    /// The start of the best-fitting block, if the request may use it.
    #[inline(always)]
    pub(super) fn best_fit(
        &self,
        pool: PoolId,
        plan: &Plan,
        probes: &mut usize,
    ) -> Option<Candidate> {
        let (ranges, layout) = (&self.pools[pool].ranges, self.layout(pool, plan));
        let block = match plan.is_range {
            true => ranges.best_fit_unrounded(layout.size),
            false => ranges.best_fit(layout.size),
        };
        self.fit(pool, block?, 0, plan, layout, probes)
    }

    /// Finds a range if the pool has one.
    pub(super) fn find_candidate(
        &mut self,
        pool: PoolId,
        plan: &Plan,
        memory_is_short: bool,
    ) -> Option<Candidate> {
        let layout = self.layout(pool, plan);
        let mut blocks = self.pools[pool].ranges.free_blocks(layout.size);
        if !self.pools[pool].splits {
            let largest = Policy::largest_whole_heap(pool, plan, memory_is_short);
            return blocks
                // Blocks of one bin come in any order, and differ by at most 1/32.
                .take_while(|(_, block)| block.size - block.size / 32 <= largest)
                .filter(|(_, block)| block.size <= largest)
                .find_map(|(id, _)| self.fit(pool, id, 0, plan, layout, &mut { usize::MAX }));
        }
        let is_long = plan.is_for_queue && self.pools[pool].short_searches_left == 0;
        let mut probes = if is_long { LONG_SEARCH } else { SHORT_SEARCH };
        let mut found = self.best_fit(pool, plan, &mut probes);
        while found.is_none() && probes > 0 {
            found = self.fit(pool, blocks.next()?.0, 0, plan, layout, &mut probes);
        }
        drop(blocks);
        found.or_else(|| {
            let left = &mut self.pools[pool].short_searches_left;
            *left = if is_long {
                SHORT_SEARCHES_AFTER_MISS
            } else {
                left.saturating_sub(1)
            };
            self.next_fit(pool, plan, layout)
        })
    }

    /// Searches the pool in address order, from where the last such search ended.
    ///
    /// The GPU finishes with ranges in about the order in which they were handed out, so the next
    /// idle one is near, however many fences are pending.
    fn next_fit(&mut self, pool: PoolId, plan: &Plan, layout: BufferLayout) -> Option<Candidate> {
        let ranges = &self.pools[pool].ranges;
        let heaps = || self.heaps.iter().filter(|(_, heap)| heap.pool == pool);
        let start = ranges
            .cursor()
            .or_else(|| Some(heaps().next()?.1.first_block))?;
        let next = |id: BlockId| {
            ranges.next_in_region(id).or_else(|| {
                let region = ranges.block(id).region as usize;
                let later =
                    (region + 1..self.heaps.capacity()).filter_map(|slot| self.heaps.get(slot));
                let mut all = later.chain(heaps().map(|(_, heap)| heap));
                Some(all.find(|heap| heap.pool == pool)?.first_block)
            })
        };
        let fit = |id, from| {
            let block = ranges.block(id);
            let may_fit = block.is_free() && block.size >= layout.size;
            may_fit.then(|| self.fit(pool, id, from, plan, layout, &mut { usize::MAX }))?
        };
        let mut found = fit(start, self.pools[pool].cursor_offset);
        let mut id = start;
        while found.is_none() {
            id = next(id)?;
            found = fit(id, 0);
            if id == start {
                break;
            }
        }
        found.inspect(|candidate| self.move_cursor(candidate))
    }

    pub(super) fn move_cursor(&mut self, to: &Candidate) {
        let pool = &mut self.pools[to.pool];
        pool.ranges.set_cursor(to.block);
        pool.cursor_offset = to.key.offset;
    }

    /// The lowest place in a free block, at or above `from`, that is aligned and under no fence
    /// that blocks the request. Each place examined uses one of the `probes`.
    #[inline(always)]
    pub(super) fn fit(
        &self,
        pool: PoolId,
        id: BlockId,
        from: u64,
        plan: &Plan,
        mut layout: BufferLayout,
        probes: &mut usize,
    ) -> Option<Candidate> {
        let block = self.pools[pool].ranges.block(id);
        let heap = &self.heaps[block.region as usize];
        if plan.is_range && !self.holds_ranges(heap) {
            layout = self.object_layout(pool, plan.length);
        }
        let (length, size) = if self.pools[pool].splits {
            (plan.length, layout.size)
        } else if self.device.info().placement_heaps {
            (plan.length, block.size)
        } else {
            (block.size, block.size)
        };
        // Only a search without a limit skips ahead, so that a limited one takes constant time.
        let skips_ahead = *probes > LONG_SEARCH;
        let mut offset = block.offset.max(from);
        loop {
            *probes = probes.checked_sub(1)?;
            offset = align(offset, layout.alignment);
            let end = offset.checked_add(size).filter(|&end| end <= block.end())?;
            match heap.fences.busy_until(offset..end, plan.own_queue) {
                Some(busy_end) if skips_ahead => {
                    offset = heap
                        .fences
                        .next_gap(busy_end..block.end(), size, plan.own_queue);
                }
                Some(busy_end) => offset = busy_end,
                None => break,
            }
        }
        let key = ObjectKey {
            heap: block.region,
            offset,
            length,
        };
        Some(Candidate {
            pool,
            block: id,
            key,
            size,
        })
    }

    /// Whether `length` bytes in this heap could keep much memory from being released: the heap
    /// was made for one far larger request, and is a large part of its pool.
    #[inline(always)]
    pub(super) fn would_pin(&self, slot: u32, length: u64) -> bool {
        let heap = &self.heaps[slot as usize];
        length < heap.pinned_below && !self.is_loading() && {
            let pool_bytes = self.pools[heap.pool].reserved_bytes;
            debug_assert_eq!(heap.pool.kind, PoolKind::Large);
            heap.size > pool_bytes.saturating_sub(self.loaded_bytes) / 4
        }
    }
}

/// Rounds up to a multiple of a power of two, without the cost of a division.
#[inline]
pub(super) fn align(size: u64, alignment: u64) -> u64 {
    (size.checked_add(alignment - 1)).map_or(u64::MAX, |sum| sum & !(alignment - 1))
}

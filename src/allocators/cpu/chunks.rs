//! BFC's rules for choosing and cutting chunks. Nothing here touches memory.
//!
//! Cutting and merging are those of [`Ranges`]. Its index finds only a good fit, so the free chunks
//! are also kept in exact order here.

use std::collections::BTreeMap;

use crate::allocators::range::{Block, BlockId, Ranges};

/// Every chunk's size and address is a multiple of this.
pub(super) const GRANULARITY: u64 = 256;
/// A chunk less than twice the request is split only to save this much.
const MAX_INTERNAL_FRAGMENTATION: u64 = 128 << 20;
/// How many best-fit chunks an over-aligned request tries before it takes one that is sure to fit.
const MAX_ALIGNMENT_PROBES: usize = 8;

/// Size, region and offset: the best chunk for a request is the first that fits.
type SortKey = (u64, u32, u64);

fn sort_key(block: &Block) -> SortKey {
    (block.size, block.region, block.offset)
}

#[derive(Default)]
pub(super) struct Chunks {
    ranges: Ranges,
    free: BTreeMap<SortKey, BlockId>,
}

impl Chunks {
    pub(super) fn get(&self, id: BlockId) -> &Block {
        self.ranges.block(id)
    }

    /// Adds a region as one free chunk, whose id goes on naming the region's first chunk.
    pub(super) fn add_region(&mut self, region: u32, size: u64) -> BlockId {
        let id = self.ranges.add_region(region, region, size);
        self.index_free(id);
        id
    }

    /// Forgets the region that starts with `first`, if all of it is free.
    pub(super) fn remove_region_if_free(&mut self, first: BlockId) -> bool {
        let block = self.ranges.block(first);
        let is_free = block.is_whole() && self.free.remove(&sort_key(block)).is_some();
        if is_free {
            self.ranges.remove_region(first);
        }
        is_free
    }

    /// The smallest free chunk that holds `size` bytes at `align`, and the bytes to skip in it.
    /// `start_of` gives a region's address.
    pub(super) fn best_fit(
        &self,
        size: u64,
        align: u64,
        start_of: impl Fn(u32) -> u64,
    ) -> Option<(BlockId, u64)> {
        let at_least = |size| self.free.range((size, 0, 0)..);
        let fit = |(&(length, region, offset), &id): (&SortKey, &BlockId)| {
            let skip = (start_of(region) + offset).wrapping_neg() & (align - 1);
            (skip <= length - size).then_some((id, skip))
        };
        // Aligned requests leave misaligned gaps behind, and trying them all would take quadratic time.
        let mut tight = at_least(size);
        (tight.by_ref().take(MAX_ALIGNMENT_PROBES).find_map(fit))
            .or_else(|| {
                at_least(size.saturating_add(align.saturating_sub(GRANULARITY))).find_map(fit)
            })
            .or_else(|| tight.find_map(fit))
    }

    /// Takes at least `size` bytes from a free chunk, after the first `skip`, which stay free.
    pub(super) fn take(&mut self, id: BlockId, skip: u64, size: u64) -> BlockId {
        let block = *self.ranges.block(id);
        self.free.remove(&sort_key(&block));
        let surplus = block.size - skip - size;
        let splits = surplus >= size.min(MAX_INTERNAL_FRAGMENTATION);
        let size = if splits { size } else { size + surplus };
        let taken = self.ranges.take_at(id, block.offset + skip, size);
        if skip > 0 {
            self.index_free(id);
        }
        if splits {
            self.index_free(self.ranges.block(taken).above());
        }
        taken
    }

    /// Frees a chunk, which merges with its free neighbours.
    pub(super) fn free(&mut self, id: BlockId) {
        let freed = *self.ranges.block(id);
        let id = self.ranges.free(id);
        let merged = *self.ranges.block(id);
        for (start, end) in [(merged.offset, freed.offset), (freed.end(), merged.end())] {
            if start < end {
                self.free.remove(&(end - start, freed.region, start));
            }
        }
        self.index_free(id);
    }

    pub(super) fn largest_free(&self) -> u64 {
        self.free.last_key_value().map_or(0, |(order, _)| order.0)
    }

    fn index_free(&mut self, id: BlockId) {
        self.free.insert(sort_key(self.ranges.block(id)), id);
    }
}

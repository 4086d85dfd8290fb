//! A pool's freed blocks, found by layout and evicted oldest first, each in constant time.

use std::alloc::Layout;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use slab::Slab;

use super::RawBlock;

/// A cached block, in the list of all blocks and in that of its layout. Both are in the order of freeing.
struct Node {
    block: RawBlock,
    older: Option<usize>,
    newer: Option<usize>,
    older_of_layout: Option<usize>,
    newer_of_layout: Option<usize>,
}

#[derive(Default)]
pub(super) struct Cache {
    slots: Slab<Node>,
    bytes: u64,
    oldest: Option<usize>,
    newest: Option<usize>,
    newest_by_layout: FxHashMap<Layout, usize>,
}

impl Cache {
    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn put(&mut self, block: RawBlock) {
        self.bytes += block.bytes();
        let slot = self.slots.vacant_key();
        let same_layout = self.newest_by_layout.insert(block.layout, slot);
        let previous = self.newest.replace(slot);
        self.slots.insert(Node {
            block,
            older: previous,
            newer: None,
            older_of_layout: same_layout,
            newer_of_layout: None,
        });
        match previous {
            Some(previous) => self.slots[previous].newer = Some(slot),
            None => self.oldest = Some(slot),
        }
        if let Some(same_layout) = same_layout {
            self.slots[same_layout].newer_of_layout = Some(slot);
        }
    }

    /// The block of this layout that was freed last, and so is likeliest to be in the CPU's cache.
    pub(super) fn take(&mut self, layout: Layout) -> Option<RawBlock> {
        let Entry::Occupied(mut newest) = self.newest_by_layout.entry(layout) else {
            return None;
        };
        let slot = *newest.get();
        match self.slots[slot].older_of_layout {
            Some(older) => {
                newest.insert(older);
                self.slots[older].newer_of_layout = None;
            }
            None => drop(newest.remove()),
        }
        Some(self.remove(slot))
    }

    pub(super) fn take_oldest(&mut self) -> Option<RawBlock> {
        let slot = self.oldest?;
        match self.slots[slot].newer_of_layout {
            Some(newer) => self.slots[newer].older_of_layout = None,
            None => drop(self.newest_by_layout.remove(&self.slots[slot].block.layout)),
        }
        Some(self.remove(slot))
    }

    fn remove(&mut self, slot: usize) -> RawBlock {
        let removed = self.slots.remove(slot);
        let Node { older, newer, .. } = removed;
        match older {
            Some(older) => self.slots[older].newer = newer,
            None => self.oldest = newer,
        }
        match newer {
            Some(newer) => self.slots[newer].older = older,
            None => self.newest = older,
        }
        self.bytes -= removed.block.bytes();
        removed.block
    }
}

//! A pool's freed blocks, found by layout and evicted oldest first, each in constant time.

use std::alloc::Layout;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use slab::Slab;

use super::RawBlock;

/// A block's neighbours in the order of freeing.
#[derive(Clone, Copy)]
struct Links {
    older: Option<usize>,
    newer: Option<usize>,
}

impl Links {
    fn after(older: Option<usize>) -> Self {
        Self { older, newer: None }
    }
}

struct Node {
    block: RawBlock,
    lru: Links,
    same_layout: Links,
}

#[derive(Default)]
pub(super) struct Cache {
    slots: Slab<Node>,
    oldest: Option<usize>,
    newest: Option<usize>,
    newest_by_layout: FxHashMap<Layout, usize>,
}

impl Cache {
    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn put(&mut self, block: RawBlock) {
        let slot = self.slots.vacant_key();
        let same_layout = self.newest_by_layout.insert(block.layout, slot);
        let previous = self.newest.replace(slot);
        self.slots.insert(Node {
            block,
            lru: Links::after(previous),
            same_layout: Links::after(same_layout),
        });
        match previous {
            Some(previous) => self.slots[previous].lru.newer = Some(slot),
            None => self.oldest = Some(slot),
        }
        if let Some(same_layout) = same_layout {
            self.slots[same_layout].same_layout.newer = Some(slot);
        }
    }

    /// The block of this layout that was freed last, and so is likeliest to be in the CPU's cache.
    pub(super) fn take(&mut self, layout: Layout) -> Option<RawBlock> {
        let Entry::Occupied(mut newest) = self.newest_by_layout.entry(layout) else {
            return None;
        };
        let slot = *newest.get();
        match self.slots[slot].same_layout.older {
            Some(older) => {
                newest.insert(older);
                self.slots[older].same_layout.newer = None;
            }
            None => drop(newest.remove()),
        }
        Some(self.remove(slot))
    }

    pub(super) fn take_oldest(&mut self) -> Option<RawBlock> {
        let slot = self.oldest?;
        match self.slots[slot].same_layout.newer {
            Some(newer) => self.slots[newer].same_layout.older = None,
            None => drop(self.newest_by_layout.remove(&self.slots[slot].block.layout)),
        }
        Some(self.remove(slot))
    }

    fn remove(&mut self, slot: usize) -> RawBlock {
        let removed = self.slots.remove(slot);
        let Links { older, newer } = removed.lru;
        match older {
            Some(older) => self.slots[older].lru.newer = newer,
            None => self.oldest = newer,
        }
        match newer {
            Some(newer) => self.slots[newer].lru.older = older,
            None => self.newest = older,
        }
        removed.block
    }
}

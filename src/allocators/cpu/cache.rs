//! A pool's freed blocks, found by layout and evicted oldest first, each in constant time.

use std::alloc::Layout;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use slab::Slab;

use super::Held;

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

struct Cached {
    block: Held,
    among_all: Links,
    among_alike: Links,
}

#[derive(Default)]
pub(super) struct Cache {
    slots: Slab<Cached>,
    oldest: Option<usize>,
    newest: Option<usize>,
    newest_by_layout: FxHashMap<Layout, usize>,
}

impl Cache {
    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn put(&mut self, block: Held) {
        let slot = self.slots.vacant_key();
        let alike = self.newest_by_layout.insert(block.layout, slot);
        let previous = self.newest.replace(slot);
        self.slots.insert(Cached {
            block,
            among_all: Links::after(previous),
            among_alike: Links::after(alike),
        });
        match previous {
            Some(previous) => self.slots[previous].among_all.newer = Some(slot),
            None => self.oldest = Some(slot),
        }
        if let Some(alike) = alike {
            self.slots[alike].among_alike.newer = Some(slot);
        }
    }

    /// The block of this layout that was freed last, and so is likeliest to be in the CPU's cache.
    pub(super) fn take(&mut self, layout: Layout) -> Option<Held> {
        let Entry::Occupied(mut newest) = self.newest_by_layout.entry(layout) else {
            return None;
        };
        let slot = *newest.get();
        match self.slots[slot].among_alike.older {
            Some(older) => {
                newest.insert(older);
                self.slots[older].among_alike.newer = None;
            }
            None => drop(newest.remove()),
        }
        Some(self.remove(slot))
    }

    pub(super) fn take_oldest(&mut self) -> Option<Held> {
        let slot = self.oldest?;
        match self.slots[slot].among_alike.newer {
            Some(newer) => self.slots[newer].among_alike.older = None,
            None => drop(self.newest_by_layout.remove(&self.slots[slot].block.layout)),
        }
        Some(self.remove(slot))
    }

    fn remove(&mut self, slot: usize) -> Held {
        let removed = self.slots.remove(slot);
        let Links { older, newer } = removed.among_all;
        match older {
            Some(older) => self.slots[older].among_all.newer = newer,
            None => self.oldest = newer,
        }
        match newer {
            Some(newer) => self.slots[newer].among_all.older = older,
            None => self.newest = older,
        }
        removed.block
    }
}

//! Segments as lists of blocks, and each pool's index of its free ones.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use slab::Slab;

use crate::tuning::trace::recording::Owner;

/// Recorded addresses are positive and invented ones negative, and no sum of them overflows.
pub(super) type Address = i128;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum State {
    Used,
    Free,
    /// Address space of an expandable segment that has no memory.
    Unmapped,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Block {
    pub(super) address: Address,
    pub(super) size: u64,
    pub(super) state: State,
    pub(super) pool: usize,
    /// Where its segment starts, if that is expandable.
    pub(super) expandable_from: Option<Address>,
    pub(super) previous: Option<usize>,
    pub(super) next: Option<usize>,
    /// The value of [`Blocks::clock`] when it became free.
    pub(super) freed_at: u64,
}

pub(super) struct Pool {
    pub(super) owner: Owner,
    pub(super) is_small: bool,
    /// The size, address and slot of each free block.
    pub(super) free: BTreeSet<(u64, Address, usize)>,
    pub(super) unmapped: BTreeSet<(Address, usize)>,
}

#[derive(Default)]
pub(super) struct Blocks {
    blocks: Slab<Block>,
    pub(super) pools: Vec<Pool>,
    pool_indices: FxHashMap<(Owner, bool), usize>,
    /// The searches of the large pools so far, by which a free block ages.
    pub(super) clock: u64,
}

impl Block {
    pub(super) fn end(&self) -> Address {
        self.address + Address::from(self.size)
    }

    /// Whether it is a whole segment that can go back to the driver.
    pub(super) fn is_whole_segment(&self) -> bool {
        self.previous.is_none() && self.next.is_none() && self.expandable_from.is_none()
    }
}

impl std::ops::Index<usize> for Blocks {
    type Output = Block;

    fn index(&self, slot: usize) -> &Block {
        &self.blocks[slot]
    }
}

impl Blocks {
    /// The index of a pool, which is created on first use.
    pub(super) fn pool(&mut self, owner: Owner, is_small: bool) -> usize {
        let create = || {
            self.pools.push(Pool {
                owner,
                is_small,
                free: BTreeSet::new(),
                unmapped: BTreeSet::new(),
            });
            self.pools.len() - 1
        };
        *(self.pool_indices.entry((owner, is_small))).or_insert_with(create)
    }

    /// Adds a segment as one block: unmapped if it is expandable, and otherwise free.
    pub(super) fn add_segment(
        &mut self,
        pool: usize,
        address: Address,
        size: u64,
        is_expandable: bool,
    ) -> usize {
        let slot = self.blocks.insert(Block {
            address,
            size,
            state: match is_expandable {
                true => State::Unmapped,
                false => State::Free,
            },
            pool,
            expandable_from: is_expandable.then_some(address),
            previous: None,
            next: None,
            freed_at: 0,
        });
        self.index(slot);
        slot
    }

    /// Removes a block that is a whole segment, and returns its size.
    pub(super) fn remove_segment(&mut self, slot: usize) -> u64 {
        self.unindex(slot);
        self.blocks.remove(slot).size
    }

    /// Gives `size` bytes at `address` inside a block another `state`, and returns the block that
    /// holds them once it has merged with its neighbours.
    pub(super) fn change(
        &mut self,
        mut slot: usize,
        address: Address,
        size: u64,
        state: State,
    ) -> usize {
        self.unindex(slot);
        if address > self[slot].address {
            let before = slot;
            slot = self.split(slot, (address - self[slot].address) as u64);
            self.index(before);
        }
        if size < self[slot].size {
            let after = self.split(slot, size);
            self.index(after);
        }
        self.blocks[slot].state = state;
        if state != State::Used {
            if let Some(next) = self[slot].next.filter(|&it| self[it].state == state) {
                self.unindex(next);
                self.absorb(slot, next);
            }
            if let Some(previous) = self[slot].previous.filter(|&it| self[it].state == state) {
                self.unindex(previous);
                self.absorb(previous, slot);
                slot = previous;
            }
            self.index(slot);
        }
        slot
    }

    /// Leaves `size` bytes in a block, and returns the new block that has the rest.
    fn split(&mut self, slot: usize, size: u64) -> usize {
        let block = self[slot];
        let rest = self.blocks.insert(Block {
            address: block.address + Address::from(size),
            size: block.size - size,
            previous: Some(slot),
            ..block
        });
        if let Some(next) = block.next {
            self.blocks[next].previous = Some(rest);
        }
        (self.blocks[slot].size, self.blocks[slot].next) = (size, Some(rest));
        rest
    }

    fn absorb(&mut self, slot: usize, next: usize) {
        let absorbed = self.blocks.remove(next);
        self.blocks[slot].size += absorbed.size;
        self.blocks[slot].next = absorbed.next;
        if let Some(after) = absorbed.next {
            self.blocks[after].previous = Some(slot);
        }
    }

    fn index(&mut self, slot: usize) {
        let block = &mut self.blocks[slot];
        block.freed_at = self.clock;
        let pool = &mut self.pools[block.pool];
        match block.state {
            State::Free => pool.free.insert((block.size, block.address, slot)),
            State::Unmapped => pool.unmapped.insert((block.address, slot)),
            State::Used => false,
        };
    }

    fn unindex(&mut self, slot: usize) {
        let block = &self.blocks[slot];
        let pool = &mut self.pools[block.pool];
        match block.state {
            State::Free => pool.free.remove(&(block.size, block.address, slot)),
            State::Unmapped => pool.unmapped.remove(&(block.address, slot)),
            State::Used => false,
        };
    }
}

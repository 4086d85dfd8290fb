//! Turns a device's events and final blocks into a history.

use std::collections::HashSet;

use crate::tuning::trace::Site;
use crate::tuning::trace::history::History;
use crate::tuning::trace::recording::{Event, InitialBlock, Owner};

/// A block is not split for a remainder this small, and is otherwise at most twice its request.
const LARGEST_ROUNDING: u64 = 20 << 20;

/// A block that was in use at the dump.
pub(super) struct Block {
    pub(super) address: u64,
    /// The size that was requested.
    pub(super) bytes: u64,
    pub(super) size: u64,
    /// Its tensor is gone, but another stream may still use it.
    pub(super) awaits_free: bool,
    pub(super) site: Option<Site>,
}

impl Block {
    /// Whether an allocation of `request` bytes could have made this block. Either size may be the rounded one.
    fn matches_size(&self, request: Option<u64>) -> bool {
        request.is_some_and(|bytes| bytes.abs_diff(self.bytes) <= LARGEST_ROUNDING.max(bytes))
    }
}

/// Follows a device's events. A block is freed by the first of its two frees that is there.
#[derive(Default)]
pub(super) struct EventReader {
    pub(super) history: History,
    /// Every address that an event has named.
    pub(super) seen: HashSet<u64>,
    /// The addresses whose free is requested and not yet completed.
    completing: HashSet<u64>,
    pub(super) has_allocations: bool,
    has_frees: bool,
    has_completed_frees: bool,
    initial: Vec<InitialBlock>,
    pub(super) events: Vec<Event>,
}

impl EventReader {
    pub(super) fn allocate(
        &mut self,
        (address, bytes): (u64, u64),
        stream: u64,
        site: Option<Site>,
    ) {
        self.events.push(Event::Alloc { address, stream });
        self.has_allocations = true;
        self.seen.insert(address);
        self.completing.remove(&address);
        if let Some(lost) = self.history.allocate(address, bytes, site) {
            self.history.overwritten.add(lost);
        }
    }

    pub(super) fn request_free(&mut self, (address, bytes): (u64, u64)) {
        self.events.push(Event::FreeRequested { address });
        self.completing.insert(address);
        self.free(address, bytes);
    }

    pub(super) fn complete_free(&mut self, (address, bytes): (u64, u64)) {
        self.events.push(Event::Free { address });
        self.has_completed_frees = true;
        if !self.completing.remove(&address) {
            self.free(address, bytes);
        }
    }

    fn free(&mut self, address: u64, bytes: u64) {
        self.has_frees = true;
        if self.seen.insert(address) {
            // The stack of a free is usually where the block was freed, so it gives no site.
            self.recover(address, bytes, None, None);
        }
        if self.history.free(address).is_none() {
            self.history.unmatched.add(bytes);
        }
    }

    fn recover(&mut self, address: u64, bytes: u64, size: Option<u64>, site: Option<Site>) {
        self.history.recover(address, bytes, site);
        self.initial.push(InitialBlock {
            address,
            bytes,
            size,
            owner: Owner::default(),
            distance_to_later: None,
        });
    }

    /// Adds the blocks that were in use at the dump and that no event accounts for.
    pub(super) fn finish(
        mut self,
        blocks: &[Block],
    ) -> Result<(History, Vec<InitialBlock>, Vec<Event>), String> {
        if !self.has_frees && self.history.overwritten.count > 0 {
            return Err(
                "it has no frees; keep `free_requested` or `free_completed` out of `skip_actions`"
                    .into(),
            );
        }
        if !self.has_allocations && self.history.unmatched.count > 0 {
            return Err("it has no allocations; keep `alloc` out of `skip_actions`".into());
        }
        for block in blocks {
            if self.seen.insert(block.address) {
                self.recover(
                    block.address,
                    block.bytes,
                    Some(block.size),
                    block.site.clone(),
                );
            } else if !block.awaits_free
                && !block.matches_size(self.history.live_size(block.address))
            {
                // The history left no such block at its address, so it came after the last event.
                self.allocate((block.address, block.bytes), 0, block.site.clone());
            }
        }
        // `skip_actions` can leave the completed frees out, and then the requests stand for them.
        for event in self.events.iter_mut().filter(|_| !self.has_completed_frees) {
            if let Event::FreeRequested { address } = *event {
                *event = Event::Free { address };
            }
        }
        Ok((self.history, self.initial, self.events))
    }
}

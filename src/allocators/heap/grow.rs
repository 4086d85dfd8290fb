//! Taking heaps from the device, within the watermarks.

use slab::Slab;

use super::error::OutOfMemoryCause;
use super::journal::Topic;
use super::pending::Pending;
use super::place::Spot;
use super::policy::{Growth, Plan, Policy, round_up};
use super::pool::{Heap, PoolId};
use super::state::State;
use crate::allocators::device::{DeviceError, HeapDescriptor};
use crate::settings::flag::human_bytes;

impl State {
    /// Grows as the policy prefers. `None` means that memory is short.
    pub(super) fn grow_with_ease(&mut self, plan: &Plan) -> Option<Spot> {
        let need = self.layout(plan.pool, plan.length).size;
        let least = self.heap_bytes_for(need);
        if self.room_under_cap(0) < least {
            // Releasing a heap that the request could have used must not be what fails it.
            self.merge_all_quick();
            let releasable = self.releasable_bytes();
            if self.room_under_cap(releasable) < least {
                return None;
            }
        }
        self.make_way(plan, least);
        let size = if self.pools[plan.pool as usize].splits {
            let growth = Growth {
                pool_bytes: self.pools[plan.pool as usize].reserved_bytes,
                is_loading: self.counters.freed <= self.counters.allocated / 4,
            };
            self.size_within_watermarks(plan, need, growth)
        } else {
            need
        };
        let retry = |state: &mut Self| (size > need).then(|| state.grow(plan, need).ok())?;
        self.grow(plan, size).ok().or_else(|| retry(self))
    }

    /// Releases the empty heaps that should not be held beside a new one of `least` bytes.
    fn make_way(&mut self, plan: &Plan, least: u64) {
        let total = self.device.allocated_bytes().saturating_add(least);
        if self.lowest_watermark().is_some_and(|limit| total > limit) {
            self.merge_all_quick();
            self.release_empty_heaps(u64::MAX, |_| true);
        } else if !self.device.info().placement_heaps {
            // Plain buffers are the only cache there is, so they stay until they outweigh their use.
            let wanted = self.counters.allocated.saturating_add(least);
            let peak = self.counters.peak_allocated.max(wanted);
            let held = self.counters.reserved.saturating_add(least);
            let excess = held.saturating_sub(peak.saturating_add(peak / 4));
            self.release_empty_heaps(excess, |_| true);
        } else if !plan.pool.is_small() {
            self.release_empty_heaps(u64::MAX, |heap| !heap.pool.is_small());
        }
    }

    fn size_within_watermarks(&self, plan: &Plan, need: u64, growth: Growth) -> u64 {
        let total = self.device.allocated_bytes();
        let low = self.policy.limits.low_watermark_limit_bytes;
        let tight = Policy::tight_heap_size(plan, need);
        let below_low = low.map_or(u64::MAX, |low| low.saturating_sub(total));
        // Half is left, so that the pools that grow next find room too.
        let room = below_low.max(tight).min(self.room_under_cap(0) / 2);
        let wanted = self.policy.heap_size(plan, need, growth);
        if self.heap_bytes_for(wanted) <= below_low.min(self.room_under_cap(0)) {
            wanted.max(need)
        } else {
            (room.min(wanted) / need * need).max(need)
        }
    }

    /// Makes a heap of `size` bytes for the request, unless that would pass the high watermark.
    pub(super) fn grow(&mut self, plan: &Plan, size: u64) -> Result<Spot, OutOfMemoryCause> {
        let size = self.heap_bytes_for(size);
        let room = self.room_under_cap(0);
        if size > room {
            return Err(OutOfMemoryCause::HighWatermark);
        }
        let id = self.counters.heaps_created;
        let descriptor = HeapDescriptor::new(id, size, self.pools[plan.pool as usize].options);
        let native = self.device.create_heap(&descriptor);
        let native = native.map_err(OutOfMemoryCause::DeviceRefused)?;
        self.counters.heaps_created += 1;
        let size = match self.device.info().placement_heaps {
            true => native.size(),
            false => size,
        };
        if size > room {
            // The device rounded the heap up by more than a page.
            return Err(OutOfMemoryCause::HighWatermark);
        }
        let pool = &mut self.pools[plan.pool as usize];
        let block = pool
            .ranges
            .add_region(self.heaps.vacant_key() as u32, id as u32, size);
        pool.reserved_bytes += size;
        let slot = self.heaps.insert(Heap {
            pending: Pending::default(),
            id,
            pool: plan.pool,
            size,
            first_block: block,
            is_listed: false,
            objects: Slab::new(),
            native,
        });
        // Room is made now, so that a free never allocates.
        self.emptied.reserve(self.heaps.len() - self.emptied.len());
        self.list_as_emptied(slot);
        self.gauge_pressure();
        self.counters.reserved += size;
        self.counters.peak_reserved = self.counters.peak_reserved.max(self.counters.reserved);
        self.note_heap(Topic::Allocate, "created", id, plan.pool, size);
        let spot = self.fit(plan.pool, block, plan, self.layout(plan.pool, plan.length));
        spot.ok_or_else(|| {
            let error = DeviceError::new("the new heap is smaller than was asked");
            OutOfMemoryCause::DeviceRefused(error)
        })
    }

    pub(super) fn note_heap(&mut self, topic: Topic, verb: &str, id: u64, pool: PoolId, size: u64) {
        self.journal.note(topic, Some(pool), || {
            format!(
                "{verb} {} heap {id} of {}; {} reserved",
                pool.name(),
                human_bytes(size),
                human_bytes(self.counters.reserved),
            )
        });
    }

    /// What the device takes for a heap of `size` bytes.
    pub(super) fn heap_bytes_for(&self, size: u64) -> u64 {
        let info = self.device.info();
        match info.placement_heaps {
            true => round_up(size, info.page_bytes),
            false => size,
        }
    }

    /// The bytes left under the high watermark, once `released` bytes have gone back.
    pub(super) fn room_under_cap(&self, released: u64) -> u64 {
        let cap = self.policy.limits.high_watermark_limit_bytes;
        let total = self.device.allocated_bytes().saturating_sub(released);
        cap.unwrap_or(u64::MAX).saturating_sub(total)
    }

    /// The total above which empty heaps go back.
    pub(super) fn lowest_watermark(&self) -> Option<u64> {
        let limits = &self.policy.limits;
        (limits.low_watermark_limit_bytes).or(limits.high_watermark_limit_bytes)
    }
}

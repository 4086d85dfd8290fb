//! Taking heaps from the device, within the watermarks.

use slab::Slab;

use super::debug_log::LogCategory;
use super::error::OutOfMemoryCause;
use super::fences::HeapFences;
use super::place::Candidate;
use super::policy::{Plan, Policy, PoolGrowth, round_up};
use super::pool::{Heap, PoolId};
use super::state::State;
use crate::allocators::device::{DeviceError, HeapDescriptor};
use crate::settings::flag::human_bytes;

impl State {
    /// Grows as the policy prefers. `None` means that memory is short.
    pub(super) fn try_grow(&mut self, plan: &Plan) -> Option<Candidate> {
        let need = self.layout(plan.pool, plan.length).size;
        let min_size = self.heap_bytes_for(need);
        if self.room_under_cap(0) < min_size {
            // Releasing a heap that the request could have used must not make the request fail.
            self.flush_all_free_lists();
            let releasable = self.releasable_bytes();
            if self.room_under_cap(releasable) < min_size {
                return None;
            }
        }
        self.release_before_growing(plan, min_size);
        let size = if self.pools[plan.pool as usize].splits {
            let growth = PoolGrowth {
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

    /// Releases the empty heaps that should not be held beside a new one of `min_size` bytes.
    fn release_before_growing(&mut self, plan: &Plan, min_size: u64) {
        let total = self.device.allocated_bytes().saturating_add(min_size);
        if self.lowest_watermark().is_some_and(|limit| total > limit) {
            self.flush_all_free_lists();
            self.release_empty_heaps(u64::MAX, |_| true);
        } else if !self.device.info().placement_heaps {
            // Plain buffers are the only cache here, so they stay up to 1.25 times the peak in use.
            let wanted = self.counters.allocated.saturating_add(min_size);
            let peak = self.counters.peak_allocated.max(wanted);
            let held = self.counters.reserved.saturating_add(min_size);
            let excess = held.saturating_sub(peak.saturating_add(peak / 4));
            self.release_empty_heaps(excess, |_| true);
        } else if !plan.pool.is_small() {
            self.release_empty_heaps(u64::MAX, |heap| !heap.pool.is_small());
        }
    }

    fn size_within_watermarks(&self, plan: &Plan, need: u64, growth: PoolGrowth) -> u64 {
        let total = self.device.allocated_bytes();
        let low = self.policy.limits.low_watermark_limit_bytes;
        let tight = Policy::min_heap_size(plan, need);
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
    pub(super) fn grow(&mut self, plan: &Plan, size: u64) -> Result<Candidate, OutOfMemoryCause> {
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
            fences: HeapFences::default(),
            id,
            pool: plan.pool,
            size,
            first_block: block,
            is_listed: false,
            objects: Slab::new(),
            native,
        });
        // Capacity is reserved now, so that a free never allocates.
        self.emptied.reserve(self.heaps.len() - self.emptied.len());
        self.list_as_emptied(slot);
        self.check_watermark();
        self.counters.reserved += size;
        self.counters.peak_reserved = self.counters.peak_reserved.max(self.counters.reserved);
        self.log_heap(LogCategory::Allocate, id, plan.pool, size);
        let candidate = self.fit(plan.pool, block, plan, self.layout(plan.pool, plan.length));
        candidate.ok_or_else(|| {
            let error = DeviceError::new("the new heap is smaller than was asked");
            OutOfMemoryCause::DeviceRefused(error)
        })
    }

    pub(super) fn log_heap(&mut self, category: LogCategory, id: u64, pool: PoolId, size: u64) {
        self.log.push(category, Some(pool), || {
            let verb = match category {
                LogCategory::Release => "released",
                _ => "created",
            };
            let [size, reserved] = [size, self.counters.reserved].map(human_bytes);
            format!(
                "{verb} {} heap {id} of {size}; {reserved} reserved",
                pool.name()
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

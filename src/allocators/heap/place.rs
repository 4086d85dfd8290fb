//! Finding a free range for a request that the cache could not serve.

use super::debug_log::LogCategory;
use super::error::OutOfMemoryCause;
use super::object::{Object, ObjectKey};
use super::policy::{Plan, Policy};
use super::pool::PoolId;
use super::request::Request;
use super::state::State;
use crate::allocators::device::{BufferLayout, DeviceError};
use crate::allocators::range::BlockId;
use crate::sync::Mutex;

/// A free range that a request may use.
pub(super) struct Candidate {
    pool: PoolId,
    block: BlockId,
    key: ObjectKey,
    size: u64,
}

impl State {
    /// Tries everything except waiting: reusing an object, placing a new one, growing and releasing.
    pub(super) fn allocate(&mut self, plan: &Plan) -> Result<Box<Object>, OutOfMemoryCause> {
        if let Some(object) = self.reuse(plan) {
            self.log_buffer(LogCategory::Recycle, "reused", &object);
            return Ok(object);
        }
        let (candidate, plan) = self.find_or_grow(*plan)?;
        let object = self.allocate_at(candidate, &plan);
        object.map_err(OutOfMemoryCause::DeviceRefused)
    }

    /// Serves the common cache miss, where the best-fitting block is usable but has no object yet.
    #[inline(never)]
    pub(super) fn allocate_best_fit(&mut self, request: Request) -> Option<Box<Object>> {
        let plan = self.policy.plan_fast(request);
        let pool = &self.pools[plan.pool as usize];
        let block = pool.ranges.best_fit(plan.length).filter(|_| pool.splits)?;
        let candidate = self.fit(plan.pool, block, &plan, self.layout(plan.pool, plan.length))?;
        self.allocate_at(candidate, &plan).ok()
    }

    fn find_or_grow(&mut self, plan: Plan) -> Result<(Candidate, Plan), OutOfMemoryCause> {
        let mut candidate = self.find_candidate(plan.pool, &plan, false);
        if candidate.is_none()
            && self.pools[plan.pool as usize].splits
            && self.flush_free_lists(plan.pool)
        {
            candidate = self.find_candidate(plan.pool, &plan, false);
        }
        if let Some(candidate) = candidate.or_else(|| self.try_grow(&plan)) {
            return Ok((candidate, plan));
        }

        // Memory is short, so drop the rounding and search the other pools too.
        self.flush_all_free_lists();
        let exact = plan.exact();
        for &pool in plan.pool.with_fallbacks() {
            if let Some(candidate) = self.find_candidate(pool, &exact, true) {
                return Ok((candidate, exact));
            }
        }
        self.release_empty_heaps(u64::MAX, |_| true);
        let need = self.layout(plan.pool, exact.length).size;
        Ok((self.grow(&exact, need)?, exact))
    }

    pub(super) fn layout(&self, pool: PoolId, length: u64) -> BufferLayout {
        let layout = (self.device).buffer_layout(length, self.pools[pool as usize].options);
        let alignment = layout.alignment.max(1).next_power_of_two();
        BufferLayout {
            size: align(layout.size.max(length), alignment),
            alignment,
        }
    }

    fn find_candidate(
        &self,
        pool: PoolId,
        plan: &Plan,
        memory_is_short: bool,
    ) -> Option<Candidate> {
        let layout = self.layout(pool, plan.length);
        let ranges = &self.pools[pool as usize].ranges;
        let fit = |block| self.fit(pool, block, plan, layout);
        if self.pools[pool as usize].splits {
            let likely = ranges.best_fit(layout.size).and_then(fit);
            return likely.or_else(|| ranges.free_blocks(layout.size).find_map(|(id, _)| fit(id)));
        }
        let largest = Policy::largest_whole_heap(plan, memory_is_short);
        (ranges.free_blocks(layout.size))
            // Blocks of one bin come in any order, and differ by at most 1/32.
            .take_while(|(_, block)| block.size - block.size / 32 <= largest)
            .filter(|(_, block)| block.size <= largest)
            .find_map(|(id, _)| fit(id))
    }

    /// The lowest place in a free block that is aligned, and under no fence that blocks the request.
    #[inline(always)]
    pub(super) fn fit(
        &self,
        pool: PoolId,
        id: BlockId,
        plan: &Plan,
        layout: BufferLayout,
    ) -> Option<Candidate> {
        let block = self.pools[pool as usize].ranges.block(id);
        let (length, size) = if self.pools[pool as usize].splits {
            (plan.length, layout.size)
        } else if self.device.info().placement_heaps {
            (plan.length, block.size)
        } else {
            (block.size, block.size)
        };
        let fences = &self.heaps[block.region as usize].fences;
        let mut offset = block.offset;
        loop {
            offset = align(offset, layout.alignment);
            let end = offset.checked_add(size).filter(|&end| end <= block.end())?;
            match fences.busy_until(offset..end, plan.own_queue) {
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

    /// Allocates a candidate range. The object is made first, so a device error changes nothing.
    fn allocate_at(
        &mut self,
        candidate: Candidate,
        plan: &Plan,
    ) -> Result<Box<Object>, DeviceError> {
        let cached = self.cache.remove(candidate.key);
        self.idle_objects -= usize::from(cached.is_some());
        let (category, verb) = match cached {
            Some(_) => (LogCategory::Recycle, "reused"),
            None => (LogCategory::Allocate, "created"),
        };
        let mut object = cached.map_or_else(|| self.create_object(&candidate), Ok)?;
        let ranges = &mut self.pools[candidate.pool as usize].ranges;
        object.block = ranges.take_at(candidate.block, candidate.key.offset, candidate.size);
        object.size_class = plan.size_class;
        let object = self.hand_out(object, plan.requested);
        self.log_buffer(category, verb, &object);
        Ok(object)
    }

    fn create_object(&mut self, candidate: &Candidate) -> Result<Box<Object>, DeviceError> {
        let ObjectKey { offset, length, .. } = candidate.key;
        let slot = candidate.key.heap as usize;
        let mut native = self.heaps[slot].native.create_buffer(offset, length);
        if native.is_err() {
            // Metal limits the number of objects as well as their bytes.
            self.drop_cached_objects(0);
            native = self.heaps[slot].native.create_buffer(offset, length);
        }
        let heap = &mut self.heaps[slot];
        let object = Box::new(Object {
            native: native?,
            key: candidate.key,
            size: candidate.size,
            block: candidate.block,
            requested: 0,
            pool: candidate.pool,
            size_class: None,
            freed_at: 0,
            next_in_bucket: None,
            state_slot: self.state_slot,
            uses: Mutex::default(),
            heap_id: heap.id,
            entry: heap.objects.insert(candidate.key),
        });
        self.counters.buffers_created += 1;
        // Capacity is reserved now, so that reusing any set of the objects never allocates.
        let objects = self.counters.handles + self.idle_objects + 1;
        let cached = objects.min(self.trim_at);
        self.cache.reserve(cached);
        (self.pools[candidate.pool as usize].ranges).reserve(objects, self.heaps.len());
        Ok(object)
    }
}

/// Rounds up to a multiple of a power of two, without the cost of a division.
fn align(size: u64, alignment: u64) -> u64 {
    (size.checked_add(alignment - 1)).map_or(u64::MAX, |sum| sum & !(alignment - 1))
}

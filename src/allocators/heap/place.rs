//! A request that the cache could not serve: find it a range, or make room for one.

use std::sync::Mutex;

use super::error::OutOfMemoryCause;
use super::journal::Topic;
use super::object::{Key, Object};
use super::policy::{Plan, Policy};
use super::pool::PoolId;
use super::request::Request;
use super::state::State;
use crate::allocators::device::{BufferLayout, DeviceError};
use crate::allocators::range::BlockId;

/// A free range that a request may use.
pub(super) struct Spot {
    pool: PoolId,
    block: BlockId,
    key: Key,
    size: u64,
}

impl State {
    /// Tries everything short of waiting: reuse, grow, release what is needed, release everything.
    pub(super) fn allocate(&mut self, plan: &Plan) -> Result<Box<Object>, OutOfMemoryCause> {
        if let Some(object) = self.reuse(plan) {
            self.note_buffer(Topic::Recycle, "reused", &object);
            return Ok(object);
        }
        let (spot, plan) = self.find_or_make_spot(*plan)?;
        let object = self.occupy(spot, &plan);
        object.map_err(OutOfMemoryCause::DeviceRefused)
    }

    /// The common miss: the best fit will do, and only its object is wanting.
    #[inline(never)]
    pub(super) fn occupy_free_range(&mut self, request: Request) -> Option<Box<Object>> {
        let plan = self.policy.plan_ordinary(request);
        let pool = &self.pools[plan.pool as usize];
        let block = pool.ranges.best_fit(plan.length).filter(|_| pool.splits)?;
        let spot = self.fit(plan.pool, block, &plan, self.layout(plan.pool, plan.length))?;
        self.occupy(spot, &plan).ok()
    }

    fn find_or_make_spot(&mut self, plan: Plan) -> Result<(Spot, Plan), OutOfMemoryCause> {
        let mut spot = self.find_spot(plan.pool, &plan, false);
        if spot.is_none() && self.pools[plan.pool as usize].splits && self.merge_quick(plan.pool) {
            spot = self.find_spot(plan.pool, &plan, false);
        }
        if let Some(spot) = spot.or_else(|| self.grow_with_ease(&plan)) {
            return Ok((spot, plan));
        }

        // Memory is short, so rounding and the borders between pools give way.
        self.merge_all_quick();
        let exact = plan.exact();
        for &pool in plan.pool.with_fallbacks() {
            if let Some(spot) = self.find_spot(pool, &exact, true) {
                return Ok((spot, exact));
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

    fn find_spot(&self, pool: PoolId, plan: &Plan, memory_is_short: bool) -> Option<Spot> {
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

    /// The lowest place in a free block that is aligned, and clear of the fences that matter.
    #[inline(always)]
    pub(super) fn fit(
        &self,
        pool: PoolId,
        id: BlockId,
        plan: &Plan,
        layout: BufferLayout,
    ) -> Option<Spot> {
        let block = self.pools[pool as usize].ranges.block(id);
        let (length, size) = if self.pools[pool as usize].splits {
            (plan.length, layout.size)
        } else if self.device.info().placement_heaps {
            (plan.length, block.size)
        } else {
            (block.size, block.size)
        };
        let pending = &self.heaps[block.region as usize].pending;
        let mut offset = block.offset;
        loop {
            offset = align(offset, layout.alignment);
            let end = offset.checked_add(size).filter(|&end| end <= block.end())?;
            match pending.busy_until(offset..end, plan.exempt) {
                Some(busy_end) => offset = busy_end,
                None => break,
            }
        }
        let key = Key {
            heap: block.region,
            offset,
            length,
        };
        Some(Spot {
            pool,
            block: id,
            key,
            size,
        })
    }

    /// Hands out a spot. The object comes first, so that a device that fails changes nothing.
    fn occupy(&mut self, spot: Spot, plan: &Plan) -> Result<Box<Object>, DeviceError> {
        let (mut object, topic, verb) = match self.cache.remove(spot.key) {
            Some(object) => {
                self.idle_objects -= 1;
                (object, Topic::Recycle, "reused")
            }
            None => (self.create_object(&spot)?, Topic::Allocate, "created"),
        };
        let ranges = &mut self.pools[spot.pool as usize].ranges;
        object.block = ranges.take_at(spot.block, spot.key.offset, spot.size);
        object.quick_class = plan.quick_class;
        let object = self.lend(object, plan.requested);
        self.note_buffer(topic, verb, &object);
        Ok(object)
    }

    fn create_object(&mut self, spot: &Spot) -> Result<Box<Object>, DeviceError> {
        let Key { offset, length, .. } = spot.key;
        let slot = spot.key.heap as usize;
        let mut native = self.heaps[slot].native.create_buffer(offset, length);
        if native.is_err() {
            // Metal limits the number of objects as well as their bytes.
            self.drop_cached_objects(0);
            native = self.heaps[slot].native.create_buffer(offset, length);
        }
        let heap = &mut self.heaps[slot];
        let object = Box::new(Object {
            native: native?,
            key: spot.key,
            size: spot.size,
            block: spot.block,
            requested: 0,
            pool: spot.pool,
            quick_class: None,
            freed_at: 0,
            next_in_bucket: None,
            home: self.home,
            uses: Mutex::default(),
            heap_id: heap.id,
            entry: heap.objects.insert(spot.key),
        });
        self.counters.buffers_created += 1;
        // Room is made now, so that reusing any set of the objects never allocates.
        let objects = self.counters.handles + self.idle_objects + 1;
        let cached = objects.min(self.trim_at);
        self.cache.reserve(cached);
        (self.pools[spot.pool as usize].ranges).reserve(objects, self.heaps.len());
        Ok(object)
    }
}

/// Rounds up to a power of two's multiple, without the cost of a division.
fn align(size: u64, alignment: u64) -> u64 {
    (size.checked_add(alignment - 1)).map_or(u64::MAX, |sum| sum & !(alignment - 1))
}

//! Everything behind the allocator's lock, and the two paths that most operations take.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use slab::Slab;

use super::home::Home;
use super::journal::{Journal, Topic};
use super::object::{Key, Object, ObjectCache};
use super::pending::FencedQueues;
use super::policy::{Plan, Policy, QUICK_CLASSES};
use super::pool::{Heap, Pool, PoolId};
use super::request::Request;
use crate::allocators::config::HeapLimits;
use crate::allocators::device::Device;
use crate::allocators::stats::MemoryStats;
use crate::settings::flag::human_bytes;

pub(super) struct State {
    pub(super) policy: Policy,
    pub(super) counters: Counters,
    pub(super) cache: ObjectCache,
    /// The objects in the cache and the quick lists, and the count at which they are trimmed.
    pub(super) idle_objects: usize,
    pub(super) trim_at: usize,
    pub(super) heaps: Slab<Heap>,
    /// The slots of all the empty heaps, and of some that have been used again since.
    pub(super) emptied: VecDeque<usize>,
    /// Whether the device's total was above a watermark when it was last read.
    pub(super) is_pressed: bool,
    fenced: FencedQueues,
    /// When a heap was last released without the device's total falling by as much.
    pub(super) lingering_since: Option<Instant>,
    pub(super) journal: Journal,
    /// Whether the allocator is gone, and only handles keep this alive.
    pub(super) orphaned: bool,
    /// Whether a thread is waiting to release an orphan's heaps. It too keeps this alive.
    pub(super) has_reaper: bool,
    pub(super) pools: [Pool; PoolId::ALL.len()],
    pub(super) home: &'static Home,
    pub(super) device: Arc<dyn Device>,
}

/// Figures that change together lie apart, in this order. Side by side the compiler would update
/// them as one vector, whose load stalls on the separate stores before it.
#[derive(Default)]
#[repr(C)]
pub(super) struct Counters {
    pub(super) requested: u64,
    pub(super) peak_requested: u64,
    pub(super) allocated: u64,
    pub(super) peak_allocated: u64,
    /// The bytes freed so far. It wraps, which can only misjudge the size of a heap.
    pub(super) freed: u64,
    pub(super) largest_allocation: u64,
    pub(super) allocations: u64,
    pub(super) reserved: u64,
    pub(super) handles: usize,
    pub(super) peak_reserved: u64,
    pub(super) heaps_created: u64,
    pub(super) buffers_created: u64,
    pub(super) fence_waits: u64,
    pub(super) out_of_memory_errors: u64,
}

impl State {
    pub(super) fn new(home: &'static Home, limits: HeapLimits, device: Arc<dyn Device>) -> Self {
        let placement_heaps = device.info().placement_heaps;
        let mut state = Self {
            policy: Policy::new(limits, device.info()),
            counters: Counters::default(),
            cache: ObjectCache::default(),
            idle_objects: 0,
            trim_at: 0,
            heaps: Slab::new(),
            emptied: VecDeque::new(),
            is_pressed: false,
            fenced: FencedQueues::None,
            lingering_since: None,
            journal: Journal::default(),
            orphaned: false,
            has_reaper: false,
            pools: PoolId::ALL.map(|id| Pool::new(id, limits.hazard_tracking, placement_heaps)),
            home,
            device,
        };
        state.set_limits(limits);
        state
    }

    pub(super) fn set_limits(&mut self, limits: HeapLimits) {
        let info = self.device.info();
        self.policy = Policy::new(limits, info);
        self.journal.verbosity = limits.debug_verbosity;
        self.journal.note(Topic::Profile, None, || {
            let size = |limit: Option<u64>| limit.map_or("none".into(), human_bytes);
            format!(
                "{}: recommended working set {}, high watermark {}, low watermark {}",
                info.name,
                human_bytes(info.recommended_working_set_bytes),
                size(limits.high_watermark_limit_bytes),
                size(limits.low_watermark_limit_bytes),
            )
        });
        self.trim_at = limits.max_cached_buffers;
        if self.idle_objects > self.trim_at {
            self.trim_objects();
        }
        if self.gauge_pressure() {
            self.release_empty_heaps(u64::MAX, |_| true);
        }
    }

    /// Serves a request from the heaps as they are, if there is nothing to log. With a cached
    /// object that takes no driver call and no host allocation.
    #[inline]
    pub(super) fn allocate_quietly(&mut self, request: Request) -> Option<Box<Object>> {
        if request.bytes.wrapping_sub(1) >= self.policy.ordinary_bytes {
            return self.reuse_with_settings(request);
        }
        let plan = self.policy.plan_ordinary(request);
        // The request's own size leads to the same bin as its length, and is known sooner.
        let reused = self.reuse_from(&plan, request.bytes);
        reused.or_else(|| self.occupy_free_range(request))
    }

    #[inline(never)]
    fn reuse_with_settings(&mut self, request: Request) -> Option<Box<Object>> {
        let in_range = (1..=self.policy.max_buffer).contains(&request.bytes);
        (in_range && self.journal.verbosity == 0).then(|| self.reuse(&self.policy.plan(request)))?
    }

    pub(super) fn reuse(&mut self, plan: &Plan) -> Option<Box<Object>> {
        self.reuse_from(plan, plan.length)
    }

    #[inline(always)]
    fn reuse_from(&mut self, plan: &Plan, least: u64) -> Option<Box<Object>> {
        let object = match plan.quick_class {
            Some(class) => self.reuse_quick(plan, class)?,
            None => self.reuse_best_fit(plan, least)?,
        };
        self.idle_objects -= 1;
        Some(self.lend(object, plan.requested))
    }

    #[inline(always)]
    fn reuse_quick(&mut self, plan: &Plan, class: u8) -> Option<Box<Object>> {
        let list = &mut self.pools[plan.pool as usize].quick[usize::from(class) % QUICK_CLASSES];
        let usable = |object: &Object| is_clear(&self.heaps, object, plan);
        if self.fenced.leaves_all_to(plan.exempt) || usable(list.back()?) {
            list.pop_back()
        } else if usable(list.front()?) {
            // The GPU finishes with the oldest first.
            list.pop_front()
        } else {
            None
        }
    }

    #[inline(always)]
    fn reuse_best_fit(&mut self, plan: &Plan, least: u64) -> Option<Box<Object>> {
        let ranges = &mut self.pools[plan.pool as usize].ranges;
        let id = ranges.best_fit(least)?;
        let block = ranges.block(id);
        let mut object = self.cache.remove(Key {
            heap: block.region,
            offset: block.offset,
            length: plan.length,
        })?;
        let usable = self.fenced.leaves_all_to(plan.exempt) || is_clear(&self.heaps, &object, plan);
        if object.size > block.size || !usable {
            self.cache.insert(object);
            return None;
        }
        ranges.take(id, object.size);
        object.block = id;
        object.quick_class = None;
        Some(object)
    }

    /// Counts an object as handed out.
    #[inline(always)]
    pub(super) fn lend(&mut self, mut object: Box<Object>, requested: u64) -> Box<Object> {
        let counters = &mut self.counters;
        object.requested = requested;
        counters.requested += requested;
        counters.allocated += object.size;
        raise(&mut counters.peak_requested, counters.requested);
        raise(&mut counters.peak_allocated, counters.allocated);
        raise(&mut counters.largest_allocation, object.size);
        counters.allocations += 1;
        counters.handles += 1;
        object
    }

    /// Takes back the object of a dropped handle.
    #[inline(always)]
    pub(super) fn free(&mut self, mut object: Box<Object>) {
        if !object.uses_mut().is_empty() {
            self.record_uses(&mut object);
        }
        self.counters.requested -= object.requested;
        self.counters.allocated -= object.size;
        self.counters.freed = self.counters.freed.wrapping_add(object.size);
        self.counters.handles -= 1;
        self.idle_objects += 1;
        object.freed_at = self.counters.allocations;
        let pool = &mut self.pools[object.pool as usize];
        // A block that waits in a quick list would keep its heap from going back.
        if let Some(class) = object.quick_class.filter(|_| !self.is_pressed) {
            pool.quick[usize::from(class) % QUICK_CLASSES].push_back(object);
        } else {
            let merged = pool.ranges.free(object.block);
            let emptied = pool.ranges.block(merged).is_whole();
            let slot = object.key.heap as usize;
            self.cache.insert(object);
            if emptied || self.is_pressed {
                self.relieve_pressure(emptied.then_some(slot));
            }
        }
        if self.idle_objects > self.trim_at {
            self.trim_objects();
        }
    }

    #[inline(never)]
    fn record_uses(&mut self, object: &mut Object) {
        let range = object.range();
        let pending = &mut self.heaps[object.key.heap as usize].pending;
        for fence in object.uses_mut().iter() {
            if fence.value() > fence.queue().last_seen() {
                self.fenced.add(fence.queue().id());
                pending.add(range.clone(), fence);
            }
        }
    }

    pub(super) fn note_buffer(&mut self, topic: Topic, verb: &str, object: &Object) {
        self.journal.note(topic, Some(object.pool), || {
            format!(
                "{verb} a buffer of {} for {} at offset {} of {} heap {}",
                human_bytes(object.size),
                human_bytes(object.requested),
                object.key.offset,
                object.pool.name(),
                object.heap_id,
            )
        });
    }

    pub(super) fn reset_peaks(&mut self) {
        let counters = &mut self.counters;
        counters.peak_requested = counters.requested;
        counters.peak_allocated = counters.allocated;
        counters.peak_reserved = counters.reserved;
        counters.largest_allocation = 0;
    }

    pub(super) fn stats(&self) -> MemoryStats {
        let counters = &self.counters;
        let largest_free = self.pools.iter().map(|pool| pool.ranges.largest_free());
        MemoryStats {
            requested_bytes: Some(counters.requested),
            peak_requested_bytes: Some(counters.peak_requested),
            allocated_bytes: Some(counters.allocated),
            peak_allocated_bytes: Some(counters.peak_allocated),
            reserved_bytes: Some(counters.reserved),
            peak_reserved_bytes: Some(counters.peak_reserved),
            device_allocated_bytes: Some(self.device.allocated_bytes()),
            limit_bytes: self.policy.limits.high_watermark_limit_bytes,
            largest_allocation_bytes: Some(counters.largest_allocation),
            largest_free_block_bytes: largest_free.max(),
            allocations: Some(counters.allocations),
            live_allocations: Some(counters.handles as u64),
            heaps_created: Some(counters.heaps_created),
            heaps_released: Some(counters.heaps_created - self.heaps.len() as u64),
            buffers_created: Some(counters.buffers_created),
            fence_waits: Some(counters.fence_waits),
            out_of_memory_errors: Some(counters.out_of_memory_errors),
            ..MemoryStats::default()
        }
    }
}

/// Whether no fence stands between a request and an object's range.
#[inline(always)]
fn is_clear(heaps: &Slab<Heap>, object: &Object, plan: &Plan) -> bool {
    let pending = &heaps[object.key.heap as usize].pending;
    pending.busy_until(object.range(), plan.exempt).is_none()
}

/// Peaks seldom move, so a branch is cheaper than a store on every request.
#[inline(always)]
fn raise(peak: &mut u64, value: u64) {
    #[cold]
    #[inline]
    fn seldom() {}

    if value > *peak {
        seldom();
        *peak = value;
    }
}

//! The arithmetic of the policy: how requests are rounded, and how large a new heap is.

use super::pool::{MemoryKind, PoolId, PoolKind};
use super::request::Request;
use super::search::align;
use super::stitch::HEAP_UNIT;
use crate::allocators::config::HeapLimits;
use crate::allocators::device::{Device, QueueId, QueueOrdering, Storage};
use crate::allocators::range::round_to_bin;

const MIB: u64 = 1 << 20;

/// The largest request of the small pools.
const SMALL_REQUEST: u64 = 256 << 10;
/// Small lengths are multiples of this.
const SMALL_UNIT: u64 = 256;
/// Ranges have classes of their own, from this one on. It is above every class of objects.
const FIRST_RANGE_CLASS: u8 = 64;
/// More than all the classes, and a power of two so that indices can be masked.
pub(super) const SIZE_CLASSES: usize = 128;
/// The offsets and sizes of ranges are multiples of this, which suits every binding of Metal's.
pub(super) const RANGE_ALIGNMENT: u64 = 256;
/// A request stays out of a heap that was made for one request this many times larger.
pub(super) const PINNING_RATIO: u64 = 32;

/// The boundaries of the tiers that the divisors size.
const SMALL_TIER: u64 = MIB;
const LARGE_TIER: u64 = 10 * MIB;
/// What a heap made for one request is rounded to.
const OWN_HEAP_UNIT: u64 = 2 * MIB;
/// A dedicated heap serves only requests that are smaller by less than this.
const DEDICATED_SLACK: u64 = 32 * MIB;

pub(super) const FIRST_SMALL_HEAP: u64 = 8 * MIB;
const SCALAR_HEAP: u64 = MIB;
/// A small pool grows by half, but past this only by a sixteenth.
const MAX_SMALL_STEP: u64 = 16 * MIB;

/// A request with its pool and length decided.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    pub(super) requested: u64,
    /// The buffer object's length.
    pub(super) length: u64,
    pub(super) pool: PoolId,
    pub(super) size_class: Option<u8>,
    /// The queue whose fences do not block this request.
    pub(super) own_queue: Option<QueueId>,
    pub(super) is_for_queue: bool,
    pub(super) is_range: bool,
    /// Whether it may be served from a stitched pool.
    may_stitch: bool,
}

impl Plan {
    /// The same request without rounding, for when memory is short.
    pub(super) fn exact(self) -> Self {
        Self {
            length: self.requested,
            size_class: None,
            ..self
        }
    }

    /// The pools that may serve the request when memory is short.
    pub(super) fn usable_pools(self) -> impl Iterator<Item = PoolId> {
        (self.pool.with_fallbacks()).filter(move |pool| self.may_stitch || !pool.is_stitched())
    }
}

pub(super) struct Policy {
    /// Requests up to this size take the fast path: no setting affects them, and nothing is logged.
    pub(super) fast_path_bytes: u64,
    /// The length of each arena, and so of the longest stitched range.
    pub(super) arena_bytes: u64,
    /// Whether ranges are stitched, for each [`MemoryKind`].
    stitches: [bool; 3],
    pub(super) max_buffer: u64,
    pub(super) limits: HeapLimits,
}

impl Policy {
    pub(super) fn new(limits: HeapLimits, device: &dyn Device) -> Self {
        let stitches = |storage| limits.stitching && device.sparse_page_bytes(storage).is_some();
        let device = device.info();
        // The highest watermark is twice the working set, so a longer arena would rarely be filled.
        let arena_bytes =
            (device.recommended_working_set_bytes.saturating_mul(2)).min(device.max_buffer_bytes);
        let has_fast_path = limits.max_pow2_roundup_bytes.is_none() && limits.debug_verbosity == 0;
        let below_split = limits.max_split_bytes.map_or(u64::MAX, |split| split - 1);
        // Rounding cannot carry these past the largest buffer.
        let below_largest = device.max_buffer_bytes.saturating_sub(SMALL_UNIT) / 2;
        Self {
            fast_path_bytes: if has_fast_path {
                below_split.min(below_largest)
            } else {
                0
            },
            arena_bytes: arena_bytes / HEAP_UNIT * HEAP_UNIT,
            stitches: [stitches(Storage::Private), stitches(Storage::Shared), false],
            max_buffer: device.max_buffer_bytes,
            limits,
        }
    }

    /// Plans a request of 1 to `fast_path_bytes` bytes.
    #[inline(always)]
    pub(super) fn plan_fast(&self, request: Request) -> Plan {
        let is_tracked = request.ordering == QueueOrdering::Tracked && self.limits.hazard_tracking;
        // Apple does not say that hazard tracking covers sparse buffers.
        let may_stitch = request.is_range
            && self.stitches[request.memory as usize]
            && !is_tracked
            && request.bytes <= self.arena_bytes;
        let (kind, length, size_class) = if request.bytes <= SMALL_REQUEST {
            let (class, length) = small_class(request.bytes);
            let class = class + u8::from(request.is_range) * FIRST_RANGE_CLASS;
            (PoolKind::Small, length, Some(class))
        } else if request.is_range {
            // Size classes serve to reuse objects, which ranges do not have.
            let kind = if may_stitch {
                PoolKind::Stitched
            } else {
                PoolKind::Large
            };
            (kind, align(request.bytes, RANGE_ALIGNMENT), None)
        } else {
            (PoolKind::Large, round_to_bin(request.bytes), None)
        };
        let is_ordered = is_tracked || request.ordering == QueueOrdering::Serial;
        Plan {
            requested: request.bytes,
            length,
            pool: PoolId {
                kind,
                memory: request.memory,
            },
            size_class,
            own_queue: request.queue.filter(|_| is_ordered),
            is_for_queue: request.queue.is_some(),
            is_range: request.is_range,
            may_stitch,
        }
    }

    /// Plans a request of 1 to `max_buffer` bytes.
    pub(super) fn plan(&self, request: Request) -> Plan {
        let is_scalar = request.memory == MemoryKind::Scalar;
        let bytes = match self.rounds_to_power_of_two(request.bytes) && !is_scalar {
            true => request.bytes.next_power_of_two(),
            false => request.bytes,
        };
        let mut plan = self.plan_fast(Request { bytes, ..request });
        if (self.limits.max_split_bytes).is_some_and(|split| request.bytes >= split) {
            plan.pool = plan.pool.with_kind(PoolKind::Dedicated);
            plan.length = plan.length.min(round_up(bytes, OWN_HEAP_UNIT));
        }
        plan.requested = request.bytes;
        plan.length = plan.length.min(self.max_buffer);
        plan
    }

    fn rounds_to_power_of_two(&self, bytes: u64) -> bool {
        bytes > 1024 && bytes < self.limits.max_pow2_roundup_bytes.unwrap_or(0)
    }

    /// The heap that a divisor prescribes for a request, if one is set for its tier.
    fn fixed_heap_size(&self, plan: &Plan, need: u64) -> Option<u64> {
        // Rounding to a class must not carry a request over a boundary, but a power of two does.
        let size = match self.rounds_to_power_of_two(plan.requested) {
            true => plan.length,
            false => round_up(plan.requested, SMALL_UNIT),
        };
        if size <= SMALL_TIER {
            self.limits.small_heap_bytes
        } else if size < LARGE_TIER {
            self.limits.large_heap_bytes
        } else {
            let heap = self.limits.xlarge_heap_bytes?;
            Some(match size < heap / 2 {
                true => heap,
                false => round_up(size, OWN_HEAP_UNIT).max(need),
            })
        }
    }

    /// The heap to make for a buffer of `need` bytes when no watermark limits it.
    pub(super) fn heap_size(&self, plan: &Plan, need: u64, growth: PoolGrowth) -> u64 {
        if let Some(size) = self.fixed_heap_size(plan, need) {
            return size;
        }
        if plan.pool.is_small() {
            let first = match plan.pool.memory {
                MemoryKind::Scalar => SCALAR_HEAP,
                _ => FIRST_SMALL_HEAP,
            };
            return first
                .max(growth.pool_bytes / 2)
                .min(MAX_SMALL_STEP.max(growth.pool_bytes / 16));
        }
        // The unused end of the last heap is waste at the peak. While weights are being loaded the
        // activations are still to come and will fill it, so steps can be longer.
        let unit = self.limits.growth_heap_bytes;
        let (min_units, buffers, max_units) =
            if growth.is_loading && plan.pool.memory != MemoryKind::Scalar {
                (3, 8, 6)
            } else {
                (1, 3, 4)
            };
        let step = (need.saturating_mul(buffers))
            .clamp(
                unit.saturating_mul(min_units),
                unit.saturating_mul(max_units),
            )
            .max(growth.pool_bytes / 16);
        // The next requests tend to be of the same size, which then leave no remainder.
        (step / need * need).max(need)
    }

    /// The heap to make above the low watermark. Small buffers still share theirs.
    pub(super) fn min_heap_size(plan: &Plan, need: u64) -> u64 {
        match plan.pool.is_small() {
            true => need.max(SCALAR_HEAP),
            false => need,
        }
    }

    /// The largest block of `pool` that a request may occupy, if it must take the block whole.
    pub(super) fn largest_whole_heap(pool: PoolId, plan: &Plan, memory_is_short: bool) -> u64 {
        if pool.kind == PoolKind::Dedicated {
            // A power-of-two rounding counts as part of the request.
            let rounded_by_user = plan.length - plan.requested >= OWN_HEAP_UNIT;
            let size = match rounded_by_user {
                true => plan.length,
                false => plan.requested,
            };
            size.saturating_add(DEDICATED_SLACK - 1)
        } else if memory_is_short {
            u64::MAX
        } else {
            plan.length.saturating_add(plan.length / 4)
        }
    }
}

/// What the size of a new heap depends on, besides the request.
#[derive(Clone, Copy)]
pub(super) struct PoolGrowth {
    /// The heaps that the pool holds.
    pub(super) pool_bytes: u64,
    /// Whether four fifths of all that was ever allocated is still live.
    pub(super) is_loading: bool,
}

/// The class and length of a small size: whole units, four classes to each power of two.
#[inline]
fn small_class(size: u64) -> (u8, u64) {
    let last_unit = (size - 1) / SMALL_UNIT;
    let shift = (last_unit | 4).ilog2() - 2;
    let steps = last_unit >> shift;
    let class = u64::from(shift) * 4 + steps;
    (class as u8, ((steps + 1) << shift) * SMALL_UNIT)
}

/// Rounds up to a multiple of `unit`, stopping at the largest size.
pub(super) fn round_up(size: u64, unit: u64) -> u64 {
    let rounded = size.checked_next_multiple_of(unit.max(1));
    rounded.unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_small_class_has_one_length_that_wastes_little() {
        let mut lengths = [None; SIZE_CLASSES];
        for size in 1..=SMALL_REQUEST {
            let (class, length) = small_class(size);
            assert!(length >= size && length - size < SMALL_UNIT.max(size / 4 + 1));
            assert_eq!(*lengths[usize::from(class)].get_or_insert(length), length);
        }
    }
}

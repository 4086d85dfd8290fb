//! The out-of-memory path: call the pressure callback, wait for the GPU without the lock, retry.

use std::time::{Duration, Instant};

use super::HeapAllocator;
use super::buffer::Buffer;
use super::debug_log::LogCategory;
use super::error::{AllocError, OutOfMemory, OutOfMemoryCause};
use super::fences::merge_fence;
use super::object::Object;
use super::policy::{Plan, Policy};
use super::pressure::{CallbackProgress, Usage};
use super::request::Request;
use super::state::State;
use crate::allocators::device::Fence;
use crate::allocators::range::Block;

/// How long one wait lasts, before the request checks other queues and other threads' frees.
const WAIT_INTERVAL: Duration = Duration::from_millis(5);

/// How long a released heap may stay in the device's total and still be waited for. On Metal, a
/// command buffer keeps its heaps until it completes, which is a little after its fence.
const MAX_RELEASE_LAG: Duration = Duration::from_secs(1);
const RELEASE_POLL_INTERVAL: Duration = Duration::from_micros(500);

/// A failed attempt, and the fences that blocked it.
struct FailedAttempt {
    cause: OutOfMemoryCause,
    timeout: Duration,
    /// Whether released memory is about to leave the device's total.
    is_release_lagging: bool,
    usage: Usage,
    /// The first and the last of each queue.
    first: Vec<Fence>,
    last: Vec<Fence>,
}

impl HeapAllocator {
    pub(super) fn allocate_or_wait(&self, request: Request) -> Result<Buffer, AllocError> {
        let mut reported: Option<Vec<Fence>> = None;
        let mut waiting_since = None;
        let mut turn = 0;
        let mut progress = CallbackProgress::new();
        loop {
            // The handle exists before the messages are logged, so a panicking logger frees it.
            let attempt = |state: &mut State| state.attempt(request).map(Buffer::new);
            let failure = match self.state_slot.with(attempt) {
                Ok(buffer) => return Ok(buffer),
                Err(failure) => failure,
            };
            let waited = waiting_since.map_or(Duration::ZERO, |since: Instant| since.elapsed());
            let time_left = failure.timeout.saturating_sub(waited);
            let has_new_fences = (reported.as_ref()).is_none_or(|reported| {
                !time_left.is_zero() && !failure.first.iter().all(|f| is_covered(f, reported))
            });
            // While waiting can serve the request, the callback is not asked to free more.
            let is_stuck = failure.first.is_empty() || time_left.is_zero();
            if has_new_fences || is_stuck && progress.last_call_helped(failure.usage) {
                progress.record(failure.usage);
                self.pressure_callback.call(request.bytes, &failure.last);
                // A callback that keeps submitting work must not outlast the timeout.
                if reported.replace(failure.last).is_some() && has_new_fences {
                    waiting_since.get_or_insert_with(Instant::now);
                }
            } else if failure.first.is_empty() {
                if !failure.is_release_lagging || time_left.is_zero() {
                    return Err(self.out_of_memory(request, failure.cause));
                }
                waiting_since.get_or_insert_with(Instant::now);
                std::thread::sleep(time_left.min(RELEASE_POLL_INTERVAL));
            } else if time_left.is_zero() {
                let cause = OutOfMemoryCause::FenceTimeout(failure.timeout);
                return Err(self.out_of_memory(request, cause));
            } else {
                if turn == 0 {
                    self.state_slot
                        .with(|state| state.counters.fence_waits += 1);
                }
                waiting_since.get_or_insert_with(Instant::now);
                failure.first[turn % failure.first.len()].wait(time_left.min(WAIT_INTERVAL));
                turn += 1;
            }
        }
    }

    fn out_of_memory(&self, request: Request, cause: OutOfMemoryCause) -> AllocError {
        self.state_slot.with(|state| {
            state.counters.out_of_memory_errors += 1;
            let figures = OutOfMemory {
                cause,
                requested_bytes: request.bytes,
                allocated_bytes: state.counters.allocated,
                reserved_bytes: state.counters.reserved,
                other_bytes: state.other_bytes(),
                limit_bytes: state.policy.limits.high_watermark_limit_bytes,
            };
            (state.log).push(LogCategory::Profile, None, || figures.to_string());
            AllocError::OutOfMemory(Box::new(figures))
        })
    }
}

fn is_covered(fence: &Fence, reported: &[Fence]) -> bool {
    (reported.iter()).any(|f| f.queue().id() == fence.queue().id() && f.value() >= fence.value())
}

impl State {
    fn attempt(&mut self, request: Request) -> Result<Box<Object>, FailedAttempt> {
        let plan = self.policy.plan(request);
        let cause = match self.allocate(&plan) {
            Ok(object) => return Ok(object),
            Err(cause) => cause,
        };
        let (mut first, mut last) = (Vec::<Fence>::new(), Vec::new());
        for block in self.blocks_to_wait_for(&plan, &cause) {
            let fences = &self.heaps[block.region as usize].fences;
            for [earliest, latest] in fences.fences_on(block.offset..block.end()) {
                merge_fence(&mut last, &latest);
                let queue = earliest.queue().id();
                match first.iter_mut().find(|known| known.queue().id() == queue) {
                    Some(known) if known.value() <= earliest.value() => {}
                    Some(known) => *known = earliest,
                    None => first.push(earliest),
                }
            }
        }
        // A fence that was signalled during the attempt is in neither list, so look once more.
        match first.is_empty() {
            true => self.allocate(&plan),
            false => Err(cause),
        }
        .map_err(|cause| FailedAttempt {
            cause,
            timeout: self.policy.limits.fence_timeout,
            is_release_lagging: (self.release_lagging_since)
                .is_some_and(|since| since.elapsed() < MAX_RELEASE_LAG),
            usage: self.usage(),
            first,
            last,
        })
    }

    /// The free blocks that the request would fit, and the empty heaps if releasing them would help.
    fn blocks_to_wait_for(&self, plan: &Plan, cause: &OutOfMemoryCause) -> Vec<&Block> {
        let plan = plan.exact();
        let largest = Policy::largest_whole_heap(&plan, true);
        let mut blocks = Vec::new();
        for &pool in plan.pool.with_fallbacks() {
            let ranges = &self.pools[pool as usize].ranges;
            let fitting = ranges.free_blocks(self.layout(pool, plan.length).size);
            blocks.extend(fitting.map(|(_, b)| b).filter(|b| b.size <= largest));
        }
        let empty = || self.empty_heaps();
        let need = self.heap_bytes_for(self.layout(plan.pool, plan.length).size);
        let refused = matches!(cause, OutOfMemoryCause::DeviceRefused(_));
        if refused || self.room_under_cap(empty().map(|block| block.size).sum()) >= need {
            blocks.extend(empty());
        }
        blocks
    }
}

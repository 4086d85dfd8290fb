//! Running out of memory: tell the runtime, wait for the GPU without the lock, and try again.

use std::time::{Duration, Instant};

use super::HeapAllocator;
use super::buffer::Buffer;
use super::error::{AllocError, OutOfMemory, OutOfMemoryCause};
use super::journal::Topic;
use super::object::Object;
use super::pending::keep_last;
use super::policy::{Plan, Policy};
use super::pressure::{Progress, Usage};
use super::request::Request;
use super::state::State;
use crate::allocators::device::Fence;
use crate::allocators::range::Block;

/// How long one wait lasts, before another queue or another thread's free gets its chance.
const WAIT_SLICE: Duration = Duration::from_millis(5);

/// How long a released heap may stay in the device's total and still be waited for. On Metal, a
/// command buffer keeps its heaps until it completes, which is a little after its fence.
const LINGER_LIMIT: Duration = Duration::from_secs(1);
const LINGER_SLICE: Duration = Duration::from_micros(500);

/// A failed attempt, and the fences that stood in its way.
struct Shortage {
    cause: OutOfMemoryCause,
    timeout: Duration,
    /// Whether released memory is about to leave the device's total.
    lingering: bool,
    usage: Usage,
    /// The first and the last of each queue.
    first: Vec<Fence>,
    last: Vec<Fence>,
}

impl HeapAllocator {
    pub(super) fn allocate_or_wait(&self, request: Request) -> Result<Buffer, AllocError> {
        let mut announced: Option<Vec<Fence>> = None;
        let mut waiting_since = None;
        let mut turn = 0;
        let mut progress = Progress::new();
        loop {
            // The handle exists before the journal is logged, so a panicking logger frees it.
            let attempt = |state: &mut State| state.attempt(request).map(Buffer::new);
            let shortage = match self.home.with(attempt) {
                Ok(buffer) => return Ok(buffer),
                Err(shortage) => shortage,
            };
            let waited = waiting_since.map_or(Duration::ZERO, |since: Instant| since.elapsed());
            let time_left = shortage.timeout.saturating_sub(waited);
            let is_news = (announced.as_ref()).is_none_or(|told| {
                !time_left.is_zero() && !shortage.first.iter().all(|f| is_covered(f, told))
            });
            // While waiting can serve the request, the callback is not asked to free more.
            let is_stuck = shortage.first.is_empty() || time_left.is_zero();
            if is_news || is_stuck && progress.last_call_helped(shortage.usage) {
                progress.note(shortage.usage);
                self.pressure_callback.call(request.bytes, &shortage.last);
                // A callback that keeps submitting work must not outlast the timeout.
                if announced.replace(shortage.last).is_some() && is_news {
                    waiting_since.get_or_insert_with(Instant::now);
                }
            } else if shortage.first.is_empty() {
                if !shortage.lingering || time_left.is_zero() {
                    return Err(self.out_of_memory(request, shortage.cause));
                }
                waiting_since.get_or_insert_with(Instant::now);
                std::thread::sleep(time_left.min(LINGER_SLICE));
            } else if time_left.is_zero() {
                let cause = OutOfMemoryCause::FenceTimeout(shortage.timeout);
                return Err(self.out_of_memory(request, cause));
            } else {
                if turn == 0 {
                    self.home.with(|state| state.counters.fence_waits += 1);
                }
                waiting_since.get_or_insert_with(Instant::now);
                shortage.first[turn % shortage.first.len()].wait(time_left.min(WAIT_SLICE));
                turn += 1;
            }
        }
    }

    fn out_of_memory(&self, request: Request, cause: OutOfMemoryCause) -> AllocError {
        self.home.with(|state| {
            state.counters.out_of_memory_errors += 1;
            let figures = OutOfMemory {
                cause,
                requested_bytes: request.bytes,
                allocated_bytes: state.counters.allocated,
                reserved_bytes: state.counters.reserved,
                other_bytes: state.other_bytes(),
                limit_bytes: state.policy.limits.high_watermark_limit_bytes,
            };
            (state.journal).note(Topic::Profile, None, || figures.to_string());
            AllocError::OutOfMemory(Box::new(figures))
        })
    }
}

fn is_covered(fence: &Fence, told: &[Fence]) -> bool {
    (told.iter()).any(|t| t.queue().id() == fence.queue().id() && t.value() >= fence.value())
}

impl State {
    fn attempt(&mut self, request: Request) -> Result<Box<Object>, Shortage> {
        let plan = self.policy.plan(request);
        let cause = match self.allocate(&plan) {
            Ok(object) => return Ok(object),
            Err(cause) => cause,
        };
        let (mut first, mut last) = (Vec::<Fence>::new(), Vec::new());
        for block in self.blocks_worth_waiting_for(&plan, &cause) {
            let pending = &self.heaps[block.region as usize].pending;
            for [earliest, latest] in pending.fences_on(block.offset..block.end()) {
                keep_last(&mut last, &latest);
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
        .map_err(|cause| Shortage {
            cause,
            timeout: self.policy.limits.fence_timeout,
            lingering: (self.lingering_since).is_some_and(|since| since.elapsed() < LINGER_LIMIT),
            usage: self.usage(),
            first,
            last,
        })
    }

    /// The free blocks that the request would fit, and the empty heaps if releasing them would help.
    fn blocks_worth_waiting_for(&self, plan: &Plan, cause: &OutOfMemoryCause) -> Vec<&Block> {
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

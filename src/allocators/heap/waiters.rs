//! The requests that are waiting for memory, and how later requests make way for them.
//!
//! A queue may keep reusing its own busy bytes, so the fences that another request waits for could
//! be renewed for ever. Later requests therefore pause, to let the GPU catch up. They cannot pause
//! for good, since one of them may have to finish before the awaited work is committed. So pauses
//! and free runs alternate, each twice as long as the last, until one is long enough.

use std::time::{Duration, Instant};

use super::pool::PoolId;
use crate::allocators::device::Fence;

/// The length of the first pause, in milliseconds. It is an even power of two.
const FIRST_PAUSE_MS: u128 = 16;

/// A waiter that has not tried again for this long is ignored. A forked child has no such thread.
const MAX_SILENCE: Duration = Duration::from_secs(1);

/// A request's place in the order of arrival.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(u64);

/// What a request is waiting for.
#[derive(Default)]
pub(super) struct Claim {
    /// One bit for each pool.
    pools: u32,
    pub(super) fences: Vec<Fence>,
}

impl Claim {
    pub(super) fn new(pools: impl IntoIterator<Item = PoolId>, fences: Vec<Fence>) -> Self {
        let pools = (pools.into_iter()).fold(0, |bits, pool| bits | 1 << pool.index());
        Self { pools, fences }
    }

    pub(super) fn includes(&self, pool: PoolId) -> bool {
        self.pools >> pool.index() & 1 == 1
    }
}

struct Waiter {
    ticket: Ticket,
    thread: usize,
    since: Instant,
    last_attempt: Instant,
    claim: Claim,
}

#[derive(Default)]
pub(super) struct Waiters {
    waiters: Vec<Waiter>,
    tickets: u64,
}

impl Waiters {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    pub(super) fn new_ticket(&mut self) -> Ticket {
        self.tickets += 1;
        Ticket(self.tickets)
    }

    /// Records what the request with this ticket is waiting for now.
    pub(super) fn set(&mut self, ticket: Ticket, claim: Claim) {
        let now = Instant::now();
        let earlier = self.remove(ticket);
        self.waiters.push(Waiter {
            ticket,
            thread: thread_id(),
            since: earlier.unwrap_or(now),
            last_attempt: now,
            claim,
        });
    }

    /// Removes a waiter, and says since when it waited.
    pub(super) fn remove(&mut self, ticket: Ticket) -> Option<Instant> {
        let index = self.waiters.iter().position(|it| it.ticket == ticket)?;
        Some(self.waiters.swap_remove(index).since)
    }

    /// The claim of the oldest waiter, if the request with this ticket should pause for it now.
    pub(super) fn pause_for(&mut self, ticket: Option<Ticket>) -> Option<&Claim> {
        (self.waiters).retain(|waiter| waiter.last_attempt.elapsed() < MAX_SILENCE);
        let is_earlier = |waiter: &&Waiter| ticket.is_none_or(|ticket| waiter.ticket < ticket);
        let earlier = self.waiters.iter().filter(is_earlier);
        let oldest = (earlier.filter(|it| it.claim.pools != 0)).min_by_key(|it| it.ticket)?;
        // A waiter on this thread is inside the pressure callback that made this request.
        (oldest.thread != thread_id() && is_pause(oldest.since.elapsed())).then_some(&oldest.claim)
    }
}

/// Whether later requests pause for one that has waited this long.
fn is_pause(waited: Duration) -> bool {
    waited.as_millis().max(FIRST_PAUSE_MS - 1).ilog2() % 2 == 1
}

/// An id that is unique among live threads. Unlike `thread::current`, it works while a thread ends.
#[inline]
pub(super) fn thread_id() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_and_free_runs_alternate_and_double() {
        let is_pause = |ms| is_pause(Duration::from_millis(ms));
        assert!([0, 15, 32, 63, 128, 255].into_iter().all(is_pause));
        assert!(![16, 31, 64, 127, 256, 511].into_iter().any(is_pause));
    }
}

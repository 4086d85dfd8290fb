//! A GPU queue that does no work and can lag.

use std::collections::BTreeSet;
use std::sync::{Arc, Condvar};
use std::time::Duration;

use super::{Fence, Queue, QueueOrdering, Timeline};
use crate::sync::{Mutex, MutexGuard, lock};

/// A queue for tests and replays, usable with any device.
///
/// Submitted work stays pending until it is completed, until later submissions push it past the
/// lag, or until somebody waits for it. A stalled queue ignores the last two.
#[derive(Clone, Debug)]
pub struct SimulatedQueue {
    queue: Queue,
    gpu: Arc<Gpu>,
    lag: u64,
}

#[derive(Debug, Default)]
struct Gpu {
    work: Mutex<Work>,
    progressed: Condvar,
}

#[derive(Debug, Default)]
struct Work {
    submitted: u64,
    completed: u64,
    failed: BTreeSet<u64>,
    stalled: bool,
    waits: u64,
    waiters: usize,
}

impl SimulatedQueue {
    /// A queue that falls behind without limit.
    pub fn new() -> Self {
        Self::lagging(u64::MAX)
    }

    /// A queue that keeps at most `lag` submissions pending.
    pub fn lagging(lag: u64) -> Self {
        let gpu = Arc::<Gpu>::default();
        Self {
            queue: Queue::new(Arc::clone(&gpu)),
            gpu,
            lag,
        }
    }

    /// States what orders the queue's work. Call it before the queue is cloned or named in a request.
    #[must_use]
    pub fn with_ordering(mut self, ordering: QueueOrdering) -> Self {
        self.queue = self.queue.with_ordering(ordering);
        self
    }

    /// The queue to name in requests.
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// Submits one piece of work, and returns the fence that follows it.
    pub fn submit(&self) -> Fence {
        let mut work = self.gpu.work();
        work.submitted += 1;
        let value = work.submitted;
        if !work.stalled {
            self.gpu.complete(&mut work, value.saturating_sub(self.lag));
        }
        self.queue.fence(value)
    }

    /// Finishes the submitted work up to the fence with this value.
    pub fn complete(&self, value: u64) {
        self.gpu.complete(&mut self.gpu.work(), value);
    }

    /// As [`complete`](Self::complete), but the submission with this value fails.
    pub fn fail(&self, value: u64) {
        let mut work = self.gpu.work();
        work.failed.insert(value);
        self.gpu.complete(&mut work, value);
    }

    /// Finishes all submitted work.
    pub fn complete_all(&self) {
        self.complete(u64::MAX);
    }

    /// Stalls the queue, as if its work were never committed, or lets it run again.
    pub fn set_stalled(&self, stalled: bool) {
        self.gpu.work().stalled = stalled;
        self.gpu.progressed.notify_all();
    }

    /// How often somebody has waited for this queue.
    pub fn waits(&self) -> u64 {
        self.gpu.work().waits
    }
}

impl Default for SimulatedQueue {
    fn default() -> Self {
        Self::new()
    }
}

impl Gpu {
    fn work(&self) -> MutexGuard<'_, Work> {
        lock(&self.work)
    }

    fn complete(&self, work: &mut Work, value: u64) {
        work.completed = work.completed.max(value.min(work.submitted));
        if work.waiters > 0 {
            self.progressed.notify_all();
        }
    }
}

impl Timeline for Arc<Gpu> {
    fn signaled_value(&self) -> u64 {
        self.work().completed
    }

    fn has_failed(&self, value: u64) -> bool {
        self.work().failed.contains(&value)
    }

    fn wait(&self, value: u64, timeout: Duration) {
        let mut work = self.work();
        work.waits += 1;
        work.waiters += 1;
        let blocked =
            |work: &mut Work| work.completed < value && (work.stalled || work.submitted < value);
        let mut work = work.wait_while(&self.progressed, timeout, blocked);
        work.waiters -= 1;
        if !work.stalled {
            self.complete(&mut work, value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_finishes_once_it_is_past_the_lag() {
        let gpu = SimulatedQueue::lagging(2);
        let first = gpu.submit();
        let second = gpu.submit();
        assert!(!first.is_signaled());
        gpu.submit();
        assert!(first.is_signaled() && !second.is_signaled());
    }

    #[test]
    fn only_the_failed_submission_has_failed() {
        let gpu = SimulatedQueue::new();
        let fences = [(); 3].map(|()| gpu.submit());
        gpu.fail(2);
        assert_eq!(
            fences.each_ref().map(Fence::is_signaled),
            [true, true, false]
        );
        gpu.complete_all();
        assert_eq!(
            fences.each_ref().map(Fence::has_failed),
            [false, true, false]
        );
    }

    #[test]
    fn a_wait_catches_up_unless_the_queue_is_stalled() {
        let gpu = SimulatedQueue::new();
        let fence = gpu.submit();
        gpu.set_stalled(true);
        assert!(!fence.wait(Duration::from_millis(1)));
        gpu.set_stalled(false);
        assert!(fence.wait(Duration::MAX));
        assert_eq!(gpu.waits(), 2);
    }
}

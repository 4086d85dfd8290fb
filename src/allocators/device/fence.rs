//! Queues, and points in their work.

use std::fmt;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// A counter that a queue raises as it finishes work, such as an `MTLSharedEvent`.
pub trait Timeline: Send + Sync + 'static {
    /// The highest value signalled so far. It never falls, and this call never blocks.
    fn signaled_value(&self) -> u64;

    /// Blocks until `value` is signalled or `timeout` has passed.
    fn wait(&self, value: u64, timeout: Duration);
}

/// The identity of a [`Queue`] and its clones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QueueId(NonZeroU64);

/// One command queue, whose work runs in order, with the timeline that it signals.
///
/// Make one for each real queue and clone it: the allocator treats two separately created values
/// as different queues.
#[derive(Clone)]
pub struct Queue {
    id: QueueId,
    progress: Arc<Progress<dyn Timeline>>,
}

struct Progress<T: ?Sized> {
    /// The last value read, which answers most questions without a driver call.
    seen: AtomicU64,
    timeline: T,
}

impl Queue {
    /// A queue that reports its progress through `timeline`.
    pub fn new(timeline: impl Timeline) -> Self {
        static CREATED: AtomicU64 = AtomicU64::new(0);
        let earlier = CREATED.fetch_add(1, Ordering::Relaxed);
        Self {
            id: QueueId(NonZeroU64::MIN.saturating_add(earlier)),
            progress: Arc::new(Progress {
                seen: AtomicU64::new(0),
                timeline,
            }),
        }
    }

    /// The identity of this queue and its clones.
    #[inline]
    pub fn id(&self) -> QueueId {
        self.id
    }

    /// The point at which this queue's timeline reaches `value`.
    pub fn fence(&self, value: u64) -> Fence {
        Fence {
            queue: self.clone(),
            value,
        }
    }

    /// Whether the timeline has reached `value`.
    #[inline]
    pub(crate) fn has_reached(&self, value: u64) -> bool {
        value <= self.last_seen() || value <= self.signaled_value()
    }

    /// A value that the timeline has reached, found without a driver call.
    #[inline]
    pub(crate) fn last_seen(&self) -> u64 {
        self.progress.seen.load(Ordering::Acquire)
    }

    /// The highest value that the timeline has signalled.
    pub fn signaled_value(&self) -> u64 {
        let value = self.progress.timeline.signaled_value();
        // A racing reader may store an older value, which only costs another driver call.
        self.progress.seen.store(value, Ordering::Release);
        value
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Queue({})", self.id.0)
    }
}

/// A point in a queue's work: everything before it is done once it is signalled.
#[derive(Clone, Debug)]
pub struct Fence {
    queue: Queue,
    value: u64,
}

impl Fence {
    /// The queue that signals it.
    #[inline]
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// The timeline's value at this point.
    #[inline]
    pub fn value(&self) -> u64 {
        self.value
    }

    /// Whether the queue has passed this point.
    #[inline]
    pub fn is_signaled(&self) -> bool {
        self.queue.has_reached(self.value)
    }

    /// Blocks until the fence is signalled or `timeout` has passed, and says whether it is signalled.
    pub fn wait(&self, timeout: Duration) -> bool {
        self.is_signaled() || {
            self.queue.progress.timeline.wait(self.value, timeout);
            self.is_signaled()
        }
    }

    /// Moves the fence on to `value`, unless it is already later.
    #[inline]
    pub(crate) fn advance_to(&mut self, value: u64) {
        self.value = self.value.max(value);
    }
}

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

    /// Whether the work that ends at exactly `value` failed.
    ///
    /// Failed work still counts as signalled, so that its memory comes free. The answer must be
    /// final once `value` is signalled.
    fn has_failed(&self, value: u64) -> bool {
        let _ = value;
        false
    }
}

/// What keeps a queue's later work from overtaking its earlier work on the same bytes.
///
/// It decides whether a request may reuse bytes that its own queue is still working on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum QueueOrdering {
    /// Metal's hazard tracking does: the queue is an `MTLCommandQueue`, its encoders are serial,
    /// and it binds each buffer directly. Busy bytes are reused on tracked heaps, unless stitched.
    #[default]
    Tracked,
    /// The runtime does, with a barrier between all its dispatches, within a command buffer and
    /// from one to the next. Busy bytes are reused everywhere.
    Serial,
    /// Nothing does, as on a Metal 4 queue, in a concurrent encoder, or where only a residency set
    /// names the buffers. Busy bytes are never reused.
    Unordered,
}

/// The identity of a [`Queue`] and its clones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QueueId(NonZeroU64);

/// One command queue, with the timeline that it signals in order.
///
/// Make one for each real queue and clone it: the allocator treats two separately created values
/// as different queues.
#[derive(Clone)]
pub struct Queue {
    id: QueueId,
    ordering: QueueOrdering,
    progress: Arc<Progress<dyn Timeline>>,
}

struct Progress<T: ?Sized> {
    /// The last value read, which answers most questions without a driver call.
    seen: AtomicU64,
    timeline: T,
}

impl Queue {
    /// A queue that reports its progress through `timeline`. Its ordering is
    /// [`Tracked`](QueueOrdering::Tracked).
    pub fn new(timeline: impl Timeline) -> Self {
        static CREATED: AtomicU64 = AtomicU64::new(0);
        let earlier = CREATED.fetch_add(1, Ordering::Relaxed);
        Self {
            id: QueueId(NonZeroU64::MIN.saturating_add(earlier)),
            ordering: QueueOrdering::default(),
            progress: Arc::new(Progress {
                seen: AtomicU64::new(0),
                timeline,
            }),
        }
    }

    /// States what orders the queue's work. Call it before the queue is cloned or named in a request.
    #[must_use]
    pub fn with_ordering(self, ordering: QueueOrdering) -> Self {
        Self { ordering, ..self }
    }

    /// What orders the queue's work.
    #[inline]
    pub fn ordering(&self) -> QueueOrdering {
        self.ordering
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

    /// Whether the work that ends at this fence failed. Such a fence is signalled all the same.
    pub fn has_failed(&self) -> bool {
        self.is_signaled() && self.queue.progress.timeline.has_failed(self.value)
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

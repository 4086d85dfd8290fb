//! Fences on an `MTLSharedEvent`.

use std::fmt;
use std::sync::Arc;

use objc2::rc::Retained;
use objc2::runtime::ProtocolObject;
use objc2_metal::{MTLCommandBuffer, MTLSharedEvent};

use super::MetalDevice;
use super::autorelease::with_pool;
use super::event::Event;
use super::residency::Residency;
use crate::allocators::device::{DeviceError, Fence, Queue, QueueOrdering, Timeline};

/// The fences of one command queue, as values of a shared event.
///
/// While a command buffer is encoded, record [`next_fence`](Self::next_fence) on each buffer that
/// it uses. Then call [`signal`](Self::signal) and commit it, before the next one is begun.
///
/// An allocation may run the pressure callback, which commits. So take the fence after the last
/// allocation for a piece of work, and hold no lock on the timeline across one.
///
/// Fences outlive the timeline, and dropping it signals none. One that was recorded on a buffer but
/// never committed guards that range forever, until the [`event`](Self::event) is set to its value.
pub struct MetalTimeline {
    event: Event,
    queue: Queue,
    last_encoded: u64,
    residency: Option<Arc<Residency>>,
}

impl MetalTimeline {
    /// A timeline on a new shared event.
    pub fn new(device: &MetalDevice) -> Result<Self, DeviceError> {
        let event = Event::new(device.raw())?;
        Ok(Self::on(event, device.residency.clone()))
    }

    /// A timeline on a runtime's own event, which one queue signals with values that only rise.
    ///
    /// A runtime that encodes those signals itself gets its fences from [`Queue::fence`], and
    /// calls neither `next_fence` nor `signal`. It reports failures with [`fail`](Self::fail), and
    /// adds the device's [`residency_sets`](MetalDevice::residency_sets) to its queue.
    pub fn from_event(event: Retained<ProtocolObject<dyn MTLSharedEvent>>) -> Self {
        Self::on(Event::from_raw(event), None)
    }

    fn on(event: Event, residency: Option<Arc<Residency>>) -> Self {
        Self {
            last_encoded: event.signaled_value(),
            queue: Queue::new(event.clone()),
            event,
            residency,
        }
    }

    /// States what orders the queue's work. Call it before the queue is cloned or named in a request.
    ///
    /// The default, [`Tracked`](QueueOrdering::Tracked), is wrong for a Metal 4 queue, a concurrent
    /// encoder, and buffers that only a residency set names. Those can corrupt data without a sign.
    #[must_use]
    pub fn with_ordering(mut self, ordering: QueueOrdering) -> Self {
        self.queue = self.queue.with_ordering(ordering);
        self
    }

    /// The queue to name in requests.
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// The shared event, for another queue to wait on.
    pub fn event(&self) -> &ProtocolObject<dyn MTLSharedEvent> {
        self.event.raw()
    }

    /// The fence that the next [`signal`](Self::signal) encodes.
    pub fn next_fence(&self) -> Fence {
        self.queue.fence(self.last_encoded + 1)
    }

    /// Encodes the next fence after the work in `commands`, which must have no open encoder.
    ///
    /// Commit command buffers in the order of these calls: a fence stands for all earlier ones. If
    /// `commands` fails, the fence is signalled all the same, and [has failed](Fence::has_failed).
    /// On a timeline from [`new`](Self::new), `commands` also gets the device's residency sets.
    pub fn signal(&mut self, commands: &ProtocolObject<dyn MTLCommandBuffer>) -> Fence {
        let fence = self.next_fence();
        if let Some(residency) = &self.residency {
            with_pool(|| residency.for_each_set(|set| commands.useResidencySet(set)));
        }
        self.event.encode_signal(commands, fence.value());
        self.last_encoded = fence.value();
        fence
    }

    /// Says that the work which was to signal `value` has failed, and raises the event in its place.
    ///
    /// A runtime that encodes its own signals calls this from its completion handler, once the
    /// queue's earlier work has finished. [`signal`](Self::signal) does so by itself.
    ///
    /// Later work may raise the event past `value` first, and until this call the failure then looks
    /// like a success. So such a runtime waits for its handlers before it reads a result.
    pub fn fail(&self, value: u64) {
        self.event.fail(value);
    }
}

impl fmt::Debug for MetalTimeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MetalTimeline")
            .field("queue", &self.queue)
            .field("last_encoded", &self.last_encoded)
            .field("signaled", &self.event.signaled_value())
            .finish()
    }
}

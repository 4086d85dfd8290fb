//! Fences on an `MTLSharedEvent`.

use std::fmt;
use std::time::{Duration, Instant};

use objc2::rc::Retained;
use objc2::runtime::{NSObjectProtocol, ProtocolObject};
use objc2::sel;
use objc2_metal::{MTLCommandBuffer, MTLDevice, MTLSharedEvent};

use super::MetalDevice;
use super::autorelease::{Pooled, with_pool};
use crate::allocators::device::{DeviceError, Fence, Queue, Timeline};

/// The longest wait that Metal is asked for at once, so that its clock arithmetic cannot overflow.
const MAX_WAIT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_micros(200);

/// The fences of one `MTLCommandQueue`, as values of a shared event.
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
}

impl MetalTimeline {
    /// A timeline on a new shared event.
    pub fn new(device: &MetalDevice) -> Result<Self, DeviceError> {
        let event = with_pool(|| device.raw().newSharedEvent());
        let event = event.ok_or_else(|| DeviceError::new("Metal refused a shared event"))?;
        Ok(Self::from_event(event))
    }

    /// A timeline on a runtime's own event, which one queue signals with values that only rise.
    ///
    /// A runtime that encodes those signals itself gets its fences from [`Queue::fence`], and
    /// calls neither `next_fence` nor `signal`.
    pub fn from_event(event: Retained<ProtocolObject<dyn MTLSharedEvent>>) -> Self {
        let event = Event(Pooled::new(event));
        Self {
            last_encoded: event.signaled_value(),
            queue: Queue::new(event.clone()),
            event,
        }
    }

    /// The queue to name in requests.
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// The shared event, for another queue to wait on.
    pub fn event(&self) -> &ProtocolObject<dyn MTLSharedEvent> {
        &self.event.0
    }

    /// The fence that the next [`signal`](Self::signal) encodes.
    pub fn next_fence(&self) -> Fence {
        self.queue.fence(self.last_encoded + 1)
    }

    /// Encodes the next fence after the work in `commands`, which must have no open encoder.
    ///
    /// Commit command buffers in the order of these calls: a fence stands for all earlier ones.
    pub fn signal(&mut self, commands: &ProtocolObject<dyn MTLCommandBuffer>) -> Fence {
        let fence = self.next_fence();
        let event = ProtocolObject::from_ref(self.event());
        with_pool(|| commands.encodeSignalEvent_value(event, fence.value()));
        self.last_encoded = fence.value();
        fence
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

#[derive(Clone)]
struct Event(Pooled<Retained<ProtocolObject<dyn MTLSharedEvent>>>);

impl Timeline for Event {
    fn signaled_value(&self) -> u64 {
        self.0.signaledValue()
    }

    fn wait(&self, value: u64, timeout: Duration) {
        // The blocking call came with macOS 12.
        let can_block = (self.0).respondsToSelector(sel!(waitUntilSignaledValue:timeoutMS:));
        let start = Instant::now();
        while self.signaled_value() < value {
            let left = timeout.saturating_sub(start.elapsed());
            if left.is_zero() {
                return;
            }
            // Metal counts in milliseconds, so a shorter wait polls.
            let milliseconds = left.min(MAX_WAIT).as_millis() as u64;
            if can_block && milliseconds > 0 {
                with_pool(|| self.0.waitUntilSignaledValue_timeoutMS(value, milliseconds));
            } else {
                std::thread::sleep(left.min(POLL_INTERVAL));
            }
        }
    }
}

//! An `MTLSharedEvent` as a timeline, with the failures that Metal does not record on it.
//!
//! A command buffer that fails signals nothing. Without help its memory would never come free, or a
//! later signal would pass its fence off as done.

use std::collections::{BTreeMap, BTreeSet};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};

use block2::RcBlock;
use objc2::rc::{Retained, Weak};
use objc2::runtime::{NSObjectProtocol, ProtocolObject};
use objc2::sel;
use objc2_metal::{MTLCommandBuffer, MTLCommandBufferStatus, MTLDevice, MTLSharedEvent};

use super::autorelease::{Pooled, with_pool};
use crate::allocators::device::{DeviceError, Timeline};
use crate::sync::{Mutex, lock};

type CommandBuffer = ProtocolObject<dyn MTLCommandBuffer>;

/// The longest wait that Metal is asked for at once, so that its clock arithmetic cannot overflow.
const MAX_WAIT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_micros(200);
/// How long the driver gets to report on a command buffer that the GPU is already past.
const REPORT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Event(Arc<Shared>);

struct Shared {
    raw: Pooled<Retained<ProtocolObject<dyn MTLSharedEvent>>>,
    outcomes: Mutex<Outcomes>,
}

#[derive(Default)]
struct Outcomes {
    /// The command buffer of each value whose completion handler has yet to run.
    unreported: BTreeMap<u64, Arc<Submission>>,
    failed: BTreeSet<u64>,
}

/// The reference is weak, so that an abandoned command buffer does not keep its memory alive.
struct Submission {
    commands: Weak<CommandBuffer>,
    address: usize,
}

// SAFETY: any thread may load a weak reference, and read a command buffer's status.
unsafe impl Send for Submission {}
// SAFETY: as above.
unsafe impl Sync for Submission {}

impl Submission {
    /// This may release the command buffer, and so its handler. Call it without the lock.
    fn status(&self) -> Option<MTLCommandBufferStatus> {
        with_pool(|| self.commands.load().map(|commands| commands.status()))
    }

    fn is_running(&self) -> bool {
        use MTLCommandBufferStatus as Status;
        matches!(self.status(), Some(Status::Committed | Status::Scheduled))
    }
}

/// The state of a completion handler. Metal drops it unused if the command buffer is abandoned.
struct Handler {
    event: Event,
    value: u64,
}

impl Handler {
    fn completed(&self, status: MTLCommandBufferStatus) {
        let mut outcomes = lock(&self.event.0.outcomes);
        if status == MTLCommandBufferStatus::Error {
            outcomes.failed.insert(self.value);
        }
        outcomes.unreported.remove(&self.value);
        drop(outcomes);
        self.event.raise_past_failures();
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        lock(&self.event.0.outcomes).unreported.remove(&self.value);
    }
}

impl Event {
    pub(super) fn new(device: &ProtocolObject<dyn MTLDevice>) -> Result<Self, DeviceError> {
        let raw = with_pool(|| device.newSharedEvent());
        raw.map(Self::from_raw)
            .ok_or_else(|| DeviceError::new("Metal refused a shared event"))
    }

    pub(super) fn from_raw(raw: Retained<ProtocolObject<dyn MTLSharedEvent>>) -> Self {
        Self(Arc::new(Shared {
            raw: Pooled::new(raw),
            outcomes: Mutex::new(Outcomes::default()),
        }))
    }

    pub(super) fn raw(&self) -> &ProtocolObject<dyn MTLSharedEvent> {
        &self.0.raw
    }

    /// Encodes a signal of `value`, and a completion handler that makes up for it on a failure.
    pub(super) fn encode_signal(&self, commands: &CommandBuffer, value: u64) {
        let submission = Arc::new(Submission {
            commands: Weak::new(commands),
            address: std::ptr::from_ref(commands).addr(),
        });
        lock(&self.0.outcomes).unreported.insert(value, submission);
        let event = self.clone();
        let handler = Handler { event, value };
        let block = RcBlock::new(move |commands: NonNull<CommandBuffer>| {
            // SAFETY: Metal passes the live command buffer that has completed.
            with_pool(|| handler.completed(unsafe { commands.as_ref() }.status()));
        });
        with_pool(|| {
            commands.encodeSignalEvent_value(ProtocolObject::from_ref(self.raw()), value);
            // SAFETY: the block is valid, Metal copies it, and any thread may call or drop it.
            unsafe { commands.addCompletedHandler(RcBlock::as_ptr(&block)) };
        });
    }

    pub(super) fn fail(&self, value: u64) {
        lock(&self.0.outcomes).failed.insert(value);
        with_pool(|| self.raise_past_failures());
    }

    /// Raises the event to the last failed value that has no running work before it. A fence stands
    /// for all earlier ones, so any later failure is left to the handler of that work.
    fn raise_past_failures(&self) {
        let signaled = self.signaled_value();
        let outcomes = lock(&self.0.outcomes);
        let Some(&last) = outcomes.failed.last().filter(|&&last| last > signaled) else {
            return;
        };
        let earlier = outcomes.unreported.range(..last);
        let earlier: Vec<_> = earlier
            .map(|(&value, work)| (value, Arc::clone(work)))
            .collect();
        drop(outcomes);
        let running = earlier.iter().find(|(_, work)| work.is_running());
        let limit = running.map_or(last, |&(value, _)| value - 1);
        // The lock keeps two handlers from setting their values in the wrong order.
        let outcomes = lock(&self.0.outcomes);
        if let Some(&value) = outcomes.failed.range(..=limit).next_back()
            && value > self.signaled_value()
        {
            self.raw().setSignaledValue(value);
        }
    }

    /// The command buffer of `value`, if a later one has signalled before it was reported on.
    /// Only then can the event be past a value that was never signalled.
    fn overtaken(&self, value: u64) -> Option<Arc<Submission>> {
        let outcomes = lock(&self.0.outcomes);
        let work = outcomes.unreported.get(&value)?;
        let own = (outcomes.unreported.range(value..))
            .take_while(|(_, next)| next.address == work.address);
        let (&last_own, _) = own.last()?;
        (self.signaled_value() > last_own).then(|| Arc::clone(work))
    }
}

impl Timeline for Event {
    fn signaled_value(&self) -> u64 {
        self.raw().signaledValue()
    }

    fn has_failed(&self, value: u64) -> bool {
        // This asks for the status instead of waiting for our handler, which may be queued behind
        // the runtime's own handler that is asking.
        if let Some(work) = self.overtaken(value) {
            let start = Instant::now();
            while work.is_running() && start.elapsed() < REPORT_TIMEOUT {
                std::thread::sleep(POLL_INTERVAL);
            }
            if work.status() == Some(MTLCommandBufferStatus::Error) {
                return true;
            }
        }
        lock(&self.0.outcomes).failed.contains(&value)
    }

    fn wait(&self, value: u64, timeout: Duration) {
        // The blocking call came with macOS 12.
        let can_block = (self.raw()).respondsToSelector(sel!(waitUntilSignaledValue:timeoutMS:));
        let start = Instant::now();
        while self.signaled_value() < value {
            let left = timeout.saturating_sub(start.elapsed());
            if left.is_zero() {
                return;
            }
            // Metal counts in milliseconds, so a shorter wait polls.
            let milliseconds = left.min(MAX_WAIT).as_millis() as u64;
            if can_block && milliseconds > 0 {
                with_pool(|| {
                    self.raw()
                        .waitUntilSignaledValue_timeoutMS(value, milliseconds)
                });
            } else {
                std::thread::sleep(left.min(POLL_INTERVAL));
            }
        }
    }
}

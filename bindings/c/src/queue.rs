//! Queues and fences.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Condvar};
use std::time::Duration;

use allocconf::device::{self, QueueId, SimulatedQueue, Timeline};
use allocconf::sync::{Mutex, lock};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::argument::output;
use crate::metal;
use crate::status::{Result, Status, boundary};
use crate::table::{Kind, Table};

/// One command queue, whose work runs in order, with a counter that rises as that work finishes.
/// Make one for each real queue. It works with every allocator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct QueueHandle {
    pub id: u64,
}

/// The point at which a queue's counter reaches a value. Fill one in yourself: it is only data.
/// This struct is frozen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Fence {
    pub queue: QueueHandle,
    pub value: u64,
}

pub(crate) struct Queue {
    pub(crate) queue: device::Queue,
    source: SignalSource,
    /// The highest value that was recorded on a buffer. It is used only under the table's lock, so
    /// a use is either seen by a destroy or finds the queue gone.
    last_use: AtomicU64,
}

impl Queue {
    /// Refuses while a recorded fence would be left with nobody to signal it.
    fn check_finished(&self) -> Result {
        let last_use = self.last_use.load(Relaxed);
        let advice = match &self.source {
            SignalSource::Event => return Ok(()),
            _ if self.queue.fence(last_use).is_signaled() => return Ok(()),
            SignalSource::Simulated { submitted, .. } if submitted.load(Acquire) < last_use => {
                "submit work up to that and signal it"
            }
            _ => "signal that",
        };
        Err(Status::FencePending.error(format!(
            "a buffer is used until {last_use}; {advice} before destroying the queue"
        )))
    }
}

/// What raises the counter.
enum SignalSource {
    Runtime(Arc<Counter>),
    Simulated {
        gpu: SimulatedQueue,
        submitted: AtomicU64,
    },
    Event,
}

#[derive(Default)]
struct Counter {
    /// The allocator reads this under its own lock, so reading takes no other.
    value: AtomicU64,
    /// Held while the value rises, so that no waiter misses the notification.
    waiting: Mutex<()>,
    raised: Condvar,
}

impl Counter {
    fn raise(&self, value: u64) {
        let _guard = lock(&self.waiting);
        self.value.fetch_max(value, Release);
        self.raised.notify_all();
    }
}

struct CounterTimeline(Arc<Counter>);

impl Timeline for CounterTimeline {
    fn signaled_value(&self) -> u64 {
        self.0.value.load(Acquire)
    }

    fn wait(&self, value: u64, timeout: Duration) {
        let is_behind = |_: &mut ()| self.signaled_value() < value;
        drop(lock(&self.0.waiting).wait_while(&self.0.raised, timeout, is_behind));
    }
}

static QUEUES: Table<Queue> = Table::new(Kind::Queue);

/// The handle of each queue, for reporting the allocator's fences to C.
static HANDLES: Mutex<FxHashMap<QueueId, QueueHandle>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

impl QueueHandle {
    /// See [`Table::with`].
    #[inline]
    pub(crate) fn with<R>(self, read: impl FnOnce(&Queue) -> R) -> Result<R> {
        QUEUES.with(self.id, |queue| read(queue))
    }
}

impl Fence {
    /// Converts the fence, and records that a buffer will wait for it.
    pub(crate) fn record_use(self) -> Result<device::Fence> {
        self.queue.with(|queue| {
            // Most uses repeat a value, and a load is cheaper than an update.
            if queue.last_use.load(Relaxed) < self.value {
                queue.last_use.fetch_max(self.value, Relaxed);
            }
            queue.queue.fence(self.value)
        })
    }

    pub(crate) fn from_rust(fence: &device::Fence) -> Self {
        let queue = lock(&HANDLES).get(&fence.queue().id()).copied();
        Self {
            queue: queue.unwrap_or_default(),
            value: fence.value(),
        }
    }
}

pub(crate) fn wait(fence: &device::Fence, timeout: Duration) -> Result {
    if fence.wait(timeout) {
        return Ok(());
    }
    let (value, reached) = (fence.value(), fence.queue().signaled_value());
    let message = format!("the queue has reached {reached}, and the fence is at {value}");
    Err(Status::FencePending.error(message))
}

fn create(
    handle: Option<&mut MaybeUninit<QueueHandle>>,
    make: impl FnOnce() -> Result<(device::Queue, SignalSource)>,
) -> Status {
    boundary(|| {
        let handle = output(handle, "queue")?;
        let (queue, source) = make()?;
        let id = queue.id();
        handle.id = QUEUES.insert(Queue {
            queue,
            source,
            last_use: AtomicU64::new(0),
        })?;
        lock(&HANDLES).insert(id, *handle);
        Ok(())
    })
}

/// Makes a queue whose counter starts at 0, and which the runtime raises with allocconf_queue_signal,
/// as from a command buffer's completion handler.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_queue_create(queue: Option<&mut MaybeUninit<QueueHandle>>) -> Status {
    create(queue, || {
        let counter = Arc::<Counter>::default();
        let timeline = CounterTimeline(Arc::clone(&counter));
        Ok((device::Queue::new(timeline), SignalSource::Runtime(counter)))
    })
}

/// Makes a queue whose counter is the runtime's own id<MTLSharedEvent>, which is retained. One queue
/// signals it, with values that only rise. Without Metal it is ALLOCCONF_STATUS_UNSUPPORTED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allocconf_queue_create_on_metal(
    mtl_shared_event: *mut c_void,
    queue: Option<&mut MaybeUninit<QueueHandle>>,
) -> Status {
    create(queue, || {
        // SAFETY: the caller gives null or a live object.
        Ok((
            unsafe { metal::queue(mtl_shared_event) }?,
            SignalSource::Event,
        ))
    })
}

/// Makes a queue for tests, on any device. Work from allocconf_queue_submit stays pending until it
/// is signalled, until somebody waits for it, or until `lag` later pieces have been submitted.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_queue_create_simulated(
    lag: u64,
    queue: Option<&mut MaybeUninit<QueueHandle>>,
) -> Status {
    create(queue, || {
        let gpu = SimulatedQueue::lagging(lag);
        let submitted = AtomicU64::new(0);
        Ok((
            gpu.queue().clone(),
            SignalSource::Simulated { gpu, submitted },
        ))
    })
}

/// Destroys a queue.
///
/// While a fence that was recorded on a buffer is not signalled, this is
/// ALLOCCONF_STATUS_FENCE_PENDING and the queue stays, since nobody could signal it afterwards. A
/// queue on an MTLSharedEvent can always go, and its fences are then reported with a zero handle.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_queue_destroy(queue: QueueHandle) -> Status {
    boundary(|| {
        if let Some(found) = QUEUES.remove_if(queue.id, Queue::check_finished)? {
            lock(&HANDLES).remove(&found.queue.id());
        }
        Ok(())
    })
}

/// Says that the queue's work up to `value` has finished. A lower value than before changes nothing.
///
/// On a simulated queue, a value past what was submitted is ALLOCCONF_STATUS_INVALID_ARGUMENT. A queue
/// on an MTLSharedEvent is signalled through its event, so here it is ALLOCCONF_STATUS_UNSUPPORTED.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_queue_signal(queue: QueueHandle, value: u64) -> Status {
    boundary(|| {
        match &QUEUES.get(queue.id)?.source {
            SignalSource::Runtime(counter) => counter.raise(value),
            SignalSource::Simulated { gpu, submitted } => match submitted.load(Acquire) {
                last if value <= last => gpu.complete(value),
                last => {
                    let message =
                        format!("cannot signal {value}: the work submitted ends at {last}");
                    return Err(Status::InvalidArgument.error(message));
                }
            },
            SignalSource::Event => {
                return Err(Status::Unsupported.error("signal this queue's MTLSharedEvent"));
            }
        }
        Ok(())
    })
}

/// Submits one piece of work to a simulated queue, and gives the fence that follows it.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_queue_submit(
    queue: QueueHandle,
    fence: Option<&mut MaybeUninit<Fence>>,
) -> Status {
    boundary(|| {
        let fence = output(fence, "fence")?;
        let SignalSource::Simulated { gpu, submitted } = &QUEUES.get(queue.id)?.source else {
            return Err(Status::Unsupported.error("only a simulated queue takes work"));
        };
        let value = gpu.submit().value();
        submitted.fetch_max(value, Release);
        *fence = Fence { queue, value };
        Ok(())
    })
}

/// The value that the queue's counter has reached.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_queue_signaled_value(
    queue: QueueHandle,
    value: Option<&mut MaybeUninit<u64>>,
) -> Status {
    boundary(|| {
        let value = output(value, "value")?;
        *value = QUEUES.get(queue.id)?.queue.signaled_value();
        Ok(())
    })
}

/// Blocks until the fence is signalled. After `timeout_ms` it is ALLOCCONF_STATUS_FENCE_PENDING.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_fence_wait(fence: Fence, timeout_ms: u64) -> Status {
    boundary(|| {
        let fence = fence.queue.with(|queue| queue.queue.fence(fence.value))?;
        wait(&fence, Duration::from_millis(timeout_ms))
    })
}

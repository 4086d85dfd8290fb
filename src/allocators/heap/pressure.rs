//! The runtime's pressure callback, and whether calling it again can help.

use std::sync::Arc;

use super::state::State;
use super::waiters::thread_id;
use crate::allocators::device::Fence;
use crate::sync::{Mutex, lock};

/// How many calls in a row may free a buffer without lowering the memory held. Another thread may
/// have taken what was freed, or the callback may only be freeing what it allocates itself.
const MAX_UNPRODUCTIVE_CALLS: u32 = 8;

/// What the pressure callback is told: a request is about to wait or to fail.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pressure {
    /// The size asked for.
    pub requested_bytes: u64,
    /// The last fence of each queue that the allocator is about to wait for. Commit the work that
    /// signals them. If there is none, only freeing buffers can help.
    pub fences: Vec<Fence>,
}

type Function = Arc<dyn Fn(&Pressure) + Send + Sync>;

/// One allocator's callback.
#[derive(Default)]
pub(super) struct PressureCallback {
    function: Mutex<Option<Function>>,
    /// The threads that are running it, for which another call would recurse without end. Each has
    /// its process id, since a forked child reuses the ids of its parent's threads.
    callers: Mutex<Vec<(u32, usize)>>,
}

impl PressureCallback {
    pub(super) fn set(&self, function: Function) {
        let previous = lock(&self.function).replace(function);
        // What it captured may be anything, so it is dropped after the lock.
        drop(previous);
    }

    pub(super) fn call(&self, requested_bytes: u64, fences: &[Fence]) {
        struct CallGuard<'a>(&'a PressureCallback, (u32, usize));
        impl Drop for CallGuard<'_> {
            fn drop(&mut self) {
                lock(&self.0.callers).retain(|&caller| caller != self.1);
            }
        }
        let function = lock(&self.function).clone();
        let thread = (std::process::id(), thread_id());
        if let Some(function) = function
            && !lock(&self.callers).contains(&thread)
        {
            lock(&self.callers).push(thread);
            let _guard = CallGuard(self, thread);
            function(&Pressure {
                requested_bytes,
                fences: fences.to_vec(),
            });
        }
    }
}

/// The figures that a callback can improve.
#[derive(Clone, Copy)]
pub(super) struct Usage {
    /// In live buffers, and on the device outside the allocator.
    held_bytes: u64,
    frees: u64,
}

impl State {
    pub(super) fn other_bytes(&self) -> u64 {
        (self.device.allocated_bytes()).saturating_sub(self.counters.reserved)
    }

    pub(super) fn usage(&self) -> Usage {
        Usage {
            held_bytes: self.counters.allocated.saturating_add(self.other_bytes()),
            frees: self.counters.allocations - self.counters.handles as u64,
        }
    }
}

/// Tracks the calls made for one request. They end, because the bytes held cannot fall for ever.
pub(super) struct CallbackProgress {
    min_held_bytes: u64,
    frees: u64,
    unproductive_calls: u32,
}

impl CallbackProgress {
    pub(super) fn new() -> Self {
        Self {
            min_held_bytes: u64::MAX,
            frees: 0,
            unproductive_calls: 0,
        }
    }

    /// Records the usage before a call.
    pub(super) fn record(&mut self, now: Usage) {
        self.unproductive_calls = match now.held_bytes < self.min_held_bytes {
            true => 0,
            false => self.unproductive_calls.saturating_add(1),
        };
        self.min_held_bytes = self.min_held_bytes.min(now.held_bytes);
        self.frees = now.frees;
    }

    pub(super) fn last_call_helped(&self, now: Usage) -> bool {
        now.held_bytes < self.min_held_bytes
            || now.frees > self.frees && self.unproductive_calls < MAX_UNPRODUCTIVE_CALLS
    }
}

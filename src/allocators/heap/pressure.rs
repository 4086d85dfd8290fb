//! The runtime's pressure callback, and whether calling it again can help.

use std::sync::{Arc, Mutex};

use super::lock;
use super::state::State;
use crate::allocators::device::Fence;

/// How many calls in a row may free a buffer without lowering the memory held. Another thread may
/// have taken what was freed, or the callback may only be freeing what it allocates itself.
const MOST_DOUBTFUL_CALLS: u32 = 8;

/// What the pressure callback is told: a request cannot be served as things stand.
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
pub(super) struct Callback {
    function: Mutex<Option<Function>>,
    /// The threads that are inside it, for which another call would recurse without end.
    callers: Mutex<Vec<usize>>,
}

impl Callback {
    pub(super) fn set(&self, function: Function) {
        let previous = lock(&self.function).replace(function);
        // What it captured may be anything, so it is dropped after the lock.
        drop(previous);
    }

    pub(super) fn call(&self, requested_bytes: u64, fences: &[Fence]) {
        struct Inside<'a>(&'a Callback, usize);
        impl Drop for Inside<'_> {
            fn drop(&mut self) {
                lock(&self.0.callers).retain(|&caller| caller != self.1);
            }
        }
        let (function, thread) = (lock(&self.function).clone(), this_thread());
        if let Some(function) = function
            && !lock(&self.callers).contains(&thread)
        {
            lock(&self.callers).push(thread);
            let _inside = Inside(self, thread);
            function(&Pressure {
                requested_bytes,
                fences: fences.to_vec(),
            });
        }
    }
}

/// Tells live threads apart. Unlike `thread::current`, it works while a thread ends.
fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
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

/// The calls made for one request. They end, since the bytes held cannot reach new lows for ever.
pub(super) struct Progress {
    least_held_bytes: u64,
    frees: u64,
    doubtful_calls: u32,
}

impl Progress {
    pub(super) fn new() -> Self {
        Self {
            least_held_bytes: u64::MAX,
            frees: 0,
            doubtful_calls: 0,
        }
    }

    /// Notes how things stand before a call.
    pub(super) fn note(&mut self, now: Usage) {
        self.doubtful_calls = match now.held_bytes < self.least_held_bytes {
            true => 0,
            false => self.doubtful_calls.saturating_add(1),
        };
        self.least_held_bytes = self.least_held_bytes.min(now.held_bytes);
        self.frees = now.frees;
    }

    pub(super) fn last_call_helped(&self, now: Usage) -> bool {
        now.held_bytes < self.least_held_bytes
            || now.frees > self.frees && self.doubtful_calls < MOST_DOUBTFUL_CALLS
    }
}

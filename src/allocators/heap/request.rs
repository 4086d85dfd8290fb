//! What a caller asks for.

use crate::allocators::device::{Queue, QueueId, Storage};

/// A request for a buffer: how large it is, and who touches it first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub(super) bytes: u64,
    /// The queue whose pending work the range may still be under, if any.
    pub(super) queue: Option<QueueId>,
    pub(super) storage: Storage,
    pub(super) scalar: bool,
}

impl Request {
    /// Private memory for work on `queue`. Earlier work on that queue may still be using it.
    #[inline]
    pub fn for_queue(bytes: u64, queue: &Queue) -> Self {
        Self {
            bytes,
            queue: Some(queue.id()),
            storage: Storage::Private,
            scalar: false,
        }
    }

    /// Shared memory that no queue is using, so that the CPU can write to it at once.
    #[inline]
    pub fn for_cpu(bytes: u64) -> Self {
        Self {
            bytes,
            queue: None,
            storage: Storage::Shared,
            scalar: false,
        }
    }

    /// Like [`Request::for_cpu`], for a small value on its way to the GPU. It comes from heaps
    /// without hazard tracking, where it delays no other buffer.
    #[inline]
    pub fn for_scalar(bytes: u64) -> Self {
        Self {
            scalar: true,
            ..Self::for_cpu(bytes)
        }
    }

    /// Asks for shared memory, so that the CPU can read what the queue writes.
    #[inline]
    #[must_use]
    pub fn shared(self) -> Self {
        Self {
            storage: Storage::Shared,
            ..self
        }
    }
}

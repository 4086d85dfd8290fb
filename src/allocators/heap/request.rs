//! What a caller asks for.

use super::pool::MemoryKind;
use crate::allocators::device::{Queue, QueueId, QueueOrdering, Storage};

/// A request for a buffer: how large it is, and who touches it first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub(super) bytes: u64,
    /// The queue that touches it first, if any.
    pub(super) queue: Option<QueueId>,
    /// That queue's ordering. Nothing orders the CPU.
    pub(super) ordering: QueueOrdering,
    pub(super) memory: MemoryKind,
    pub(super) is_range: bool,
}

impl Request {
    /// Private memory for work on `queue`. Earlier work on that queue may still be using it, where
    /// the queue's [ordering](QueueOrdering) allows that.
    #[inline]
    pub fn for_queue(bytes: u64, queue: &Queue) -> Self {
        Self {
            bytes,
            queue: Some(queue.id()),
            ordering: queue.ordering(),
            memory: MemoryKind::Private,
            is_range: false,
        }
    }

    /// Shared memory that no queue is using, so that the CPU can write to it at once.
    #[inline]
    pub fn for_cpu(bytes: u64) -> Self {
        Self {
            bytes,
            queue: None,
            ordering: QueueOrdering::Unordered,
            memory: MemoryKind::Shared,
            is_range: false,
        }
    }

    /// Like [`Request::for_cpu`], for a value on its way to the GPU. It comes from heaps without
    /// hazard tracking, where it delays no other buffer, unless memory has run out.
    #[inline]
    pub fn for_scalar(bytes: u64) -> Self {
        Self {
            memory: MemoryKind::Scalar,
            ..Self::for_cpu(bytes)
        }
    }

    /// Asks for shared memory, so that the CPU can read what the queue writes.
    #[inline]
    #[must_use]
    pub fn shared(self) -> Self {
        let memory = match self.memory {
            MemoryKind::Private => MemoryKind::Shared,
            shared => shared,
        };
        Self { memory, ..self }
    }

    /// Asks for a range of a buffer object that other handles share, which saves making an object
    /// for each. Bind it at [`Buffer::offset`](super::Buffer::offset).
    ///
    /// Only such requests are stitched, with `mps.stitching`.
    #[inline]
    #[must_use]
    pub fn range(self) -> Self {
        Self {
            is_range: true,
            ..self
        }
    }

    #[inline]
    pub(super) fn storage(self) -> Storage {
        self.memory.storage()
    }
}

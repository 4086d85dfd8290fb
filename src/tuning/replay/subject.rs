//! What a replay needs of an allocator.

use std::fmt::Display;

use super::{AllocatorKind, Report};
use crate::allocators::device::{QueueOrdering, SimulatedQueue};
use crate::{AllocError, Buffer, HeapAllocator, MemoryStats, Placement, Request};

/// An allocator as a trace sees it: sizes in, handles out.
pub trait Subject {
    /// Stands for one live allocation.
    type Handle;
    /// Why a request was refused.
    type Error: Display;

    /// Serves one request, which may be for zero bytes.
    fn allocate(&self, bytes: u64) -> Result<Self::Handle, Self::Error>;

    /// Frees an allocation of this allocator.
    fn free(&self, handle: Self::Handle);

    /// The statistics so far.
    fn stats(&self) -> MemoryStats;

    /// Where the allocator starts to save memory.
    fn low_watermark_limit_bytes(&self) -> Option<u64> {
        None
    }

    /// The times that the whole cache was released so that a request could be tried again.
    fn retries(&self) -> u64 {
        0
    }

    /// Adds to a finished report what only this allocator knows.
    fn complete(&self, _report: &mut Report) {}

    /// Where an allocation lies, for the event log.
    fn pieces(_handle: &Self::Handle) -> Vec<Placement> {
        Vec::new()
    }
}

/// The heap allocator serving one queue, whose GPU may lag behind.
#[derive(Debug)]
pub struct HeapSubject {
    allocator: HeapAllocator,
    gpu: SimulatedQueue,
    lags: bool,
    asks_for_ranges: bool,
}

impl HeapSubject {
    /// Each freed buffer stays in use for `gpu_lag` more operations. At 0 the GPU is idle.
    pub fn new(allocator: HeapAllocator, gpu_lag: u64) -> Self {
        Self::of_kind(AllocatorKind::Heap, allocator, gpu_lag)
    }

    /// Like [`new`](Self::new), in the mode that `kind` names.
    pub fn of_kind(kind: AllocatorKind, allocator: HeapAllocator, gpu_lag: u64) -> Self {
        let mut gpu = SimulatedQueue::lagging(gpu_lag);
        if kind == AllocatorKind::HeapStitched {
            gpu = gpu.with_ordering(QueueOrdering::Serial);
            let updated = allocator.set_allocator_settings("stitching:true");
            updated.expect("stitching can be turned on in any valid config");
        }
        Self {
            allocator,
            gpu,
            lags: gpu_lag > 0,
            asks_for_ranges: kind != AllocatorKind::Heap,
        }
    }
}

impl Subject for HeapSubject {
    type Handle = Buffer;
    type Error = AllocError;

    #[inline]
    fn allocate(&self, bytes: u64) -> Result<Buffer, AllocError> {
        if self.lags {
            self.gpu.submit();
        }
        let request = Request::for_queue(bytes, self.gpu.queue());
        (self.allocator).allocate(if self.asks_for_ranges {
            request.range()
        } else {
            request
        })
    }

    #[inline]
    fn free(&self, buffer: Buffer) {
        if self.lags {
            buffer.used_until(&self.gpu.submit());
        }
    }

    fn stats(&self) -> MemoryStats {
        self.allocator.stats()
    }

    fn low_watermark_limit_bytes(&self) -> Option<u64> {
        self.allocator.limits().low_watermark_limit_bytes
    }

    fn pieces(buffer: &Buffer) -> Vec<Placement> {
        buffer.pieces()
    }
}

impl Drop for HeapSubject {
    /// Lets the GPU finish, or the heaps under its fences would never go back.
    fn drop(&mut self) {
        self.gpu.complete_all();
    }
}

//! What a replay needs of an allocator.

use std::fmt::Display;

use crate::allocators::device::SimulatedQueue;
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

    /// Where an allocation lies, for the event log.
    fn placement(_handle: &Self::Handle) -> Option<Placement> {
        None
    }
}

/// The heap allocator serving one queue, whose GPU may lag behind.
#[derive(Debug)]
pub struct HeapSubject {
    allocator: HeapAllocator,
    gpu: SimulatedQueue,
    lags: bool,
}

impl HeapSubject {
    /// Each freed buffer stays in use for `gpu_lag` more operations. At 0 the GPU is idle.
    pub fn new(allocator: HeapAllocator, gpu_lag: u64) -> Self {
        Self {
            allocator,
            gpu: SimulatedQueue::lagging(gpu_lag),
            lags: gpu_lag > 0,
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
        (self.allocator).allocate(Request::for_queue(bytes, self.gpu.queue()))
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

    fn placement(buffer: &Buffer) -> Option<Placement> {
        buffer.placement()
    }
}

impl Drop for HeapSubject {
    /// Lets the GPU finish, or the heaps under its fences would never go back.
    fn drop(&mut self) {
        self.gpu.complete_all();
    }
}

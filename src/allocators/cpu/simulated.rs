//! The allocators over fake addresses, so that a replay of tens of GiB needs no memory.

use std::alloc::Layout;
use std::cell::Cell;
use std::num::NonZero;
use std::ptr::NonNull;

use allocator_api2::alloc::{AllocError, Allocator};

use super::{Bfc, CpuAllocError, CpuAllocErrorKind, CpuAllocator, Pool, Strategy};
use crate::allocators::config::Config;
use crate::allocators::stats::MemoryStats;

/// What TensorFlow asks for each tensor.
const TENSOR_ALIGNMENT: usize = 64;

/// An allocator whose blocks have addresses but no memory.
pub(crate) struct SimulatedCpuAllocator(Box<dyn CpuAllocator>);

pub(crate) struct SimulatedCpuBlock(NonNull<u8>, Layout);

impl SimulatedCpuAllocator {
    pub(crate) fn new(config: &Config, strategy: Strategy) -> Self {
        let addresses = FakeAddresses { next: Cell::new(1) };
        Self(match strategy {
            Strategy::Bfc => Box::new(Bfc::with_backing(config, addresses)),
            Strategy::Pool => Box::new(Pool::with_backing(config, addresses)),
        })
    }

    pub(crate) fn try_allocate(&self, bytes: u64) -> Result<SimulatedCpuBlock, CpuAllocError> {
        let size = usize::try_from(bytes).unwrap_or(usize::MAX);
        let layout = Layout::from_size_align(size, TENSOR_ALIGNMENT).map_err(|_| {
            let stats = self.memory_stats();
            CpuAllocError {
                kind: CpuAllocErrorKind::Refused,
                requested_bytes: bytes,
                alignment: TENSOR_ALIGNMENT as u64,
                allocated_bytes: stats.allocated_bytes.unwrap_or(0),
                reserved_bytes: stats.reserved_bytes.unwrap_or(0),
            }
        })?;
        Ok(SimulatedCpuBlock(
            self.0.try_allocate(layout)?.cast(),
            layout,
        ))
    }

    pub(crate) fn deallocate(&self, SimulatedCpuBlock(start, layout): SimulatedCpuBlock) {
        // SAFETY: a block is consumed, so it is freed once, and it has no real memory.
        unsafe { self.0.deallocate(start, layout) }
    }

    pub(crate) fn memory_stats(&self) -> MemoryStats {
        self.0.stats()
    }
}

/// Hands out rising addresses, and none twice.
struct FakeAddresses {
    next: Cell<usize>,
}

// SAFETY: blocks never overlap. Nothing dereferences them: `Bfc` and `Pool` keep their metadata
// elsewhere, and a `SimulatedCpuBlock` hides its pointer.
unsafe impl Allocator for FakeAddresses {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let start = self.next.get().checked_next_multiple_of(layout.align());
        let start = start.and_then(NonZero::new).ok_or(AllocError)?;
        let end = start.checked_add(layout.size()).ok_or(AllocError)?;
        self.next.set(end.get());
        let start = NonNull::without_provenance(start);
        Ok(NonNull::slice_from_raw_parts(start, layout.size()))
    }

    unsafe fn deallocate(&self, _: NonNull<u8>, _: Layout) {}
}

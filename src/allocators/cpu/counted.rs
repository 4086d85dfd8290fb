//! The allocators over addresses with no memory behind them, so that a replay of tens of GiB takes none.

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

/// An allocator whose blocks can be counted, but not reached.
pub(crate) struct CountedAllocator(Box<dyn CpuAllocator>);

pub(crate) struct CountedBlock(NonNull<u8>, Layout);

impl CountedAllocator {
    pub(crate) fn new(config: &Config, strategy: Strategy) -> Self {
        let addresses = Addresses { next: Cell::new(1) };
        Self(match strategy {
            Strategy::Bfc => Box::new(Bfc::with_backing(config, addresses)),
            Strategy::Pool => Box::new(Pool::with_backing(config, addresses)),
        })
    }

    pub(crate) fn take(&self, bytes: u64) -> Result<CountedBlock, CpuAllocError> {
        let size = usize::try_from(bytes).unwrap_or(usize::MAX);
        let layout = Layout::from_size_align(size, TENSOR_ALIGNMENT).map_err(|_| {
            let stats = self.figures();
            CpuAllocError {
                kind: CpuAllocErrorKind::Refused,
                requested_bytes: bytes,
                alignment: TENSOR_ALIGNMENT as u64,
                allocated_bytes: stats.allocated_bytes.unwrap_or(0),
                reserved_bytes: stats.reserved_bytes.unwrap_or(0),
            }
        })?;
        Ok(CountedBlock(self.0.try_allocate(layout)?.cast(), layout))
    }

    pub(crate) fn give_back(&self, CountedBlock(start, layout): CountedBlock) {
        // SAFETY: a block is given back once, by value, and no memory is at stake.
        unsafe { self.0.deallocate(start, layout) }
    }

    pub(crate) fn figures(&self) -> MemoryStats {
        self.0.stats()
    }
}

/// Hands out rising addresses, and none twice.
struct Addresses {
    next: Cell<usize>,
}

// SAFETY: blocks never overlap. Nothing looks behind them: `Bfc` and `Pool` keep their books
// elsewhere, and a `CountedBlock` hides its pointer.
unsafe impl Allocator for Addresses {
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

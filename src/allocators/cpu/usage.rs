//! The statistics that both allocators keep.

use std::alloc::Layout;

use super::{CpuAllocError, CpuAllocErrorKind};
use crate::allocators::stats::MemoryStats;

/// A number of bytes, and the highest that it has been.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Gauge {
    pub(super) now: u64,
    pub(super) peak: u64,
}

impl Gauge {
    pub(super) fn add(&mut self, bytes: u64) {
        self.now += bytes;
        self.peak = self.peak.max(self.now);
    }
}

#[derive(Debug, Default)]
pub(super) struct Usage {
    requested: Gauge,
    allocated: Gauge,
    reserved: Gauge,
    largest: u64,
    allocations: u64,
    frees: u64,
    regions_added: u64,
    regions_removed: u64,
    failures: u64,
}

impl Usage {
    pub(super) fn allocate(&mut self, requested: u64, allocated: u64) {
        self.requested.add(requested);
        self.allocated.add(allocated);
        self.largest = self.largest.max(allocated);
        self.allocations += 1;
    }

    pub(super) fn free(&mut self, requested: u64, allocated: u64) {
        self.requested.now -= requested;
        self.allocated.now -= allocated;
        self.frees += 1;
    }

    pub(super) fn add_region(&mut self, bytes: u64) {
        self.reserved.add(bytes);
        self.regions_added += 1;
    }

    pub(super) fn remove_region(&mut self, bytes: u64) {
        self.reserved.now -= bytes;
        self.regions_removed += 1;
    }

    pub(super) fn allocated_bytes(&self) -> u64 {
        self.allocated.now
    }

    pub(super) fn reserved_bytes(&self) -> u64 {
        self.reserved.now
    }

    pub(super) fn record_failure(
        &mut self,
        kind: CpuAllocErrorKind,
        layout: Layout,
    ) -> CpuAllocError {
        self.failures += 1;
        CpuAllocError {
            kind,
            requested_bytes: layout.size() as u64,
            alignment: layout.align() as u64,
            allocated_bytes: self.allocated.now,
            reserved_bytes: self.reserved.now,
        }
    }

    pub(super) fn reset_peak_stats(&mut self) {
        for gauge in [&mut self.requested, &mut self.allocated, &mut self.reserved] {
            gauge.peak = gauge.now;
        }
        self.largest = 0;
    }

    pub(super) fn stats(&self) -> MemoryStats {
        MemoryStats {
            requested_bytes: Some(self.requested.now),
            peak_requested_bytes: Some(self.requested.peak),
            allocated_bytes: Some(self.allocated.now),
            peak_allocated_bytes: Some(self.allocated.peak),
            reserved_bytes: Some(self.reserved.now),
            peak_reserved_bytes: Some(self.reserved.peak),
            largest_allocation_bytes: Some(self.largest),
            allocations: Some(self.allocations),
            live_allocations: Some(self.allocations - self.frees),
            heaps_created: Some(self.regions_added),
            heaps_released: Some(self.regions_removed),
            out_of_memory_errors: Some(self.failures),
            ..MemoryStats::default()
        }
    }
}

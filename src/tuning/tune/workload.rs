//! A trace in memory, to be run many times.

use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;

use crate::tuning::replay::Subject;
use crate::tuning::trace::{Operation, TraceError};

/// A heap is backed by the system when it is first used, while a buffer object takes about 1 µs.
const BUFFERS_PER_HEAP: f64 = 1000.0;
/// A retry waits for the GPU, and releases the whole cache.
const HEAPS_PER_RETRY: f64 = 100.0;

pub(crate) struct Workload {
    operations: Vec<Operation>,
    /// For each operation, the index of its handle. Indices are reused after a free.
    slots: Vec<usize>,
    slot_count: usize,
    /// The distinct sizes that are requested, in order.
    sizes: Vec<u64>,
    allocations: u64,
    peak_live_bytes: u64,
}

/// What one run of a workload needed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Metrics {
    /// The operations from the one that was refused to the end. 0 if the run completed.
    pub(super) remaining_operations: usize,
    pub(super) reserved_bytes: u64,
    pub(super) heaps: u64,
    pub(super) buffers: u64,
    pub(super) mappings: u64,
    pub(super) retries: u64,
}

impl Metrics {
    pub(super) fn completed(&self) -> bool {
        self.remaining_operations == 0
    }

    /// The calls to the driver, in heaps.
    pub(super) fn churn(&self) -> f64 {
        (self.heaps + self.mappings) as f64
            + self.buffers as f64 / BUFFERS_PER_HEAP
            + self.retries as f64 * HEAPS_PER_RETRY
    }

    pub(super) fn is_no_worse_than(&self, other: &Self) -> bool {
        self.remaining_operations <= other.remaining_operations
            && self.reserved_bytes <= other.reserved_bytes
            && self.churn() <= other.churn()
    }
}

impl Workload {
    pub(crate) fn read(
        trace: impl IntoIterator<Item = Result<Operation, TraceError>>,
    ) -> Result<Self, TraceError> {
        let (mut slot_of, mut live) = (FxHashMap::default(), Slab::new());
        let (mut operations, mut slots, mut sizes) = (Vec::new(), Vec::new(), FxHashSet::default());
        let (mut allocations, mut live_bytes, mut peak_live_bytes) = (0, 0_u128, 0);
        for operation in trace {
            let operation = operation?;
            // A small gzip file can hold billions.
            if operations.try_reserve(1).and(slots.try_reserve(1)).is_err() {
                let problem = format!(
                    "its operations do not fit in memory, which ran out after {}; tune a shorter trace",
                    operations.len()
                );
                return Err(TraceError::new(None, problem));
            }
            operations.push(operation);
            slots.push(match operation {
                Operation::Alloc { id, bytes } => {
                    sizes.insert(bytes);
                    allocations += 1;
                    live_bytes += u128::from(bytes);
                    peak_live_bytes = live_bytes.max(peak_live_bytes);
                    let slot = live.insert(bytes);
                    slot_of.insert(id, slot);
                    slot
                }
                Operation::Free { id } => {
                    let unknown = || TraceError::new(None, format!("id {id} is not live"));
                    let slot = slot_of.remove(&id).ok_or_else(unknown)?;
                    live_bytes -= u128::from(live.remove(slot));
                    slot
                }
            });
        }
        let mut sizes = Vec::from_iter(sizes);
        sizes.sort_unstable();
        Ok(Self {
            operations,
            slot_count: slots.iter().max().map_or(0, |last| last + 1),
            slots,
            sizes,
            allocations,
            peak_live_bytes: peak_live_bytes.try_into().unwrap_or(u64::MAX),
        })
    }

    pub(crate) fn operations(&self) -> &[Operation] {
        &self.operations
    }

    pub(super) fn allocations(&self) -> u64 {
        self.allocations
    }

    pub(super) fn peak_live_bytes(&self) -> u64 {
        self.peak_live_bytes
    }

    pub(super) fn largest_request(&self) -> u64 {
        self.sizes.last().copied().unwrap_or(0)
    }

    /// How many of the distinct sizes are below `bytes`.
    pub(super) fn sizes_below(&self, bytes: u64) -> usize {
        self.sizes.partition_point(|&size| size < bytes)
    }

    /// Runs with each request `extra_percent` larger. It is twice as fast as a replay,
    /// since the operations were checked when they were read.
    pub(super) fn run<S: Subject>(&self, subject: S, extra_percent: u64) -> Metrics {
        let mut handles: Vec<Option<S::Handle>> = Vec::new();
        handles.resize_with(self.slot_count, || None);
        let mut remaining_operations = self.operations.len();
        for (operation, &slot) in self.operations.iter().zip(&self.slots) {
            if let Operation::Alloc { bytes, .. } = *operation {
                match subject.allocate(bytes.saturating_add(bytes / 100 * extra_percent)) {
                    Ok(handle) => handles[slot] = Some(handle),
                    Err(_) => break,
                }
            } else if let Some(handle) = handles[slot].take() {
                subject.free(handle);
            }
            remaining_operations -= 1;
        }
        let stats = subject.stats();
        drop(handles);
        Metrics {
            remaining_operations,
            reserved_bytes: stats.peak_reserved_bytes.unwrap_or(0),
            heaps: stats.heaps_created.unwrap_or(0),
            buffers: stats.buffers_created.unwrap_or(0),
            mappings: stats.mapping_calls.unwrap_or(0),
            retries: subject.retries(),
        }
    }
}

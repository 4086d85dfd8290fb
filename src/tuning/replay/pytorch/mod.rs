//! Models of PyTorch's MPS allocators, for one stream and an idle GPU.
//!
//! They predict what a stock PyTorch user gets, so they keep its policy, and its data structures
//! too: ordered sets, a hash map from buffer to block, and one lock.

mod automatic;
mod placement;

use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use automatic::Pytorch2022;
pub use placement::{Pytorch216, PytorchSettings};

use crate::MemoryStats;
use crate::settings::flag::human_bytes;

const MIB: u64 = 1 << 20;
const ALIGNMENT: u64 = 256;
/// The largest request of the small pool.
const SMALL_REQUEST: u64 = MIB;
const SMALL_HEAP: u64 = 8 * MIB;
/// Requests below this share heaps of [`LARGE_HEAP`] bytes.
const LARGE_REQUEST: u64 = 10 * MIB;
const LARGE_HEAP: u64 = 32 * MIB;
const DEDICATED_HEAP_UNIT: u64 = 2 * MIB;

/// A live allocation of a PyTorch model.
#[derive(Debug)]
pub struct ModelAllocation {
    /// Stands for the buffer object's address. 0 is the null of an empty request.
    buffer: u64,
}

/// Why a PyTorch model refused a request, in words that follow the model's name.
#[derive(Debug)]
pub struct ModelRefusal(String);

impl fmt::Display for ModelRefusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Debug, Default)]
struct Counters {
    allocated: u64,
    peak_allocated: u64,
    reserved: u64,
    peak_reserved: u64,
    heaps_created: u64,
    buffers_created: u64,
}

impl Counters {
    fn allocate(&mut self, size: u64) {
        self.allocated += size;
        self.peak_allocated = self.peak_allocated.max(self.allocated);
    }

    /// Counts a new heap, unless the total would not fit in 64 bits.
    fn create_heap(&mut self, size: u64) -> Option<()> {
        self.reserved = self.reserved.checked_add(size)?;
        self.peak_reserved = self.peak_reserved.max(self.reserved);
        self.heaps_created += 1;
        Some(())
    }

    /// Counts a new buffer object, and returns its address.
    fn create_buffer(&mut self) -> u64 {
        self.buffers_created += 1;
        self.buffers_created
    }

    fn stats(&self, limit_bytes: Option<u64>) -> MemoryStats {
        MemoryStats {
            allocated_bytes: Some(self.allocated),
            peak_allocated_bytes: Some(self.peak_allocated),
            reserved_bytes: Some(self.reserved),
            peak_reserved_bytes: Some(self.peak_reserved),
            heaps_created: Some(self.heaps_created),
            buffers_created: Some(self.buffers_created),
            limit_bytes,
            ..MemoryStats::default()
        }
    }

    fn out_of_memory(&self, requested_bytes: u64, limit_bytes: Option<u64>) -> ModelRefusal {
        ModelRefusal(format!(
            "runs out of memory allocating {} (allocated {}, reserved {}, high watermark {})",
            human_bytes(requested_bytes),
            human_bytes(self.allocated),
            human_bytes(self.reserved),
            limit_bytes.map_or("none".into(), human_bytes)
        ))
    }
}

/// The size of a request in a heap. PyTorch refuses the largest buffer's own length too.
fn aligned_size(requested_bytes: u64, max_buffer_bytes: u64) -> Result<u64, ModelRefusal> {
    if requested_bytes >= max_buffer_bytes {
        return Err(ModelRefusal(format!(
            "refuses a request for {}: it must be under the largest buffer of {}",
            human_bytes(requested_bytes),
            human_bytes(max_buffer_bytes)
        )));
    }
    Ok(requested_bytes.next_multiple_of(ALIGNMENT))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

//! What each platform calls each figure.

use super::MemoryStats;

type FieldAccessor = fn(&mut MemoryStats) -> &mut Option<u64>;

/// A key, and the field that it fills.
type KeyField = (&'static str, FieldAccessor);

macro_rules! keys {
    ($($key:literal => $field:ident,)*) => { &[$(($key, |stats| &mut stats.$field),)*] };
    ($($field:ident,)*) => { &[$((stringify!($field), |stats| &mut stats.$field),)*] };
}

pub(super) const ALWAYS_IN_JAX: [&str; 7] = [
    "num_allocs",
    "bytes_in_use",
    "peak_bytes_in_use",
    "largest_alloc_size",
    "bytes_reserved",
    "peak_bytes_reserved",
    "largest_free_block_bytes",
];

const JAX: &[KeyField] = keys! {
    "num_allocs" => allocations,
    "bytes_in_use" => allocated_bytes,
    "peak_bytes_in_use" => peak_allocated_bytes,
    "largest_alloc_size" => largest_allocation_bytes,
    "bytes_limit" => limit_bytes,
    "bytes_reserved" => set_aside_bytes,
    "peak_bytes_reserved" => peak_set_aside_bytes,
    "bytes_reservable_limit" => reservable_limit_bytes,
    "largest_free_block_bytes" => largest_free_block_bytes,
    "pool_bytes" => reserved_bytes,
    "peak_pool_bytes" => peak_reserved_bytes,
};

const TENSORFLOW: &[KeyField] = keys! {
    "current" => allocated_bytes,
    "peak" => peak_allocated_bytes,
};

const PYTORCH: &[KeyField] = keys! {
    "requested_bytes.all.current" => requested_bytes,
    "requested_bytes.all.peak" => peak_requested_bytes,
    "allocated_bytes.all.current" => allocated_bytes,
    "allocated_bytes.all.peak" => peak_allocated_bytes,
    "reserved_bytes.all.current" => reserved_bytes,
    "reserved_bytes.all.peak" => peak_reserved_bytes,
    "inactive_split_bytes.all.current" => stranded_bytes,
    "allocation.all.allocated" => allocations,
    "allocation.all.current" => live_allocations,
    "segment.all.allocated" => heaps_created,
    "segment.all.freed" => heaps_released,
    "num_alloc_retries" => allocation_retries,
    "num_ooms" => out_of_memory_errors,
};

const PYTORCH_MPS: &[KeyField] = keys! {
    "current_allocated_memory" => allocated_bytes,
    // It includes the framework's own use, and nothing tells the two apart.
    "driver_allocated_memory" => reserved_bytes,
    "driver_allocated_memory" => device_allocated_bytes,
    "recommended_max_memory" => limit_bytes,
};

const MLX: &[KeyField] = keys! {
    "active_memory" => allocated_bytes,
    "peak_memory" => peak_allocated_bytes,
    // `Platform::complete` adds the active memory to this.
    "cache_memory" => reserved_bytes,
    "memory_limit" => limit_bytes,
};

const ALLOCCONF: &[KeyField] = keys! {
    requested_bytes, peak_requested_bytes, allocated_bytes, peak_allocated_bytes, reserved_bytes,
    peak_reserved_bytes, device_allocated_bytes, stranded_bytes, set_aside_bytes,
    peak_set_aside_bytes, limit_bytes, reservable_limit_bytes, largest_allocation_bytes,
    largest_free_block_bytes, allocations, live_allocations, heaps_created, heaps_released,
    buffers_created, mapping_calls, fence_waits, allocation_retries, out_of_memory_errors,
};

/// Whose key names a dump uses.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Platform {
    Allocconf,
    Jax,
    TensorFlow,
    PyTorch,
    PyTorchMps,
    Mlx,
}

impl Platform {
    pub(super) const ALL: [Self; 6] = [
        Self::TensorFlow,
        Self::Allocconf,
        Self::Mlx,
        Self::PyTorchMps,
        Self::PyTorch,
        Self::Jax,
    ];

    fn keys(self) -> &'static [KeyField] {
        match self {
            Self::Allocconf => ALLOCCONF,
            Self::Jax => JAX,
            Self::TensorFlow => TENSORFLOW,
            Self::PyTorch => PYTORCH,
            Self::PyTorchMps => PYTORCH_MPS,
            Self::Mlx => MLX,
        }
    }

    /// The fields that `key` fills.
    pub(super) fn fields(self, key: &str) -> impl Iterator<Item = FieldAccessor> {
        let key = match (self, key) {
            // PyTorch's documentation has these names for the two counts.
            (Self::PyTorch, "allocated.all.allocated") => "allocation.all.allocated",
            (Self::PyTorch, "allocated.all.current") => "allocation.all.current",
            // These have a function for each figure, so users name the keys after the functions.
            (Self::PyTorchMps | Self::Mlx, _) => {
                let function = key.rsplit('.').next().unwrap_or(key);
                function.trim_start_matches("get_").trim_end_matches("()")
            }
            _ => key,
        };
        let rows = self.keys().iter().filter(move |(name, _)| *name == key);
        rows.map(|&(_, field)| field)
    }

    /// Computes the fields that the platform reports only as separate terms.
    pub(super) fn complete(self, stats: &mut MemoryStats) {
        if self == Self::Mlx {
            let parts = stats.allocated_bytes.zip(stats.reserved_bytes);
            stats.reserved_bytes = parts.and_then(|(active, cache)| active.checked_add(cache));
        }
    }

    /// The known figures of `stats` under this platform's keys.
    pub(crate) fn figures(self, stats: &MemoryStats) -> impl Iterator<Item = (&'static str, u64)> {
        let mut stats = *stats;
        let rows = self.keys().iter();
        rows.filter_map(move |(key, field)| Some((*key, (*field(&mut stats))?)))
    }
}

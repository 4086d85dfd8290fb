//! One statistics type for every allocator and platform.

pub(crate) mod dump;
pub(crate) mod keys;
mod literal;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::dump::DumpError;
use self::keys::Platform;

/// What an allocator holds and has done.
///
/// Three sizes nest: *requested* is what callers asked for, *allocated* adds rounding, and
/// *reserved* is everything held from the device, cache included. A figure that a platform does
/// not report is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct MemoryStats {
    /// The bytes that live allocations asked for.
    pub requested_bytes: Option<u64>,
    /// The highest `requested_bytes` since the peaks were reset.
    pub peak_requested_bytes: Option<u64>,
    /// The bytes that live allocations occupy. JAX calls this `bytes_in_use`.
    pub allocated_bytes: Option<u64>,
    /// The highest `allocated_bytes` since the peaks were reset.
    pub peak_allocated_bytes: Option<u64>,
    /// The bytes held from the device, in whole heaps or regions. JAX calls this `pool_bytes`;
    /// its `bytes_reserved` is another figure.
    pub reserved_bytes: Option<u64>,
    /// The highest `reserved_bytes` since the peaks were reset.
    pub peak_reserved_bytes: Option<u64>,
    /// Everything that the device holds for the process, inside the allocator or not.
    pub device_allocated_bytes: Option<u64>,
    /// The free bytes in heaps or segments that are partly in use, and so cannot be given back.
    /// PyTorch calls this `inactive_split_bytes`.
    pub stranded_bytes: Option<u64>,
    /// What a TPU's runtime sets aside, apart from allocations. JAX calls this `bytes_reserved`,
    /// and gives 0 on a GPU.
    pub set_aside_bytes: Option<u64>,
    /// The highest `set_aside_bytes` since the peaks were reset.
    pub peak_set_aside_bytes: Option<u64>,
    /// The allocator's cap. JAX calls this `bytes_limit`.
    pub limit_bytes: Option<u64>,
    /// How much memory may be reserved, which only TPUs report. JAX calls this
    /// `bytes_reservable_limit`; it is not a synonym of `limit_bytes`.
    pub reservable_limit_bytes: Option<u64>,
    /// The largest allocation since the peaks were reset.
    pub largest_allocation_bytes: Option<u64>,
    /// The largest free range in the memory held.
    pub largest_free_block_bytes: Option<u64>,
    /// The allocations made so far.
    pub allocations: Option<u64>,
    /// The allocations not yet freed.
    pub live_allocations: Option<u64>,
    /// The heaps or regions taken from the device so far.
    pub heaps_created: Option<u64>,
    /// The heaps or regions given back so far.
    pub heaps_released: Option<u64>,
    /// The buffer objects made so far.
    pub buffers_created: Option<u64>,
    /// The calls made so far to map or unmap the pages of stitched memory.
    pub mapping_calls: Option<u64>,
    /// The requests that had to wait for the GPU.
    pub fence_waits: Option<u64>,
    /// The requests that were tried again after the cache was emptied.
    pub allocation_retries: Option<u64>,
    /// The requests refused for lack of memory.
    pub out_of_memory_errors: Option<u64>,
}

impl MemoryStats {
    /// How much the process may use in all: the lower of the two limits, or the only one that the
    /// platform reports. `None` means that there is no limit, or none is known.
    pub fn usable_bytes(&self) -> Option<u64> {
        let limits = [self.limit_bytes, self.reservable_limit_bytes];
        limits.into_iter().flatten().min()
    }

    /// Reads one device's statistics from JAX, TensorFlow, PyTorch, MLX or this library, as JSON or
    /// as Python prints them.
    ///
    /// `None` and an empty dict, which come from devices that keep no statistics, leave every
    /// figure unknown.
    ///
    /// ```
    /// use allocconf::MemoryStats;
    ///
    /// let stats = MemoryStats::from_dump("{'bytes_in_use': 1024, 'bytes_limit': 4096}")?;
    /// assert_eq!(stats.allocated_bytes, Some(1024));
    /// assert_eq!(stats.usable_bytes(), Some(4096));
    /// # Ok::<(), allocconf::DumpError>(())
    /// ```
    pub fn from_dump(text: &str) -> Result<Self, DumpError> {
        match Self::all_from_dump(text)?[..] {
            [stats] => Ok(stats),
            ref all => Err(DumpError::SeveralDevices(all.len())),
        }
    }

    /// Like [`from_dump`](Self::from_dump), for a list or dict with one dump for each device.
    pub fn all_from_dump(text: &str) -> Result<Vec<Self>, DumpError> {
        Ok(dump::read(text)?.iter().map(|dump| dump.stats).collect())
    }

    /// The figures under the keys of JAX's `Device.memory_stats()`.
    ///
    /// As in JAX, an unknown figure is -1 where the key is always there, and absent otherwise. A
    /// figure too large for JAX's signed 64 bits counts as unknown.
    pub fn to_jax(&self) -> BTreeMap<&'static str, i64> {
        let known = Platform::Jax
            .figures(self)
            .filter_map(|(key, figure)| Some((key, i64::try_from(figure).ok()?)));
        let mut figures = BTreeMap::from(keys::ALWAYS_IN_JAX.map(|key| (key, -1)));
        figures.extend(known);
        figures
    }

    /// The known figures under the keys of `torch.cuda.memory_stats()`.
    pub fn to_pytorch(&self) -> BTreeMap<&'static str, u64> {
        Platform::PyTorch.figures(self).collect()
    }
}

//! Pools: groups of heaps that serve one kind of request.

use std::collections::VecDeque;

use super::fences::HeapFences;
use super::object::{Object, ObjectKey};
use super::policy::SIZE_CLASSES;
use crate::allocators::device::{DeviceHeap, MemoryOptions, Storage};
use crate::allocators::range::{BlockId, Ranges};

/// The kinds of pool. Keeping sizes apart stops a small, long-lived buffer from pinning a large heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PoolId {
    SmallPrivate,
    SmallShared,
    LargePrivate,
    LargeShared,
    /// Requests of `mps.max_split_size_mb` or more, one to a heap.
    DedicatedPrivate,
    DedicatedShared,
    Scalar,
}

impl PoolId {
    pub(super) const ALL: [Self; 7] = [
        Self::SmallPrivate,
        Self::SmallShared,
        Self::LargePrivate,
        Self::LargeShared,
        Self::DedicatedPrivate,
        Self::DedicatedShared,
        Self::Scalar,
    ];

    /// This private pool, or its shared counterpart.
    #[inline]
    pub(super) fn of(self, storage: Storage) -> Self {
        Self::ALL[self as usize + usize::from(storage == Storage::Shared)]
    }

    pub(super) fn storage(self) -> Storage {
        match self {
            Self::SmallPrivate | Self::LargePrivate | Self::DedicatedPrivate => Storage::Private,
            _ => Storage::Shared,
        }
    }

    pub(super) fn is_small(self) -> bool {
        matches!(self, Self::SmallPrivate | Self::SmallShared | Self::Scalar)
    }

    pub(super) fn is_dedicated(self) -> bool {
        matches!(self, Self::DedicatedPrivate | Self::DedicatedShared)
    }

    /// The pools that may serve this pool's requests when memory is short, itself first.
    pub(super) fn with_fallbacks(self) -> &'static [Self] {
        match self {
            Self::SmallPrivate => &[Self::SmallPrivate, Self::LargePrivate],
            Self::SmallShared => &[Self::SmallShared, Self::LargeShared],
            Self::LargePrivate => &[Self::LargePrivate, Self::SmallPrivate],
            Self::LargeShared => &[Self::LargeShared, Self::SmallShared],
            Self::DedicatedPrivate => &[Self::DedicatedPrivate],
            Self::DedicatedShared => &[Self::DedicatedShared],
            Self::Scalar => &[Self::Scalar, Self::SmallShared, Self::LargeShared],
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::SmallPrivate => "small private",
            Self::SmallShared => "small shared",
            Self::LargePrivate => "large private",
            Self::LargeShared => "large shared",
            Self::DedicatedPrivate => "dedicated private",
            Self::DedicatedShared => "dedicated shared",
            Self::Scalar => "scalar",
        }
    }
}

pub(super) struct Pool {
    pub(super) options: MemoryOptions,
    /// Whether a heap may hold several buffers.
    pub(super) splits: bool,
    pub(super) reserved_bytes: u64,
    /// Freed small buffers by class, newest last. They keep their blocks, unmerged, until the
    /// pool runs out of room.
    pub(super) free_lists: [VecDeque<Box<Object>>; SIZE_CLASSES],
    pub(super) ranges: Ranges,
}

impl Pool {
    pub(super) fn new(id: PoolId, hazard_tracking: bool, placement_heaps: bool) -> Self {
        Self {
            options: MemoryOptions::new(id.storage(), hazard_tracking && id != PoolId::Scalar),
            splits: placement_heaps && !id.is_dedicated(),
            reserved_bytes: 0,
            free_lists: std::array::from_fn(|_| VecDeque::new()),
            ranges: Ranges::default(),
        }
    }
}

pub(super) struct Heap {
    pub(super) fences: HeapFences,
    pub(super) id: u64,
    pub(super) pool: PoolId,
    pub(super) size: u64,
    /// The block at offset 0, which is all of the heap once it is empty.
    pub(super) first_block: BlockId,
    /// Whether it is in the state's list of emptied heaps.
    pub(super) is_listed: bool,
    /// Every object made in this heap and not yet dropped.
    pub(super) objects: slab::Slab<ObjectKey>,
    pub(super) native: Box<dyn DeviceHeap>,
}

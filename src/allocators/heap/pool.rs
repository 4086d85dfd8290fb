//! Pools: groups of heaps that serve one kind of request.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::fmt;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use slab::Slab;

use super::fences::HeapFences;
use super::object::{Object, ObjectKey};
use super::policy::SIZE_CLASSES;
use super::stitch::Arena;
use crate::allocators::device::{DeviceBuffer, DeviceHeap, MemoryOptions, Storage};
use crate::allocators::range::{BlockId, Ranges};

/// The requests that a pool serves. Keeping sizes apart stops a small, long-lived buffer from
/// pinning a large heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PoolKind {
    Large,
    /// Large requests that would otherwise have pinned a far larger heap.
    Medium,
    Small,
    /// Large range requests, with `mps.stitching`.
    Stitched,
    /// Requests of `mps.max_split_size_mb` or more, one to a heap.
    Dedicated,
}

impl PoolKind {
    /// In the order in which a request tries them when memory is short.
    const ALL: [Self; 5] = [
        Self::Large,
        Self::Medium,
        Self::Small,
        Self::Stitched,
        Self::Dedicated,
    ];
}

/// The memory that a pool's heaps consist of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MemoryKind {
    Private,
    Shared,
    /// Shared, and without hazard tracking.
    Scalar,
}

impl MemoryKind {
    const ALL: [Self; 3] = [Self::Private, Self::Shared, Self::Scalar];

    #[inline]
    pub(super) fn storage(self) -> Storage {
        match self {
            Self::Private => Storage::Private,
            Self::Shared | Self::Scalar => Storage::Shared,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct PoolId {
    pub(super) kind: PoolKind,
    pub(super) memory: MemoryKind,
}

const POOL_COUNT: usize = PoolKind::ALL.len() * MemoryKind::ALL.len();

impl PoolId {
    /// Every pool, in the order of [`Self::index`].
    pub(super) fn all() -> impl Iterator<Item = Self> {
        let of_kind = |kind| MemoryKind::ALL.map(|memory| Self { kind, memory });
        PoolKind::ALL.into_iter().flat_map(of_kind)
    }

    #[inline(always)]
    pub(super) fn index(self) -> usize {
        self.kind as usize * MemoryKind::ALL.len() + self.memory as usize
    }

    pub(super) fn with_kind(self, kind: PoolKind) -> Self {
        Self { kind, ..self }
    }

    pub(super) fn is_small(self) -> bool {
        self.kind == PoolKind::Small
    }

    #[inline]
    pub(super) fn is_stitched(self) -> bool {
        self.kind == PoolKind::Stitched
    }

    /// The pools that may serve this pool's requests when memory is short, itself first.
    pub(super) fn with_fallbacks(self) -> impl Iterator<Item = Self> {
        let shared = (self.memory == MemoryKind::Scalar).then_some(MemoryKind::Shared);
        let of_memory = |memory| PoolKind::ALL.map(|kind| Self { kind, memory });
        let usable = [self.memory].into_iter().chain(shared).flat_map(of_memory);
        [self]
            .into_iter()
            .chain(usable.filter(move |&pool| pool != self))
    }
}

impl fmt::Display for PoolId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.kind, self.memory) {
            (PoolKind::Small, MemoryKind::Scalar) => f.write_str("scalar"),
            (kind, memory) => f.write_str(&format!("{kind:?} {memory:?}").to_lowercase()),
        }
    }
}

pub(super) struct Pool {
    pub(super) options: MemoryOptions,
    /// Whether a heap may hold several buffers.
    pub(super) splits: bool,
    pub(super) reserved_bytes: u64,
    /// Where the search among busy blocks resumes inside [`Ranges::cursor`].
    pub(super) cursor_offset: u64,
    /// How many searches may still miss before a long one is tried again.
    pub(super) short_searches_left: u8,
    /// Freed small buffers by class, newest last. They keep their blocks, unmerged, until the
    /// pool runs out of room.
    pub(super) free_lists: [VecDeque<Box<Object>>; SIZE_CLASSES],
    pub(super) ranges: Ranges,
}

/// Every pool. They are boxed, since together they would not fit on a small thread's stack.
pub(super) struct Pools(Box<[Pool]>);

impl Pools {
    pub(super) fn new(hazard_tracking: bool, placement_heaps: bool) -> Self {
        let pool = |id: PoolId| {
            let is_tracked =
                hazard_tracking && id.memory != MemoryKind::Scalar && !id.is_stitched();
            Pool {
                options: MemoryOptions::new(id.memory.storage(), is_tracked),
                splits: placement_heaps && id.kind != PoolKind::Dedicated,
                reserved_bytes: 0,
                cursor_offset: 0,
                short_searches_left: 0,
                free_lists: std::array::from_fn(|_| VecDeque::new()),
                ranges: Ranges::default(),
            }
        };
        let mut pools = Vec::with_capacity(POOL_COUNT);
        pools.extend(PoolId::all().map(pool));
        Self(pools.into())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Pool> {
        self.0.iter()
    }
}

impl Index<PoolId> for Pools {
    type Output = Pool;

    #[inline(always)]
    fn index(&self, id: PoolId) -> &Pool {
        &self.0[id.index()]
    }
}

impl IndexMut<PoolId> for Pools {
    #[inline(always)]
    fn index_mut(&mut self, id: PoolId) -> &mut Pool {
        &mut self.0[id.index()]
    }
}

/// One region of a pool's ranges: a heap of the device, or in a stitched pool an arena.
pub(super) struct Heap {
    pub(super) fences: HeapFences,
    pub(super) id: u64,
    pub(super) pool: PoolId,
    pub(super) size: u64,
    /// Requests below this would pin the heap. It is 0 unless the heap was made for one request.
    pub(super) pinned_below: u64,
    /// The block at offset 0, which is all of the heap once it is empty.
    pub(super) first_block: BlockId,
    /// Whether it is in the state's list of emptied heaps.
    pub(super) is_listed: bool,
    /// The thread that last left a fence on it, or 0.
    pub(super) last_fencing_thread: usize,
    /// The objects of this heap that have a handle or are cached. Ranges are not among them.
    pub(super) objects: Slab<ObjectKey>,
    /// Whether the device can make one buffer object over all of it, as ranges need. It is
    /// asked only when a range comes.
    pub(super) holds_ranges: OnceCell<bool>,
    /// That object, once a range has needed it.
    pub(super) whole_buffer: Option<Arc<dyn DeviceBuffer>>,
    /// The bookkeeping of freed ranges, which already refers to that object.
    #[expect(clippy::vec_box, reason = "objects keep their address for life")]
    pub(super) spare_ranges: Vec<Box<Object>>,
    /// The objects that were freed after the allocator was dropped. They go with the heap.
    #[expect(clippy::vec_box, reason = "objects keep their address for life")]
    pub(super) retired: Vec<Box<Object>>,
    /// Declared last, so that it is dropped after its buffer objects.
    pub(super) memory: HeapMemory,
}

pub(super) enum HeapMemory {
    Device(Box<dyn DeviceHeap>),
    Arena(Arena),
}

impl Heap {
    pub(super) fn new(
        id: u64,
        pool: PoolId,
        size: u64,
        first_block: BlockId,
        memory: HeapMemory,
    ) -> Self {
        Self {
            fences: HeapFences::default(),
            id,
            pool,
            size,
            pinned_below: 0,
            first_block,
            is_listed: false,
            last_fencing_thread: 0,
            objects: Slab::new(),
            holds_ranges: OnceCell::new(),
            whole_buffer: None,
            spare_ranges: Vec::new(),
            retired: Vec::new(),
            memory,
        }
    }
}

//! One allocator for each NUMA node, built on first use.

use std::alloc::Layout;
use std::collections::BTreeMap;
use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use allocator_api2::alloc::{AllocError, Allocator};

use super::{
    Bfc, CpuAllocError, CpuAllocator, Pool, Region, RegionVisitor, SystemMemory, Tracker, Tracking,
};
use crate::allocators::config::{Config, cpu};
use crate::allocators::stats::MemoryStats;
use crate::diagnostic::Diagnostics;
use crate::settings::source::Environment;
use crate::sync::{Mutex, lock};

static GLOBAL: Mutex<Option<ProcessState>> = Mutex::new(None);

/// The CPU allocators that a config asks for. Clones share them.
///
/// A test makes a fresh one with [`new`](Self::new), and shares nothing with other tests.
#[derive(Clone)]
pub struct ProcessState(Arc<Shared>);

struct Shared {
    config: Config,
    visitors: Vec<Arc<dyn RegionVisitor>>,
    regions: Arc<RegionMap>,
    nodes: Mutex<BTreeMap<u32, NodeAllocator>>,
}

/// Which allocator serves a node.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Strategy {
    /// [`Bfc`].
    Bfc,
    /// [`Pool`].
    Pool,
}

/// The allocator that some memory belongs to.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Owner {
    /// Its NUMA node, which is 0 unless `cpu.numa` is on.
    pub node: u32,
    /// Its kind.
    pub strategy: Strategy,
    /// Whether the system keeps its memory on that node.
    pub is_bound: bool,
}

impl ProcessState {
    /// A state with no allocator yet.
    pub fn new(config: &Config) -> Self {
        Self::with_visitors(config, [])
    }

    /// A state whose allocators tell `visitors` of each region that they take and return.
    pub fn with_visitors(
        config: &Config,
        visitors: impl IntoIterator<Item = Arc<dyn RegionVisitor>>,
    ) -> Self {
        Self(Arc::new(Shared {
            config: config.clone(),
            visitors: visitors.into_iter().collect(),
            regions: Arc::default(),
            nodes: Mutex::default(),
        }))
    }

    /// The process-wide state. The first call that succeeds builds it from the process's variables
    /// and the file that `ALLOCCONF_CONFIG` names, and logs the warnings.
    pub fn global() -> Result<Self, Diagnostics> {
        if let Some(state) = lock(&GLOBAL).clone() {
            return Ok(state);
        }
        let config = Config::from_environment(Environment::from_process())?;
        config.warnings().log_once();
        Ok(lock(&GLOBAL)
            .get_or_insert_with(|| Self::new(&config))
            .clone())
    }

    /// Replaces the process-wide state, and returns the old one. After `None`, the next
    /// [`global`](Self::global) reads the variables again. Allocators already handed out stay valid.
    pub fn set_global(state: Option<Self>) -> Option<Self> {
        std::mem::replace(&mut lock(&GLOBAL), state)
    }

    /// The allocator of a NUMA node. Unless `cpu.numa` is on, every node gets that of node 0.
    ///
    /// This takes a lock, so keep the handle rather than ask for it on each request.
    pub fn allocator(&self, node: u32) -> NodeAllocator {
        let node = self.0.config.get(&cpu::NUMA).then_some(node);
        let key = node.unwrap_or(0);
        if let Some(allocator) = lock(&self.0.nodes).get(&key) {
            return allocator.clone();
        }
        // Building may log, and a logger may allocate from here, so no lock is held. A thread that
        // loses the race drops its allocator, which has no memory yet.
        let built = self.build(node);
        lock(&self.0.nodes).entry(key).or_insert(built).clone()
    }

    /// The allocator whose memory `pointer` points into, anywhere in an allocation or in its cache.
    pub fn owner_of<T: ?Sized>(&self, pointer: *const T) -> Option<Owner> {
        let node = self.0.regions.node_at(pointer.addr())?;
        lock(&self.0.nodes).get(&node).map(NodeAllocator::owner)
    }

    fn build(&self, node: Option<u32>) -> NodeAllocator {
        let config = &self.0.config;
        let memory = node.map_or_else(SystemMemory::new, SystemMemory::on_node);
        let memory = memory.with_visitor(self.0.regions.clone());
        let memory = (self.0.visitors.iter().cloned()).fold(memory, SystemMemory::with_visitor);
        let strategy = match config.get(&cpu::USE_BFC) {
            true => Strategy::Bfc,
            false => Strategy::Pool,
        };
        let owner = Owner {
            node: node.unwrap_or(0),
            strategy,
            is_bound: memory.is_bound(),
        };
        let inner = match strategy {
            Strategy::Bfc => share(config, Bfc::with_backing(config, memory)),
            Strategy::Pool => share(config, Pool::with_backing(config, memory)),
        };
        NodeAllocator { owner, inner }
    }
}

type SharedAllocator = Arc<dyn CpuAllocator + Send + Sync>;

fn share(config: &Config, allocator: impl CpuAllocator + Send + Sync + 'static) -> SharedAllocator {
    if config.get(&cpu::TRACK_ALLOCATIONS) {
        Arc::new(Tracking::new(allocator))
    } else {
        Arc::new(allocator)
    }
}

/// Maps each region's start address to its size and node.
#[derive(Default)]
struct RegionMap(Mutex<BTreeMap<usize, (usize, u32)>>);

impl RegionMap {
    fn node_at(&self, address: usize) -> Option<u32> {
        let regions = lock(&self.0);
        let (start, &(size, node)) = regions.range(..=address).next_back()?;
        (address - start < size).then_some(node)
    }
}

impl RegionVisitor for RegionMap {
    fn taken(&self, region: Region) {
        lock(&self.0).insert(region.start.addr().get(), (region.size, region.node));
    }

    fn returned(&self, region: Region) {
        lock(&self.0).remove(&region.start.addr().get());
    }
}

/// A handle to one node's allocator, which it keeps alive. Clones are the same allocator.
#[derive(Clone)]
pub struct NodeAllocator {
    owner: Owner,
    inner: SharedAllocator,
}

impl NodeAllocator {
    /// Its node and kind.
    pub fn owner(&self) -> Owner {
        self.owner
    }
}

// SAFETY: every call goes to `inner`, which makes the same promise.
unsafe impl CpuAllocator for NodeAllocator {
    fn try_allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, CpuAllocError> {
        self.inner.try_allocate(layout)
    }

    fn stats(&self) -> MemoryStats {
        self.inner.stats()
    }

    fn reset_peak_stats(&self) {
        self.inner.reset_peak_stats();
    }

    fn empty_cache(&self) -> u64 {
        self.inner.empty_cache()
    }

    fn tracker(&self) -> Option<&Tracker> {
        self.inner.tracker()
    }
}

// SAFETY: every block is one of `inner`, which lives as long as any clone.
unsafe impl Allocator for NodeAllocator {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        self.inner.allocate(layout)
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise is about a block of `inner`.
        unsafe { self.inner.deallocate(start, layout) }
    }
}

impl fmt::Debug for NodeAllocator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("NodeAllocator").field(&self.owner).finish()
    }
}

impl fmt::Debug for ProcessState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ProcessState")
            .field(&lock(&self.0.nodes).values())
            .finish()
    }
}

//! The memory behind the allocators, and the visitors that are told of its allocation and release.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use allocator_api2::alloc::{AllocError, Allocator};

use super::{empty_block, numa};

/// Memory that an allocator holds from the system: a region of BFC, or one block of a pool.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Region {
    /// Where it starts.
    pub start: NonNull<u8>,
    /// Its size in bytes.
    pub size: usize,
    /// The NUMA node of the allocator that holds it.
    pub node: u32,
}

/// A callback for each region, for instance to register it with a GPU or a network card.
///
/// It may be called with the allocator's lock held, so it must not call that allocator.
pub trait RegionVisitor: Send + Sync {
    /// The region has been taken from the system, and none of it is handed out yet.
    fn taken(&self, region: Region);

    /// The region is about to go back to the system.
    fn returned(&self, region: Region);
}

/// The system's memory, as the backing of a [`Bfc`](super::Bfc) or a [`Pool`](super::Pool).
#[derive(Default)]
#[must_use]
pub struct SystemMemory {
    node: u32,
    is_bound: bool,
    visitors: Vec<Arc<dyn RegionVisitor>>,
}

impl SystemMemory {
    /// Memory from `malloc`, wherever the system puts it. It counts as node 0.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whole pages that are bound to a NUMA node.
    ///
    /// Binding needs Linux, a node that exists, and permission, which a container may withhold.
    /// Without them this logs a warning and gives unbound memory: see [`is_bound`](Self::is_bound).
    pub fn on_node(node: u32) -> Self {
        let probe = Layout::new::<u8>();
        // SAFETY: the page was mapped just now, and nobody has seen it.
        let bound = numa::map_on_node(probe, node).map(|page| unsafe { numa::unmap(page, probe) });
        if let Err(cause) = &bound {
            log::warn!(target: "allocconf", "cannot bind memory to NUMA node {node}, so it may lie on any: {cause}");
        }
        Self {
            node,
            is_bound: bound.is_ok(),
            visitors: Vec::new(),
        }
    }

    /// Adds a visitor. Visitors hear of a region's arrival in the order added, and of its return in reverse.
    pub fn with_visitor(mut self, visitor: Arc<dyn RegionVisitor>) -> Self {
        self.visitors.push(visitor);
        self
    }

    /// Whether the memory is bound to its node.
    pub fn is_bound(&self) -> bool {
        self.is_bound
    }

    fn region(&self, start: NonNull<u8>, layout: Layout) -> Region {
        let (size, node) = (layout.size(), self.node);
        Region { start, size, node }
    }
}

// SAFETY: blocks come from `System` or from mappings of their own, as `is_bound` says, which never
// changes. They have just the length asked for, so they are freed with the layout that made them.
unsafe impl Allocator for SystemMemory {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        if layout.size() == 0 {
            return Ok(empty_block(layout));
        }
        let start = if self.is_bound {
            numa::map_on_node(layout, self.node).ok()
        } else {
            // SAFETY: the layout is not empty.
            NonNull::new(unsafe { System.alloc(layout) })
        };
        let start = start.ok_or(AllocError)?;
        for visitor in &self.visitors {
            visitor.taken(self.region(start, layout));
        }
        Ok(NonNull::slice_from_raw_parts(start, layout.size()))
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        if layout.size() == 0 {
            return;
        }
        for visitor in self.visitors.iter().rev() {
            visitor.returned(self.region(start, layout));
        }
        // SAFETY: the caller guarantees that `allocate` gave this block, which it did by the same branch.
        unsafe {
            if self.is_bound {
                numa::unmap(start, layout);
            } else {
                System.dealloc(start.as_ptr(), layout);
            }
        }
    }
}

impl fmt::Debug for SystemMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SystemMemory")
            .field("node", &self.node)
            .field("is_bound", &self.is_bound)
            .finish_non_exhaustive()
    }
}

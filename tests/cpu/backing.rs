//! Real memory that can be told to fail, and checks how it is used.

use std::alloc::Layout;
use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard};

use allocconf::cpu::SystemMemory;
use allocconf::cpu::allocator_api2::alloc::{AllocError, Allocator};

#[derive(Default)]
pub(crate) struct Backing {
    memory: SystemMemory,
    state: Mutex<BackingState>,
}

#[derive(Default)]
pub(crate) struct BackingState {
    /// The size of each request, granted or not.
    pub(crate) asked: Vec<usize>,
    pub(crate) returned: Vec<usize>,
    /// It refuses to hold more than this in all.
    pub(crate) capacity: Option<usize>,
    /// It refuses this many of the next requests.
    pub(crate) refusals: usize,
    held: BTreeMap<usize, Layout>,
}

impl BackingState {
    pub(crate) fn held_bytes(&self) -> usize {
        self.held.values().map(Layout::size).sum()
    }

    pub(crate) fn covers(&self, address: usize, size: usize) -> bool {
        let below = self.held.range(..=address).next_back();
        below.is_some_and(|(start, layout)| address + size <= start + layout.size())
    }
}

impl Backing {
    pub(crate) fn state(&self) -> MutexGuard<'_, BackingState> {
        self.state.lock().unwrap()
    }
}

// SAFETY: every block is the system's own.
unsafe impl Allocator for Backing {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let state = &mut *self.state();
        state.asked.push(layout.size());
        if state.refusals > 0 {
            state.refusals -= 1;
            return Err(AllocError);
        }
        if (state.capacity).is_some_and(|most| state.held_bytes() + layout.size() > most) {
            return Err(AllocError);
        }
        let block = self.memory.allocate(layout)?;
        state.held.insert(block.addr().get(), layout);
        Ok(block)
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        let state = &mut *self.state();
        assert_eq!(state.held.remove(&start.addr().get()), Some(layout));
        state.returned.push(layout.size());
        // SAFETY: the state has just confirmed the caller's promise.
        unsafe { self.memory.deallocate(start, layout) }
    }
}

impl Drop for Backing {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.state().held_bytes(), 0, "memory was not given back");
        }
    }
}

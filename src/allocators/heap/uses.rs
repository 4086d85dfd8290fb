//! The GPU's recorded uses of one buffer.

use super::error::AccessError;
use super::fences::merge_fence;
use crate::allocators::device::Fence;

#[derive(Default)]
pub(super) struct Uses {
    /// The last use by each queue. An object of its own keeps these from one handle to the next.
    pub(super) last: Vec<Fence>,
    /// This handle's uses whose outcome is not yet known. A later use that succeeds does not
    /// replace them, since it may have worked on bytes that were never computed.
    unchecked: Vec<Fence>,
    has_failed: bool,
}

impl Uses {
    /// Records a use. Its outcome matters only if the CPU can read the buffer.
    pub(super) fn add(&mut self, fence: &Fence, is_readable: bool) {
        merge_fence(&mut self.last, fence);
        let is_same =
            |f: &Fence| (f.queue().id(), f.value()) == (fence.queue().id(), fence.value());
        if !is_readable || self.unchecked.last().is_some_and(is_same) {
            return;
        }
        if self.unchecked.len() == self.unchecked.capacity() {
            self.check_outcomes();
            self.unchecked.reserve(self.unchecked.len() + 8);
        }
        self.unchecked.push(fence.clone());
    }

    fn check_outcomes(&mut self) {
        self.unchecked.retain(|fence| {
            let is_done = fence.is_signaled();
            self.has_failed |= is_done && fence.has_failed();
            !is_done
        });
    }

    pub(super) fn are_signaled(&self) -> bool {
        self.last.iter().all(Fence::is_signaled)
    }

    /// Refuses the CPU while a use is pending, or after one has failed.
    pub(super) fn check_access(&mut self) -> Result<(), AccessError> {
        if !self.are_signaled() {
            return Err(AccessError::FencePending);
        }
        self.check_outcomes();
        match self.has_failed {
            true => Err(AccessError::WorkFailed),
            false => Ok(()),
        }
    }

    /// Forgets the outcomes, which do not concern the next handle.
    pub(super) fn end_handle(&mut self) {
        self.unchecked.clear();
        self.has_failed = false;
    }
}

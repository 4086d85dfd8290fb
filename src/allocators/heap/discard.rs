//! Releasing the pages of free ranges inside heaps.

use super::state::State;

impl State {
    /// Tells the device of each free range that the GPU is done with.
    pub(super) fn discard_free_ranges(&mut self) {
        for (_, block) in self.pools.iter().flat_map(|it| it.ranges.free_blocks(1)) {
            let (heap, range) = (
                &mut self.heaps[block.region as usize],
                block.offset..block.end(),
            );
            if heap.fences.busy_until(range.clone(), None).is_none() {
                heap.native.discard(range);
            }
        }
    }
}

//! Releasing the pages of free ranges inside heaps.

use super::pool::HeapMemory;
use super::state::State;

impl State {
    /// Tells the device of each free range that the GPU is done with.
    pub(super) fn discard_free_ranges(&mut self) {
        for (_, block) in self.pools.iter().flat_map(|it| it.ranges.free_blocks(1)) {
            let heap = &mut self.heaps[block.region as usize];
            let range = block.offset..block.end();
            if heap.fences.busy_until(range.clone(), None).is_some() {
                continue;
            }
            match &mut heap.memory {
                HeapMemory::Device(native) => native.discard(range),
                HeapMemory::Arena(arena) => {
                    (arena.pieces(range)).for_each(|(heap, part)| heap.native.discard(part));
                }
            }
        }
    }
}

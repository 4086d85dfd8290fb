//! Which bytes of a heap the GPU may still be using, after their buffers were dropped.
//!
//! Fences belong to byte ranges here, not to blocks. Blocks can therefore merge, split and change
//! owner freely: no fence is lost, and none spreads to bytes that were idle.

use std::ops::Range;

use crate::allocators::device::{Fence, Queue, QueueId};

/// The queues that have ever left a fence on any heap. Most runtimes have one, whose own requests
/// can then skip the fence check.
#[derive(Clone, Copy)]
pub(super) enum FencedQueues {
    None,
    One(QueueId),
    Several,
}

impl FencedQueues {
    pub(super) fn add(&mut self, queue: QueueId) {
        *self = match self.only_has(Some(queue)) {
            true => Self::One(queue),
            false => Self::Several,
        };
    }

    /// Whether no queue but `own_queue` has left a fence, so that it may use every free range.
    #[inline]
    pub(super) fn only_has(self, own_queue: Option<QueueId>) -> bool {
        match self {
            Self::None => true,
            Self::One(queue) => own_queue == Some(queue),
            Self::Several => false,
        }
    }
}

/// The fences on one heap.
#[derive(Default)]
pub(super) struct HeapFences {
    queues: Vec<QueueSpans>,
}

/// One queue's fences, as disjoint spans in offset order. Signalled ones stay until pruned.
struct QueueSpans {
    queue: Queue,
    spans: Vec<Span>,
}

#[derive(Clone, Copy)]
struct Span {
    start: u64,
    end: u64,
    value: u64,
}

impl HeapFences {
    /// Records that `range` is busy until `fence`.
    pub(super) fn add(&mut self, range: Range<u64>, fence: &Fence) {
        let queue = fence.queue();
        let known = self.queues.iter().position(|q| q.queue.id() == queue.id());
        let index = known.unwrap_or_else(|| {
            // Finished queues are removed first, since each one would slow every lookup.
            self.prune();
            self.queues.push(QueueSpans {
                queue: queue.clone(),
                spans: Vec::new(),
            });
            self.queues.len() - 1
        });
        self.queues[index].insert(Span {
            start: range.start,
            end: range.end,
            value: fence.value(),
        });
    }

    /// Where the last pending span inside `range` ends, leaving out those of `own_queue`.
    #[inline]
    pub(super) fn busy_until(&self, range: Range<u64>, own_queue: Option<QueueId>) -> Option<u64> {
        match &*self.queues {
            [] => None,
            [only] if Some(only.queue.id()) == own_queue => None,
            _ => self.search(range, own_queue),
        }
    }

    #[inline(never)]
    fn search(&self, range: Range<u64>, own_queue: Option<QueueId>) -> Option<u64> {
        let others = self
            .queues
            .iter()
            .filter(|q| Some(q.queue.id()) != own_queue);
        let last_busy = |entry: &QueueSpans| {
            let mut spans = entry.spans[entry.overlapping(&range)].iter();
            let span = spans.rfind(|span| !entry.queue.has_reached(span.value))?;
            Some(span.end)
        };
        others.filter_map(last_busy).max()
    }

    /// The first and the last fence that each queue has not yet signalled on `range`.
    pub(super) fn fences_on(&self, range: Range<u64>) -> impl Iterator<Item = [Fence; 2]> {
        self.queues.iter().filter_map(move |entry| {
            let done = entry.queue.signaled_value();
            let spans = entry.spans[entry.overlapping(&range)].iter();
            let values = spans.map(|span| span.value).filter(|&value| value > done);
            Some([values.clone().min()?, values.max()?].map(|value| entry.queue.fence(value)))
        })
    }

    /// Removes the fences that are signalled, and says whether that was all of them.
    pub(super) fn prune(&mut self) -> bool {
        self.queues.retain_mut(|entry| {
            entry.prune();
            !entry.spans.is_empty()
        });
        self.queues.is_empty()
    }
}

impl QueueSpans {
    fn overlapping(&self, range: &Range<u64>) -> Range<usize> {
        let first = self.spans.partition_point(|span| span.end <= range.start);
        let rest = self.spans[first..].iter();
        first..first + rest.take_while(|span| span.start < range.end).count()
    }

    /// Inserts `new`, replacing the spans under it. A queue signals in order, so the later value is enough.
    fn insert(&mut self, mut new: Span) {
        // This adds at most two spans. Pruning before growing keeps the list short.
        if self.spans.capacity() - self.spans.len() < 2 {
            self.prune();
            self.spans.reserve(self.spans.len() + 8);
        }
        let mut covered = self.overlapping(&(new.start..new.end));
        for span in &self.spans[covered.clone()] {
            new.value = new.value.max(span.value);
        }
        if !covered.is_empty() {
            let (first, last) = (self.spans[covered.start], self.spans[covered.end - 1]);
            if first.start < new.start {
                self.spans[covered.start].end = new.start;
                covered.start += 1;
            }
            if last.end > new.end {
                let rest = Span {
                    start: new.end,
                    ..last
                };
                if covered.is_empty() {
                    self.spans.insert(covered.end, rest);
                } else {
                    covered.end -= 1;
                    self.spans[covered.end] = rest;
                }
            }
        }
        if covered.is_empty() {
            self.spans.insert(covered.start, new);
        } else {
            self.spans[covered.start] = new;
            if covered.len() > 1 {
                self.spans.drain(covered.start + 1..covered.end);
            }
        }
    }

    fn prune(&mut self) {
        let done = self.queue.signaled_value();
        self.spans.retain(|span| span.value > done);
    }
}

/// Adds `fence` to a list that holds the last fence of each queue.
pub(super) fn merge_fence(fences: &mut Vec<Fence>, fence: &Fence) {
    let queue = fence.queue().id();
    if let Some(known) = fences.iter_mut().find(|known| known.queue().id() == queue) {
        return known.advance_to(fence.value());
    }
    fences.retain(|known| !known.is_signaled());
    fences.push(fence.clone());
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::allocators::device::SimulatedQueue;
    use crate::allocators::range::seeded;

    proptest! {
        #![proptest_config(seeded(16))]

        #[test]
        fn exactly_the_bytes_under_a_pending_fence_are_busy(uses in vec((0..127_u64, 1..=30_u64), 1..200)) {
            let gpu = SimulatedQueue::lagging(12);
            let mut fences = HeapFences::default();
            let mut last_use = [0; 128];
            for (start, length) in uses {
                let (end, fence) = ((start + length).min(128), gpu.submit());
                fences.add(start..end, &fence);
                last_use[start as usize..end as usize].fill(fence.value());
                for (byte, value) in (0..).zip(last_use) {
                    let is_busy = fences.busy_until(byte..byte + 1, None).is_some();
                    prop_assert_eq!(is_busy, !gpu.queue().has_reached(value));
                }
            }
            prop_assert!(!fences.prune());
            gpu.complete_all();
            prop_assert!(fences.prune());
        }
    }
}

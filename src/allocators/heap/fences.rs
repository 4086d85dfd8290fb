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
    /// The latest of all its fences on the heap.
    last: u64,
}

#[derive(Clone, Copy)]
struct Span {
    start: u64,
    end: u64,
    value: u64,
}

impl HeapFences {
    /// Records that `range` is busy until `fence`.
    #[inline]
    pub(super) fn add(&mut self, range: Range<u64>, fence: &Fence) {
        self.add_to_heap(fence).insert(Span {
            start: range.start,
            end: range.end,
            value: fence.value(),
        });
    }

    /// Records only that the heap must stay until `fence`, which [`Self::is_idle`] alone reports.
    pub(super) fn keep_heap_until(&mut self, fence: &Fence) {
        self.add_to_heap(fence);
    }

    #[inline]
    fn add_to_heap(&mut self, fence: &Fence) -> &mut QueueSpans {
        let queue = fence.queue();
        let known = self.queues.iter().position(|q| q.queue.id() == queue.id());
        let index = known.unwrap_or_else(|| {
            // Finished queues are removed first, since each one would slow every lookup.
            self.queues.retain(|q| !q.queue.has_reached(q.last));
            self.queues.push(QueueSpans {
                queue: queue.clone(),
                spans: Vec::new(),
                last: 0,
            });
            self.queues.len() - 1
        });
        let entry = &mut self.queues[index];
        entry.last = entry.last.max(fence.value());
        entry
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

    fn others(&self, own_queue: Option<QueueId>) -> impl Iterator<Item = &QueueSpans> {
        self.queues
            .iter()
            .filter(move |q| Some(q.queue.id()) != own_queue)
    }

    #[inline(never)]
    fn search(&self, range: Range<u64>, own_queue: Option<QueueId>) -> Option<u64> {
        let last_busy = |entry: &QueueSpans| {
            let mut spans = entry.spans[entry.overlapping(&range)].iter();
            let span = spans.rfind(|span| !entry.queue.has_reached(span.value))?;
            Some(span.end)
        };
        self.others(own_queue).filter_map(last_busy).max()
    }

    /// An offset in `range` below which no `size` bytes are free of other queues' fences. It
    /// skips a run of busy spans in one pass.
    #[inline(never)]
    pub(super) fn next_gap(&self, range: Range<u64>, size: u64, own_queue: Option<QueueId>) -> u64 {
        self.others(own_queue)
            .fold(range.start, |mut offset, entry| {
                for span in entry.pending(&(offset..range.end)) {
                    if span.start.saturating_sub(offset) >= size {
                        break;
                    }
                    offset = span.end;
                }
                offset
            })
    }

    /// Calls `found` with each longest part of `range` that is free of other queues' fences.
    pub(super) fn for_each_gap(
        &self,
        range: Range<u64>,
        own_queue: Option<QueueId>,
        mut found: impl FnMut(Range<u64>),
    ) {
        let mut busy = Vec::new();
        for entry in self.others(own_queue) {
            busy.extend(entry.pending(&range).map(|span| (span.start, span.end)));
        }
        busy.sort_unstable();
        let mut offset = range.start;
        for (start, end) in busy.into_iter().chain([(range.end, range.end)]) {
            if offset < start {
                found(offset..start);
            }
            offset = offset.max(end);
        }
    }

    /// The first and the last fence that each queue has not yet signalled on `range`.
    pub(super) fn fences_on(&self, range: Range<u64>) -> impl Iterator<Item = [Fence; 2]> {
        self.queues.iter().filter_map(move |entry| {
            let values = entry.pending(&range).map(|span| [span.value; 2]);
            let values =
                values.reduce(|[min, max], [value, _]| [min.min(value), max.max(value)])?;
            Some(values.map(|value| entry.queue.fence(value)))
        })
    }

    /// Whether every fence on the heap is signalled.
    pub(super) fn is_idle(&self) -> bool {
        self.queues.iter().all(|q| q.queue.has_reached(q.last))
    }
}

impl QueueSpans {
    /// The spans inside `range` that are not yet signalled.
    fn pending(&self, range: &Range<u64>) -> impl Iterator<Item = &Span> + use<'_> {
        let done = self.queue.signaled_value();
        let spans = self.spans[self.overlapping(range)].iter();
        spans.filter(move |span| span.value > done)
    }

    fn overlapping(&self, range: &Range<u64>) -> Range<usize> {
        let first = self.spans.partition_point(|span| span.end <= range.start);
        let rest = &self.spans[first..];
        let starts_inside = |span: &Span| span.start < range.end;
        // Most ranges cover a few spans, which are quicker counted than searched.
        match rest.iter().take(8).position(|span| !starts_inside(span)) {
            Some(count) => first..first + count,
            None => first..first + rest.partition_point(starts_inside),
        }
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
            prop_assert!(!fences.is_idle());
            gpu.complete_all();
            prop_assert!(fences.is_idle());
        }
    }
}

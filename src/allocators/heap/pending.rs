//! Which bytes of a heap the GPU may still be using, after their buffers were dropped.
//!
//! Fences belong to byte ranges here, not to blocks. Blocks can therefore merge, split and change
//! owner freely: no fence is lost, and none spreads to bytes that were idle.

use std::ops::Range;

use crate::allocators::device::{Fence, Queue, QueueId};

/// The queues that have ever left a fence on any heap. Most runtimes have one, whose own requests
/// then need no look at the fences.
#[derive(Clone, Copy)]
pub(super) enum FencedQueues {
    None,
    One(QueueId),
    Several,
}

impl FencedQueues {
    pub(super) fn add(&mut self, queue: QueueId) {
        *self = match self.leaves_all_to(Some(queue)) {
            true => Self::One(queue),
            false => Self::Several,
        };
    }

    /// Whether a request that is exempt from this queue's fences may use every free range.
    #[inline]
    pub(super) fn leaves_all_to(self, exempt: Option<QueueId>) -> bool {
        match self {
            Self::None => true,
            Self::One(queue) => exempt == Some(queue),
            Self::Several => false,
        }
    }
}

/// The fences on one heap.
#[derive(Default)]
pub(super) struct Pending {
    tracks: Vec<Track>,
}

/// One queue's fences, as disjoint spans in offset order. Signalled ones linger until a sweep.
struct Track {
    queue: Queue,
    spans: Vec<Span>,
}

#[derive(Clone, Copy)]
struct Span {
    start: u64,
    end: u64,
    value: u64,
}

impl Pending {
    /// Notes that `range` is busy until `fence`.
    pub(super) fn add(&mut self, range: Range<u64>, fence: &Fence) {
        let queue = fence.queue();
        let known = self.tracks.iter().position(|t| t.queue.id() == queue.id());
        let index = known.unwrap_or_else(|| {
            // Queues come and go, and each one left here would slow every look-up.
            self.sweep();
            self.tracks.push(Track {
                queue: queue.clone(),
                spans: Vec::new(),
            });
            self.tracks.len() - 1
        });
        self.tracks[index].cover(Span {
            start: range.start,
            end: range.end,
            value: fence.value(),
        });
    }

    /// Where the last pending span inside `range` ends, leaving out those of the `exempt` queue.
    #[inline]
    pub(super) fn busy_until(&self, range: Range<u64>, exempt: Option<QueueId>) -> Option<u64> {
        match &*self.tracks {
            [] => None,
            [only] if Some(only.queue.id()) == exempt => None,
            _ => self.search(range, exempt),
        }
    }

    #[inline(never)]
    fn search(&self, range: Range<u64>, exempt: Option<QueueId>) -> Option<u64> {
        let others = self.tracks.iter().filter(|t| Some(t.queue.id()) != exempt);
        let last_busy = |track: &Track| {
            let mut spans = track.spans[track.overlapping(&range)].iter();
            Some(
                spans
                    .rfind(|span| !track.queue.has_reached(span.value))?
                    .end,
            )
        };
        others.filter_map(last_busy).max()
    }

    /// The first and the last fence that each queue has yet to signal on `range`.
    pub(super) fn fences_on(&self, range: Range<u64>) -> impl Iterator<Item = [Fence; 2]> {
        self.tracks.iter().filter_map(move |track| {
            let done = track.queue.signaled_value();
            let spans = track.spans[track.overlapping(&range)].iter();
            let values = spans.map(|span| span.value).filter(|&value| value > done);
            Some([values.clone().min()?, values.max()?].map(|value| track.queue.fence(value)))
        })
    }

    /// Forgets the fences that are signalled, and says whether that was all of them.
    pub(super) fn sweep(&mut self) -> bool {
        self.tracks.retain_mut(|track| {
            track.sweep();
            !track.spans.is_empty()
        });
        self.tracks.is_empty()
    }
}

impl Track {
    fn overlapping(&self, range: &Range<u64>) -> Range<usize> {
        let first = self.spans.partition_point(|span| span.end <= range.start);
        let rest = self.spans[first..].iter();
        first..first + rest.take_while(|span| span.start < range.end).count()
    }

    /// Lays `new` over the spans beneath it. A queue signals in order, so the later value is enough.
    fn cover(&mut self, mut new: Span) {
        // Covering adds at most two spans. Sweeping before growing keeps the list short.
        if self.spans.capacity() - self.spans.len() < 2 {
            self.sweep();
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

    fn sweep(&mut self) {
        let done = self.queue.signaled_value();
        self.spans.retain(|span| span.value > done);
    }
}

/// Adds `fence` to a list that holds the last fence of each queue.
pub(super) fn keep_last(fences: &mut Vec<Fence>, fence: &Fence) {
    let queue = fence.queue().id();
    if let Some(known) = fences.iter_mut().find(|known| known.queue().id() == queue) {
        return known.advance_to(fence.value());
    }
    fences.retain(|known| !known.is_signaled());
    fences.push(fence.clone());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::allocators::device::SimulatedQueue;

    #[test]
    fn exactly_the_bytes_under_a_pending_fence_are_busy() {
        let mut random = fastrand::Rng::with_seed(3);
        let gpu = SimulatedQueue::lagging(12);
        let mut pending = Pending::default();
        let mut last_use = [0; 128];
        for _ in 0..1000 {
            let start = random.usize(..127);
            let end = random.usize(start + 1..=(start + 30).min(128));
            let fence = gpu.submit();
            pending.add(start as u64..end as u64, &fence);
            last_use[start..end].fill(fence.value());
            for (byte, value) in (0..).zip(last_use) {
                let busy = pending.busy_until(byte..byte + 1, None).is_some();
                assert_eq!(busy, !gpu.queue().has_reached(value));
            }
        }
        assert!(!pending.sweep());
        gpu.complete_all();
        assert!(pending.sweep());
    }
}

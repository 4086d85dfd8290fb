//! Heaps that outlive their allocator.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use allocconf::device::{Queue, Timeline};

use super::*;

/// A timeline that counts how often it is read, and never signals.
struct Never(Arc<AtomicU64>);
impl Timeline for Never {
    fn signaled_value(&self) -> u64 {
        self.0.fetch_add(1, SeqCst);
        0
    }

    fn wait(&self, _: u64, _: Duration) {}
}

#[test]
fn each_heap_is_released_when_it_empties() {
    let fixture = simulated(4 * GIB, "");
    let [tiny, small] = [fixture.cpu(16), fixture.private(KIB)];
    let large = [(); 8].map(|()| fixture.private(64 * MIB));
    drop(fixture.allocator);
    drop((large, small));
    assert_eq!(fixture.device.counters().live_heaps, 1);
    drop(tiny);
    assert_eq!(fixture.device.allocated_bytes(), 0);
    assert_eq!(Arc::strong_count(&fixture.device), 1);
}

#[test]
fn a_busy_heap_is_released_once_the_gpu_is_done() {
    let fixture = simulated(GIB, "");
    let [kept, later] = [fixture.cpu(16), fixture.private(KIB)];
    fixture.drop_busy(fixture.private(MIB));
    drop(fixture.allocator);
    let heaps = || fixture.device.counters().live_heaps;
    assert_eq!(heaps(), 3);
    for (left, next) in [(2, Some(later)), (1, Some(kept)), (0, None)] {
        fixture.gpu.complete_all();
        assert!(eventually(|| heaps() == left));
        next.inspect(|buffer| buffer.used_until(&fixture.gpu.submit()));
        assert_eq!(heaps(), left);
    }
    assert!(eventually(|| Arc::strong_count(&fixture.device) == 1));
}

#[test]
fn dropping_fenced_buffers_polls_the_gpu_a_bounded_number_of_times_each() {
    let (fixture, polls) = (
        simulated(64 * GIB, "max_split_size_mb:2"),
        Arc::<AtomicU64>::default(),
    );
    let queue = Queue::new(Never(Arc::clone(&polls)));
    let buffers: Vec<_> = (0..2000).map(|_| fixture.private(2 * MIB)).collect();
    drop(fixture.allocator);
    for (value, buffer) in (1..).zip(buffers) {
        buffer.used_until(&queue.fence(value));
    }
    assert!(polls.load(SeqCst) < 2000 * 30);
    assert_eq!(fixture.device.counters().live_heaps, 2000);
}

#[test]
fn a_fence_that_never_signals_is_polled_with_backoff() {
    let (fixture, polls) = (simulated(GIB, ""), Arc::<AtomicU64>::default());
    let queue = Queue::new(Never(Arc::clone(&polls)));
    fixture.private(MIB).used_until(&queue.fence(1));
    drop(fixture.allocator);
    let start = Instant::now();
    polls.store(0, SeqCst);
    std::thread::sleep(Duration::from_millis(500));
    // A few polls for each doubling of the time, so a slow machine cannot fail this.
    assert!(polls.load(SeqCst) <= 2 * u64::from(start.elapsed().as_millis().ilog2()));
    assert_eq!(fixture.device.counters().live_heaps, 1);
}

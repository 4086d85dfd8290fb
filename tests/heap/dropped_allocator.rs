//! Heaps that outlive their allocator.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use allocconf::device::{Queue, Timeline};

use super::*;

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
fn a_fence_that_never_signals_is_polled_with_backoff() {
    struct Never(Arc<AtomicU64>);
    impl Timeline for Never {
        fn signaled_value(&self) -> u64 {
            self.0.fetch_add(1, SeqCst);
            0
        }

        fn wait(&self, _: u64, _: Duration) {}
    }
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

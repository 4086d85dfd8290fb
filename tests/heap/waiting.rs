//! Requests that wait: for outgrown heaps, and beside other threads.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::*;

fn with_an_outgrown_heap(settings: &str) -> Fixture<SimulatedDevice> {
    let fixture = simulated(8 * GIB, settings);
    fixture.drop_busy(fixture.range(512 * MIB));
    fixture
}

#[test]
fn only_with_the_setting_does_a_pool_wait_before_it_grows() {
    for (waits, peak) in [(false, 1536 * MIB), (true, GIB)] {
        let fixture = with_an_outgrown_heap(&format!("wait_before_growing:{waits}"));
        fixture.range(GIB);
        let stats = fixture.allocator.stats();
        assert_eq!(
            (stats.peak_reserved_bytes, stats.fence_waits),
            (Some(peak), Some(waits.into()))
        );
    }
}

#[test]
fn the_callback_commits_the_work_that_growth_waits_for() {
    let fixture = with_an_outgrown_heap("wait_before_growing:true");
    fixture.gpu.set_stalled(true);
    let gpu = fixture.gpu.clone();
    fixture.allocator.set_pressure_callback(move |pressure| {
        assert_eq!((gpu.waits(), pressure.fences.len()), (0, 1));
        gpu.set_stalled(false);
    });
    fixture.range(GIB);
    assert_eq!(fixture.allocator.stats().peak_reserved_bytes, Some(GIB));
}

#[test]
fn a_pool_grows_all_the_same_when_the_wait_times_out() {
    let fixture = with_an_outgrown_heap("wait_before_growing:true,fence_timeout_ms:5");
    fixture.gpu.set_stalled(true);
    let _held = fixture.range(GIB);
    assert_eq!(fixture.reserved(), 1536 * MIB);
}

#[test]
fn a_little_outgrown_memory_is_not_waited_for() {
    let fixture = simulated(64 * GIB, "wait_before_growing:true");
    let _weights = fixture.range(16 * GIB);
    fixture.drop_busy(fixture.range(GIB));
    fixture.range(2 * GIB);
    assert_eq!(fixture.gpu.waits(), 0);
}

/// A GPU that finishes its work in order, each piece a fixed time after it was submitted.
#[derive(Clone, Default)]
struct SlowGpu(Arc<std::sync::Mutex<Vec<std::time::Instant>>>);

impl allocconf::device::Timeline for SlowGpu {
    fn signaled_value(&self) -> u64 {
        let submitted = self.0.lock().unwrap();
        submitted.partition_point(|time| time.elapsed() > Duration::from_millis(25)) as u64
    }

    fn wait(&self, _: u64, timeout: Duration) {
        std::thread::sleep(timeout.min(Duration::from_millis(1)));
    }
}

#[test]
fn a_waiting_request_is_not_overtaken_for_ever() {
    let other = SimulatedQueue::new();
    let requests = [
        Request::for_cpu(150 * MIB),
        Request::for_queue(150 * MIB, other.queue()),
    ];
    for (request, is_slow, holds) in requests
        .into_iter()
        .flat_map(|it| [(it, false, false), (it, false, true), (it, true, false)])
    {
        let fixture = simulated(256 * MIB, "high_watermark_ratio:1,fence_timeout_ms:60000");
        let (lagging, slow) = (SimulatedQueue::lagging(2), SlowGpu::default());
        let queue = match is_slow {
            true => allocconf::device::Queue::new(slow.clone()),
            false => lagging.queue().clone(),
        };
        let submit = || match is_slow {
            true => {
                let mut submitted = slow.0.lock().unwrap();
                submitted.push(std::time::Instant::now());
                queue.fence(submitted.len() as u64)
            }
            false => lagging.submit(),
        };
        let use_once = |bytes| {
            let buffer = fixture
                .allocator
                .allocate(Request::for_queue(bytes, &queue))
                .unwrap();
            buffer.used_until(&submit());
            buffer
        };
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                drop(use_once(152 * MIB));
                while !is_done.load(SeqCst) {
                    let _buffer = use_once(MIB);
                    std::thread::sleep(Duration::from_micros(if holds { 2000 } else { 0 }));
                }
            });
            assert!(eventually(
                || fixture.allocator.stats().allocations > Some(3)
            ));
            let served = fixture.allocator.allocate(request);
            is_done.store(true, SeqCst);
            served.unwrap();
        });
        lagging.complete_all();
    }
}

#[test]
fn a_later_request_can_finish_the_work_that_an_earlier_one_waits_for() {
    let fixture = simulated(64 * MIB, "high_watermark_ratio:1,fence_timeout_ms:60000");
    fixture.drop_busy(fixture.private(40 * MIB));
    fixture.gpu.set_stalled(true);
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| fixture.cpu(40 * MIB));
        assert!(eventually(|| fixture.gpu.waits() > 0));
        (0..2000).for_each(|_| drop(fixture.private(MIB)));
        fixture.gpu.set_stalled(false);
        waiter.join().unwrap();
    });
}

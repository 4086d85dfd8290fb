//! How often the pressure callback is called.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use super::*;

fn capped(settings: &str) -> Arc<Fixture<SimulatedDevice>> {
    Arc::new(simulated(
        64 * MIB,
        &format!("high_watermark_ratio:1,{settings}"),
    ))
}

/// Sets a callback, and gives the count of its calls.
fn on_pressure(
    fixture: &Arc<Fixture<SimulatedDevice>>,
    action: impl Fn(&Fixture<SimulatedDevice>) + Send + Sync + 'static,
) -> impl Fn() -> usize + 'static {
    let calls = Arc::<AtomicUsize>::default();
    let (counted, inner) = (Arc::clone(&calls), Arc::downgrade(fixture));
    fixture.allocator.set_pressure_callback(move |_| {
        counted.fetch_add(1, SeqCst);
        action(&inner.upgrade().unwrap());
    });
    move || calls.load(SeqCst)
}

fn evict_one_at_a_time(
    fixture: &Arc<Fixture<SimulatedDevice>>,
    cache: Vec<Buffer>,
) -> impl Fn() -> usize + 'static {
    let cache = Mutex::new(cache);
    on_pressure(fixture, move |_| drop(cache.lock().unwrap().pop()))
}

#[test]
fn the_callback_is_called_until_it_frees_enough_or_nothing() {
    for (count, bytes) in [(6, 10 * MIB), (60, MIB)] {
        for settings in ["", "fence_timeout_ms:0"] {
            let fixture = capped(settings);
            let calls =
                evict_one_at_a_time(&fixture, (0..count).map(|_| fixture.cpu(bytes)).collect());
            let _served = fixture.cpu(30 * MIB);
            assert!((2..count).contains(&calls()), "{}", calls());
            out_of_memory(fixture.try_private(40 * MIB));
            assert_eq!(calls(), count + 1);
        }
    }
}

#[test]
fn freeing_memory_outside_the_allocator_counts() {
    let fixture = capped("");
    let heap_each = config("high_watermark_ratio:1,max_split_size_mb:20");
    let other = HeapAllocator::new(&heap_each, fixture.device.clone()).unwrap();
    let allocate = |_| other.allocate(Request::for_cpu(20 * MIB)).unwrap();
    let cache = (0..3).map(allocate).collect();
    drop(other);
    let calls = evict_one_at_a_time(&fixture, cache);
    fixture.cpu(48 * MIB);
    assert_eq!(calls(), 3);
}

#[test]
fn the_callback_is_not_called_again_while_waiting_can_succeed() {
    let fixture = capped("");
    let (kept, busy) = (fixture.cpu(KIB), fixture.cpu(40 * MIB));
    busy.used_until(&fixture.gpu.submit());
    drop(busy);
    let calls = evict_one_at_a_time(&fixture, vec![kept]);
    fixture.cpu(40 * MIB);
    assert_eq!(calls(), 1);
}

#[test]
fn a_callback_that_frees_only_what_it_allocates_is_not_called_for_ever() {
    let fixture = capped("");
    let _held = [fixture.cpu(KIB), fixture.cpu(40 * MIB)];
    let calls = on_pressure(&fixture, |fixture| drop(fixture.cpu(KIB)));
    out_of_memory(fixture.try_private(40 * MIB));
    assert_eq!(calls(), 9);
}

#[test]
fn callbacks_of_two_allocators_may_allocate_from_each_other() {
    let [first, second] = [(); 2].map(|()| capped("fence_timeout_ms:0"));
    let _held = first.cpu(40 * MIB);
    second.drop_busy(second.cpu(40 * MIB));
    let outer = Arc::downgrade(&first);
    let second_calls = on_pressure(&second, move |second| {
        out_of_memory(outer.upgrade().unwrap().try_private(40 * MIB));
        second.gpu.complete_all();
    });
    let first_calls = on_pressure(&first, move |_| drop(second.cpu(40 * MIB)));
    out_of_memory(first.try_private(40 * MIB));
    assert_eq!((first_calls(), second_calls()), (1, 1));
}

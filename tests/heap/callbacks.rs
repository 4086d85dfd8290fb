//! Loggers and callbacks, which may allocate or panic.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Mutex;

use super::*;

type Listener = Rc<dyn Fn(String)>;

thread_local!(static LISTENER: RefCell<Option<Listener>> = const { RefCell::new(None) });

/// What the threads that release a dropped allocator's heaps have logged.
static IN_BACKGROUND: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Hands this thread's log messages to `listener`.
fn listen(listener: impl Fn(String) + 'static) {
    struct Logger;
    impl log::Log for Logger {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }

        fn log(&self, record: &log::Record<'_>) {
            if let Ok(Some(listener)) = LISTENER.try_with(|listener| listener.borrow().clone()) {
                listener(record.args().to_string());
            } else if std::thread::current().name() == Some("allocconf-release") {
                IN_BACKGROUND
                    .lock()
                    .unwrap()
                    .push(record.args().to_string());
            }
        }

        fn flush(&self) {}
    }
    // Another test may have installed it.
    let _ = log::set_logger(&Logger);
    log::set_max_level(log::LevelFilter::Info);
    LISTENER.replace(Some(Rc::new(listener)));
}

/// The first word of each message that three allocations and `empty_cache` log.
fn messages(verbosity: u64) -> String {
    let words = Rc::new(RefCell::new(Vec::new()));
    let recorded = Rc::clone(&words);
    listen(move |line| {
        recorded
            .borrow_mut()
            .extend(line.split(' ').next().map(str::to_owned))
    });
    let fixture = simulated(GIB, &format!("debug_verbosity:{verbosity}"));
    for bytes in [KIB, 4 * MIB, 4 * MIB] {
        fixture.private(bytes);
    }
    fixture.allocator.empty_cache();
    words.take().join(" ")
}

#[test]
fn each_bit_of_the_verbosity_has_its_messages() {
    assert_eq!(messages(0), "");
    assert_eq!(messages(1), "simulated");
    assert_eq!(messages(2), "created created created created");
    assert_eq!(messages(4), "freed freed reused freed");
    assert_eq!(messages(8), "released released");
    assert_eq!(messages(2 + 8 + 16), "created created released");
}

#[test]
fn a_heap_released_after_its_allocator_is_logged() {
    listen(drop);
    let fixture = simulated(GIB, "debug_verbosity:8");
    fixture.drop_busy(fixture.private(MIB));
    drop(fixture.allocator);
    fixture.gpu.complete_all();
    let is_release = |line: &String| line.starts_with("released");
    assert!(eventually(|| IN_BACKGROUND
        .lock()
        .unwrap()
        .iter()
        .any(is_release)));
}

#[test]
fn a_logger_may_allocate() {
    let fixture = Rc::new(simulated(GIB, ""));
    let inner = Rc::clone(&fixture);
    listen(move |_| drop((inner.private(KIB), inner.allocator.config())));
    fixture
        .allocator
        .set_allocator_settings("debug_verbosity:15")
        .unwrap();
    assert_eq!(fixture.allocator.stats().allocations, Some(1));
    fixture.private(MIB);
    assert_eq!(fixture.allocator.stats().live_allocations, Some(0));
    LISTENER.take();
}

#[test]
fn a_panicking_logger_loses_no_memory() {
    let fixture = simulated(GIB, "debug_verbosity:15");
    listen(|_| panic!("the logger fails"));
    assert!(catch_unwind(AssertUnwindSafe(|| fixture.private(MIB))).is_err());
    LISTENER.take();
    fixture.allocator.empty_cache();
    assert_eq!(fixture.reserved(), 0);
}

#[test]
fn a_callback_may_free_and_allocate() {
    let fixture = Arc::new(simulated(128 * MIB, "high_watermark_ratio:0.5"));
    let spare = Mutex::new(Some(fixture.private(64 * MIB)));
    let inner = Arc::downgrade(&fixture);
    fixture.allocator.set_pressure_callback(move |pressure| {
        assert!(pressure.fences.is_empty());
        out_of_memory(inner.upgrade().unwrap().try_private(MIB));
        spare.lock().unwrap().take();
    });
    fixture.private(32 * MIB);
    assert_eq!(fixture.allocator.stats().out_of_memory_errors, Some(1));
}

#[test]
fn a_panicking_callback_leaves_the_allocator_usable() {
    let fixture = simulated(128 * MIB, "high_watermark_ratio:0.5");
    fixture
        .allocator
        .set_pressure_callback(|_| panic!("the callback fails"));
    for _ in 0..2 {
        assert!(catch_unwind(AssertUnwindSafe(|| fixture.try_private(65 * MIB))).is_err());
    }
    fixture.private(64 * MIB);
}

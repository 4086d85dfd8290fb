//! `FLAG.get()`. Each test has flags of its own, since installing is for the whole process.

use std::sync::atomic::{AtomicBool, Ordering};

use allocconf::{Code, Registry, Sources, define_flags};

use crate::engine::codes;

define_flags! {
    /// Installed.
    static INSTALLED = group("runtime.installed");
    /// Live.
    static LEVEL: i32 = flag("level", 1).live();
    /// Fixed.
    static NAME: String = flag("name", "a".to_owned());
}

#[test]
fn a_second_install_changes_live_flags_or_nothing() {
    let registry = Registry::new(&[&INSTALLED]).unwrap();
    let install = |level: i32, name: &str| {
        let sources = Sources::new()
            .set(&format!("runtime.installed.level={level}"))
            .set(&format!("runtime.installed.name={name}"));
        registry.resolve(&sources).unwrap().install()
    };
    let read = || {
        std::thread::spawn(|| (LEVEL.get(), NAME.get()))
            .join()
            .unwrap()
    };
    assert_eq!(read(), (1, "a".to_owned()));
    install(-2, "b").unwrap();
    assert_eq!(read(), (-2, "b".to_owned()));
    install(3, "b").unwrap();
    assert_eq!(codes(&install(4, "c").unwrap_err()), [Code::FixedSetting]);
    assert_eq!(read(), (3, "b".to_owned()));
}

define_flags! {
    /// Overridden.
    static _OVERRIDDEN = group("runtime.overridden");
    /// Bounded.
    static RATIO: f64 = flag("ratio", 0.5).max(1);
}

#[test]
fn an_override_holds_on_its_thread_for_its_scope() {
    let outer = RATIO.scoped(0.6).unwrap();
    let inner = RATIO.scoped(0.7).unwrap();
    assert_eq!(
        (
            RATIO.get(),
            std::thread::spawn(|| RATIO.get()).join().unwrap()
        ),
        (0.7, 0.5)
    );
    drop(outer);
    assert_eq!(RATIO.get(), 0.7);
    drop(inner);
    assert_eq!(RATIO.get(), 0.5);
    assert!(RATIO.scoped(1.5).is_err() && RATIO.scoped(f64::NAN).is_err());
}

define_flags! {
    /// Raced.
    static RACED = group("runtime.raced").conf_variable("RACED_CONF");
    /// Counts up.
    static COUNT: u64 = flag("count", 0).live();
}

#[test]
fn readers_never_see_an_older_value_during_installs_and_overrides() {
    let snapshot = Registry::new(&[&RACED])
        .unwrap()
        .resolve(&Sources::new())
        .unwrap();
    // The range crosses the bit pattern that the atomic word uses as its marker.
    let counts = 0xFFFF_FFFF_A110_CB00_u64..0xFFFF_FFFF_A110_CD00;
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut last = 0;
            while !is_done.load(Ordering::Relaxed) {
                let guard = COUNT.scoped(7).unwrap();
                assert_eq!(COUNT.get(), 7);
                drop(guard);
                let now = COUNT.get();
                assert!(now >= last && now != 7);
                last = now;
            }
        });
        let seen: Vec<u64> = counts
            .clone()
            .map(|count| {
                snapshot
                    .updated(&RACED, &format!("count:{count}"))
                    .and_then(|next| next.install())
                    .map_or(0, |()| COUNT.get())
            })
            .collect();
        is_done.store(true, Ordering::Relaxed);
        assert!(seen.into_iter().eq(counts.clone()));
    });
}

#[test]
fn an_update_leaves_a_fixed_flag_whose_default_follows_a_live_one() {
    define_flags! {
        /// A queue that is as deep as there are workers.
        static POOL = group("runtime.pool").rules(|rules| {
            if let Some((workers, _)) = rules.get(&WORKERS) {
                rules.set_default(&DEPTH, workers);
            }
        });

        /// Live.
        static WORKERS: u32 = flag("workers", 4).live();
        /// Fixed.
        static DEPTH: u32 = flag("depth", 1);
    }
    let first = Registry::new(&[&POOL])
        .unwrap()
        .resolve(&Sources::new())
        .unwrap();
    first.install().unwrap();
    first
        .updated(&POOL, "workers:9")
        .unwrap()
        .install()
        .unwrap();
    assert_eq!((WORKERS.get(), DEPTH.get()), (9, 4));
}

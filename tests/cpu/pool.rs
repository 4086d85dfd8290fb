//! The pool's rules for reuse, eviction and growth.

use std::collections::VecDeque;

use allocconf::cpu::{Pool, Tracking};
use proptest::{collection::vec, prelude::any, proptest, sample::Index};

use crate::backing::Backing;
use crate::support::seeded;
use crate::*;

#[test]
fn only_the_same_size_and_alignment_is_reused() {
    let pool = Pool::new(&config(""));
    let freed = block(&pool, 1000).address();
    let others = [block(&pool, 999), try_block(&pool, 1000, 64).unwrap()];
    assert!(others.iter().all(|other| other.address() != freed));
    assert_eq!(try_block(&pool, 1000, 8).unwrap().address(), freed);
    assert_eq!((pool.counters().hits, pool.counters().misses), (1, 3));
}

#[test]
fn powers_of_two_let_near_sizes_share_a_block() {
    let backing = Backing::default();
    let pool = Pool::with_backing(&config("pool_rounding = 'power-of-two'"), &backing);
    for size in [513, 1000, 1024, 1025] {
        drop(block(&pool, size));
    }
    assert_eq!(backing.state().asked, [1024, 2048]);
}

#[test]
fn the_cache_holds_100_blocks_and_evicts_the_oldest() {
    let backing = Backing::default();
    let pool = Pool::with_backing(&config(""), &backing);
    for size in (1..=100).chain([1, 101, 102]) {
        drop(block(&pool, size));
    }
    assert_eq!(backing.state().returned, [2, 3]);
    assert_eq!(pool.counters().cached_blocks, 100);
}

#[test]
fn reuse_and_eviction_match_a_plain_queue() {
    let step = (any::<bool>(), 1..6_usize, any::<Index>());
    proptest!(seeded(16), |(steps in vec(step, 0..500))| {
        let pool = Pool::new(&config("pool_cached_blocks = 6\npool_auto_resize = false"));
        let (mut live, mut queue) = (Vec::new(), VecDeque::new());
        for (allocates, size, index) in steps {
            if live.is_empty() || allocates {
                let hits = pool.counters().hits;
                let newest = queue.iter().rposition(|&(cached, _)| cached == size);
                let expected = newest.and_then(|at| queue.remove(at));
                let new = block(&pool, size);
                let is_hit = pool.counters().hits > hits;
                assert_eq!(is_hit.then(|| (size, new.address())), expected);
                live.push(new);
            } else {
                let freed = live.swap_remove(index.index(live.len()));
                queue.push_back((freed.len(), freed.address()));
                queue.drain(..queue.len().saturating_sub(6));
            }
        }
    });
}

/// The limits that the cache goes through while no size ever comes twice.
fn limits_while_thrashing(cpu_table: &str) -> Vec<usize> {
    let pool = Pool::new(&config(cpu_table));
    let limit_after = |size| {
        drop(block(&pool, size));
        pool.counters().cache_limit
    };
    let mut limits: Vec<_> = (1..5500).map(limit_after).collect();
    limits.dedup();
    limits
}

#[test]
fn a_thrashing_cache_grows_by_a_tenth_at_each_thousandth_eviction() {
    assert_eq!(limits_while_thrashing(""), [100, 110, 121, 133, 146, 160]);
    assert_eq!(
        limits_while_thrashing("pool_cached_blocks = 3")[..3],
        [3, 100, 110]
    );
    assert_eq!(limits_while_thrashing("pool_auto_resize = false"), [100]);
    assert_eq!(limits_while_thrashing("pool_cached_blocks = 0"), [0]);
}

#[test]
fn a_cache_that_mostly_hits_does_not_grow() {
    let pool = Pool::new(&config("pool_cached_blocks = 2"));
    for rare in 2..1010 {
        drop(block(&pool, rare));
        (0..510).for_each(|_| drop(block(&pool, 1)));
    }
    let counters = pool.counters();
    assert!(
        counters.evictions > 1000 && counters.cache_limit == 2,
        "{counters:?}"
    );
}

#[test]
fn a_cache_of_no_blocks_passes_everything_through() {
    let backing = Backing::default();
    let pool = Pool::with_backing(&config("pool_cached_blocks = 0"), &backing);
    drop(block(&pool, 8));
    assert_eq!(backing.state().returned, [8]);
}

#[test]
fn the_cache_is_given_up_before_a_request_is_refused() {
    let backing = Backing::default();
    backing.state().capacity = Some(1000);
    let pool = Pool::with_backing(&config(""), &backing);
    drop(block(&pool, 600));
    let _held = block(&pool, 700);
    assert_eq!(
        refusal(&pool, 400, 1).to_string(),
        "out of CPU memory for 400 B, with 700 B in use of 700 B held: the system refused more"
    );
}

#[test]
fn tracking_counts_the_sizes_asked_for() {
    let tracked = Tracking::new(Pool::new(&config("")));
    let (first, _second) = (block(&tracked, 1000), block(&tracked, 10));
    drop(first);
    let totals = tracked.tracker().unwrap().totals();
    assert_eq!(
        (totals.total_bytes, totals.peak_bytes, totals.live_bytes),
        (1010, 1010, 10)
    );
}

fn cached_bytes(pool: &Pool) -> usize {
    let stats = pool.stats();
    (stats.reserved_bytes.unwrap() - stats.allocated_bytes.unwrap()) as usize
}

#[test]
fn varying_sizes_leave_at_most_64_mib_in_the_cache() {
    let pool = Pool::new(&config("pool_cached_blocks = 100000"));
    for size in (1..=1000).map(|step| MIB / 4 - step) {
        drop(block(&pool, size));
    }
    assert!((63 * MIB..=64 * MIB).contains(&cached_bytes(&pool)));
}

#[test]
fn the_cache_may_hold_the_peak_in_use_even_after_the_peaks_are_reset() {
    let pool = Pool::new(&config(""));
    drop([(); 3].map(|()| block(&pool, 40 * MIB)));
    assert_eq!(cached_bytes(&pool), 120 * MIB);
    pool.reset_peak_stats();
    drop(block(&pool, MIB));
    assert_eq!(cached_bytes(&pool), 81 * MIB);
}

#[test]
fn a_limit_in_bytes_evicts_the_oldest_blocks_but_not_for_one_that_cannot_fit() {
    let backing = Backing::default();
    let pool = Pool::with_backing(&config("pool_cached_mb = 4"), &backing);
    for size in [MIB, 2 * MIB, 1, 5 * MIB, 3 * MIB] {
        drop(block(&pool, size));
    }
    assert_eq!(backing.state().returned, [5 * MIB, MIB, 2 * MIB]);
}

//! BFC's rules for regions, chunks and the limit.

use allocconf::cpu::{Bfc, CpuAllocErrorKind, Tracking};

use crate::backing::Backing;
use crate::*;

fn limited(backing: &Backing, limit_mb: usize) -> Bfc<&Backing> {
    Bfc::with_backing(&config(&format!("bfc_mem_limit_mb = {limit_mb}")), backing)
}

fn mebibytes_asked(backing: &Backing) -> Vec<usize> {
    backing
        .state()
        .asked
        .iter()
        .map(|size| size / MIB)
        .collect()
}

#[test]
fn regions_double_from_the_first_request_up_to_the_limit() {
    let backing = Backing::default();
    let bfc = limited(&backing, 100);
    assert!(backing.state().asked.is_empty());
    let _all: Vec<_> = (0..100).map(|_| block(&bfc, MIB)).collect();
    assert_eq!(mebibytes_asked(&backing), [2, 4, 8, 16, 32, 38]);
    let limit_bytes = 100 << 20;
    assert_eq!(
        refusal(&bfc, 1, 1).kind,
        CpuAllocErrorKind::Limit { limit_bytes }
    );
}

#[test]
fn a_region_that_doubled_for_its_request_does_not_double_again() {
    let backing = Backing::default();
    let bfc = limited(&backing, 100);
    let _all = [(); 3].map(|()| block(&bfc, 5 * MIB));
    assert_eq!(mebibytes_asked(&backing), [8, 8, 16]);
}

#[test]
fn a_chunk_splits_only_at_twice_the_request_or_a_surplus_of_128_mib() {
    for (request, chunk) in [
        (1, 256),
        (MIB, MIB),
        (MIB + 1, 2 * MIB),
        (384 * MIB, 384 * MIB),
        (384 * MIB + 1, 512 * MIB),
    ] {
        let bfc = Bfc::new(&config(""));
        assert_eq!(block(&bfc, request).len(), chunk);
        assert_eq!(bfc.stats().peak_allocated_bytes, Some(chunk as u64));
    }
}

#[test]
fn the_smallest_hole_wins_then_the_lowest_and_holes_merge() {
    let bfc = Bfc::new(&config(""));
    let pairs = [2048, 1024, 1024].map(|size| (block(&bfc, size), block(&bfc, 1)));
    let holes = pairs.each_ref().map(|(hole, _)| hole.address());
    let separators = pairs.map(|(_, separator)| separator);
    let refilled = [(); 3].map(|()| block(&bfc, 1000));
    assert_eq!(
        refilled.each_ref().map(Block::address),
        [holes[1], holes[2], holes[0]]
    );

    drop((refilled, separators));
    assert_eq!(bfc.stats().largest_free_block_bytes, Some(2 << 20));
    assert_eq!(block(&bfc, 2 * MIB).address(), holes[0]);
}

#[test]
fn the_bytes_skipped_for_an_alignment_stay_free() {
    let bfc = Bfc::new(&config(""));
    let first = try_block(&bfc, 256, 4096).unwrap();
    let second = try_block(&bfc, 256, 4096).unwrap();
    assert_eq!(second.address(), first.address() + 4096);
    assert_eq!(block(&bfc, 3840).address(), first.address() + 256);
}

#[test]
fn an_aligned_request_finds_its_one_hole_among_many_misaligned_ones() {
    let bfc = Bfc::new(&config("bfc_mem_limit_mb = 1"));
    let mut all: Vec<_> = (0..MIB / 256)
        .map(|_| try_block(&bfc, 256, 256).unwrap())
        .collect();
    let aligned = all
        .iter()
        .map(Block::address)
        .rfind(|at| at % 4096 == 0)
        .unwrap();
    all.retain(|block| block.address() % 4096 != 1024 && block.address() != aligned);
    assert_eq!(try_block(&bfc, 256, 4096).unwrap().address(), aligned);
}

#[test]
fn a_refused_region_is_asked_for_again_at_nine_tenths() {
    let backing = Backing::default();
    let bfc = limited(&backing, 100);
    backing.state().refusals = 2;
    let _held = block(&bfc, 1000);
    assert_eq!(backing.state().asked, [2_097_152, 1_887_488, 1_698_816]);
}

#[test]
fn backing_off_ends_at_the_request_however_small() {
    let backing = Backing::default();
    let bfc = limited(&backing, 100);
    backing.state().capacity = Some(256);
    let _held = block(&bfc, 1);
    assert_eq!(refusal(&bfc, 1, 1).kind, CpuAllocErrorKind::Refused);
    assert_eq!(bfc.stats().out_of_memory_errors, Some(1));
}

#[test]
fn the_limit_counts_empty_regions_until_they_are_released() {
    let backing = Backing::default();
    let bfc = limited(&backing, 8);
    drop(block(&bfc, 1));
    assert_eq!(
        refusal(&bfc, 7 * MIB, 1).to_string(),
        "out of CPU memory for 7.00 MiB, with 0 B in use of 2.00 MiB held: no free chunk fits, and a new \
         region would pass the limit of 8.00 MiB; raise `cpu.bfc_mem_limit_mb` or `TF_CPU_BFC_MEM_LIMIT_IN_MB`"
    );
    assert_eq!(bfc.empty_cache(), 2 << 20);
    let _held = block(&bfc, 7 * MIB);
    assert_eq!(bfc.empty_cache(), 0);
}

#[test]
fn releasing_after_each_step_does_not_make_regions_grow() {
    let backing = Backing::default();
    let bfc = limited(&backing, 100);
    for _ in 0..3 {
        drop(block(&bfc, 1));
        bfc.empty_cache();
    }
    assert_eq!(mebibytes_asked(&backing), [2, 2, 2]);
}

#[test]
fn dropping_the_allocator_gives_back_what_was_leaked() {
    let backing = Backing::default();
    std::mem::forget(block(&limited(&backing, 8), 1));
    assert_eq!(backing.state().returned, [2 * MIB]);
}

#[test]
fn tracking_counts_whole_chunks() {
    let tracked = Tracking::new(Bfc::new(&config("")));
    let tracker = tracked.tracker().unwrap();
    let (first, second) = (block(&tracked, 1000), block(&tracked, 10));
    drop(first);
    let totals = tracker.totals();
    assert_eq!(
        (totals.total_bytes, totals.peak_bytes, totals.live_bytes),
        (1280, 1280, 256)
    );
    let live = tracker.find(second.start()).unwrap();
    assert_eq!(
        (live.id, live.requested_bytes, live.allocated_bytes),
        (2, 10, 256)
    );
    assert_eq!(tracker.live(), [live]);

    tracked.reset_peak_stats();
    assert_eq!(tracker.totals().peak_bytes, 256);
    assert_eq!(tracked.stats().peak_allocated_bytes, Some(256));
}

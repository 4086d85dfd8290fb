//! The effect of each setting.

use allocconf::flags::mps;

use super::*;

#[test]
fn the_high_watermark_counts_whole_heaps() {
    let fixture = simulated(GIB, "high_watermark_ratio:0.5,large_heap_divisor:3");
    let held: Vec<_> = std::iter::from_fn(|| fixture.try_private(8 * MIB).ok()).collect();
    assert_eq!(held.len(), 63);
    assert!(fixture.allocator.stats().peak_reserved_bytes <= Some(GIB / 2));
}

#[test]
fn a_high_watermark_of_zero_is_no_limit() {
    let fixture = simulated(GIB, "high_watermark_ratio:0");
    let _held = [(); 8].map(|()| fixture.private(512 * MIB));
    assert_eq!(fixture.allocator.stats().limit_bytes, None);
}

#[test]
fn above_the_low_watermark_heaps_are_tight_and_go_back_when_empty() {
    let fixture = simulated(GIB, "low_watermark_ratio:0.5");
    assert_eq!(fixture.allocator.headroom_bytes(), Some(512 * MIB));
    let _base = fixture.private(512 * MIB);
    assert_eq!(fixture.allocator.headroom_bytes(), Some(0));
    let extra = fixture.private(4 * MIB);
    assert_eq!(fixture.reserved(), 516 * MIB);
    drop(extra);
    assert_eq!(fixture.reserved(), 512 * MIB);

    fixture
        .allocator
        .set_allocator_settings("low_watermark_ratio:0")
        .unwrap();
    drop(fixture.private(4 * MIB));
    assert!(fixture.reserved() > 516 * MIB);
    assert_eq!(fixture.allocator.headroom_bytes(), None);
}

#[test]
fn above_the_low_watermark_all_small_heaps_but_one_are_released() {
    let fixture = simulated(GIB, "low_watermark_ratio:0.1");
    fixture.device.set_other_bytes(512 * MIB);
    let held: Vec<_> = (0..400).map(|_| fixture.private(256 * KIB)).collect();
    assert_eq!(fixture.reserved(), 100 * MIB);
    drop(held);
    (0..50).for_each(|_| drop(fixture.private(KIB)));
    assert_eq!(
        (fixture.reserved(), fixture.allocator.stats().heaps_created),
        (MIB, Some(100))
    );
}

#[test]
fn above_the_low_watermark_a_fenced_heap_goes_back_at_a_later_free() {
    let fixture = simulated(GIB, "low_watermark_ratio:0.1");
    let mut small = vec![
        fixture.private(KIB),
        fixture.private(KIB),
        fixture.private(KIB),
    ];
    let large: Vec<_> = (0..20).map(|_| fixture.private(32 * MIB)).collect();
    let peak = fixture.reserved();
    large
        .into_iter()
        .for_each(|buffer| _ = fixture.drop_busy(buffer));
    small.pop();
    assert_eq!(fixture.reserved(), peak);
    fixture.gpu.complete_all();
    small.pop();
    assert_eq!(fixture.reserved(), 8 * MIB);
}

#[test]
fn a_divisor_fixes_the_heaps_of_its_tier() {
    let settings = "small_heap_divisor:1024,large_heap_divisor:256,xlarge_heap_divisor:8";
    for (bytes, heap) in [
        (1, 16 * MIB),
        (MIB, 16 * MIB),
        (MIB + 1, 64 * MIB),
        (10 * MIB - 256, 64 * MIB),
        (10 * MIB, 2 * GIB),
        (GIB - 256, 2 * GIB),
        (GIB, GIB),
    ] {
        let fixture = simulated(16 * GIB, settings);
        let _held = fixture.private(bytes);
        assert_eq!(fixture.reserved(), heap, "for {bytes} bytes");
    }
}

#[test]
fn the_watermarks_override_a_divisor() {
    for limit in ["low_watermark_ratio:0.1", "high_watermark_ratio:0.1"] {
        let fixture = simulated(10 * GIB, &format!("small_heap_divisor:2,{limit}"));
        let _held = fixture.private(KIB);
        assert!(fixture.reserved() <= GIB);
    }
}

#[test]
fn requests_below_the_roundup_size_become_powers_of_two() {
    let fixture = simulated(8 * GIB, "max_pow2_roundup_size_mb:6");
    for (bytes, size) in [
        (700, 768),
        (1025, 2048),
        (5 * MIB, 8 * MIB),
        (6 * MIB, 6 * MIB),
    ] {
        assert_eq!(at(&fixture.private(bytes)).size, size);
    }
    let scalar = fixture
        .allocator
        .allocate(Request::for_scalar(1025))
        .unwrap();
    assert_eq!(at(&scalar).size, 1280);
}

#[test]
fn a_request_of_the_split_size_gets_a_heap_that_only_close_sizes_reuse() {
    for (bytes, reuses) in [
        (128 * MIB, true),
        (96 * MIB + 1, true),
        (96 * MIB, false),
        (MIB, false),
    ] {
        let fixture = simulated(8 * GIB, "max_split_size_mb:64");
        let own = at(&fixture.private(128 * MIB));
        assert_eq!(fixture.reserved(), 128 * MIB);
        let next = fixture.private(bytes);
        assert_eq!(at(&next).heap == own.heap, reuses, "for {bytes} bytes");
        assert_ne!(at(&fixture.private(MIB)).heap, own.heap);
    }
}

#[test]
fn at_the_cap_a_request_of_the_split_size_takes_an_idle_range() {
    let fixture = simulated(
        128 * MIB,
        "high_watermark_ratio:1,large_heap_divisor:1,max_split_size_mb:20",
    );
    let small = fixture.private(2 * MIB);
    assert_eq!(at(&fixture.private(60 * MIB)).heap, at(&small).heap);
}

#[test]
fn the_first_large_heap_has_the_expected_peak() {
    for (settings, reserved) in [("", 1032 * MIB), (",low_watermark_ratio:0.125", 512 * MIB)] {
        let fixture = simulated(4 * GIB, &format!("expected_peak_mb:1024{settings}"));
        let _held = [(); 4].map(|()| fixture.private(128 * MIB));
        let stats = fixture.allocator.stats();
        assert_eq!(
            (stats.heaps_created, fixture.reserved()),
            (Some(1), reserved)
        );
    }
}

#[test]
fn an_expected_peak_above_the_cap_is_reported() {
    let diagnostics = config("expected_peak_mb:4096").findings_on(GIB);
    assert!(diagnostics.to_string().contains("cannot fit"));
}

#[test]
fn heaps_grow_by_three_units_while_loading_and_by_one_afterwards() {
    let fixture = simulated(8 * GIB, "growth_heap_size_mb:100");
    let first = fixture.private(MIB);
    assert_eq!(fixture.reserved(), 300 * MIB);
    drop(first);
    fixture.allocator.empty_cache();
    let _second = fixture.private(MIB);
    assert_eq!(fixture.reserved(), 100 * MIB);
}

#[test]
fn cached_objects_are_bounded_and_the_newest_stay() {
    let fixture = simulated(8 * GIB, "max_cached_buffers:64");
    let sizes = (0..500).map(|n| if n % 2 == 0 { KIB } else { MIB });
    drop(
        sizes
            .map(|bytes| fixture.private(bytes))
            .collect::<Vec<_>>(),
    );
    assert!((48..=64).contains(&fixture.device.counters().live_buffers));
}

#[test]
fn an_update_is_atomic_and_keeps_live_buffers_valid() {
    let fixture = simulated(GIB, "max_split_size_mb:300");
    let held = fixture.private(512 * MIB);
    for refused in [
        "high_watermark_ratio:0.1,nonsense:1",
        "hazard_tracking:false",
        "high_watermark_ratio:0.1,max_pow2_roundup_size_mb:512",
    ] {
        assert!(fixture.allocator.set_allocator_settings(refused).is_err());
        assert_eq!(
            fixture.allocator.config().get(&mps::HIGH_WATERMARK_RATIO),
            1.7
        );
    }
    drop(fixture.private(64 * MIB));
    fixture
        .allocator
        .set_per_process_memory_fraction(0.25)
        .unwrap();
    assert_eq!(fixture.reserved(), 512 * MIB);
    assert_eq!(fixture.allocator.limits().max_split_bytes, Some(300 * MIB));
    assert_eq!(
        out_of_memory(fixture.try_private(MIB)).limit_bytes,
        Some(GIB / 4)
    );
    drop(held);
    fixture.private(MIB);
}

#[test]
fn a_memory_fraction_is_checked_like_the_setting() {
    let fixture = simulated(GIB, "");
    for fraction in [-0.1, 2.1, f64::NAN, f64::INFINITY] {
        assert!(
            fixture
                .allocator
                .set_per_process_memory_fraction(fraction)
                .is_err()
        );
    }
    let warnings = fixture
        .allocator
        .set_per_process_memory_fraction(0.0)
        .unwrap();
    assert!(warnings.to_string().contains("removes the memory cap"));
}

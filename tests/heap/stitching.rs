//! Ranges that are mapped from several holes.

#[cfg(unix)]
use allocconf::device::HostDevice;

use super::*;

const HOLE: u64 = 32 * MIB;

fn stitched<D: Device>(device: D, settings: &str) -> Fixture<D> {
    Fixture::new(device, &format!("stitching:true,{settings}")).with_ordering(QueueOrdering::Serial)
}

/// Fills two heaps of 128 MiB, ends the loading phase, and returns the eight ranges.
fn fill<D: Device>(fixture: &Fixture<D>, request: impl Fn(u64) -> Request) -> Vec<Buffer> {
    let ranges = || (0..8).map(|_| fixture.allocator.allocate(request(HOLE).range()).unwrap());
    drop(ranges().collect::<Vec<_>>());
    ranges().collect()
}

/// A full pool in which every other range has been freed by `free`, and the ranges that are left.
fn with_holes(
    settings: &str,
    free: impl Fn(&Fixture<SimulatedDevice>, Buffer),
) -> (Fixture<SimulatedDevice>, Vec<Buffer>) {
    let fixture = stitched(SimulatedDevice::new(GIB), settings);
    let mut kept = fill(&fixture, |bytes| {
        Request::for_queue(bytes, fixture.gpu.queue())
    });
    for index in [6, 4, 2, 0] {
        free(&fixture, kept.remove(index));
    }
    assert_eq!(fixture.reserved(), 256 * MIB);
    (fixture, kept)
}

fn layout(buffer: &Buffer) -> Vec<[u64; 3]> {
    let in_mib = |piece: Placement| [piece.heap, piece.offset / MIB, piece.size / MIB];
    buffer.pieces().into_iter().map(in_mib).collect()
}

#[test]
fn a_range_may_span_heaps_without_a_view() {
    let fixture = stitched(SimulatedDevice::new(GIB), "");
    let [first, second] = [(); 2].map(|()| fixture.range(100 * MIB));
    assert_eq!(layout(&second), [[0, 100, 28], [1, 0, 72]]);
    assert_eq!(
        (second.offset(), second.object_address()),
        (100 * MIB, first.object_address())
    );
    let counters = fixture.device.counters();
    assert_eq!((counters.buffers_created, counters.mapping_calls), (1, 2));
}

#[test]
fn holes_are_stitched_instead_of_growing_and_the_view_is_reused() {
    let (fixture, _kept) = with_holes("", |fixture, range| _ = fixture.drop_busy(range));
    let view = fixture.range(90 * MIB);
    assert_eq!(layout(&view), [[0, 0, 32], [0, 64, 32], [1, 64, 26]]);
    assert_eq!((view.offset(), view.pending_fences().len()), (0, 1));
    let counters = fixture.device.counters();
    assert_eq!((fixture.reserved(), counters.mapping_calls), (256 * MIB, 4));
    assert_eq!(fixture.allocator.stats().mapping_calls, Some(4));

    drop(view);
    for bytes in [40 * MIB, 96 * MIB] {
        assert_eq!(fixture.range(bytes).len(), bytes);
        assert_eq!(fixture.device.counters(), counters);
    }
}

#[test]
fn another_queue_stitches_only_idle_holes_and_waits_for_them_at_the_cap() {
    let other = SimulatedQueue::new().with_ordering(QueueOrdering::Serial);
    let request = Request::for_queue(64 * MIB, other.queue()).range();
    let (fixture, _kept) = with_holes("high_watermark_ratio:0.25", |fixture, range| {
        if at(&range).heap == 0 {
            fixture.drop_busy(range);
        }
    });
    let idle = fixture.allocator.allocate(request).unwrap();
    assert_eq!(
        (layout(&idle), fixture.gpu.waits()),
        (vec![[1, 0, 32], [1, 64, 32]], 0)
    );
    let awaited = fixture.allocator.allocate(request).unwrap();
    assert_eq!(layout(&awaited), [[0, 0, 32], [0, 64, 32]]);
    assert!(awaited.pending_fences().is_empty() && fixture.gpu.waits() > 0);
    out_of_memory(fixture.allocator.allocate(request));
}

#[test]
fn the_fences_of_a_view_stay_on_each_of_its_pieces() {
    let (fixture, _kept) = with_holes("", |_, range| drop(range));
    let view = fixture.range(128 * MIB);
    let pieces = view.pieces();
    fixture.drop_busy(view);
    let other = SimulatedQueue::new().with_ordering(QueueOrdering::Unordered);
    let request = Request::for_queue(MIB, other.queue()).range();
    let elsewhere = at(&fixture.allocator.allocate(request).unwrap());
    assert!(!pieces.into_iter().any(|piece| overlap(piece, elsewhere)));
}

#[test]
fn a_request_that_relies_on_hazard_tracking_is_never_stitched() {
    for (tracking, mapping_calls) in [(true, 0), (false, 1)] {
        let fixture = simulated(GIB, &format!("stitching:true,hazard_tracking:{tracking}"));
        let _held = [fixture.range(MIB), fixture.private(MIB)];
        assert_eq!(fixture.device.counters().mapping_calls, mapping_calls);
    }
}

#[test]
fn a_heap_is_released_although_a_live_view_maps_it_beyond_its_handle() {
    let (fixture, mut kept) = with_holes("", |_, range| drop(range));
    drop(fixture.range(128 * MIB));
    let short = fixture.range(64 * MIB);
    kept.truncate(2);
    fixture.allocator.empty_cache();
    assert_eq!(
        (fixture.reserved(), fixture.device.allocated_bytes()),
        (128 * MIB, 128 * MIB)
    );
    drop(short);
    // The view now ends where the released heap began.
    assert!(
        fixture
            .range(100 * MIB)
            .pieces()
            .iter()
            .all(|it| it.heap != 1)
    );
}

#[test]
fn no_heap_of_an_arena_is_released_under_a_fence() {
    let (fixture, kept) = with_holes("", |_, range| drop(range));
    fixture.drop_busy(fixture.range(64 * MIB));
    let busy_heaps = fixture
        .range(64 * MIB)
        .pieces()
        .iter()
        .map(|it| it.heap)
        .collect::<std::collections::HashSet<_>>();
    drop(kept);
    fixture.allocator.empty_cache();
    assert_eq!(fixture.reserved(), busy_heaps.len() as u64 * 128 * MIB);
    drop(fixture.allocator);
    fixture.gpu.complete_all();
    assert!(eventually(|| Arc::strong_count(&fixture.device) == 1));
    assert_eq!(fixture.device.allocated_bytes(), 0);
}

#[test]
fn above_the_low_watermark_heaps_are_tight_and_go_back_when_empty() {
    let fixture = stitched(SimulatedDevice::new(GIB), "low_watermark_ratio:0.25");
    let _base = fixture.range(256 * MIB);
    let extra = [fixture.range(3 * MIB), fixture.range(5 * MIB)];
    assert_eq!(fixture.reserved(), 264 * MIB);
    extra[1].used_until(&fixture.gpu.submit());
    drop(extra);
    assert_eq!(fixture.reserved(), 264 * MIB);
    fixture.gpu.complete_all();
    drop(fixture.range(MIB));
    assert_eq!(fixture.reserved(), 256 * MIB);
}

#[test]
fn a_pool_can_outgrow_the_largest_buffer_up_to_the_cap() {
    let fixture = stitched(SimulatedDevice::new(GIB), "high_watermark_ratio:2");
    let held: Vec<_> = std::iter::from_fn(|| fixture.try_range(100 * MIB).ok()).collect();
    assert_eq!(held.len(), 20);
    assert!(fixture.allocator.stats().peak_reserved_bytes <= Some(2 * GIB));
}

#[test]
fn empty_heaps_of_an_arena_make_room_for_other_pools() {
    let fixture = stitched(SimulatedDevice::new(GIB), "high_watermark_ratio:0.5");
    fixture.drop_busy(fixture.range(500 * MIB));
    let _held = fixture.cpu(500 * MIB);
}

#[test]
fn told_the_peak_a_pool_takes_one_heap() {
    let fixture = stitched(SimulatedDevice::new(4 * GIB), "expected_peak_mb:1024");
    let _held = [(); 16].map(|()| fixture.range(64 * MIB));
    assert_eq!(
        (fixture.reserved(), fixture.device.counters().heaps_created),
        (1032 * MIB, 1)
    );
}

#[test]
fn an_expected_peak_that_the_cap_rules_out_does_not_prevent_a_view() {
    let settings = "high_watermark_ratio:0.25,expected_peak_mb:900";
    let fixture = stitched(SimulatedDevice::new(GIB), settings);
    let mut ranges = fill(&fixture, |bytes| {
        Request::for_queue(bytes, fixture.gpu.queue())
    });
    drop((ranges.remove(5), ranges.remove(1)));
    assert_eq!(fixture.range(2 * HOLE).len(), 2 * HOLE);
}

#[test]
fn when_the_device_refuses_a_heap_the_holes_are_stitched_even_while_loading() {
    let fixture = stitched(SimulatedDevice::new(GIB), "");
    let mut ranges: Vec<_> = (0..16).map(|_| fixture.range(HOLE)).collect();
    drop((ranges.remove(5), ranges.remove(1)));
    fixture.device.refuse_heaps(u64::MAX);
    assert_eq!(fixture.range(2 * HOLE).pieces().len(), 2);
}

#[test]
fn a_refused_mapping_falls_back_to_an_ordinary_heap_and_leaks_nothing() {
    let (fixture, kept) = with_holes("", |_, range| drop(range));
    fixture.device.refuse_mappings(u64::MAX);
    assert_eq!(fixture.range(90 * MIB).pieces().len(), 1);
    fixture.device.refuse_mappings(0);
    drop(kept);
    fixture.allocator.empty_cache();
    assert_eq!(
        (
            fixture.device.allocated_bytes(),
            fixture.device.counters().live_buffers
        ),
        (0, 0)
    );
}

#[test]
fn without_sparse_buffers_ranges_come_from_ordinary_heaps_with_a_note() {
    let environment = Environment::from_iter([("PYTORCH_MPS_ALLOC_CONF", "stitching:true")]);
    let device = Arc::new(SimulatedDevice::new(GIB).without_sparse_buffers());
    let (allocator, diagnostics) = HeapAllocator::from_environment(environment, device).unwrap();
    assert!(diagnostics.to_string().contains("ranges are not stitched"));
    let gpu = SimulatedQueue::new().with_ordering(QueueOrdering::Serial);
    let ranges = [(); 2].map(|()| {
        allocator
            .allocate(Request::for_queue(MIB, gpu.queue()).range())
            .unwrap()
    });
    assert_eq!(
        (ranges[1].offset(), allocator.stats().mapping_calls),
        (MIB, Some(0))
    );
}

#[test]
#[cfg(unix)]
fn on_the_host_a_view_has_the_very_pages_of_its_holes() {
    let fixture = stitched(HostDevice::with_working_set(GIB), "");
    let mut ranges = fill(&fixture, Request::for_cpu);
    for (range, marker) in ranges.iter().zip(1..) {
        range.write(HOLE - 1, &[marker]).unwrap();
    }
    drop((ranges.remove(5), ranges.remove(1)));
    let view = (fixture
        .allocator
        .allocate(Request::for_cpu(2 * HOLE).range()))
    .unwrap();
    let byte_at = |offset| {
        let mut byte = [0];
        view.read(offset, &mut byte).map(|()| byte[0])
    };
    assert_eq!([HOLE - 1, 2 * HOLE - 1].map(byte_at), [Ok(2), Ok(6)]);
}

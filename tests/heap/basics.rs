//! Reuse, errors, statistics and lifetimes, with an idle GPU.

use allocconf::device::HostDevice;
use allocconf::{AccessError, OutOfMemoryCause};

use super::*;

#[test]
fn a_freed_buffer_is_reused_with_its_object() {
    let fixture = simulated(8 * GIB, "");
    for bytes in [100, 64 * KIB, 3 * MIB, GIB] {
        let first = at(&fixture.private(bytes));
        let counters = fixture.device.counters();
        assert_eq!(at(&fixture.private(bytes)), first);
        assert_eq!(fixture.device.counters(), counters);
    }
}

#[test]
fn ranges_split_and_merge_and_objects_survive_it() {
    let fixture = simulated(8 * GIB, "");
    let whole = at(&fixture.private(8 * MIB));
    let halves = [fixture.private(4 * MIB), fixture.private(4 * MIB)];
    assert_eq!(halves.each_ref().map(|half| at(half).offset), [0, 4 * MIB]);
    drop(halves);
    assert_eq!(at(&fixture.private(8 * MIB)), whole);
    assert_eq!(fixture.device.counters().buffers_created, 3);
}

#[test]
fn each_pool_has_heaps_of_its_own() {
    let fixture = simulated(8 * GIB, "");
    let scalar = fixture.allocator.allocate(Request::for_scalar(4)).unwrap();
    let buffers = [
        fixture.private(KIB),
        fixture.private(4 * MIB),
        fixture.cpu(KIB),
        fixture.shared(4 * MIB),
        scalar,
    ];
    assert_eq!(buffers.each_ref().map(|b| at(b).heap), [1, 2, 3, 4, 0]);
    assert_eq!(
        buffers.map(|b| b.is_shared()),
        [false, false, true, true, true]
    );
}

#[test]
fn a_scalar_of_any_size_is_in_a_heap_of_scalars() {
    for settings in ["", "max_split_size_mb:2"] {
        let fixture = simulated(8 * GIB, settings);
        for bytes in [300 * KIB, 4 * MIB] {
            let tracked = at(&fixture.cpu(bytes));
            let scalar = fixture
                .allocator
                .allocate(Request::for_scalar(bytes))
                .unwrap();
            assert_ne!(at(&scalar).heap, tracked.heap);
        }
    }
}

#[test]
fn kept_results_do_not_pin_the_heaps_of_large_temporaries() {
    for (weights, kept_bytes) in [(0, 300 * KIB), (0, MIB), (0, 16 * MIB), (128, MIB)] {
        let (fixture, mut random) = (
            simulated(64 * GIB, ""),
            fastrand::Rng::with_seed(kept_bytes),
        );
        let mut kept: Vec<_> = (0..weights).map(|_| fixture.private(32 * MIB)).collect();
        for _ in 0..1000 {
            let _temporaries = [random.u64(16 * MIB..GIB); 2].map(|bytes| fixture.private(bytes));
            kept.push(fixture.private(kept_bytes));
        }
        let stats = fixture.allocator.stats();
        let ratio =
            stats.peak_reserved_bytes.unwrap() as f64 / stats.peak_requested_bytes.unwrap() as f64;
        assert!(ratio < 1.2, "{ratio} with results of {kept_bytes} bytes");
    }
}

#[test]
fn zero_bytes_take_nothing() {
    let fixture = simulated(GIB, "");
    let empty = fixture.allocator.pin(&[]).unwrap();
    assert!(empty.is_empty() && empty.is_shared() && empty.placement().is_none());
    assert_eq!(empty.read(0, &mut []), Ok(()));
    assert_eq!(fixture.reserved(), 0);
}

#[test]
fn the_largest_buffer_is_served_and_one_byte_more_is_an_error() {
    let fixture = simulated(1_000_000_007, "");
    let max_buffer_bytes = fixture.device.info().max_buffer_bytes;
    assert_eq!(fixture.private(max_buffer_bytes).len(), max_buffer_bytes);
    for requested_bytes in [max_buffer_bytes + 1, u64::MAX] {
        let expected = AllocError::BufferTooLarge {
            requested_bytes,
            max_buffer_bytes,
        };
        assert_eq!(fixture.try_private(requested_bytes).unwrap_err(), expected);
    }
}

#[test]
fn sizes_near_the_end_of_64_bits_do_not_overflow() {
    for settings in [
        "",
        "high_watermark_ratio:0",
        "max_split_size_mb:2",
        "xlarge_heap_divisor:1",
    ] {
        let fixture = simulated(u64::MAX, settings);
        let largest = fixture.device.info().max_buffer_bytes;
        let _held = fixture.private(largest);
        out_of_memory(fixture.try_private(largest));
        fixture.private(1);
    }
}

#[test]
fn out_of_memory_has_its_figures_and_leaves_the_allocator_usable() {
    let fixture = simulated(GIB, "high_watermark_ratio:1");
    fixture.device.set_other_bytes(256 * MIB);
    let held = fixture.private(512 * MIB);
    let figures = out_of_memory(fixture.try_private(257 * MIB));
    assert_eq!(figures.cause, OutOfMemoryCause::HighWatermark);
    assert_eq!(
        figures.to_string(),
        "out of memory allocating 257.00 MiB: a new heap would pass the high watermark (allocated \
         512.00 MiB, reserved 512.00 MiB, other allocations 256.00 MiB, limit 1.00 GiB)"
    );
    let last = fixture.private(256 * MIB);
    assert_eq!(fixture.device.allocated_bytes(), GIB);
    drop((held, last));
    fixture.private(768 * MIB);
    assert_eq!(fixture.allocator.stats().out_of_memory_errors, Some(1));
}

#[test]
fn at_the_cap_any_idle_range_that_fits_is_used() {
    let fixture = simulated(100 * MIB, "high_watermark_ratio:1,large_heap_divisor:1");
    let _first = fixture.private(3 * MIB);
    assert_eq!(fixture.reserved(), 100 * MIB);
    let _second = fixture.private(30 * MIB);
    // Rounded to its class this would not fit, and after it no small heap can be made.
    let _third = fixture.private(67 * MIB - 256);
    let _last = fixture.private(256);
    out_of_memory(fixture.try_private(1));
}

#[test]
fn other_pools_give_up_their_empty_heaps_before_a_request_fails() {
    let fixture = simulated(100 * MIB, "high_watermark_ratio:1");
    drop((
        fixture.cpu(KIB),
        fixture.private(KIB),
        fixture.cpu(40 * MIB),
    ));
    let _all = [fixture.private(50 * MIB), fixture.private(50 * MIB)];
    assert_eq!(fixture.reserved(), 100 * MIB);
}

#[test]
fn statistics_count_requests_ranges_and_whole_heaps() {
    let fixture = simulated(8 * GIB, "");
    let kept = fixture.private(1000);
    drop(fixture.private(4 * MIB));
    let stats = fixture.allocator.stats();
    assert_eq!(stats.requested_bytes, Some(1000));
    assert_eq!(stats.allocated_bytes, Some(1024));
    assert_eq!(stats.peak_allocated_bytes, Some(4 * MIB + 1024));
    assert_eq!(stats.reserved_bytes, Some(fixture.device.allocated_bytes()));
    assert_eq!(
        (stats.allocations, stats.live_allocations),
        (Some(2), Some(1))
    );
    assert_eq!(stats.usable_bytes(), Some(8 * GIB * 17 / 10));

    fixture.allocator.empty_cache();
    fixture.allocator.reset_peak_stats();
    let stats = fixture.allocator.stats();
    assert_eq!(stats.peak_requested_bytes, Some(1000));
    assert_eq!(
        stats.peak_reserved_bytes,
        Some(fixture.device.allocated_bytes())
    );
    assert_eq!(stats.heaps_released, Some(1));
    drop(kept);
}

#[test]
fn copies_stay_inside_the_buffer() {
    let fixture = Fixture::new(HostDevice::with_working_set(GIB), "");
    let mut buffer = fixture.allocator.pin(b"abcdef").unwrap();
    buffer.write(4, b"EF").unwrap();
    let mut copy = [0; 3];
    buffer.read(3, &mut copy).unwrap();
    assert_eq!(&copy, b"dEF");
    for offset in [4, u64::MAX] {
        assert!(matches!(
            buffer.write(offset, &copy),
            Err(AccessError::OutOfBounds { .. })
        ));
    }
    assert_eq!(fixture.private(8).write(0, b"x"), Err(AccessError::Private));
    #[allow(unsafe_code)]
    // SAFETY: no GPU and no other thread has the buffer.
    unsafe {
        buffer.as_mut_slice().unwrap()[0] = b'A';
        assert_eq!(buffer.as_slice().unwrap(), b"AbcdEF");
    }
}

#[test]
fn a_handle_outlives_its_allocator_and_then_returns_everything() {
    let Fixture {
        allocator, device, ..
    } = Fixture::new(HostDevice::with_working_set(GIB), "");
    let buffer = allocator.scalar(&[7]).unwrap();
    drop(allocator);
    let reader = std::thread::spawn(move || {
        let mut copy = [0];
        buffer.read(0, &mut copy).map(|()| copy)
    });
    assert_eq!(reader.join().unwrap(), Ok([7]));
    assert_eq!(device.allocated_bytes(), 0);
    assert_eq!(Arc::strong_count(&device), 1);
}

#[test]
fn one_call_resolves_the_environment_and_returns_the_warnings() {
    let build = |value| {
        let environment = Environment::from_iter([("PYTORCH_MPS_HIGH_WATERMARK_RATIO", value)]);
        HeapAllocator::from_environment(environment, Arc::new(SimulatedDevice::new(GIB)))
    };
    let (allocator, warnings) = build("0.5").unwrap();
    assert_eq!(allocator.stats().limit_bytes, Some(GIB / 2));
    assert!(warnings.to_string().contains("PYTORCH_MPS_ALLOC_CONF"));
    assert!(build("3").is_err());
}

#[test]
fn the_process_wide_allocator_follows_the_environment_and_is_built_once() {
    match Config::from_environment(Environment::from_process()) {
        Ok(_) => {
            let [first, second] = [(); 2].map(|()| HeapAllocator::global().unwrap());
            assert!(std::ptr::eq(first, second));
        }
        Err(_) => assert!(HeapAllocator::global().is_err()),
    }
}

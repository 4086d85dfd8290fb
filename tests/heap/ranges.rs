//! Ranges of one buffer object for each heap.

use allocconf::AccessError;
use allocconf::device::{BufferLayout, DeviceInfo, HostDevice};

use super::*;

#[test]
fn the_ranges_of_a_heap_share_one_object() {
    let fixture = simulated(8 * GIB, "");
    for sizes in [[100, 5000, 100], [MIB + 1, 3 * MIB, 300 * KIB]] {
        let ranges = sizes.map(|bytes| fixture.range(bytes));
        for range in &ranges {
            assert_eq!(range.object_address(), ranges[0].object_address());
            assert_eq!(range.offset(), at(range).offset);
            assert_eq!(range.pieces(), [at(range)]);
        }
        assert_eq!(ranges[1].offset(), sizes[0].next_multiple_of(256));
    }
    let counters = fixture.device.counters();
    assert_eq!((counters.heaps_created, counters.buffers_created), (2, 2));
    fixture.allocator.empty_cache();
    assert_eq!(fixture.device.allocated_bytes(), 0);
}

#[test]
fn ranges_and_objects_share_heaps_and_never_stand_in_for_each_other() {
    for bytes in [KIB, MIB] {
        let fixture = simulated(8 * GIB, "");
        let first = fixture.range(bytes);
        drop(fixture.range(bytes));
        let object = fixture.private(bytes);
        assert_eq!((at(&object).heap, object.offset()), (at(&first).heap, 0));
        assert_ne!(object.object_address(), first.object_address());
        drop(object);
        assert_eq!(
            fixture.range(bytes).object_address(),
            first.object_address()
        );
    }
}

#[test]
fn each_range_has_its_own_bytes_and_its_own_fences() {
    let fixture = Fixture::new(HostDevice::with_working_set(GIB), "");
    let range = || (fixture.allocator.allocate(Request::for_cpu(MIB).range())).unwrap();
    let [first, second] = [range(), range()];
    first.write(0, b"one").unwrap();
    second.write(0, b"two").unwrap();
    second.used_until(&fixture.gpu.submit());
    assert_eq!(second.read(0, &mut [0]), Err(AccessError::FencePending));
    let mut copy = [0; 3];
    first.read(0, &mut copy).unwrap();
    assert_eq!(&copy, b"one");

    drop(second);
    let third = range();
    assert_eq!((third.offset(), third.write(0, b"x")), (2 * MIB, Ok(())));
}

#[test]
fn a_range_gets_an_object_of_its_own_where_none_can_cover_the_heap() {
    let padded = |length| BufferLayout {
        size: length + 64,
        alignment: 512,
    };
    let mut plain = DeviceInfo::new("plain buffers", GIB);
    plain.placement_heaps = false;
    for (device, settings) in [
        (SimulatedDevice::new(GIB), "large_heap_divisor:1"),
        (SimulatedDevice::new(GIB), "max_split_size_mb:2"),
        (SimulatedDevice::new(GIB).with_layout(padded), ""),
        (SimulatedDevice::from_info(plain), ""),
    ] {
        let fixture = Fixture::new(device, settings);
        let [first, second] = [(); 2].map(|()| fixture.range(2 * MIB + 1));
        assert_eq!((first.offset(), second.offset()), (0, 0));
        assert!(!overlap(at(&first), at(&second)));
    }
}

//! What the `Device` trait promises of sparse buffers, tried without an allocator.

use allocconf::device::{DeviceBuffer, DeviceHeap, HeapDescriptor, Mapping, MemoryOptions};

use crate::contract::{read, write};
use crate::rig::{MIB, Rig};

/// It dwarfs whatever a driver holds for itself.
const HEAP_SIZE: u64 = 128 * MIB;

pub(crate) fn mappable(size: u64, options: MemoryOptions) -> HeapDescriptor {
    let mut descriptor = HeapDescriptor::new(0, size, options);
    descriptor.mappable = true;
    descriptor
}

/// The modes in which the device has sparse buffers, each with its page.
fn sparse_modes(rig: &Rig) -> impl Iterator<Item = (MemoryOptions, u64)> {
    (rig.modes()).filter_map(|mode| Some((mode, rig.device.sparse_page_bytes(mode.storage)?)))
}

fn heap(rig: &Rig, options: MemoryOptions) -> Box<dyn DeviceHeap> {
    let heap = rig
        .device
        .create_heap(&mappable(HEAP_SIZE, options))
        .unwrap();
    assert_eq!(heap.size(), HEAP_SIZE);
    heap
}

fn buffer(rig: &Rig, length: u64, options: MemoryOptions) -> Box<dyn DeviceBuffer> {
    rig.device.create_sparse_buffer(length, options).unwrap()
}

pub(crate) fn sparse_buffers_exist_exactly_where_a_page_is_reported(rig: &Rig) {
    for options in rig.modes() {
        let page = rig.device.sparse_page_bytes(options.storage);
        assert!(page.is_none_or(|page| page.is_power_of_two() && page <= 2 * MIB));
        let heap = rig.device.create_heap(&mappable(2 * MIB, options));
        let buffer = rig.device.create_sparse_buffer(2 * MIB, options);
        assert_eq!([heap.is_ok(), buffer.is_ok()], [page.is_some(); 2]);
    }
}

pub(crate) fn a_heap_counts_until_its_last_page_is_unmapped(rig: &Rig) {
    for (options, page) in sparse_modes(rig) {
        let arena = buffer(rig, 2 * HEAP_SIZE, options);
        let view = buffer(rig, HEAP_SIZE, options);
        // Address space is not memory.
        rig.assert_all_returned();
        let [mut first, mut second] = [(); 2].map(|()| heap(rig, options));
        first
            .map(&*arena, &[Mapping::new(0, 0, HEAP_SIZE)])
            .unwrap();
        second.map(&*view, &[Mapping::new(0, 0, page)]).unwrap();
        first.unmap(&*arena, page, page).unwrap();
        first.unmap(&*arena, 0, page).unwrap();
        drop(first);
        assert!(rig.holds_at_least(2 * HEAP_SIZE));
        second.unmap(&*arena, 0, HEAP_SIZE).unwrap();
        drop(second);
        assert!(rig.holds_at_least(HEAP_SIZE));
        drop(view);
        rig.assert_all_returned();
    }
}

pub(crate) fn bad_mappings_are_refused_whole(rig: &Rig) {
    for (options, page) in sparse_modes(rig) {
        let too_long = (rig.info().max_buffer_bytes + 1).next_multiple_of(page);
        for length in [0, page + 1, too_long, u64::MAX] {
            assert!(rig.device.create_sparse_buffer(length, options).is_err());
        }
        assert!(
            rig.device
                .create_heap(&mappable(page + 1, options))
                .is_err()
        );

        let (mut heap, sparse) = (heap(rig, options), buffer(rig, 8 * page, options));
        heap.map(&*sparse, &[Mapping::new(2 * page, 0, 2 * page)])
            .unwrap();
        let good = Mapping::new(0, 0, page);
        let wraps = 0u64.wrapping_sub(page);
        for (buffer_offset, heap_offset, length) in [
            (4 * page, 0, 0),
            (4 * page + 256, 0, page),
            (4 * page, 256, page),
            (4 * page, 0, page - 256),
            (7 * page, 0, 2 * page),
            (4 * page, HEAP_SIZE - page, 2 * page),
            (wraps, 0, 2 * page),
            (4 * page, wraps, 2 * page),
            (0, page, page),
            (page, 0, 2 * page),
            (3 * page, 0, page),
            (page, 0, 4 * page),
        ] {
            let bad = Mapping::new(buffer_offset, heap_offset, length);
            assert!(heap.map(&*sparse, &[good, bad]).is_err(), "{bad:?}");
        }
        for (offset, length) in [(0, 0), (256, page), (0, 9 * page), (wraps, 2 * page)] {
            assert!(heap.unmap(&*sparse, offset, length).is_err());
        }

        let ordinary = HeapDescriptor::new(1, 2 * MIB, options);
        let mut ordinary = rig.device.create_heap(&ordinary).unwrap();
        assert!(ordinary.map(&*sparse, &[good]).is_err());
        let placed = ordinary.create_buffer(0, 2 * MIB).unwrap();
        assert!(heap.map(&*placed, &[good]).is_err());
        // No refused call left its first run behind.
        heap.map(&*sparse, &[good]).unwrap();
    }
}

/// A model of which physical page each page of two buffers shows.
pub(crate) fn mapped_pages_alias_their_heaps(rig: &Rig) {
    const PAGES: usize = 12;
    for (options, page) in sparse_modes(rig) {
        let mut random = fastrand::Rng::with_seed(5);
        let mut heaps = [(); 2].map(|()| heap(rig, options));
        let buffers = [(); 2].map(|()| buffer(rig, PAGES as u64 * page, options));
        let mut shown = [[None::<(usize, usize)>; PAGES]; 2];
        let mut written = [[None::<u8>; PAGES]; 2];
        let bytes = |pages: usize| pages as u64 * page;
        for step in 0..=u8::MAX {
            let (which, heap, count) = (random.usize(..2), random.usize(..2), random.usize(1..4));
            let [at, from] = [(); 2].map(|()| random.usize(..=PAGES - count));
            let (buffer, pages) = (&*buffers[which], &mut shown[which][at..at + count]);
            if random.u8(..3) == 0 {
                heaps[heap].unmap(buffer, bytes(at), bytes(count)).unwrap();
                pages.fill(None);
                continue;
            }
            let mapping = Mapping::new(bytes(at), bytes(from), bytes(count));
            let is_mapped = heaps[heap].map(buffer, &[mapping]).is_ok();
            assert_eq!(is_mapped, pages.iter().all(Option::is_none));
            if is_mapped {
                for (index, page) in pages.iter_mut().enumerate() {
                    *page = Some((heap, from + index));
                }
            }
            if buffer.contents().is_none() {
                continue;
            }
            for (index, physical) in shown[which].iter().enumerate() {
                if let Some((heap, number)) = *physical {
                    let last_byte = bytes(index + 1) - 1;
                    let found = read(buffer, last_byte);
                    assert!(written[heap][number].is_none_or(|byte| byte == found));
                    write(buffer, last_byte, step);
                    written[heap][number] = Some(step);
                }
            }
        }
    }
}

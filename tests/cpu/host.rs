//! The host allocator's interface, on each allocator that it can use.

use allocconf::cpu::{HostAllocError, HostAllocator, ProcessState};

use crate::*;

fn on_heaps() -> HostAllocator {
    HostAllocator::on_heaps(&Config::default()).unwrap()
}

fn each_kind() -> [HostAllocator; 3] {
    let on_node = |table| HostAllocator::on_node(ProcessState::new(&config(table)).allocator(0));
    [on_heaps(), on_node("use_bfc = true"), on_node("")]
}

fn free(data: *mut u8) -> bool {
    // SAFETY: no test uses bytes that it has freed, or frees an address that another test may own.
    unsafe { HostAllocator::free(data) }
}

#[test]
fn allocations_are_aligned_and_disjoint_and_outlive_their_allocator() {
    for allocator in each_kind() {
        let mut live = Vec::new();
        for alignment in [1, 64, 256, 512, 4096, 1 << 16, 2 * MIB] {
            for size in [1, 255, 4096, 300_000] {
                let (data, fill) = (
                    allocator.allocate(size, alignment).unwrap(),
                    live.len() as u8,
                );
                assert!(!data.is_null() && data.addr().is_multiple_of(alignment));
                // SAFETY: the bytes are ours.
                unsafe { data.write_bytes(fill, size) };
                live.push((data, vec![fill; size]));
            }
        }
        assert_eq!(allocator.stats().live_allocations, Some(live.len() as u64));
        allocator.empty_cache();
        drop(allocator);
        for (data, expected) in live {
            // SAFETY: the bytes are ours, and were written.
            assert!(unsafe { std::slice::from_raw_parts(data, expected.len()) } == expected);
            assert!(free(data));
        }
    }
}

#[test]
fn zero_bytes_give_null_and_only_a_live_address_is_freed() {
    for allocator in each_kind() {
        let nothing = allocator.allocate(0, 64).unwrap();
        assert!(nothing.is_null() && free(nothing));
        let data = allocator.allocate(100, 64).unwrap();
        assert!(!free(data.wrapping_add(64)) && !free(&mut 0));
        assert_eq!(allocator.stats().requested_bytes, Some(100));
        assert!(free(data));
        allocator.empty_cache();
        allocator.reset_peak_stats();
        assert_eq!(allocator.stats().peak_reserved_bytes, Some(0));
    }
}

#[test]
fn an_impossible_request_is_an_error() {
    const MAX_SIZE: usize = isize::MAX as usize;
    let uncapped = Config::default().with_mps_settings("high_watermark_ratio:0");
    let uncapped = HostAllocator::on_heaps(&uncapped.unwrap()).unwrap();
    for allocator in each_kind().into_iter().chain([uncapped]) {
        for alignment in [0, 48] {
            let error = HostAllocError::InvalidAlignment(alignment);
            assert_eq!(allocator.allocate(0, alignment), Err(error));
        }
        let error = HostAllocError::TooLarge(usize::MAX);
        assert_eq!(allocator.allocate(usize::MAX, 1), Err(error));
        for size in [MAX_SIZE, MAX_SIZE - 255, MAX_SIZE / 2] {
            let error = allocator.allocate(size, 1).unwrap_err().to_string();
            assert!(error.starts_with("out of"), "{error}");
        }
        assert!(free(allocator.allocate(1, 1).unwrap()));
    }
}

#[test]
fn a_buffer_may_be_larger_than_the_host_devices_working_set() {
    let device = allocconf::device::HostDevice::with_working_set(64 << 20);
    let heaps = allocconf::HeapAllocator::new(&Config::default(), std::sync::Arc::new(device));
    let request = allocconf::Request::for_cpu(100 << 20);
    assert_eq!(heaps.unwrap().allocate(request).unwrap().len(), 100 << 20);
}

#[cfg(target_os = "linux")]
#[test]
fn empty_cache_releases_the_free_pages_between_live_allocations() {
    let resident_pages = |data: *mut u8| {
        let mut pages = [0; 4 * MIB / 4096];
        // SAFETY: the range is mapped, and the array has room for pages of 4 KiB or more.
        let status = unsafe { libc::mincore(data.cast(), 4 * MIB, pages.as_mut_ptr()) };
        assert_eq!(status, 0);
        pages.iter().filter(|&page| page & 1 == 1).count()
    };
    let allocator = on_heaps();
    let [first, middle, last] = [(); 3].map(|()| {
        let data = allocator.allocate(4 * MIB, 64).unwrap();
        // SAFETY: the bytes are ours.
        unsafe { data.write_bytes(7, 4 * MIB) };
        data
    });
    assert!(free(middle) && resident_pages(middle) > 0);
    allocator.empty_cache();
    assert_eq!(resident_pages(middle), 0);
    // SAFETY: both are live.
    assert_eq!(unsafe { [*first.add(4 * MIB - 1), *last] }, [7, 7]);
    assert!(free(first) && free(last));
}

#[cfg(target_os = "linux")]
#[test]
fn a_large_heap_asks_for_huge_pages() {
    let data = on_heaps().allocate(8 * MIB, 64).unwrap();
    let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
    let covers_data = |line: &str| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        let [start, end] = [start, end].map(|hex| usize::from_str_radix(hex, 16).ok());
        Some((start?..end?).contains(&data.addr()))
    };
    let mut lines = maps
        .lines()
        .skip_while(|line| covers_data(line) != Some(true));
    let flags = lines.find(|line| line.starts_with("VmFlags:")).unwrap();
    let has_huge_pages = std::path::Path::new("/sys/kernel/mm/transparent_hugepage").exists();
    assert_eq!(flags.contains(" hg"), has_huge_pages, "{flags}");
    assert!(free(data));
}

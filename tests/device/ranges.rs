//! Ranges, stitching, ordering and failed work, through the allocator.

use allocconf::device::{QueueOrdering, Storage};
use allocconf::{AccessError, Buffer, HeapAllocator, Request};

use crate::allocator::overlap;
use crate::rig::{Gpu, MIB, Rig, assert_filled};

const ORDERINGS: [QueueOrdering; 3] = [
    QueueOrdering::Tracked,
    QueueOrdering::Serial,
    QueueOrdering::Unordered,
];

fn range(allocator: &HeapAllocator, gpu: &dyn Gpu, bytes: u64) -> Buffer {
    let request = Request::for_queue(bytes, gpu.queue()).range();
    allocator.allocate(request).unwrap()
}

fn share_bytes(one: &[allocconf::Placement], other: &Buffer) -> bool {
    (other.pieces().iter()).any(|&piece| one.iter().any(|&own| overlap(own, piece)))
}

#[track_caller]
fn assert_holds(gpu: &mut dyn Gpu, buffer: &Buffer, byte: u8) {
    if let Some(bytes) = gpu.read_back(buffer) {
        assert_filled(&bytes, byte);
    }
}

pub(crate) fn busy_bytes_are_reused_only_where_something_orders_the_work(rig: &Rig) {
    for ordering in ORDERINGS {
        for (tracking, is_range) in [(true, false), (true, true), (false, false), (false, true)] {
            let allocator = rig.allocator(&format!("hazard_tracking:{tracking}"));
            let mut gpu = rig.gpu_with(ordering);
            let request = Request::for_queue(MIB, gpu.queue());
            let request = if is_range { request.range() } else { request };
            let first = allocator.allocate(request).unwrap();
            let busy = first.pieces();
            gpu.fill(&first, 1);
            drop(first);

            let second = allocator.allocate(request).unwrap();
            let is_ordered =
                ordering == QueueOrdering::Serial || ordering == QueueOrdering::Tracked && tracking;
            assert_eq!(
                share_bytes(&busy, &second),
                is_ordered,
                "{request:?}, {tracking}"
            );
            gpu.fill(&second, 2);
            assert_holds(&mut *gpu, &second, 2);
        }
    }
}

pub(crate) fn failed_work_frees_its_memory_and_its_bytes_are_not_read(rig: &Rig) {
    let (allocator, mut gpu) = (rig.allocator(""), rig.gpu());
    if !rig.has_cpu_access() || !gpu.fail_next() {
        return;
    }
    let [failed, computed] = [(); 2].map(|()| allocator.pin(&[0; 256]).unwrap());
    gpu.fill(&failed, 1);
    gpu.fill(&computed, 2);
    // No later signal covers this one.
    gpu.fail_next();
    gpu.fill(&range(&allocator, &*gpu, 128 * MIB), 3);
    gpu.finish();
    assert_eq!(failed.read(0, &mut [0]), Err(AccessError::WorkFailed));
    assert_eq!(computed.read(0, &mut [0]), Ok(()));
    drop((failed, computed));
    allocator.empty_cache();
    rig.assert_all_returned();
}

pub(crate) fn holes_are_stitched_where_the_device_can_and_a_note_says_if_not(rig: &Rig) {
    let allocator = rig.allocator("stitching:true");
    let can_stitch = rig.device.sparse_page_bytes(Storage::Private).is_some();
    let notes = allocator.device_diagnostics().render(false);
    assert_eq!(notes.contains("not stitched"), !can_stitch, "{notes}");

    let mut gpu = rig.gpu_with(QueueOrdering::Serial);
    let mut kept: Vec<_> = (1..=8)
        .map(|byte| (range(&allocator, &*gpu, 16 * MIB), byte))
        .collect();
    for (buffer, byte) in &kept {
        gpu.fill(buffer, *byte);
    }
    // The holes are still busy, and none is large enough by itself.
    kept.retain(|(_, byte)| byte % 2 == 1);
    let reserved = allocator.stats().reserved_bytes;
    let large = range(&allocator, &*gpu, 48 * MIB);
    assert_eq!(large.pieces().len() > 1, can_stitch);
    assert!(!can_stitch || allocator.stats().reserved_bytes == reserved);
    gpu.fill(&large, 9);
    kept.push((large, 9));
    for (buffer, byte) in kept {
        assert_holds(&mut *gpu, &buffer, byte);
    }
    allocator.empty_cache();
    rig.assert_all_returned();
}

/// A queue of each ordering fills ranges and drops them while the work is pending. The stand-ins
/// abort on work that could race, and a real GPU shows it as a wrong byte.
pub(crate) fn no_work_on_a_range_disturbs_another_owner(rig: &Rig) {
    for settings in ["", "stitching:true,wired_limit_mb:128"] {
        let allocator = rig.allocator(settings);
        let mut gpus = ORDERINGS.map(|ordering| rig.gpu_with(ordering));
        let mut random = fastrand::Rng::with_seed(4);
        let mut live: Vec<(Buffer, u8)> = Vec::new();
        for _ in 0..3 {
            for _ in 0..24 {
                let gpu = &mut gpus[random.choice([0, 1, 1, 1, 2]).unwrap()];
                let limit = random.choice([MIB / 8, 4 * MIB, 24 * MIB]).unwrap();
                let buffer = range(&allocator, &**gpu, 4 * random.u64(1..limit / 4));
                let pieces = buffer.pieces();
                assert!(live.iter().all(|(other, _)| !share_bytes(&pieces, other)));
                let byte = random.u8(..);
                gpu.fill(&buffer, byte);
                live.push((buffer, byte));
                if live.len() > 6 {
                    live.swap_remove(random.usize(..live.len()));
                }
            }
            gpus.iter_mut().for_each(|gpu| gpu.finish());
            allocator.empty_cache();
            for (buffer, byte) in &live {
                assert_holds(&mut *gpus[0], buffer, *byte);
            }
        }
    }
}

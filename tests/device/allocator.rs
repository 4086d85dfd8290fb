//! The allocator on top of a device.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use allocconf::device::{Fence, QueueId};
use allocconf::{
    AccessError, AllocError, Buffer, HeapAllocator, OutOfMemoryCause, Placement, Request,
};

use crate::rig::{Gpu, MIB, Rig, assert_filled, cause, read};

/// A size that dwarfs whatever a driver holds for itself, and a cap with room for only one.
const LARGE: u64 = 128 * MIB;
const ROOM_FOR_ONE: u64 = 192 * MIB;

fn allocate(allocator: &HeapAllocator, gpu: &dyn Gpu, bytes: u64) -> Buffer {
    (allocator.allocate(Request::for_queue(bytes, gpu.queue()))).unwrap()
}

fn placement(buffer: &Buffer) -> Placement {
    buffer.placement().unwrap()
}

pub(crate) fn overlap(one: Placement, other: Placement) -> bool {
    one.heap == other.heap
        && one.offset < other.offset + other.size
        && other.offset < one.offset + one.size
}

pub(crate) fn shared_memory_works_or_is_refused(rig: &Rig) {
    let allocator = rig.allocator("");
    for copy in [HeapAllocator::pin, HeapAllocator::scalar] {
        match copy(&allocator, b"weights") {
            Ok(buffer) => assert_eq!(read(&buffer), b"weights"),
            Err(AllocError::NoSharedMemory) => assert!(!rig.info().unified_memory),
            Err(error) => assert!(rig.info().simulated, "{error}"),
        }
    }
}

pub(crate) fn a_freed_buffer_comes_back_with_its_object(rig: &Rig) {
    let (allocator, gpu) = (rig.allocator(""), rig.gpu());
    for bytes in [1, 5000, 3 * MIB + 1] {
        let place = placement(&allocate(&allocator, &*gpu, bytes));
        let created = allocator.stats().buffers_created;
        assert_eq!(placement(&allocate(&allocator, &*gpu, bytes)), place);
        assert_eq!(allocator.stats().buffers_created, created);
    }
    allocator.empty_cache();
    rig.assert_all_returned();
}

pub(crate) fn the_cap_counts_the_whole_device(rig: &Rig) {
    let gpu = rig.gpu();
    let allocator = rig.capped_allocator(ROOM_FOR_ONE, "");
    let elsewhere = allocate(&rig.allocator(""), &*gpu, LARGE);
    let request = Request::for_queue(LARGE, gpu.queue());
    let refused = cause(allocator.allocate(request));
    assert_eq!(refused, OutOfMemoryCause::HighWatermark);
    drop(elsewhere);
    rig.assert_all_returned();

    let cap = allocator.limits().high_watermark_limit_bytes.unwrap();
    let request = Request::for_queue(5 * MIB + 1, gpu.queue());
    let held: Vec<_> = (0..100)
        .map_while(|_| allocator.allocate(request).ok())
        .collect();
    assert!((24..=38).contains(&held.len()), "{} fitted", held.len());
    assert!(rig.device.allocated_bytes() <= cap + rig.slack);
}

pub(crate) fn only_its_own_queue_gets_a_busy_range(rig: &Rig) {
    for tracking in [true, false] {
        let allocator = rig.allocator(&format!("hazard_tracking:{tracking}"));
        let (mut gpu, other_gpu) = (rig.gpu(), rig.gpu());
        let first = allocate(&allocator, &*gpu, MIB);
        let busy = placement(&first);
        gpu.fill(&first, 1);
        drop(first);

        let foreign = allocate(&allocator, &*other_gpu, MIB);
        assert!(!overlap(placement(&foreign), busy));
        let second = allocate(&allocator, &*gpu, MIB);
        assert_eq!(overlap(placement(&second), busy), tracking);
        gpu.fill(&second, 2);
        if let Some(bytes) = gpu.read_back(&second) {
            assert_filled(&bytes, 2);
        }
    }
}

pub(crate) fn the_cpu_is_refused_until_the_gpu_is_done(rig: &Rig) {
    let (allocator, mut gpu) = (rig.allocator(""), rig.gpu());
    let private = allocate(&allocator, &*gpu, 4096);
    assert_eq!(private.write(0, &[1]), Err(AccessError::Private));
    if !rig.has_cpu_access() {
        return;
    }
    let shared = allocator.pin(&[1; 4096]).unwrap();
    gpu.fill(&shared, 2);
    assert_eq!(shared.read(0, &mut [0]), Err(AccessError::FencePending));
    assert_eq!(shared.write(0, &[3]), Err(AccessError::FencePending));
    let gpu_worked = gpu.read_back(&shared).is_some();
    assert_filled(&read(&shared), if gpu_worked { 2 } else { 1 });
}

pub(crate) fn busy_memory_is_never_released(rig: &Rig) {
    let (allocator, mut gpu) = (rig.allocator(""), rig.gpu());
    gpu.fill(&allocate(&allocator, &*gpu, LARGE), 1);
    allocator.empty_cache();
    assert!(rig.holds_at_least(LARGE));
    drop(allocator);
    std::thread::sleep(Duration::from_millis(30));
    assert!(rig.holds_at_least(LARGE));
    gpu.finish();
    rig.assert_all_returned();
}

pub(crate) fn running_out_waits_for_the_gpu(rig: &Rig) {
    let (mut gpu, other_gpu) = (rig.gpu(), rig.gpu());
    let allocator = rig.capped_allocator(ROOM_FOR_ONE, "");
    let fence = gpu.fill(&allocate(&allocator, &*gpu, LARGE), 1);
    let announced = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&announced);
    allocator.set_pressure_callback(move |pressure| {
        (log.lock().unwrap()).extend(pressure.fences.iter().map(Fence::value));
    });

    let request = Request::for_queue(LARGE, other_gpu.queue());
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| allocator.allocate(request).map(|_| fence.is_signaled()));
        // Reading the statistics also shows that the lock is free during the wait.
        while allocator.stats().fence_waits == Some(0) && !waiter.is_finished() {
            std::thread::sleep(Duration::from_millis(1));
        }
        gpu.finish();
        assert_eq!(waiter.join().unwrap(), Ok(true));
    });
    assert_eq!(*announced.lock().unwrap(), [fence.value()]);
}

pub(crate) fn a_stalled_gpu_times_out(rig: &Rig) {
    let (mut gpu, other_gpu) = (rig.gpu(), rig.gpu());
    let allocator = rig.capped_allocator(ROOM_FOR_ONE, "fence_timeout_ms:20");
    gpu.fill(&allocate(&allocator, &*gpu, LARGE), 1);
    let request = Request::for_queue(LARGE, other_gpu.queue());
    let timeout = OutOfMemoryCause::FenceTimeout(Duration::from_millis(20));
    assert_eq!(cause(allocator.allocate(request)), timeout);
    gpu.finish();
    assert!(allocator.allocate(request).is_ok());
}

/// Two queues and the CPU fill buffers and drop them while the work is pending. Where the GPU is
/// real, a range that was reused too early shows as a wrong byte.
pub(crate) fn no_work_disturbs_another_owner(rig: &Rig) {
    for (seed, tracking) in [(1, true), (2, false)] {
        let allocator = rig.allocator(&format!("hazard_tracking:{tracking},max_cached_buffers:16"));
        let mut gpus = [rig.gpu(), rig.gpu()];
        let mut random = fastrand::Rng::with_seed(seed);
        let mut live: Vec<(Buffer, u8)> = Vec::new();
        for _ in 0..12 {
            let mut busy: Vec<(Placement, QueueId)> = Vec::new();
            for _ in 0..30 {
                let byte = random.u8(..);
                let bytes = 4 * random.choice([1, 100, 5000, 70_000, 150_000]).unwrap();
                let owner = random.usize(..2 + usize::from(rig.has_cpu_access()));
                let mut gpu = gpus.get_mut(owner);
                let buffer = match &gpu {
                    Some(gpu) if random.bool() && rig.info().unified_memory => {
                        allocator.allocate(Request::for_queue(bytes, gpu.queue()).shared())
                    }
                    Some(gpu) => allocator.allocate(Request::for_queue(bytes, gpu.queue())),
                    None => allocator.pin(&vec![byte; bytes as usize]),
                };
                let buffer = buffer.unwrap();
                let place = placement(&buffer);
                let queue = gpu.as_ref().map(|gpu| gpu.queue().id());
                assert!(
                    live.iter()
                        .all(|(other, _)| !overlap(placement(other), place))
                );
                let mut users = busy.iter().filter(|(other, _)| overlap(*other, place));
                assert!(users.all(|&(_, user)| tracking && Some(user) == queue));

                if let Some(gpu) = &mut gpu {
                    busy.push((place, gpu.fill(&buffer, byte).queue().id()));
                }
                live.push((buffer, byte));
                if live.len() > 6 {
                    live.swap_remove(random.usize(..live.len()));
                }
                if random.u8(..10) == 0 {
                    allocator.empty_cache();
                }
            }
            random.shuffle(&mut gpus);
            gpus.iter_mut().for_each(|gpu| gpu.finish());
            for (buffer, byte) in &live {
                if let Some(bytes) = gpus[0].read_back(buffer) {
                    assert_filled(&bytes, *byte);
                }
            }
        }
    }
}

pub(crate) fn threads_share_an_allocator(rig: &Rig) {
    let allocator = &rig.allocator("max_cached_buffers:16");
    let survivors = std::thread::scope(|scope| {
        let workers = [1, 2, 3].map(|byte| {
            let mut gpu = rig.gpu();
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(byte.into());
                let kept = allocate(allocator, &*gpu, 4096);
                gpu.fill(&kept, byte);
                for step in 0..100 {
                    let buffer = allocate(allocator, &*gpu, 4 * random.u64(1..100_000));
                    gpu.fill(&buffer, 0);
                    if step % 10 == 0 {
                        gpu.finish();
                        allocator.empty_cache();
                    }
                }
                (kept, byte)
            })
        });
        workers.map(|worker| worker.join().unwrap())
    });
    assert_eq!(allocator.stats().live_allocations, Some(3));
    let mut gpu = rig.gpu();
    for (buffer, byte) in survivors {
        if let Some(bytes) = gpu.read_back(&buffer) {
            assert_filled(&bytes, byte);
        }
    }
}

pub(crate) fn a_handle_may_be_dropped_as_its_thread_ends(rig: &Rig) {
    thread_local!(static SCRATCH: RefCell<Option<Buffer>> = const { RefCell::new(None) });
    let (allocator, gpu) = (rig.allocator(""), rig.gpu());
    let request = Request::for_queue(LARGE, gpu.queue());
    // The thread-local comes first, so it is destroyed after any that allocating sets up.
    let keep =
        move || SCRATCH.with_borrow_mut(|scratch| *scratch = allocator.allocate(request).ok());
    std::thread::spawn(keep).join().unwrap();
    rig.assert_all_returned();
}

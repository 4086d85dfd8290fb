//! Random requests, frees, settings, fences and failures, checked against a simple model.
#![allow(unsafe_code)]

use std::collections::{HashMap, HashSet};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, Weak};

use allocconf::device::{
    BufferLayout, DeviceBuffer, DeviceError, DeviceHeap, DeviceInfo, Fence, HeapDescriptor,
    HostDevice, MemoryOptions, QueueId, Storage,
};
use allocconf::{AccessError, OutOfMemoryCause};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;

const WORKING_SET: u64 = 48 * MIB;

/// The expected state, kept apart from the allocator.
#[derive(Default)]
struct Model {
    heaps: HashMap<u64, (u64, Storage)>,
    /// The heaps that have served a request that was neither a scalar nor given a dedicated heap.
    ordinary: HashSet<u64>,
    live: Vec<Placement>,
    busy: Vec<(Placement, Fence)>,
}

impl Model {
    /// The longest idle range that an ordinary request may use.
    fn largest_idle_range(&self, storage: Storage, own_queue: Option<QueueId>) -> u64 {
        let blocks = |fence: &Fence| !fence.is_signaled() && Some(fence.queue().id()) != own_queue;
        let busy = self
            .busy
            .iter()
            .filter(|(_, fence)| blocks(fence))
            .map(|(at, _)| at);
        let mut taken: Vec<&Placement> = self.live.iter().chain(busy).collect();
        taken.sort_by_key(|at| at.offset);
        let mut longest = 0;
        for (id, &(size, heap_storage)) in &self.heaps {
            if heap_storage == storage && self.ordinary.contains(id) {
                let mut end = 0;
                for at in taken.iter().filter(|at| at.heap == *id) {
                    longest = longest.max(at.offset.saturating_sub(end));
                    end = end.max(at.offset + at.size);
                }
                longest = longest.max(size - end);
            }
        }
        longest
    }
}

/// Host memory that fails now and then, and checks how it is used.
struct Checked {
    host: HostDevice,
    info: DeviceInfo,
    model: Arc<Mutex<Model>>,
    cap: AtomicU64,
    refusals: AtomicU64,
}

// SAFETY: every buffer is the host device's own.
unsafe impl Device for Checked {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocated_bytes(&self) -> u64 {
        self.host.allocated_bytes()
    }

    fn buffer_layout(&self, length: u64, options: MemoryOptions) -> BufferLayout {
        self.host.buffer_layout(length, options)
    }

    fn create_heap(&self, heap: &HeapDescriptor) -> Result<Box<dyn DeviceHeap>, DeviceError> {
        assert!(self.allocated_bytes() + heap.size <= self.cap.load(Relaxed));
        if self
            .refusals
            .fetch_update(Relaxed, Relaxed, |n| n.checked_sub(1))
            .is_ok()
        {
            return Err(DeviceError::new("told to fail"));
        }
        let inner = self.host.create_heap(heap)?;
        self.model
            .lock()
            .unwrap()
            .heaps
            .insert(heap.id, (heap.size, heap.options.storage));
        Ok(Box::new(CheckedHeap {
            inner,
            id: heap.id,
            model: self.model.clone(),
            alive: Arc::new(()),
        }))
    }
}

struct CheckedHeap {
    inner: Box<dyn DeviceHeap>,
    id: u64,
    model: Arc<Mutex<Model>>,
    alive: Arc<()>,
}

impl DeviceHeap for CheckedHeap {
    fn size(&self) -> u64 {
        self.inner.size()
    }

    fn create_buffer(
        &mut self,
        offset: u64,
        length: u64,
    ) -> Result<Box<dyn DeviceBuffer>, DeviceError> {
        Ok(Box::new(CheckedBuffer {
            inner: self.inner.create_buffer(offset, length)?,
            heap: Arc::downgrade(&self.alive),
            uses: Mutex::default(),
        }))
    }
}

impl Drop for CheckedHeap {
    fn drop(&mut self) {
        let mut model = self.model.lock().unwrap();
        model.heaps.remove(&self.id);
        assert!(model.live.iter().all(|live| live.heap != self.id));
        assert!(
            model
                .busy
                .iter()
                .all(|(at, fence)| at.heap != self.id || fence.is_signaled())
        );
    }
}

struct CheckedBuffer {
    inner: Box<dyn DeviceBuffer>,
    heap: Weak<()>,
    uses: Mutex<Vec<Fence>>,
}

impl DeviceBuffer for CheckedBuffer {
    fn contents(&self) -> Option<NonNull<u8>> {
        self.inner.contents()
    }
}

impl Drop for CheckedBuffer {
    fn drop(&mut self) {
        assert!(self.heap.upgrade().is_some(), "an object outlived its heap");
        assert!(self.uses.lock().unwrap().iter().all(Fence::is_signaled));
    }
}

struct Worker<'a> {
    fixture: &'a Fixture<Checked>,
    queues: &'a [SimulatedQueue],
    is_single_threaded: bool,
    next_marker: u8,
    /// Each buffer, with the marker along its length if the CPU could write one.
    held: Vec<(Buffer, Option<u8>)>,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Scalar,
    Cpu,
    Private,
    Shared,
}

/// One action of a thread. The `usize` is the index of a queue.
#[derive(Clone, Debug)]
enum Step {
    Allocate(Kind, u64, usize),
    Free(Index),
    Use(Index, usize),
    Complete(usize),
    EmptyCache,
    RefuseHeaps(u64),
    Set(&'static str),
}

const SETTINGS: &[&str] = &[
    "low_watermark_ratio:0.1,high_watermark_ratio:0.2",
    "low_watermark_ratio:0.1,high_watermark_ratio:0.5",
    "low_watermark_ratio:0.1,high_watermark_ratio:1",
    "low_watermark_ratio:0",
    "low_watermark_ratio:0.01",
    "low_watermark_ratio:0.2",
    "max_split_size_mb:2",
    "max_split_size_mb:3",
    "max_split_size_mb:100",
    "max_pow2_roundup_size_mb:0",
    "max_pow2_roundup_size_mb:1",
    "max_pow2_roundup_size_mb:4",
    "max_cached_buffers:16",
    "max_cached_buffers:1000",
    "small_heap_divisor:0",
    "small_heap_divisor:4",
];

fn steps() -> impl Strategy<Value = Vec<Step>> {
    use Kind::*;
    let queue = || 0..2_usize;
    let kind = select(&[Scalar, Cpu, Private, Shared, Shared, Shared][..]);
    let bytes = prop_oneof![1..256_u64, 1..4 * KIB, 1..256 * KIB, 1..2 * MIB, 1..8 * MIB];
    let step = prop_oneof![
        41 => (kind, bytes, queue()).prop_map(|(kind, bytes, queue)| Step::Allocate(kind, bytes, queue)),
        36 => any::<Index>().prop_map(Step::Free),
        18 => (any::<Index>(), queue()).prop_map(|(buffer, queue)| Step::Use(buffer, queue)),
        1 => queue().prop_map(Step::Complete),
        1 => Just(Step::EmptyCache),
        1 => (0..8_u64).prop_map(Step::RefuseHeaps),
        2 => select(SETTINGS).prop_map(Step::Set),
    ];
    vec(step, 0..3000)
}

impl Worker<'_> {
    fn model(&self) -> MutexGuard<'_, Model> {
        self.fixture.device.model.lock().unwrap()
    }

    fn step(&mut self, step: &Step) {
        let Fixture {
            allocator, device, ..
        } = self.fixture;
        match *step {
            Step::Allocate(kind, bytes, queue) => self.allocate(kind, bytes, &self.queues[queue]),
            Step::Free(_) | Step::Use(..) if self.held.is_empty() => {}
            Step::Free(buffer) => self.free(buffer.index(self.held.len())),
            Step::Use(buffer, queue) => {
                let (buffer, fence) = (&buffer.get(&self.held).0, self.queues[queue].submit());
                buffer.used_until(&fence);
                let object = buffer.device_buffer::<CheckedBuffer>().unwrap();
                object.uses.lock().unwrap().push(fence.clone());
                self.model().busy.push((at(buffer), fence));
            }
            Step::Complete(queue) => self.queues[queue].complete_all(),
            Step::EmptyCache => allocator.empty_cache(),
            Step::RefuseHeaps(count) => device.refusals.store(count, Relaxed),
            // With several threads, the device could not know which cap was in force.
            Step::Set(setting) if setting.contains("high") && !self.is_single_threaded => {}
            Step::Set(setting) => {
                allocator.set_allocator_settings(setting).unwrap();
                device
                    .cap
                    .store(allocator.stats().limit_bytes.unwrap(), Relaxed);
            }
        }
    }

    fn allocate(&mut self, kind: Kind, bytes: u64, gpu: &SimulatedQueue) {
        let for_queue = Request::for_queue(bytes, gpu.queue());
        let tracked = self.fixture.allocator.limits().hazard_tracking;
        let own = Some(gpu.queue().id()).filter(|_| tracked);
        let (request, own_queue, storage) = match kind {
            Kind::Scalar => (Request::for_scalar(bytes), None, Storage::Shared),
            Kind::Cpu => (Request::for_cpu(bytes), None, Storage::Shared),
            Kind::Private => (for_queue, own, Storage::Private),
            Kind::Shared => (for_queue.shared(), own, Storage::Shared),
        };
        let max_split = self.fixture.allocator.limits().max_split_bytes;
        let is_ordinary =
            !matches!(kind, Kind::Scalar) && max_split.is_none_or(|size| bytes < size);
        match self.fixture.allocator.allocate(request) {
            Ok(buffer) => {
                if is_ordinary {
                    self.model().ordinary.insert(at(&buffer).heap);
                }
                self.check_new_buffer(buffer, bytes, own_queue);
            }
            Err(AllocError::OutOfMemory(figures)) => {
                if self.is_single_threaded
                    && is_ordinary
                    && self.fixture.device.info.placement_heaps
                {
                    let gap = self.model().largest_idle_range(storage, own_queue);
                    assert!(
                        gap < bytes.next_multiple_of(256),
                        "{figures}, beside a gap of {gap}"
                    );
                }
                if self.is_single_threaded && figures.cause == OutOfMemoryCause::HighWatermark {
                    // Every heap that is left holds a buffer, or releasing it would not have helped.
                    let model = self.model();
                    let in_use = |id: &u64| model.live.iter().any(|live| live.heap == *id);
                    let heaps = model.heaps.iter().filter(|(id, _)| in_use(id));
                    let pinned: u64 = heaps.map(|(_, (size, _))| size).sum();
                    assert!(pinned + bytes + 16 * KIB > figures.limit_bytes.unwrap());
                }
            }
            Err(other) => panic!("{other}"),
        }
    }

    fn check_new_buffer(&mut self, buffer: Buffer, bytes: u64, own_queue: Option<QueueId>) {
        let place = at(&buffer);
        let mut model = self.model();
        let (heap_size, storage) = model.heaps[&place.heap];
        assert!(place.size >= bytes && place.offset + place.size <= heap_size);
        assert_eq!(buffer.is_shared(), storage == Storage::Shared);
        assert!(!model.live.iter().any(|&live| overlap(live, place)));
        model.live.push(place);
        model.busy.retain(|(_, fence)| !fence.is_signaled());
        let overlapping = model.busy.iter().filter(|(busy, _)| overlap(*busy, place));
        let inherited: Vec<_> = overlapping.map(|(_, fence)| fence.clone()).collect();
        drop(model);
        assert!(
            inherited
                .iter()
                .all(|fence| Some(fence.queue().id()) == own_queue)
        );

        let marker = self.next_marker;
        self.next_marker = marker.wrapping_add(7);
        let written = marked_offsets(bytes).try_for_each(|offset| buffer.write(offset, &[marker]));
        match written {
            Ok(()) => assert!(inherited.iter().all(Fence::is_signaled)),
            Err(AccessError::FencePending) => assert!(own_queue.is_some()),
            Err(error) => assert_eq!((error, storage), (AccessError::Private, Storage::Private)),
        }
        self.held.push((buffer, written.ok().map(|()| marker)));
    }

    fn free(&mut self, index: usize) {
        let (buffer, marker) = self.held.swap_remove(index);
        if let Some(marker) = marker {
            // This bypasses the fences, which would refuse a read. The simulated GPU writes nothing.
            let contents = buffer
                .device_buffer::<CheckedBuffer>()
                .unwrap()
                .contents()
                .unwrap();
            for offset in marked_offsets(buffer.len()) {
                // SAFETY: the offset is inside the buffer, which only this thread holds.
                assert_eq!(unsafe { contents.add(offset as usize).read() }, marker);
            }
        }
        self.model().live.retain(|&live| live != at(&buffer));
    }
}

/// Both ends of a buffer, and places between.
fn marked_offsets(length: u64) -> impl Iterator<Item = u64> {
    (0..=8).map(move |eighths| (length - 1) * eighths / 8)
}

/// Runs each list of steps on a thread of its own.
fn run(threads: &[Vec<Step>], placement_heaps: bool, tracked: bool) {
    let host = HostDevice::with_working_set(WORKING_SET);
    let mut info = host.info().clone();
    info.placement_heaps = placement_heaps;
    let device = Checked {
        host,
        info,
        model: Arc::default(),
        cap: WORKING_SET.into(),
        refusals: 0.into(),
    };
    let fixture = Fixture::new(
        device,
        &format!("high_watermark_ratio:1,hazard_tracking:{tracked}"),
    );
    let queues = [SimulatedQueue::lagging(3), SimulatedQueue::lagging(40)];
    std::thread::scope(|scope| {
        for (index, steps) in threads.iter().enumerate() {
            let mut worker = Worker {
                fixture: &fixture,
                queues: &queues,
                next_marker: 64 * index as u8,
                is_single_threaded: threads.len() == 1,
                held: Vec::new(),
            };
            scope.spawn(move || {
                steps.iter().for_each(|step| worker.step(step));
                if worker.is_single_threaded {
                    let sum =
                        |size: fn(&Buffer) -> u64| worker.held.iter().map(|(b, _)| size(b)).sum();
                    let stats = worker.fixture.allocator.stats();
                    assert_eq!(stats.requested_bytes, Some(sum(Buffer::len)));
                    assert_eq!(stats.allocated_bytes, Some(sum(|buffer| at(buffer).size)));
                    assert_eq!(stats.reserved_bytes, stats.device_allocated_bytes);
                }
                (0..worker.held.len())
                    .rev()
                    .for_each(|index| worker.free(index));
            });
        }
    });
    queues.iter().for_each(SimulatedQueue::complete_all);
    fixture.allocator.empty_cache();
    assert_eq!(
        (fixture.reserved(), fixture.device.allocated_bytes()),
        (0, 0)
    );
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn one_thread_agrees_with_the_model(
        steps in steps(),
        placement_heaps in prop::bool::weighted(0.75),
        tracked in prop::bool::weighted(0.67),
    ) {
        run(&[steps], placement_heaps, tracked);
    }
}

proptest! {
    #![proptest_config(seeded(8))]

    #[test]
    fn four_threads_agree_with_the_model(
        threads in vec(steps(), 4),
        placement_heaps in prop::bool::weighted(0.75),
        tracked in prop::bool::weighted(0.67),
    ) {
        run(&threads, placement_heaps, tracked);
    }
}

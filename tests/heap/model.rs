//! Random requests, frees, settings, fences and failures, checked against a simple model.
#![allow(unsafe_code)]

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, Weak};

use allocconf::device::{
    BufferLayout, DeviceBuffer, DeviceError, DeviceHeap, DeviceInfo, Fence, HeapDescriptor,
    HostDevice, Mapping, MemoryOptions, QueueId, QueueOrdering, Storage,
};
use allocconf::{AccessError, OutOfMemoryCause};
use proptest::bool::weighted;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;

const WORKING_SET: u64 = 48 * MIB;
const QUEUES: usize = 3;

/// The expected state, kept apart from the allocator.
#[derive(Default)]
struct Model {
    heaps: HashMap<u64, HeapDescriptor>,
    /// The heaps that have served a request that was neither a scalar nor given a dedicated heap.
    ordinary: HashSet<u64>,
    live: Vec<Placement>,
    busy: Vec<(Placement, Fence)>,
    views: usize,
}

impl Model {
    /// The longest idle range in the ordinary heaps that a request may use.
    fn largest_idle_range(
        &self,
        is_usable: impl Fn(&HeapDescriptor) -> bool,
        own_queue: Option<QueueId>,
    ) -> u64 {
        let blocks = |fence: &Fence| !fence.is_signaled() && Some(fence.queue().id()) != own_queue;
        let busy = self
            .busy
            .iter()
            .filter(|(_, fence)| blocks(fence))
            .map(|(at, _)| at);
        let mut taken: Vec<&Placement> = self.live.iter().chain(busy).collect();
        taken.sort_by_key(|at| at.offset);
        let mut longest = 0;
        for (id, heap) in &self.heaps {
            if is_usable(heap) && self.ordinary.contains(id) {
                let mut end = 0;
                for at in taken.iter().filter(|at| at.heap == *id) {
                    longest = longest.max(at.offset.saturating_sub(end));
                    end = end.max(at.offset + at.size);
                }
                longest = longest.max(heap.size - end);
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
    /// How many of the next heaps, sparse buffers and mapping calls fail.
    refusals: Arc<AtomicU64>,
}

fn refuse(refusals: &AtomicU64) -> Result<(), DeviceError> {
    match refusals.fetch_update(Relaxed, Relaxed, |n| n.checked_sub(1)) {
        Ok(_) => Err(DeviceError::new("told to fail")),
        Err(_) => Ok(()),
    }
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
        refuse(&self.refusals)?;
        let inner = self.host.create_heap(heap)?;
        self.model.lock().unwrap().heaps.insert(heap.id, *heap);
        Ok(Box::new(CheckedHeap {
            inner,
            id: heap.id,
            model: self.model.clone(),
            alive: Arc::new(()),
            refusals: self.refusals.clone(),
        }))
    }

    fn sparse_page_bytes(&self, storage: Storage) -> Option<u64> {
        (self.host.sparse_page_bytes(storage)).filter(|_| self.info.placement_heaps)
    }

    fn create_sparse_buffer(
        &self,
        length: u64,
        options: MemoryOptions,
    ) -> Result<Box<dyn DeviceBuffer>, DeviceError> {
        assert!(length <= self.info.max_buffer_bytes);
        refuse(&self.refusals)?;
        Ok(Box::new(CheckedBuffer {
            inner: self.host.create_sparse_buffer(length, options)?,
            heap: None,
            uses: Mutex::default(),
        }))
    }
}

struct CheckedHeap {
    inner: Box<dyn DeviceHeap>,
    id: u64,
    model: Arc<Mutex<Model>>,
    alive: Arc<()>,
    refusals: Arc<AtomicU64>,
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
            heap: Some(Arc::downgrade(&self.alive)),
            uses: Mutex::default(),
        }))
    }

    fn map(&mut self, buffer: &dyn DeviceBuffer, mappings: &[Mapping]) -> Result<(), DeviceError> {
        refuse(&self.refusals)?;
        self.inner.map(&*checked(buffer).inner, mappings).unwrap();
        Ok(())
    }

    fn unmap(
        &mut self,
        buffer: &dyn DeviceBuffer,
        offset: u64,
        length: u64,
    ) -> Result<(), DeviceError> {
        let model = self.model.lock().unwrap();
        assert!(model.live.iter().all(|live| live.heap != self.id));
        assert!((model.busy.iter()).all(|(at, fence)| at.heap != self.id || fence.is_signaled()));
        refuse(&self.refusals)?;
        self.inner
            .unmap(&*checked(buffer).inner, offset, length)
            .unwrap();
        Ok(())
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
    /// `None` for a sparse buffer.
    heap: Option<Weak<()>>,
    uses: Mutex<Vec<Fence>>,
}

fn checked(buffer: &dyn DeviceBuffer) -> &CheckedBuffer {
    (buffer as &dyn Any).downcast_ref().unwrap()
}

impl DeviceBuffer for CheckedBuffer {
    fn contents(&self) -> Option<NonNull<u8>> {
        self.inner.contents()
    }
}

impl Drop for CheckedBuffer {
    fn drop(&mut self) {
        let outlived = |heap: &Weak<()>| heap.upgrade().is_none();
        assert!(
            !self.heap.as_ref().is_some_and(outlived),
            "an object outlived its heap"
        );
        assert!(self.uses.lock().unwrap().iter().all(Fence::is_signaled));
    }
}

struct Worker<'a> {
    fixture: &'a Fixture<Checked>,
    queues: &'a [SimulatedQueue],
    is_single_threaded: bool,
    next_marker: u8,
    /// Whether the device had failures left when the current step began.
    was_refusing: bool,
    /// Each buffer, with the marker along its length.
    held: Vec<(Buffer, u8)>,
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
    Allocate {
        kind: Kind,
        bytes: u64,
        queue: usize,
        is_range: bool,
    },
    Free(Index),
    Use(Index, usize),
    Complete(usize),
    EmptyCache,
    Refuse(u64),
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
    "max_split_size_mb:200",
    "wait_before_growing:true",
    "wait_before_growing:false",
    "expected_peak_mb:30",
    "expected_peak_mb:0",
    "max_pow2_roundup_size_mb:0",
    "max_pow2_roundup_size_mb:1",
    "max_pow2_roundup_size_mb:4",
    "max_cached_buffers:16",
    "max_cached_buffers:1000",
    "small_heap_divisor:0",
    "small_heap_divisor:4",
];

fn steps(share_of_ranges: f64) -> impl Strategy<Value = Vec<Step>> {
    use Kind::*;
    let queue = || 0..QUEUES;
    let kind = select(&[Scalar, Cpu, Private, Shared, Shared, Shared][..]);
    let bytes = prop_oneof![1..256_u64, 1..4 * KIB, 1..256 * KIB, 1..2 * MIB, 1..8 * MIB];
    let step = prop_oneof![
        41 => (kind, bytes, queue(), weighted(share_of_ranges))
            .prop_map(|(kind, bytes, queue, is_range)| Step::Allocate { kind, bytes, queue, is_range }),
        36 => any::<Index>().prop_map(Step::Free),
        18 => (any::<Index>(), queue()).prop_map(|(buffer, queue)| Step::Use(buffer, queue)),
        1 => queue().prop_map(Step::Complete),
        1 => Just(Step::EmptyCache),
        1 => (0..8_u64).prop_map(Step::Refuse),
        2 => select(SETTINGS).prop_map(Step::Set),
    ];
    vec(step, 0..2000)
}

impl Worker<'_> {
    fn model(&self) -> MutexGuard<'_, Model> {
        self.fixture.device.model.lock().unwrap()
    }

    fn step(&mut self, step: &Step) {
        let Fixture {
            allocator, device, ..
        } = self.fixture;
        self.was_refusing = device.refusals.load(Relaxed) > 0;
        match *step {
            Step::Allocate {
                kind,
                bytes,
                queue,
                is_range,
            } => self.allocate(kind, bytes, &self.queues[queue], is_range),
            Step::Free(_) | Step::Use(..) if self.held.is_empty() => {}
            Step::Free(buffer) => self.free(buffer.index(self.held.len())),
            Step::Use(buffer, queue) => {
                let (buffer, fence) = (&buffer.get(&self.held).0, self.queues[queue].submit());
                buffer.used_until(&fence);
                let object = buffer.device_buffer::<CheckedBuffer>().unwrap();
                object.uses.lock().unwrap().push(fence.clone());
                let pieces = buffer.pieces().into_iter();
                self.model()
                    .busy
                    .extend(pieces.map(|piece| (piece, fence.clone())));
            }
            Step::Complete(queue) => self.queues[queue].complete_all(),
            Step::EmptyCache => allocator.empty_cache(),
            Step::Refuse(count) => device.refusals.store(count, Relaxed),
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

    fn allocate(&mut self, kind: Kind, bytes: u64, gpu: &SimulatedQueue, is_range: bool) {
        let (limits, queue) = (self.fixture.allocator.limits(), gpu.queue());
        let (request, queue, storage) = match kind {
            Kind::Scalar => (Request::for_scalar(bytes), None, Storage::Shared),
            Kind::Cpu => (Request::for_cpu(bytes), None, Storage::Shared),
            Kind::Private => (
                Request::for_queue(bytes, queue),
                Some(queue),
                Storage::Private,
            ),
            Kind::Shared => (
                Request::for_queue(bytes, queue).shared(),
                Some(queue),
                Storage::Shared,
            ),
        };
        let ordering = queue.map(|queue| queue.ordering());
        let is_tracked = ordering == Some(QueueOrdering::Tracked) && limits.hazard_tracking;
        let is_ordered = is_tracked || ordering == Some(QueueOrdering::Serial);
        let own_queue = queue.filter(|_| is_ordered).map(|queue| queue.id());
        let is_scalar = matches!(kind, Kind::Scalar);
        let is_usable = |heap: &HeapDescriptor| {
            let may_stitch = is_range && !is_tracked && !is_scalar;
            heap.options.storage == storage && (may_stitch || !heap.mappable)
        };
        let request = if is_range { request.range() } else { request };
        match self.fixture.allocator.allocate(request) {
            Ok(buffer) => {
                let pieces = buffer.pieces();
                let mut model = self.model();
                assert!(pieces.iter().all(|it| is_usable(&model.heaps[&it.heap])));
                // A heap that a request takes whole may be a dedicated one.
                if !is_scalar && pieces[0].size < model.heaps[&pieces[0].heap].size {
                    model.ordinary.insert(pieces[0].heap);
                }
                drop(model);
                assert_eq!(
                    (buffer.len(), buffer.is_shared()),
                    (bytes, storage == Storage::Shared)
                );
                assert!(buffer.offset() % 256 == 0 && (is_range || buffer.offset() == 0));
                self.check_new_buffer(buffer, &pieces, own_queue);
            }
            Err(AllocError::OutOfMemory(_)) if !self.is_single_threaded => {}
            Err(AllocError::OutOfMemory(figures)) => {
                let model = self.model();
                if self.fixture.device.info.placement_heaps {
                    let gap = model.largest_idle_range(is_usable, own_queue);
                    assert!(
                        gap < bytes.next_multiple_of(256),
                        "{figures}, beside a gap of {gap}"
                    );
                }
                // Every heap that is left holds a buffer, or releasing it would not have helped,
                // or the device refused to unmap it.
                if figures.cause == OutOfMemoryCause::HighWatermark && !self.was_refusing {
                    let in_use =
                        |heap: &&HeapDescriptor| model.live.iter().any(|live| live.heap == heap.id);
                    let pinned: u64 = model.heaps.values().filter(in_use).map(|it| it.size).sum();
                    assert!(pinned + bytes + 16 * KIB > figures.limit_bytes.unwrap());
                }
            }
            Err(other) => panic!("{other}"),
        }
    }

    fn check_new_buffer(
        &mut self,
        buffer: Buffer,
        pieces: &[Placement],
        own_queue: Option<QueueId>,
    ) {
        assert!(pieces.iter().map(|piece| piece.size).sum::<u64>() >= buffer.len());
        let mut model = self.model();
        model.busy.retain(|(_, fence)| !fence.is_signaled());
        let mut inherited = Vec::new();
        for &piece in pieces {
            assert!(piece.offset + piece.size <= model.heaps[&piece.heap].size);
            assert!(!model.live.iter().any(|&live| overlap(live, piece)));
            model.live.push(piece);
            let overlapping = model.busy.iter().filter(|(busy, _)| overlap(*busy, piece));
            inherited.extend(overlapping.map(|(_, fence)| fence.clone()));
        }
        model.views +=
            usize::from(pieces.len() > 1 && buffer.offset() == 0 && pieces[0].offset > 0);
        drop(model);
        assert!(
            inherited
                .iter()
                .all(|it| Some(it.queue().id()) == own_queue)
        );
        let reported = buffer.pending_fences();
        let is_reported = |fence: &Fence| reported.iter().any(|it| it.value() >= fence.value());
        assert!(
            inherited
                .iter()
                .all(|it| is_reported(it) || it.is_signaled())
        );

        let marker = self.next_marker;
        self.next_marker = marker.wrapping_add(7);
        for offset in marked_offsets(buffer.len()) {
            // SAFETY: the offset is inside the buffer, which only this thread holds.
            unsafe { contents(&buffer).add(offset as usize).write(marker) };
        }
        let mut last = [0];
        match buffer.read(buffer.len() - 1, &mut last) {
            Ok(()) => assert!(last == [marker] && inherited.iter().all(Fence::is_signaled)),
            Err(AccessError::FencePending) => assert!(own_queue.is_some()),
            Err(error) => assert_eq!((error, buffer.is_shared()), (AccessError::Private, false)),
        }
        self.held.push((buffer, marker));
    }

    fn free(&mut self, index: usize) {
        let (buffer, marker) = self.held.swap_remove(index);
        for offset in marked_offsets(buffer.len()) {
            // SAFETY: the offset is inside the buffer, which only this thread holds.
            let found = unsafe { contents(&buffer).add(offset as usize).read() };
            assert_eq!(found, marker);
        }
        let pieces = buffer.pieces();
        self.model().live.retain(|live| !pieces.contains(live));
    }
}

/// A buffer's first byte as the GPU would reach it: through its object, whatever the fences.
fn contents(buffer: &Buffer) -> NonNull<u8> {
    let object = buffer.device_buffer::<CheckedBuffer>().unwrap();
    // SAFETY: the offset of a buffer is inside its object.
    unsafe { object.contents().unwrap().add(buffer.offset() as usize) }
}

/// Both ends of a buffer, and a place in each of its sparse pages.
fn marked_offsets(length: u64) -> impl Iterator<Item = u64> {
    (0..length).step_by(256 << 10).chain([length - 1])
}

/// Runs each list of steps on a thread of its own, and counts the buffers that were surely views.
fn run(threads: &[Vec<Step>], placement_heaps: bool, settings: &str) -> usize {
    let host = HostDevice::with_working_set(WORKING_SET);
    let mut info = host.info().clone();
    info.placement_heaps = placement_heaps;
    // A full pool then takes several arenas, and some heaps are too long for one buffer.
    info.max_buffer_bytes = 20 * MIB;
    let device = Checked {
        host,
        info,
        model: Arc::default(),
        cap: WORKING_SET.into(),
        refusals: Arc::default(),
    };
    let fixture = Fixture::new(device, &format!("high_watermark_ratio:1,{settings}"));
    let queues: [_; QUEUES] = [
        SimulatedQueue::lagging(3),
        SimulatedQueue::lagging(40).with_ordering(QueueOrdering::Serial),
        SimulatedQueue::lagging(10).with_ordering(QueueOrdering::Unordered),
    ];
    std::thread::scope(|scope| {
        for (index, steps) in threads.iter().enumerate() {
            let mut worker = Worker {
                fixture: &fixture,
                queues: &queues,
                next_marker: 64 * index as u8,
                is_single_threaded: threads.len() == 1,
                was_refusing: false,
                held: Vec::new(),
            };
            scope.spawn(move || {
                steps.iter().for_each(|step| worker.step(step));
                if worker.is_single_threaded {
                    let sum =
                        |size: fn(&Buffer) -> u64| worker.held.iter().map(|(b, _)| size(b)).sum();
                    let stats = worker.fixture.allocator.stats();
                    assert_eq!(stats.requested_bytes, Some(sum(Buffer::len)));
                    assert_eq!(
                        stats.allocated_bytes,
                        Some(sum(|it| it.pieces().iter().map(|piece| piece.size).sum()))
                    );
                    assert_eq!(stats.reserved_bytes, stats.device_allocated_bytes);
                }
                (0..worker.held.len())
                    .rev()
                    .for_each(|index| worker.free(index));
            });
        }
    });
    queues.iter().for_each(SimulatedQueue::complete_all);
    fixture.device.refusals.store(0, Relaxed);
    fixture.allocator.empty_cache();
    assert_eq!(
        (fixture.reserved(), fixture.device.allocated_bytes()),
        (0, 0)
    );
    fixture.device.model.lock().unwrap().views
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

#[test]
fn one_thread_agrees_with_the_model() {
    proptest!(seeded(24), |(steps in steps(0.3), placement in weighted(0.75), tracked in weighted(0.67))| {
        run(&[steps], placement, &format!("hazard_tracking:{tracked}"));
    });
}

#[test]
fn four_threads_agree_with_the_model() {
    proptest!(seeded(8), |(threads in vec(steps(0.5), 4), placement in weighted(0.75), stitching: bool)| {
        run(&threads, placement, &format!("stitching:{stitching}"));
    });
}

#[test]
#[cfg(unix)]
fn stitched_views_agree_with_the_model() {
    let views = std::cell::Cell::new(0);
    proptest!(seeded(24), |(steps in steps(0.95), tracked: bool)| {
        let settings = format!("stitching:true,hazard_tracking:{tracked}");
        views.set(views.get() + run(&[steps], true, &settings));
    });
    assert!(views.get() > 50, "only {} views were checked", views.get());
}

//! A device under test, with queues whose work waits until a test lets it run.

use std::sync::Arc;
use std::time::{Duration, Instant};

use allocconf::device::{
    Device, DeviceInfo, Fence, HostDevice, MemoryOptions, Queue, QueueOrdering, SimulatedDevice,
    SimulatedQueue, Storage,
};
use allocconf::{AllocError, Buffer, Config, Environment, HeapAllocator, OutOfMemoryCause};

pub(crate) const MIB: u64 = 1 << 20;
/// How long a test waits for something that must happen.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Rig {
    pub(crate) device: Arc<dyn Device>,
    /// What the device held before the test.
    baseline: u64,
    /// What a driver may hold for itself on top of that.
    pub(crate) slack: u64,
    pub(crate) new_gpu: fn(&Self, QueueOrdering) -> Box<dyn Gpu>,
    #[cfg(any(target_os = "macos", metal_stand_in))]
    pub(crate) on_metal: Option<crate::metal::MetalRig>,
}

impl Rig {
    pub(crate) fn new(device: Arc<dyn Device>) -> Self {
        Self {
            baseline: device.allocated_bytes(),
            device,
            slack: 0,
            new_gpu: |_, ordering| Box::new(SimulatedGpu::new(ordering)),
            #[cfg(any(target_os = "macos", metal_stand_in))]
            on_metal: None,
        }
    }

    pub(crate) fn simulated(change: fn(&mut DeviceInfo)) -> Self {
        let mut info = DeviceInfo::new("simulated device", 4 << 30);
        change(&mut info);
        Self::new(Arc::new(SimulatedDevice::from_info(info)))
    }

    pub(crate) fn host() -> Self {
        Self::new(Arc::new(HostDevice::with_working_set(4 << 30)))
    }

    pub(crate) fn info(&self) -> &DeviceInfo {
        self.device.info()
    }

    pub(crate) fn gpu(&self) -> Box<dyn Gpu> {
        self.gpu_with(QueueOrdering::Tracked)
    }

    /// A queue that orders its work as it says, and no better where the GPU can be told so.
    pub(crate) fn gpu_with(&self, ordering: QueueOrdering) -> Box<dyn Gpu> {
        (self.new_gpu)(self, ordering)
    }

    /// Whether the CPU can copy to and from shared buffers.
    pub(crate) fn has_cpu_access(&self) -> bool {
        self.info().unified_memory && !self.info().simulated
    }

    /// Every pair of modes that the device has.
    pub(crate) fn modes(&self) -> impl Iterator<Item = MemoryOptions> {
        let shared = self.info().unified_memory.then_some(Storage::Shared);
        let storages = [Storage::Private].into_iter().chain(shared);
        storages.flat_map(|storage| [true, false].map(|on| MemoryOptions::new(storage, on)))
    }

    pub(crate) fn allocator(&self, settings: &str) -> HeapAllocator {
        let environment = Environment::from_iter([("PYTORCH_MPS_ALLOC_CONF", settings)]);
        let config = Config::from_environment(environment).unwrap();
        HeapAllocator::new(&config, Arc::clone(&self.device)).unwrap()
    }

    /// An allocator whose high watermark leaves it `room` bytes.
    pub(crate) fn capped_allocator(&self, room: u64, settings: &str) -> HeapAllocator {
        let cap = self.device.allocated_bytes() + room;
        let ratio = cap as f64 / self.info().recommended_working_set_bytes as f64;
        self.allocator(&format!("high_watermark_ratio:{ratio},{settings}"))
    }

    /// Whether the device holds about `bytes` more than before the test.
    pub(crate) fn holds_at_least(&self, bytes: u64) -> bool {
        self.device.allocated_bytes() + self.slack >= self.baseline + bytes
    }

    /// Waits, because a driver or the allocator's own thread may give memory back a little later.
    #[track_caller]
    pub(crate) fn assert_all_returned(&self) {
        let start = Instant::now();
        loop {
            let held = self.device.allocated_bytes().saturating_sub(self.baseline);
            if held <= self.slack {
                return;
            }
            assert!(start.elapsed() < TIMEOUT, "{held} bytes never came back");
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// One command queue. Metal blocks a queue at 64 unfinished submissions, so tests hold fewer.
pub(crate) trait Gpu: Send {
    fn queue(&self) -> &Queue;

    /// Submits work that fills `buffer` with `byte`, and records the use. The work does not start yet.
    fn fill(&mut self, buffer: &Buffer, byte: u8) -> Fence;

    /// Makes the next submission fail. A real GPU cannot be told to, and returns false.
    fn fail_next(&mut self) -> bool;

    /// Runs all submitted work to its end.
    fn finish(&mut self);

    /// Finishes, and gives the buffer's bytes as the GPU sees them, if this GPU does real work.
    fn read_back(&mut self, buffer: &Buffer) -> Option<Vec<u8>>;
}

/// A GPU that only signals fences.
struct SimulatedGpu {
    queue: SimulatedQueue,
    submitted: u64,
    failing: Vec<u64>,
}

impl SimulatedGpu {
    fn new(ordering: QueueOrdering) -> Self {
        let queue = SimulatedQueue::new().with_ordering(ordering);
        queue.set_stalled(true);
        Self {
            queue,
            submitted: 0,
            failing: Vec::new(),
        }
    }
}

impl Gpu for SimulatedGpu {
    fn queue(&self) -> &Queue {
        self.queue.queue()
    }

    fn fill(&mut self, buffer: &Buffer, _: u8) -> Fence {
        let fence = self.queue.submit();
        self.submitted = fence.value();
        buffer.used_until(&fence);
        fence
    }

    fn fail_next(&mut self) -> bool {
        self.failing.push(self.submitted + 1);
        true
    }

    fn finish(&mut self) {
        self.failing
            .drain(..)
            .for_each(|value| self.queue.fail(value));
        self.queue.complete_all();
    }

    fn read_back(&mut self, _: &Buffer) -> Option<Vec<u8>> {
        self.finish();
        None
    }
}

impl Drop for SimulatedGpu {
    fn drop(&mut self) {
        self.finish();
    }
}

pub(crate) fn read(buffer: &Buffer) -> Vec<u8> {
    let mut bytes = vec![0; buffer.len() as usize];
    buffer.read(0, &mut bytes).unwrap();
    bytes
}

#[track_caller]
pub(crate) fn assert_filled(bytes: &[u8], byte: u8) {
    let intact = bytes == vec![byte; bytes.len()];
    assert!(intact, "a buffer no longer holds the byte {byte}");
}

#[track_caller]
pub(crate) fn cause(result: Result<Buffer, AllocError>) -> OutOfMemoryCause {
    match result {
        Err(AllocError::OutOfMemory(figures)) => figures.cause,
        other => panic!("expected to run out of memory, got {other:?}"),
    }
}

//! The heap allocator. `docs/allocator.md` describes its policy.

mod attempt;
mod buffer;
mod debug_log;
mod device_diagnostics;
mod discard;
mod error;
mod fences;
mod global;
mod grow;
mod object;
mod place;
mod policy;
mod pool;
mod pressure;
mod release;
mod request;
mod search;
mod state;
mod state_slot;
mod stitch;
mod uses;
mod wait;
mod waiters;

use std::fmt;
use std::sync::Arc;

pub use buffer::{Buffer, Placement};
pub use error::{AccessError, AllocError, InitError, OutOfMemory, OutOfMemoryCause};
pub use pressure::Pressure;
pub use request::Request;

use crate::allocators::config::{Config, HeapLimits};
use crate::allocators::device::{Device, Storage};
use crate::allocators::stats::MemoryStats;
use crate::diagnostic::Diagnostics;
use crate::settings::source::Environment;
use crate::sync::{Mutex, lock};
use debug_log::write_to_log;
use state::State;
use state_slot::StateSlot;

/// A caching allocator of GPU buffers, built from a validated [`Config`]. Threads share it by
/// reference.
///
/// ```
/// use std::sync::Arc;
/// use allocconf::device::HostDevice;
/// use allocconf::{Config, HeapAllocator};
///
/// let allocator = HeapAllocator::new(&Config::default(), Arc::new(HostDevice::new()))?;
/// let buffer = allocator.pin(b"weights")?;
/// let mut copy = [0; 7];
/// buffer.read(0, &mut copy)?;
/// assert_eq!(&copy, b"weights");
///
/// drop(buffer);
/// allocator.empty_cache();
/// assert_eq!(allocator.stats().reserved_bytes, Some(0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct HeapAllocator {
    state_slot: &'static StateSlot,
    device: Arc<dyn Device>,
    config: Mutex<Config>,
    pressure_callback: pressure::PressureCallback,
}

impl HeapAllocator {
    /// Builds an allocator on `device`. It fails if a setting is out of bounds for that device.
    ///
    /// Show the user [`Config::warnings`] and [`device_diagnostics`](Self::device_diagnostics), which
    /// says how this device adjusts the settings. [`from_environment`](Self::from_environment) returns both.
    pub fn new(config: &Config, device: Arc<dyn Device>) -> Result<Self, Diagnostics> {
        let limits = config.heap_limits(device.info().recommended_working_set_bytes)?;
        let allocator = Self {
            state_slot: StateSlot::acquire(|slot| State::new(slot, limits, Arc::clone(&device))),
            device,
            config: Mutex::new(config.clone()),
            pressure_callback: pressure::PressureCallback::default(),
        };
        write_to_log(allocator.state_slot.with(|state| state.log.take()));
        allocator.unsupported_settings(config).log_once();
        Ok(allocator)
    }

    /// Resolves the settings in `environment` and builds an allocator from them. The warnings are
    /// returned, and each is also logged once for the process.
    pub fn from_environment(
        environment: Environment,
        device: Arc<dyn Device>,
    ) -> Result<(Self, Diagnostics), Diagnostics> {
        let config = Config::from_environment(environment)?;
        let allocator = Self::new(&config, device)?;
        let mut warnings = config.warnings().clone();
        warnings.extend(allocator.device_diagnostics());
        warnings.log_once();
        Ok((allocator, warnings))
    }

    /// Allocates a buffer. Zero bytes give an empty one.
    ///
    /// With default settings this blocks only when memory runs out, for this request or for an
    /// earlier one that is still waiting. It waits for the GPU for at most `mps.fence_timeout_ms`.
    #[inline]
    pub fn allocate(&self, request: Request) -> Result<Buffer, AllocError> {
        match self.state_slot.try_allocate_fast(request) {
            Some(object) => Ok(Buffer::from_parts(Some(object), request.storage())),
            None => self.allocate_slow(request),
        }
    }

    #[cold]
    fn allocate_slow(&self, request: Request) -> Result<Buffer, AllocError> {
        let info = self.device.info();
        if request.storage() == Storage::Shared && !info.unified_memory {
            Err(AllocError::NoSharedMemory)
        } else if request.bytes > info.max_buffer_bytes {
            Err(AllocError::BufferTooLarge {
                requested_bytes: request.bytes,
                max_buffer_bytes: info.max_buffer_bytes,
            })
        } else if request.bytes == 0 {
            Ok(Buffer::from_parts(None, request.storage()))
        } else {
            self.allocate_or_wait(request)
        }
    }

    /// Copies `bytes` into a new shared buffer.
    pub fn pin(&self, bytes: &[u8]) -> Result<Buffer, AllocError> {
        self.allocate_copy(Request::for_cpu(bytes.len() as u64), bytes)
    }

    /// Copies a small value into a new buffer of the scalar pool.
    pub fn scalar(&self, bytes: &[u8]) -> Result<Buffer, AllocError> {
        self.allocate_copy(Request::for_scalar(bytes.len() as u64), bytes)
    }

    fn allocate_copy(&self, request: Request, bytes: &[u8]) -> Result<Buffer, AllocError> {
        let buffer = self.allocate(request)?;
        buffer.write(0, bytes).map_err(AllocError::Access)?;
        Ok(buffer)
    }

    /// Gives back every heap that holds no buffer and that the GPU is done with. On the host
    /// device it also gives back the free pages inside the other heaps, unless those are stitched.
    /// It never waits.
    pub fn empty_cache(&self) {
        self.state_slot.with(|state| {
            state.empty_cache();
            state.discard_free_ranges();
        });
    }

    /// The statistics, all read at one moment. Empty buffers are not counted.
    pub fn stats(&self) -> MemoryStats {
        self.state_slot.with(|state| state.stats())
    }

    /// Sets each peak to its current figure.
    pub fn reset_peak_stats(&self) {
        self.state_slot.with(State::reset_peaks);
    }

    /// The bytes left under the low watermark, or `None` if it is off. As this nears 0, commit
    /// work early, so that its buffers come free.
    pub fn headroom_bytes(&self) -> Option<u64> {
        let low = self.limits().low_watermark_limit_bytes?;
        Some(low.saturating_sub(self.device.allocated_bytes()))
    }

    /// Sets the function to call when a request cannot be served, before any wait for the GPU.
    ///
    /// It runs on the requesting thread with no lock held, and may allocate and free. It is not
    /// called for a request that it makes of this allocator. As long as it frees memory, it is
    /// called again before the request fails, so it may free one buffer at a time.
    ///
    /// Hold no lock across [`allocate`](Self::allocate) that the callback takes. If it commits
    /// work, take that work's fence only after the last allocation.
    pub fn set_pressure_callback(&self, callback: impl Fn(&Pressure) + Send + Sync + 'static) {
        self.pressure_callback.set(Arc::new(callback));
    }

    /// Changes the keys that a conf string names, such as `high_watermark_ratio:0.8`: all of
    /// them, or on any error none. Buffers already handed out stay valid, even over a lower cap.
    ///
    /// The update's warnings are returned, and each is also logged once for the process.
    pub fn set_allocator_settings(&self, settings: &str) -> Result<Diagnostics, Diagnostics> {
        let mut config = lock(&self.config);
        let updated = config.with_mps_settings(settings)?;
        let working_set = self.device.info().recommended_working_set_bytes;
        let limits = updated.heap_limits(working_set)?;
        let known = self.diagnostics_for(&config);
        let lines = self.state_slot.with(|state| {
            state.set_limits(limits);
            state.log.take()
        });
        let mut warnings = updated.warnings().clone();
        let on_device = self.diagnostics_for(&updated).into_iter();
        warnings.extend(on_device.filter(|diagnostic| !known.contains(diagnostic)));
        *config = updated;
        drop(config);
        write_to_log(lines);
        warnings.log_once();
        Ok(warnings)
    }

    /// Sets `mps.high_watermark_ratio`, as PyTorch's function of this name does: 0 to 2, where 0
    /// removes the limit. A low watermark that was set above it is an error.
    pub fn set_per_process_memory_fraction(
        &self,
        fraction: f64,
    ) -> Result<Diagnostics, Diagnostics> {
        self.set_allocator_settings(&format!("high_watermark_ratio:{fraction:?}"))
    }

    /// The settings in force.
    pub fn config(&self) -> Config {
        lock(&self.config).clone()
    }

    /// The settings in force, in bytes on this device.
    pub fn limits(&self) -> HeapLimits {
        self.state_slot.with(|state| state.policy.limits)
    }

    /// The device that the heaps come from.
    pub fn device(&self) -> &Arc<dyn Device> {
        &self.device
    }
}

impl Drop for HeapAllocator {
    fn drop(&mut self) {
        self.state_slot.release(|state| {
            state.is_allocator_dropped = true;
            state.check_watermark();
            state.empty_cache();
        });
    }
}

impl fmt::Debug for HeapAllocator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HeapAllocator")
            .field("device", &self.device)
            .field("stats", &self.stats())
            .finish_non_exhaustive()
    }
}

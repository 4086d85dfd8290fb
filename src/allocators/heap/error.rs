//! Why a request or an access was refused.

use std::error::Error;
use std::fmt;
use std::time::Duration;

use crate::allocators::device::DeviceError;
use crate::diagnostic::Diagnostics;
use crate::settings::flag::human_bytes;

/// A refused request. The allocator is intact after each.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AllocError {
    /// No free range fits, and no heap could be made.
    OutOfMemory(Box<OutOfMemory>),
    /// The request is larger than the device's largest buffer, so no setting can help.
    BufferTooLarge {
        /// The size asked for.
        requested_bytes: u64,
        /// The device's largest buffer.
        max_buffer_bytes: u64,
    },
    /// Shared memory was asked of a device that has none.
    NoSharedMemory,
    /// The bytes to pin could not be copied in.
    Access(AccessError),
}

/// Where the memory was when a request ran out of it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OutOfMemory {
    /// What stopped the last attempt.
    pub cause: OutOfMemoryCause,
    /// The size asked for.
    pub requested_bytes: u64,
    /// The bytes in live buffers.
    pub allocated_bytes: u64,
    /// The bytes in the allocator's heaps.
    pub reserved_bytes: u64,
    /// What the device holds for the process outside those heaps.
    pub other_bytes: u64,
    /// The high watermark, if there is one.
    pub limit_bytes: Option<u64>,
}

/// What stopped a request that ran out of memory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutOfMemoryCause {
    /// A new heap would pass the high watermark.
    HighWatermark,
    /// The device refused a heap or a buffer object.
    DeviceRefused(DeviceError),
    /// The GPU did not let go of freed memory within `mps.fence_timeout_ms`.
    FenceTimeout(Duration),
}

/// A refused access to a buffer's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AccessError {
    /// The buffer is in private memory.
    Private,
    /// The device has no memory behind its buffers, as a simulated one has not.
    NoContents,
    /// The GPU may still be using the buffer's range.
    FencePending,
    /// The bytes do not lie inside the buffer.
    OutOfBounds {
        /// Where the access starts.
        offset: u64,
        /// How many bytes it covers.
        length: u64,
        /// The buffer's length.
        buffer_length: u64,
    },
    /// Work that was recorded on this handle failed, so its bytes may never have been computed.
    WorkFailed,
}

/// Why the global allocator could not be built.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum InitError {
    /// The settings have errors.
    Settings(Diagnostics),
    /// The device could not be opened.
    Device(DeviceError),
    /// The global allocator had already been built.
    AlreadyBuilt,
}

impl fmt::Display for AllocError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfMemory(figures) => figures.fmt(f),
            Self::BufferTooLarge {
                requested_bytes,
                max_buffer_bytes,
            } => write!(
                f,
                "a buffer of {} ({requested_bytes} bytes) is larger than the device's largest, \
                 {} ({max_buffer_bytes} bytes)",
                human_bytes(*requested_bytes),
                human_bytes(*max_buffer_bytes)
            ),
            Self::NoSharedMemory => f.write_str(
                "shared, pinned and scalar buffers need unified memory, and this device is discrete",
            ),
            Self::Access(error) => write!(f, "cannot pin the bytes: {error}"),
        }
    }
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let requested = human_bytes(self.requested_bytes);
        write!(f, "out of memory allocating {requested}: ")?;
        match &self.cause {
            OutOfMemoryCause::HighWatermark => {
                f.write_str("a new heap would pass the high watermark")
            }
            OutOfMemoryCause::DeviceRefused(error) => write!(f, "the device refused: {error}"),
            OutOfMemoryCause::FenceTimeout(timeout) => write!(
                f,
                "the GPU still used freed memory after {} ms",
                timeout.as_millis()
            ),
        }?;
        write!(
            f,
            " (allocated {}, reserved {}, other allocations {}, limit {})",
            human_bytes(self.allocated_bytes),
            human_bytes(self.reserved_bytes),
            human_bytes(self.other_bytes),
            self.limit_bytes.map_or("none".into(), human_bytes)
        )
    }
}

impl fmt::Display for AccessError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Private => f.write_str("the CPU cannot reach a buffer in private memory"),
            Self::NoContents => f.write_str("the device has no memory behind its buffers"),
            Self::FencePending => f.write_str("the GPU may still be using the buffer's memory"),
            Self::WorkFailed => f.write_str(
                "GPU work that used the buffer failed, so its bytes may never have been computed",
            ),
            Self::OutOfBounds {
                offset,
                length,
                buffer_length,
            } => write!(
                f,
                "{length} bytes at offset {offset} do not lie inside a buffer of \
                 {buffer_length} bytes"
            ),
        }
    }
}

impl fmt::Display for InitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Settings(diagnostics) => diagnostics.fmt(f),
            Self::Device(error) => write!(f, "cannot open the device: {error}"),
            Self::AlreadyBuilt => f.write_str(
                "the global allocator is already built; call `init_global` once, before any call of `global`",
            ),
        }
    }
}

impl Error for AllocError {}
impl Error for OutOfMemory {}
impl Error for AccessError {}
impl Error for InitError {}

//! Sparse buffers in host memory: a heap is an anonymous file, whose pages `mmap` shows in any
//! number of places.
//!
//! Only shared mappings can alias, and a child of `fork` shares those with its parent instead of
//! getting a copy. So the host device makes such heaps only for `mps.stitching`.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::sparse::{self, PageTable};
use super::usage::Usage;
use super::{DeviceBuffer, DeviceError, DeviceHeap, Mapping};

/// The flags of address space that has no memory behind it.
const RESERVED: libc::c_int = libc::MAP_PRIVATE | libc::MAP_ANON;

#[cfg(any(target_os = "linux", target_os = "android"))]
fn open_anonymous_file() -> libc::c_int {
    // SAFETY: the name is a terminated string.
    unsafe { libc::memfd_create(c"allocconf heap".as_ptr(), libc::MFD_CLOEXEC) }
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
fn open_anonymous_file() -> libc::c_int {
    use std::hash::{BuildHasher, RandomState};

    // macOS allows a name 31 bytes.
    let name = format!("/allocconf-{:x}\0", RandomState::new().hash_one(()));
    let flags = libc::O_RDWR | libc::O_CREAT | libc::O_EXCL;
    // SAFETY: the name is a terminated string.
    unsafe {
        let descriptor = libc::shm_open(name.as_ptr().cast(), flags, 0o600);
        if descriptor >= 0 {
            libc::shm_unlink(name.as_ptr().cast());
        }
        descriptor
    }
}

fn system_error(action: &str, bytes: u64, error: io::Error) -> DeviceError {
    DeviceError::new(format!("cannot {action} {bytes} bytes: {error}"))
}

pub(super) struct MappableHeap {
    file: File,
    /// Each mapping shares it, since a mapping keeps the file's pages alive.
    usage: Arc<Usage>,
}

impl MappableHeap {
    pub(super) fn new(bytes: u64, total: &Arc<AtomicU64>) -> Result<Self, DeviceError> {
        let error = |error| system_error("make a shared heap of", bytes, error);
        let file = match open_anonymous_file() {
            ..0 => return Err(error(io::Error::last_os_error())),
            // SAFETY: the descriptor is new, and nothing else owns it.
            descriptor => unsafe { File::from_raw_fd(descriptor) },
        };
        file.set_len(bytes).map_err(error)?;
        let usage = Arc::new(Usage::add(total, bytes)?);
        Ok(Self { file, usage })
    }
}

impl DeviceHeap for MappableHeap {
    fn size(&self) -> u64 {
        self.usage.bytes
    }

    fn create_buffer(&mut self, _: u64, _: u64) -> Result<Box<dyn DeviceBuffer>, DeviceError> {
        Err(DeviceError::new("a mappable heap holds no buffers"))
    }

    fn map(&mut self, buffer: &dyn DeviceBuffer, mappings: &[Mapping]) -> Result<(), DeviceError> {
        let buffer = sparse::downcast::<SparseBuffer>(buffer)?;
        buffer.pages.map(&self.usage, self.size(), mappings, || {
            let outcome = mappings.iter().try_for_each(|mapping| {
                let source = Some((&self.file, mapping.heap_offset));
                // SAFETY: the table has checked that the range is in the buffer, and is unmapped.
                unsafe { buffer.replace(mapping.buffer_offset, mapping.length, source) }
            });
            outcome.inspect_err(|_| {
                for mapping in mappings {
                    // SAFETY: as above.
                    let _ = unsafe { buffer.replace(mapping.buffer_offset, mapping.length, None) };
                }
            })
        })
    }

    fn unmap(
        &mut self,
        buffer: &dyn DeviceBuffer,
        offset: u64,
        length: u64,
    ) -> Result<(), DeviceError> {
        let buffer = sparse::downcast::<SparseBuffer>(buffer)?;
        // SAFETY: the table has checked that the range is in the buffer.
        (buffer.pages).unmap(offset, length, || unsafe {
            buffer.replace(offset, length, None)
        })
    }
}

/// Reserved address space. Touching a page that is not mapped is a segmentation fault.
pub(super) struct SparseBuffer {
    start: *mut libc::c_void,
    length: usize,
    pages: PageTable<Arc<Usage>>,
}

// SAFETY: the address space belongs to no thread, and the table's lock orders changes to it.
unsafe impl Send for SparseBuffer {}
// SAFETY: as above.
unsafe impl Sync for SparseBuffer {}

impl SparseBuffer {
    pub(super) fn new(bytes: u64, max_bytes: u64) -> Result<Self, DeviceError> {
        let pages = PageTable::new(bytes, max_bytes.min(isize::MAX as u64))?;
        let length = bytes as usize;
        // SAFETY: the system chooses the address, so no existing mapping is touched.
        match unsafe { libc::mmap(ptr::null_mut(), length, libc::PROT_NONE, RESERVED, -1, 0) } {
            libc::MAP_FAILED => Err(system_error("reserve", bytes, io::Error::last_os_error())),
            start => Ok(Self {
                start,
                length,
                pages,
            }),
        }
    }

    /// Replaces a range with a file's pages from an offset, or with reserved address space.
    ///
    /// # Safety
    ///
    /// The range is whole pages inside the buffer.
    unsafe fn replace(
        &self,
        offset: u64,
        length: u64,
        source: Option<(&File, u64)>,
    ) -> Result<(), DeviceError> {
        let (protection, flags, descriptor, file_offset) = match source {
            Some((file, at)) => {
                let protection = libc::PROT_READ | libc::PROT_WRITE;
                (protection, libc::MAP_SHARED, file.as_raw_fd(), at)
            }
            None => (libc::PROT_NONE, RESERVED, -1, 0),
        };
        let error = |error| system_error("map", length, error);
        let file_offset =
            (file_offset.try_into()).map_err(|cause| error(io::Error::other(cause)))?;
        let address = self.start.wrapping_byte_add(offset as usize);
        let (bytes, flags) = (length as usize, flags | libc::MAP_FIXED);
        // SAFETY: the caller keeps the range inside address space that this buffer owns.
        match unsafe { libc::mmap(address, bytes, protection, flags, descriptor, file_offset) } {
            libc::MAP_FAILED => Err(error(io::Error::last_os_error())),
            _ => Ok(()),
        }
    }
}

impl DeviceBuffer for SparseBuffer {
    fn contents(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.start.cast())
    }
}

impl Drop for SparseBuffer {
    fn drop(&mut self) {
        // SAFETY: this buffer owns the range, and its pointer is valid only while it lives.
        unsafe { libc::munmap(self.start, self.length) };
    }
}

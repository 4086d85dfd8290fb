//! Allocating and freeing, by handle and by pointer.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::Arc;

use allocconf::Request;

use crate::allocator::AllocatorHandle;
use crate::argument::{null, output};
use crate::metal;
use crate::queue::{Fence, QueueHandle};
use crate::status::{Failure, Result, Status, boundary};
use crate::table::{Kind, Table};

/// A buffer. Its bytes start as whatever its range last held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct BufferHandle {
    pub id: u64,
}

/// A new buffer's handle and pointer. Keep either, and free it once. This struct is frozen.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Allocation {
    pub buffer: BufferHandle,
    /// On Metal, the id<MTLBuffer>: see allocconf_buffer_metal. For a range, and on other devices, an
    /// address that must not be read. It is never NULL, and no other live buffer of any allocator has it.
    ///
    /// As with malloc, a later buffer may get the same pointer once this one is freed.
    pub pointer: *mut c_void,
}

/// A bit of an allocation's `flags`. It asks for a range of an MTLBuffer that other buffers share, which
/// saves making an object for each. Bind allocconf_buffer_metal at allocconf_buffer_offset. Only such
/// requests are stitched, with mps.stitching.
pub const ALLOCCONF_ALLOCATE_RANGE: u32 = 1;

/// Who can reach a buffer's memory.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Storage {
    /// The GPU alone.
    Private = 0,
    /// The CPU and the GPU. It needs a device with unified memory.
    Shared = 1,
}

/// A storage as C passes it, which may be any number.
pub type StorageNumber = u32;

pub(crate) struct Buffer {
    pub(crate) buffer: allocconf::Buffer,
    /// The requested size. Zero bytes take one, so that a deleter has a pointer to be called with.
    pub(crate) size: u64,
    /// Ranges share their object, so the address of this byte is a range's pointer.
    range_token: Option<Box<u8>>,
}

impl Buffer {
    pub(crate) fn pointer(&self) -> NonNull<c_void> {
        if let Some(token) = &self.range_token {
            return NonNull::from(&**token).cast();
        }
        let other = || self.buffer.object_address().map(NonNull::cast);
        (metal::buffer(&self.buffer).or_else(other)).expect("no buffer here is empty")
    }
}

/// A buffer leaves this table before its object goes back to the cache, so the next owner of that
/// object never finds its pointer taken.
static BUFFERS: Table<Buffer> = Table::new(Kind::Buffer);

impl BufferHandle {
    #[inline]
    pub(crate) fn get(self) -> Result<Arc<Buffer>> {
        BUFFERS.get(self.id)
    }
}

#[inline]
fn allocate(
    allocator: AllocatorHandle,
    size: u64,
    flags: u32,
    allocation: Option<&mut MaybeUninit<Allocation>>,
    request: impl FnOnce(u64) -> Result<Request>,
) -> Status {
    boundary(|| {
        let allocation = output(allocation, "allocation")?;
        let unknown = flags & !ALLOCCONF_ALLOCATE_RANGE;
        if unknown != 0 {
            let message =
                format!("`flags` has the bits {unknown:#x}, which this release does not know");
            return Err(Status::InvalidArgument.error(message));
        }
        let allocator = allocator.get()?;
        let is_range = flags & ALLOCCONF_ALLOCATE_RANGE != 0;
        let request = request(size.max(1))?;
        let request = if is_range { request.range() } else { request };
        let buffer = Buffer {
            buffer: allocator.heap.allocate(request)?,
            size,
            range_token: is_range.then(Box::default),
        };
        let pointer = buffer.pointer();
        allocation.buffer.id = BUFFERS.insert_at(pointer.addr(), buffer)?;
        allocation.pointer = pointer.as_ptr();
        Ok(())
    })
}

/// Allocates memory for work on `queue`. Earlier work on that queue may still be using it, if the
/// queue's allocconf_ordering allows.
///
/// `flags` is 0 or ALLOCCONF_ALLOCATE_RANGE. A bit that the library does not know is
/// ALLOCCONF_STATUS_INVALID_ARGUMENT.
///
/// Zero bytes give a buffer like any other, which the statistics count as one byte. The call blocks
/// only when memory runs out while the GPU still uses freed ranges, for at most mps.fence_timeout_ms.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_allocate_for_queue(
    allocator: AllocatorHandle,
    bytes: u64,
    queue: QueueHandle,
    storage: StorageNumber,
    flags: u32,
    allocation: Option<&mut MaybeUninit<Allocation>>,
) -> Status {
    const PRIVATE: u32 = Storage::Private as u32;
    const SHARED: u32 = Storage::Shared as u32;
    allocate(allocator, bytes, flags, allocation, |bytes| {
        let request = queue.with(|queue| Request::for_queue(bytes, queue.get()))?;
        match storage {
            PRIVATE => Ok(request),
            SHARED => Ok(request.shared()),
            _ => Err(Status::InvalidArgument.error(format!("{storage} is no allocconf_storage"))),
        }
    })
}

/// As allocconf_allocate_for_queue, of shared memory that no queue is using, so that the CPU can
/// write to it at once.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_allocate_for_cpu(
    allocator: AllocatorHandle,
    bytes: u64,
    flags: u32,
    allocation: Option<&mut MaybeUninit<Allocation>>,
) -> Status {
    allocate(allocator, bytes, flags, allocation, |bytes| {
        Ok(Request::for_cpu(bytes))
    })
}

/// As allocconf_allocate_for_cpu, for a small value on its way to the GPU. It comes from heaps
/// without hazard tracking, where it delays no other buffer.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_allocate_for_scalar(
    allocator: AllocatorHandle,
    bytes: u64,
    flags: u32,
    allocation: Option<&mut MaybeUninit<Allocation>>,
) -> Status {
    allocate(allocator, bytes, flags, allocation, |bytes| {
        Ok(Request::for_scalar(bytes))
    })
}

/// Records that the GPU uses the buffer until `fence`. Call it before committing that work, for any
/// number of queues.
///
/// Until then the CPU is refused access, and freeing gives the range to nobody who could disturb
/// that work.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_buffer_used_until(buffer: BufferHandle, fence: Fence) -> Status {
    boundary(|| {
        buffer.get()?.buffer.used_until(&fence.record_use()?);
        Ok(())
    })
}

/// Frees a buffer. It never waits: the fences that were recorded go on guarding its range.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_buffer_free(buffer: BufferHandle) -> Status {
    boundary(|| BUFFERS.destroy(buffer.id))
}

/// allocconf_buffer_used_until, and if that works allocconf_buffer_free.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_buffer_free_after(buffer: BufferHandle, fence: Fence) -> Status {
    match allocconf_buffer_used_until(buffer, fence) {
        Status::Ok => allocconf_buffer_free(buffer),
        failure => failure,
    }
}

fn address(pointer: *const c_void) -> Result<NonZeroUsize> {
    NonZeroUsize::new(pointer.addr()).ok_or_else(|| null("pointer"))
}

#[cold]
fn unknown_pointer(pointer: *const c_void) -> Failure {
    Status::StaleHandle.error(format!("no live buffer has the pointer {pointer:p}"))
}

/// Finds the live buffer that has this pointer, whichever allocator made it. It is the same handle
/// that the allocation gave.
///
/// The pointer is never read, so any may be tried: another is ALLOCCONF_STATUS_STALE_HANDLE.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_pointer_find(
    pointer: *const c_void,
    buffer: Option<&mut MaybeUninit<BufferHandle>>,
) -> Status {
    boundary(|| {
        let buffer = output(buffer, "buffer")?;
        buffer.id = (BUFFERS.id_at(address(pointer)?)).ok_or_else(|| unknown_pointer(pointer))?;
        Ok(())
    })
}

/// As allocconf_buffer_free, by the buffer's pointer. It does nothing with NULL.
///
/// A second free is refused only until a new buffer gets the same pointer. After that it would free
/// the new one, which a handle never does.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_pointer_free(pointer: *const c_void) -> Status {
    if pointer.is_null() {
        return Status::Ok;
    }
    boundary(|| match BUFFERS.remove_at(address(pointer)?) {
        Some(_freed) => Ok(()),
        None => Err(unknown_pointer(pointer)),
    })
}

/// allocconf_pointer_free in the shape of free(), for a smart pointer or a c10::DataPtr. A failure
/// only sets the error text.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_deleter(pointer: *mut c_void) {
    allocconf_pointer_free(pointer);
}

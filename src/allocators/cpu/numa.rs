//! Mappings whose pages come from one NUMA node, on Linux.

use std::alloc::Layout;
use std::io;
use std::ptr::{self, NonNull};

use libc::c_ulong;

/// The most nodes that a kernel can be built for.
const MAX_NODES: usize = 1024;
const WORD_BITS: usize = c_ulong::BITS as usize;

fn page_size() -> usize {
    // SAFETY: sysconf takes any name, and touches no memory of ours.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Maps whole pages for `layout`, which is not empty.
pub(super) fn map_on_node(layout: Layout, node: u32) -> io::Result<NonNull<u8>> {
    let start = map_aligned(layout)?;
    bind(start, layout.size(), node as usize).inspect_err(|_| {
        // SAFETY: it was mapped just now, and nobody has seen it.
        unsafe { unmap(start, layout) }
    })?;
    Ok(start)
}

/// Maps enough to hold an aligned block anywhere, and cuts off both ends.
fn map_aligned(layout: Layout) -> io::Result<NonNull<u8>> {
    let page = page_size();
    let length = layout.size().next_multiple_of(page);
    let slack = layout.align().saturating_sub(page);
    let total = length
        .checked_add(slack)
        .ok_or(io::ErrorKind::OutOfMemory)?;
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the kernel picks an address that nothing uses.
    let base = unsafe { libc::mmap(ptr::null_mut(), total, access, kind, -1, 0) };
    if base == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    let before = base.addr().wrapping_neg() & (layout.align() - 1);
    let start = base.wrapping_byte_add(before);
    for (end, bytes) in [
        (base, before),
        (start.wrapping_byte_add(length), slack - before),
    ] {
        if bytes > 0 {
            // SAFETY: these are whole pages of the new mapping, outside the block.
            unsafe { libc::munmap(end, bytes) };
        }
    }
    NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory.into())
}

fn bind(start: NonNull<u8>, length: usize, node: usize) -> io::Result<()> {
    // The kernel reads one bit less than it is told to, but valgrind checks them all, hence the spare word.
    let mut nodes: [c_ulong; MAX_NODES / WORD_BITS + 1] = [0; _];
    if node >= MAX_NODES {
        return Err(io::Error::from_raw_os_error(libc::EINVAL));
    }
    nodes[node / WORD_BITS] = 1 << (node % WORD_BITS);
    let (policy, bits, flags) = (libc::MPOL_BIND as c_ulong, MAX_NODES + 1, 0 as c_ulong);
    // SAFETY: mbind changes where the pages come from, not what they hold, and only reads `nodes`.
    let status = unsafe {
        libc::syscall(
            libc::SYS_mbind,
            start.as_ptr(),
            length,
            policy,
            nodes.as_ptr(),
            bits,
            flags,
        )
    };
    (status == 0)
        .then_some(())
        .ok_or_else(io::Error::last_os_error)
}

/// # Safety
///
/// `start` came from [`map_on_node`] with this layout, and nothing refers to it any more.
pub(super) unsafe fn unmap(start: NonNull<u8>, layout: Layout) {
    // SAFETY: the kernel rounds the length up to the same pages as were kept.
    unsafe { libc::munmap(start.as_ptr().cast(), layout.size()) };
}

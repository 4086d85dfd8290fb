//! What the devices' sparse buffers have in common: the checks on a mapping, and the page table.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Range;

use super::{DeviceBuffer, DeviceError, HeapDescriptor};
use crate::sync::{Mutex, lock};

/// The page of every shipped device, so that all of them place buffers alike. It is Metal's largest.
pub(super) const PAGE_BYTES: u64 = 256 << 10;

/// A run of a heap's pages, and where it appears in a sparse buffer. Each figure is in bytes, and is
/// a multiple of the [page](super::Device::sparse_page_bytes).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mapping {
    /// Where the run starts in the sparse buffer.
    pub buffer_offset: u64,
    /// Where the run starts in the heap.
    pub heap_offset: u64,
    /// The length of the run, never 0.
    pub length: u64,
}

impl Mapping {
    /// Describes a run.
    pub const fn new(buffer_offset: u64, heap_offset: u64, length: u64) -> Self {
        Self {
            buffer_offset,
            heap_offset,
            length,
        }
    }
}

pub(super) fn unsupported() -> DeviceError {
    DeviceError::new("the device cannot map this memory into sparse buffers")
}

pub(super) fn foreign_buffer() -> DeviceError {
    DeviceError::new("the buffer is not a sparse buffer of this device")
}

/// The device's own type of buffer.
pub(super) fn downcast<T: DeviceBuffer>(buffer: &dyn DeviceBuffer) -> Result<&T, DeviceError> {
    (buffer as &dyn Any)
        .downcast_ref()
        .ok_or_else(foreign_buffer)
}

/// Refuses a mappable heap that the device cannot make. `page` is its answer for that storage.
pub(super) fn check_heap(
    descriptor: &HeapDescriptor,
    page: Option<u64>,
) -> Result<(), DeviceError> {
    if descriptor.mappable {
        page.ok_or_else(unsupported)?;
        pages(0, descriptor.size, u64::MAX)?;
    }
    Ok(())
}

/// A range of one or more whole pages that ends within `limit` bytes.
fn pages(offset: u64, length: u64, limit: u64) -> Result<Range<u64>, DeviceError> {
    let is_aligned = offset.is_multiple_of(PAGE_BYTES) && length.is_multiple_of(PAGE_BYTES);
    match offset.checked_add(length) {
        Some(end) if is_aligned && length > 0 && end <= limit => Ok(offset..end),
        _ => Err(DeviceError::new(format!(
            "{length} bytes at offset {offset} are not whole pages of {PAGE_BYTES} bytes \
             within {limit} bytes"
        ))),
    }
}

/// The mapped ranges of one sparse buffer. Each holds a reference `H` that keeps its heap alive.
pub(super) struct PageTable<H> {
    length: u64,
    /// The end and the heap of each range, by its start.
    ranges: Mutex<BTreeMap<u64, (u64, H)>>,
}

impl<H: Clone> PageTable<H> {
    /// The table of a new buffer, if it can be `length` bytes long.
    pub(super) fn new(length: u64, max_length: u64) -> Result<Self, DeviceError> {
        Ok(Self {
            length: pages(0, length, max_length)?.end,
            ranges: Mutex::default(),
        })
    }

    /// Checks `mappings`, calls `apply` to carry them out, and records them if that works.
    pub(super) fn map(
        &self,
        heap: &H,
        heap_size: u64,
        mappings: &[Mapping],
        apply: impl FnOnce() -> Result<(), DeviceError>,
    ) -> Result<(), DeviceError> {
        if mappings.is_empty() {
            return Ok(());
        }
        let mut ranges = lock(&self.ranges);
        let mut recorded = 0;
        let outcome = mappings.iter().try_for_each(|mapping| {
            pages(mapping.heap_offset, mapping.length, heap_size)?;
            let Range { start, end } = pages(mapping.buffer_offset, mapping.length, self.length)?;
            let previous = ranges.range(..end).next_back();
            if previous.is_some_and(|(_, &(previous_end, _))| previous_end > start) {
                return Err(DeviceError::new(format!(
                    "some of the bytes {start} to {end} of the sparse buffer are already mapped"
                )));
            }
            ranges.insert(start, (end, heap.clone()));
            recorded += 1;
            Ok(())
        });
        outcome.and_then(|()| apply()).inspect_err(|_| {
            for mapping in &mappings[..recorded] {
                ranges.remove(&mapping.buffer_offset);
            }
        })
    }

    /// Checks the range, calls `apply` to unmap it, and then drops its references to heaps.
    pub(super) fn unmap(
        &self,
        offset: u64,
        length: u64,
        apply: impl FnOnce() -> Result<(), DeviceError>,
    ) -> Result<(), DeviceError> {
        let Range { start, end } = pages(offset, length, self.length)?;
        let mut ranges = lock(&self.ranges);
        apply()?;
        for edge in [start, end] {
            if let Some((_, range)) = ranges.range_mut(..edge).next_back()
                && range.0 > edge
            {
                let rest = range.clone();
                range.0 = edge;
                ranges.insert(edge, rest);
            }
        }
        ranges.extract_if(start..end, |_, _| true).for_each(drop);
        Ok(())
    }
}

//! A device that forwards to another and reports each call.

use std::sync::Arc;
use std::sync::mpsc::Sender;

use super::{
    BufferLayout, Device, DeviceBuffer, DeviceError, DeviceHeap, DeviceInfo, HeapDescriptor,
    Mapping, MemoryOptions, Storage,
};

pub(crate) enum DeviceEvent {
    HeapCreate {
        heap: u64,
        size: u64,
    },
    BufferCreate {
        heap: u64,
        offset: u64,
        length: u64,
    },
    SparseCreate {
        length: u64,
    },
    /// One call to map, with its first offset in the heap and its total length, or one to unmap,
    /// with the offset 0.
    Map {
        heap: u64,
        offset: u64,
        length: u64,
    },
    HeapRelease {
        heap: u64,
    },
}

pub(crate) struct WatchedDevice {
    pub(crate) inner: Arc<dyn Device>,
    /// Sending fails only after the receiver is dropped.
    pub(crate) events: Sender<DeviceEvent>,
}

// SAFETY: every heap and buffer is the inner device's own.
unsafe impl Device for WatchedDevice {
    fn info(&self) -> &DeviceInfo {
        self.inner.info()
    }

    fn allocated_bytes(&self) -> u64 {
        self.inner.allocated_bytes()
    }

    fn buffer_layout(&self, length: u64, options: MemoryOptions) -> BufferLayout {
        self.inner.buffer_layout(length, options)
    }

    fn create_heap(&self, descriptor: &HeapDescriptor) -> Result<Box<dyn DeviceHeap>, DeviceError> {
        let inner = self.inner.create_heap(descriptor)?;
        let id = descriptor.id;
        let _ = self.events.send(DeviceEvent::HeapCreate {
            heap: id,
            size: inner.size(),
        });
        let events = self.events.clone();
        Ok(Box::new(WatchedHeap { inner, id, events }))
    }

    fn set_wired_limit(&self, bytes: u64) -> Result<(), DeviceError> {
        self.inner.set_wired_limit(bytes)
    }

    fn sparse_page_bytes(&self, storage: Storage) -> Option<u64> {
        self.inner.sparse_page_bytes(storage)
    }

    fn create_sparse_buffer(
        &self,
        length: u64,
        options: MemoryOptions,
    ) -> Result<Box<dyn DeviceBuffer>, DeviceError> {
        let buffer = self.inner.create_sparse_buffer(length, options)?;
        let _ = self.events.send(DeviceEvent::SparseCreate { length });
        Ok(buffer)
    }
}

struct WatchedHeap {
    inner: Box<dyn DeviceHeap>,
    id: u64,
    events: Sender<DeviceEvent>,
}

impl DeviceHeap for WatchedHeap {
    fn size(&self) -> u64 {
        self.inner.size()
    }

    fn discard(&mut self, range: std::ops::Range<u64>) {
        self.inner.discard(range);
    }

    fn create_buffer(
        &mut self,
        offset: u64,
        length: u64,
    ) -> Result<Box<dyn DeviceBuffer>, DeviceError> {
        let buffer = self.inner.create_buffer(offset, length)?;
        let _ = self.events.send(DeviceEvent::BufferCreate {
            heap: self.id,
            offset,
            length,
        });
        Ok(buffer)
    }

    fn map(&mut self, buffer: &dyn DeviceBuffer, mappings: &[Mapping]) -> Result<(), DeviceError> {
        self.inner.map(buffer, mappings)?;
        if let Some(first) = mappings.first() {
            let _ = self.events.send(DeviceEvent::Map {
                heap: self.id,
                offset: first.heap_offset,
                length: mappings.iter().map(|mapping| mapping.length).sum(),
            });
        }
        Ok(())
    }

    fn unmap(
        &mut self,
        buffer: &dyn DeviceBuffer,
        offset: u64,
        length: u64,
    ) -> Result<(), DeviceError> {
        self.inner.unmap(buffer, offset, length)?;
        let _ = self.events.send(DeviceEvent::Map {
            heap: self.id,
            offset: 0,
            length,
        });
        Ok(())
    }
}

impl Drop for WatchedHeap {
    fn drop(&mut self) {
        let _ = self.events.send(DeviceEvent::HeapRelease { heap: self.id });
    }
}

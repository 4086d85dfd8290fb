//! The event log. Heaps and buffer objects are noted at the device, not by the allocator, so that
//! an audit of the log does not have to trust the allocator's own counts.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};

use crate::Placement;
use crate::allocators::device::{Device, DeviceEvent, WatchedDevice};

/// Writes the rows of a replay, with the device's rows in their place between them.
pub(super) struct EventLog<'a> {
    output: &'a mut dyn Write,
    device_rows: Receiver<DeviceEvent>,
}

impl<'a> EventLog<'a> {
    /// Starts a log, and returns the device through which the allocator must go.
    pub(super) fn start(
        output: &'a mut dyn Write,
        inner: Arc<dyn Device>,
    ) -> io::Result<(Self, Arc<dyn Device>)> {
        writeln!(output, "event,id,heap,offset,bytes")?;
        let (events, device_rows) = channel();
        let log = Self {
            output,
            device_rows,
        };
        Ok((log, Arc::new(WatchedDevice { inner, events })))
    }

    pub(super) fn write_device_rows(&mut self) -> io::Result<()> {
        self.device_rows
            .try_iter()
            .try_for_each(|event| match event {
                DeviceEvent::HeapCreate { heap, size } => {
                    writeln!(self.output, "heap_create,,{heap},,{size}")
                }
                DeviceEvent::BufferCreate {
                    heap,
                    offset,
                    length,
                } => writeln!(self.output, "buffer_create,,{heap},{offset},{length}"),
                DeviceEvent::SparseCreate { length } => {
                    writeln!(self.output, "buffer_create,,,,{length}")
                }
                DeviceEvent::Map {
                    heap,
                    offset,
                    length,
                } => writeln!(self.output, "map,,{heap},{offset},{length}"),
                DeviceEvent::HeapRelease { heap } => {
                    writeln!(self.output, "heap_release,,{heap},,")
                }
            })
    }

    pub(super) fn alloc(&mut self, id: u64, pieces: &[Placement]) -> io::Result<()> {
        self.write_device_rows()?;
        if pieces.is_empty() {
            return writeln!(self.output, "alloc,{id},,,0");
        }
        for (index, Placement { heap, offset, size }) in pieces.iter().enumerate() {
            let event = if index == 0 { "alloc" } else { "piece" };
            writeln!(self.output, "{event},{id},{heap},{offset},{size}")?;
        }
        Ok(())
    }

    pub(super) fn free(&mut self, id: u64) -> io::Result<()> {
        writeln!(self.output, "free,{id},,,")?;
        self.write_device_rows()
    }
}

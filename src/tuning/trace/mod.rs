//! Allocation traces: CSV with the header `op,id,bytes`, a `torch.profiler` Chrome trace, or a
//! CUDA memory snapshot, each plain or gzip.
//!
//! ```
//! use allocconf::trace::{Operation, TraceReader};
//!
//! let csv = "op,id,bytes\nalloc,7,4096\nfree,7,\n";
//! let operations: Vec<_> = TraceReader::new(csv.as_bytes())?.collect::<Result<_, _>>()?;
//! assert_eq!(operations[0], Operation::Alloc { id: 7, bytes: 4096 });
//! # Ok::<(), allocconf::trace::TraceError>(())
//! ```

mod csv;
mod device;
mod history;
mod input;
mod profile;
mod snapshot;
mod sniff;
mod summary;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::{fmt, vec};

pub use device::TraceDevice;
pub use summary::{TraceFormat, TraceSummary};

/// One row of a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Allocates `bytes` under an id that is not live.
    Alloc {
        /// The allocation's name until it is freed.
        id: u64,
        /// The size before any rounding.
        bytes: u64,
    },
    /// Frees a live id.
    Free {
        /// The allocation to free.
        id: u64,
    },
}

/// Streams a trace's operations, and checks that each is valid after those before it.
///
/// For CSV, its memory grows with the live allocations, not with the file. A profile or a snapshot
/// is read to its end when it is opened. The reader ends at the first error.
pub struct TraceReader<'a> {
    source: Source<'a>,
    summary: TraceSummary,
    failed: bool,
}

enum Source<'a> {
    Rows(Box<csv::Rows<'a>>),
    Imported(vec::IntoIter<Operation>),
}

impl<'a> TraceReader<'a> {
    /// Opens a file, as [`new`](Self::new) does a stream.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, TraceError> {
        Self::from_file(path.as_ref(), None)
    }

    /// Recognises the format, gzip and the encoding by content. Of several recorded devices, it
    /// reads the accelerator that holds the most.
    pub fn new(input: impl Read + 'a) -> Result<Self, TraceError> {
        Self::from_stream(input, None, None)
    }

    /// As [`new`](Self::new), for one device of a profile or a snapshot.
    pub fn for_device(input: impl Read + 'a, device: TraceDevice) -> Result<Self, TraceError> {
        Self::from_stream(input, None, Some(device))
    }

    pub(crate) fn from_file(path: &Path, device: Option<TraceDevice>) -> Result<Self, TraceError> {
        let file = File::open(path)?;
        let size = file.metadata().ok().map(|file| file.len());
        Self::from_stream(file, size, device)
    }

    pub(crate) fn from_stream(
        input: impl Read + 'a,
        size: Option<u64>,
        device: Option<TraceDevice>,
    ) -> Result<Self, TraceError> {
        let imported = |import: history::Import| {
            (
                Source::Imported(import.operations.into_iter()),
                import.summary,
            )
        };
        let (source, summary) = match input::open(input, size)? {
            (TraceFormat::TorchProfiler, content) => imported(profile::read(content, device)?),
            (TraceFormat::CudaSnapshot, content) => imported(snapshot::read(content, device)?),
            (format @ TraceFormat::Csv, content) => {
                let rows = csv::Rows::new(content)?;
                let ignored = device.map(|device| {
                    format!("a {format} names no device, so asking for `{device}` has no effect")
                });
                let summary = TraceSummary {
                    notes: ignored.into_iter().collect(),
                    ..TraceSummary::new(format)
                };
                (Source::Rows(Box::new(rows)), summary)
            }
        };
        Ok(Self {
            source,
            summary,
            failed: false,
        })
    }

    /// What was read. Its notes are complete once the last operation has been taken.
    pub fn summary(&self) -> &TraceSummary {
        &self.summary
    }

    /// The line of the operation last read, counting from 1. It is 0 unless the trace is CSV.
    pub fn line(&self) -> u64 {
        match &self.source {
            Source::Rows(rows) => rows.line,
            Source::Imported(_) => 0,
        }
    }
}

impl Iterator for TraceReader<'_> {
    type Item = Result<Operation, TraceError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.failed {
            return None;
        }
        let operation = match &mut self.source {
            Source::Rows(rows) => rows.read(&mut self.summary),
            Source::Imported(operations) => Ok(operations.next()),
        };
        self.failed = operation.is_err();
        operation.transpose()
    }
}

impl fmt::Debug for TraceReader<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TraceReader")
            .field("line", &self.line())
            .finish_non_exhaustive()
    }
}

/// A trace that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceError {
    line: Option<u64>,
    message: String,
    /// A device that can still be read if the user asks for it by name.
    pub(crate) readable_device: Option<TraceDevice>,
}

impl TraceError {
    pub(crate) fn new(line: Option<u64>, message: impl ToString) -> Self {
        Self {
            line,
            message: message.to_string(),
            readable_device: None,
        }
    }

    fn with_readable_device(mut self, device: TraceDevice) -> Self {
        self.readable_device = Some(device);
        self
    }

    /// The line at fault, counting from 1, unless the fault is the whole file's.
    pub fn line(&self) -> Option<u64> {
        self.line
    }

    /// What is wrong. Text from the trace appears in it escaped.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for TraceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        f.write_str(&self.message)
    }
}

impl From<io::Error> for TraceError {
    fn from(error: io::Error) -> Self {
        Self::new(None, error)
    }
}

impl std::error::Error for TraceError {}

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

#[cfg(feature = "cli")]
mod analysis;
mod csv;
mod device;
mod history;
mod input;
#[cfg(feature = "cli")]
mod leak;
mod profile;
pub(crate) mod recording;
mod snapshot;
mod sniff;
mod summary;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::{fmt, vec};

#[cfg(feature = "cli")]
pub(crate) use analysis::Analysis;
pub use device::TraceDevice;
pub use summary::{TraceFormat, TraceSummary};

/// The file and line that made an allocation, as in `train.py:41`.
type Site = Rc<str>;

/// The most call sites that are told apart in one trace.
const MAX_SITES: usize = 16_384;
const MAX_SITE_BYTES: usize = 1024;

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
    /// The allocator's own history, if the trace is a CUDA snapshot.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub(crate) recording: Option<Arc<recording::Recording>>,
    #[cfg(feature = "cli")]
    analyzer: Option<analysis::Analyzer>,
}

enum Source<'a> {
    Rows(Box<csv::Rows<'a>>),
    /// The operations, and the site of each id.
    Imported(vec::IntoIter<Operation>, Vec<Option<Site>>),
}

#[cfg_attr(not(feature = "cli"), expect(dead_code))]
impl Source<'_> {
    /// The site of `operation`, which is the last one read.
    fn site(&self, operation: Operation) -> Option<&str> {
        match (self, operation) {
            (_, Operation::Free { .. }) => None,
            (Self::Rows(rows), _) => rows.site(),
            (Self::Imported(_, sites), Operation::Alloc { id, .. }) => {
                sites.get(id as usize)?.as_deref()
            }
        }
    }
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
        let mut recording = None;
        let mut imported = |import: history::Import| {
            recording = import.recording.map(Arc::new);
            (
                Source::Imported(import.operations.into_iter(), import.sites),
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
            recording,
            #[cfg(feature = "cli")]
            analyzer: None,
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
            Source::Imported(..) => 0,
        }
    }
}

#[cfg(feature = "cli")]
impl TraceReader<'_> {
    /// Makes [`analyze`](Self::analyze) possible. Call it before reading.
    pub(crate) fn with_analysis(mut self) -> Self {
        self.analyzer = Some(analysis::Analyzer::new());
        self
    }

    /// Remembers the site of every operation, for a caller that replays them after reading all.
    pub(crate) fn keep_sites(&mut self) {
        if let Some(analyzer) = &mut self.analyzer {
            analyzer.operation_sites = Some(Vec::new());
        }
    }

    /// Says which lines hold the peak of the operations that were served, and which line made
    /// `failed_operation`. It then reads the rest of the trace, to look for a leak.
    pub(crate) fn analyze(&mut self, failed_operation: Option<u64>) -> Analysis {
        let analyzer = self.analyzer.get_or_insert_with(analysis::Analyzer::new);
        let mut analysis = analyzer.at_peak(failed_operation);
        // A replay that stopped early does not need the rest, so a fault there is only a note.
        let fault = self.find_map(Result::err);
        let notes = &mut self.summary.notes;
        notes.extend(fault.map(|error| format!("the rest of the trace cannot be read: {error}")));
        if let Some(analyzer) = &mut self.analyzer {
            analyzer.complete(&mut analysis, notes);
        }
        analysis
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
            Source::Imported(operations, _) => Ok(operations.next()),
        };
        self.failed = operation.is_err();
        #[cfg(feature = "cli")]
        if let (Some(analyzer), Ok(Some(operation))) = (&mut self.analyzer, &operation) {
            analyzer.observe(*operation, self.source.site(*operation).unwrap_or_default());
        }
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

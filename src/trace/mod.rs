//! Allocation traces: CSV with the header `op,id,bytes`, plain or gzip.
//!
//! ```
//! use allocconf::trace::{Operation, TraceReader};
//!
//! let csv = "op,id,bytes\nalloc,7,4096\nfree,7,\n";
//! let operations: Vec<_> = TraceReader::new(csv.as_bytes())?.collect::<Result<_, _>>()?;
//! assert_eq!(operations[0], Operation::Alloc { id: 7, bytes: 4096 });
//! # Ok::<(), allocconf::trace::TraceError>(())
//! ```

mod lines;
mod row;
mod summary;

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use lines::Lines;
use row::Columns;
pub use summary::{TraceFormat, TraceSummary};

/// How far down the header may be, below titles and notes.
const MAX_TITLE_ROWS: usize = 20;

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

/// Streams a trace's operations, and checks that each makes sense after those before it.
///
/// Its memory grows with the live allocations, not with the file. It ends at the first error.
pub struct TraceReader<'a> {
    lines: Lines<'a>,
    columns: Columns,
    /// The size and line of each live allocation.
    live: HashMap<u64, (u64, u64)>,
    failed: bool,
    summary: TraceSummary,
}

impl<'a> TraceReader<'a> {
    /// Opens a file and reads its header.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, TraceError> {
        Self::new(File::open(path).map_err(|error| TraceError::new(None, error))?)
    }

    /// Reads the header. Gzip, the encoding and the separator are recognised by content.
    pub fn new(input: impl Read + 'a) -> Result<Self, TraceError> {
        let mut lines = Lines::new(input)?;
        let mut first_row = None;
        let mut titles = 0;
        while titles <= MAX_TITLE_ROWS {
            let Some((number, text)) = lines.next_filled()? else {
                break;
            };
            let header = Columns::from_header(&text);
            if let Some(columns) = header.map_err(|error| TraceError::new(Some(number), error))? {
                return Ok(Self {
                    lines,
                    columns,
                    live: HashMap::new(),
                    failed: false,
                    summary: TraceSummary {
                        format: TraceFormat::Csv,
                        device: None,
                        notes: Vec::new(),
                    },
                });
            }
            if text.starts_with('#') {
                continue;
            }
            titles += 1;
            first_row.get_or_insert_with(|| (number, row::quote(&text)));
            if row::looks_like_data(&text) {
                break;
            }
        }
        Err(match first_row {
            Some((number, found)) => TraceError::new(
                Some(number),
                format!("expected the header `op,id,bytes`, found {found}"),
            ),
            None => TraceError::new(
                None,
                "the trace is empty; expected the header `op,id,bytes`",
            ),
        })
    }

    /// What was read. Its notes are complete once the last operation has been taken.
    pub fn summary(&self) -> &TraceSummary {
        &self.summary
    }

    /// The line of the operation last read, counting from 1.
    pub fn line(&self) -> u64 {
        self.lines.number()
    }

    fn read(&mut self) -> Result<Option<Operation>, TraceError> {
        let (line, parsed) = loop {
            let Some((line, text)) = self.lines.next_filled()? else {
                return Ok(None);
            };
            if self.columns.is_comment(&text) {
                continue;
            }
            let parsed = self.columns.parse(&text);
            // What passed for the header may have been a comment above the real one.
            let may_be_header = parsed.is_err() && self.live.is_empty();
            match may_be_header.then(|| Columns::from_header(&text)) {
                Some(Ok(Some(columns))) => self.columns = columns,
                _ => break (line, parsed),
            }
        };
        let fail = |message| TraceError::new(Some(line), message);
        let (operation, stated_size) = parsed.map_err(fail)?;
        match operation {
            Operation::Alloc { id, bytes } => {
                if let Some((_, first)) = self.live.insert(id, (bytes, line)) {
                    let problem = format!("id {id} is already live; line {first} allocated it");
                    return Err(fail(problem));
                }
            }
            Operation::Free { id } => {
                let unknown = || format!("cannot free id {id}: never allocated, or already freed");
                let (bytes, first) = self.live.remove(&id).ok_or_else(|| fail(unknown()))?;
                if stated_size != 0 && stated_size != bytes {
                    return Err(fail(format!(
                        "id {id} is freed with {stated_size} bytes, but line {first} allocated \
                         {bytes}; leave the size of a free empty"
                    )));
                }
            }
        }
        Ok(Some(operation))
    }
}

impl Iterator for TraceReader<'_> {
    type Item = Result<Operation, TraceError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.failed {
            return None;
        }
        let operation = self.read();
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
}

impl TraceError {
    pub(crate) fn new(line: Option<u64>, message: impl ToString) -> Self {
        Self {
            line,
            message: message.to_string(),
        }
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

impl std::error::Error for TraceError {}

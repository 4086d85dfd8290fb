//! The trace that `replay` and `tune` read.

use std::io;
use std::path::{Path, PathBuf};

use super::console::{BOLD, Console, Format};
use super::outcome::Failure;
use crate::trace::{TraceError, TraceReader, TraceSummary};

#[derive(clap::Args)]
pub(super) struct TraceInput {
    /// A CSV file with the header op,id,bytes, plain or gzip; - reads standard input
    trace: PathBuf,
}

impl TraceInput {
    pub(super) fn open(&self) -> Result<TraceReader<'static>, Failure> {
        match self.is_standard_input() {
            true => TraceReader::new(io::stdin().lock()),
            false => TraceReader::open(&self.trace),
        }
        .map_err(|error| self.unreadable(&error))
    }

    /// The file that no output may replace.
    pub(super) fn path(&self) -> &Path {
        match self.is_standard_input() {
            true => Path::new("/dev/stdin"),
            false => &self.trace,
        }
    }

    /// What to call the trace in a title.
    pub(super) fn name(&self) -> String {
        match self.trace.file_name().filter(|_| !self.is_standard_input()) {
            Some(name) => name.display().to_string(),
            None => "standard input".to_owned(),
        }
    }

    pub(super) fn unreadable(&self, error: &TraceError) -> Failure {
        Failure::Message(format!("cannot read {}: {error}", self.trace.display()))
    }

    /// Prints the reader's notes beside a text report, and returns them for a JSON one. Call it
    /// after the operations are read, since some notes are about the end of the file.
    pub(super) fn report(&self, trace: &TraceReader<'_>, console: &mut Console) -> TraceSummary {
        let summary = trace.summary().clone();
        if console.format == Format::Text {
            let read = (summary.device.iter())
                .map(|device| format!("read {device} from a {}", summary.format));
            for note in read.chain(summary.notes.iter().cloned()) {
                console.aside(format_args!("{BOLD}note{BOLD:#}: {note}"));
            }
        }
        summary
    }

    fn is_standard_input(&self) -> bool {
        self.trace == Path::new("-")
    }
}

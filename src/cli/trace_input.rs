//! The trace that `replay` and `tune` read.

use std::io;
use std::path::{Path, PathBuf};

use super::console::{BOLD, Console, Format};
use super::outcome::Failure;
use crate::diagnostic::text::listed;
use crate::tuning::trace::{TraceDevice, TraceError, TraceReader, TraceSummary};

#[derive(clap::Args)]
pub(super) struct TraceInput {
    /// A CSV trace (op,id,bytes), a torch.profiler trace or a CUDA memory snapshot, plain or gzip.
    /// With -, it reads standard input
    trace: PathBuf,

    /// The device to read from a profile or snapshot, such as cpu or cuda:1 [default: the
    /// accelerator that holds the most]
    #[arg(long, value_name = "DEVICE")]
    trace_device: Option<TraceDevice>,
}

impl TraceInput {
    pub(super) fn open(&self) -> Result<TraceReader<'static>, Failure> {
        match self.is_standard_input() {
            true => TraceReader::from_stream(io::stdin().lock(), None, self.trace_device),
            false => TraceReader::from_file(&self.trace, self.trace_device),
        }
        .map(TraceReader::with_analysis)
        .map_err(|error| self.unreadable(&error))
    }

    /// The trace's path, which no output may overwrite.
    pub(super) fn path(&self) -> &Path {
        match self.is_standard_input() {
            true => Path::new("/dev/stdin"),
            false => &self.trace,
        }
    }

    /// The trace's name for a plot's title.
    pub(super) fn name(&self) -> String {
        match self.trace.file_name().filter(|_| !self.is_standard_input()) {
            Some(name) => name.display().to_string(),
            None => "standard input".to_owned(),
        }
    }

    pub(super) fn unreadable(&self, error: &TraceError) -> Failure {
        let hint = (error.readable_device)
            .map(|device| format!(". To read what it does hold, pass `--trace-device {device}`"));
        let (path, hint) = (self.trace.display(), hint.unwrap_or_default());
        Failure::Unreadable(format!("cannot read {path}: {error}{hint}"))
    }

    /// Prints the reader's notes beside a text report, and returns them for a JSON one. Call it
    /// after the operations are read, since some notes are about the end of the file.
    pub(super) fn report(&self, trace: &TraceReader<'_>, console: &mut Console) -> TraceSummary {
        let summary = trace.summary().clone();
        if console.format == Format::Text {
            let others = match listed(&summary.other_devices, "and") {
                others if others.is_empty() => others,
                others => format!("; it also has {others}, which `--trace-device` can choose"),
            };
            let read = (summary.device.iter())
                .map(|device| format!("read `{device}` from a {}{others}", summary.format));
            for note in read.chain(summary.notes.iter().cloned()) {
                console.stderr_line(format_args!("{BOLD}note{BOLD:#}: {note}"));
            }
        }
        summary
    }

    fn is_standard_input(&self) -> bool {
        self.trace == Path::new("-")
    }
}

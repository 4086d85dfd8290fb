//! The summary of a trace that has been read.

use serde::Serialize;

use crate::diagnostic::text::printable;
use crate::settings::flag::human_bytes;

/// What a trace was read from, and what was skipped or recovered on the way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct TraceSummary {
    /// The kind of file.
    pub format: TraceFormat,
    /// The recorded device that was read, such as `cuda:0`. A CSV file names none.
    pub device: Option<String>,
    /// The devices that also have allocations, and were not read.
    pub other_devices: Vec<String>,
    /// The largest request that ran out of memory in the recorded run, which then needed more than
    /// the trace shows.
    pub failed_request_bytes: Option<u64>,
    /// The line of code that made that request, if the trace names it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_request_site: Option<String>,
    /// False for a snapshot with no history, which has only what was live at the dump.
    pub shows_peak: bool,
    /// What was skipped or recovered, in words that may change.
    pub notes: Vec<String>,
}

impl TraceSummary {
    pub(super) fn new(format: TraceFormat) -> Self {
        Self {
            format,
            device: None,
            other_devices: Vec::new(),
            failed_request_bytes: None,
            failed_request_site: None,
            shows_peak: true,
            notes: Vec::new(),
        }
    }

    /// Call it once, when all the failures are known.
    pub(super) fn report_failures(&mut self, failures: Failures) {
        if failures.count > 0 {
            self.failed_request_bytes = Some(failures.largest_bytes);
            let place =
                (failures.largest_site.as_ref()).map(|site| format!(" at {}", printable(site)));
            let place = place.unwrap_or_default();
            self.failed_request_site = failures.largest_site;
            self.notes.push(format!(
                "the recorded run ran out of memory, so it needs more than this trace shows; \
                 failed requests, not replayed: {} (the largest for {}{place})",
                failures.count,
                human_bytes(failures.largest_bytes)
            ));
        }
    }
}

/// The requests that the recorded allocator refused.
#[derive(Default)]
pub(super) struct Failures {
    count: u64,
    largest_bytes: u64,
    largest_site: Option<String>,
}

impl Failures {
    pub(super) fn add(&mut self, bytes: u64, site: Option<&str>) {
        self.count += 1;
        if bytes >= self.largest_bytes {
            (self.largest_bytes, self.largest_site) = (bytes, site.map(str::to_owned));
        }
    }
}

/// The kinds of file that hold a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum TraceFormat {
    /// Rows of `op,id,bytes`.
    Csv,
    /// The Chrome trace that `torch.profiler` exports.
    TorchProfiler,
    /// The pickle that `torch.cuda.memory._dump_snapshot` writes.
    CudaSnapshot,
}

impl std::fmt::Display for TraceFormat {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Csv => "CSV trace",
            Self::TorchProfiler => "torch.profiler trace",
            Self::CudaSnapshot => "CUDA memory snapshot",
        })
    }
}

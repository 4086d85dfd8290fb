//! What a reader has to say about its input.

use serde::Serialize;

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
    /// What was skipped or recovered, in words that may change.
    pub notes: Vec<String>,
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

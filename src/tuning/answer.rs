//! Whether a job fits its device, and what it needs if it does not.

use serde::Serialize;

use super::model::Simulation;
use super::replay::Report;
use super::trace::TraceSummary;
use crate::allocators::device::{DeviceInfo, DeviceSpec};

/// Whether the job fits.
#[derive(Serialize, schemars::JsonSchema)]
pub(crate) struct Answer {
    pub(crate) verdict: FitVerdict,
    /// The most that the job reserves. If no replay completed, its peak live memory, which is less.
    pub(crate) needed_bytes: u64,
    /// If it fits, what is left of the RAM, the GPU, the cap or `--limit`, whichever is lowest.
    pub(crate) spare_bytes: Option<u64>,
    /// If it needs a larger Mac than this one, the smallest whose recommended working set holds it.
    pub(crate) smallest_mac: Option<String>,
    /// The lowest of the bounds on its memory.
    #[serde(skip)]
    pub(crate) bound: Option<(u64, Bound)>,
    /// Whether `needed_bytes` leaves out the allocator's overhead, or a part of the job.
    #[serde(skip)]
    pub(crate) is_lower_bound: bool,
    /// A request that is too large for any one buffer of a Mac.
    #[serde(skip)]
    pub(crate) oversize_request_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum FitVerdict {
    /// It fits with the present settings.
    Fits,
    /// It fits only with the settings that `tune` recommends.
    FitsWithSettings,
    /// It completes, but reserves more than the RAM.
    Swaps,
    /// A request is refused, or it reserves more than `--limit`.
    DoesNotFit,
    /// The trace does not show the job's peak, or the size of the GPU was not given.
    Unknown,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Bound {
    Limit,
    Ram,
    Gpu,
    Cap,
}

/// What the whole trace needs.
#[derive(Serialize, schemars::JsonSchema)]
pub(crate) struct Needs {
    /// The most that is requested and not yet freed. No allocator needs less.
    pub(crate) peak_live_bytes: u64,
    /// The lowest peak reserved that was found. Null if no settings complete, even without a cap.
    pub(crate) peak_reserved_bytes: Option<u64>,
    /// The largest single request.
    pub(crate) largest_request_bytes: u64,
}

impl Answer {
    /// The answer for one replay of a trace whose live memory peaks at `peak_live_bytes`.
    pub(crate) fn of_replay(
        report: &Report,
        peak_live_bytes: u64,
        trace: &TraceSummary,
        simulation: &Simulation,
    ) -> Self {
        let needs = Needs {
            peak_live_bytes,
            peak_reserved_bytes: None,
            largest_request_bytes: report.failure.as_ref().map_or(0, |it| it.requested_bytes),
        };
        Self::new(report, &needs, trace, simulation, None)
    }

    pub(super) fn new(
        report: &Report,
        needs: &Needs,
        trace: &TraceSummary,
        simulation: &Simulation,
        limit_bytes: Option<u64>,
    ) -> Self {
        let (device, ram, is_cuda) = (
            &simulation.device,
            simulation.ram_bytes(),
            simulation.is_cuda(),
        );
        let working_set = device.recommended_working_set_bytes;
        let bounds = [
            (limit_bytes, Bound::Limit),
            (ram, Bound::Ram),
            (
                report.limit_bytes.and(is_cuda.then_some(working_set)),
                Bound::Gpu,
            ),
            (report.limit_bytes, Bound::Cap),
        ];
        let bounds = bounds.into_iter();
        let bound = bounds.filter_map(|(bytes, it)| Some((bytes?, it))).min();

        let reserved = report.peak_reserved_bytes;
        let exceeds = |bound: Option<u64>| bound.is_some_and(|bytes| reserved > bytes);
        let is_partial = trace.failed_request_bytes.is_some() || !trace.shows_peak;
        let verdict = if !report.completed || exceeds(limit_bytes) {
            FitVerdict::DoesNotFit
        } else if exceeds(ram) {
            FitVerdict::Swaps
        } else if is_partial || is_cuda && bound.is_none() {
            FitVerdict::Unknown
        } else {
            FitVerdict::Fits
        };
        let known = match verdict {
            FitVerdict::DoesNotFit => needs.peak_reserved_bytes,
            _ => Some(reserved),
        };
        let needed_bytes = known.unwrap_or(needs.peak_live_bytes);
        let holds_job = |device: &DeviceInfo| {
            needed_bytes <= device.recommended_working_set_bytes
                && needs.largest_request_bytes < device.max_buffer_bytes
        };
        let needs_larger_mac = matches!(verdict, FitVerdict::Swaps | FitVerdict::DoesNotFit)
            && ram.is_some()
            && !holds_job(device);
        let smallest_mac = DeviceSpec::macs()
            .find(|mac| needs_larger_mac && mac.open().is_ok_and(|mac| holds_job(mac.info())));
        Self {
            verdict,
            needed_bytes,
            spare_bytes: (bound.filter(|_| verdict == FitVerdict::Fits))
                .map(|(bytes, _)| bytes.saturating_sub(reserved)),
            smallest_mac: smallest_mac.map(|mac| mac.to_string()),
            bound,
            is_lower_bound: known.is_none() || is_partial,
            oversize_request_bytes: Some(needs.largest_request_bytes)
                .filter(|&it| ram.is_some() && !report.completed && it >= device.max_buffer_bytes),
        }
    }

    pub(crate) fn is_too_large(&self) -> bool {
        matches!(self.verdict, FitVerdict::Swaps | FitVerdict::DoesNotFit)
    }
}

//! What a newer PyTorch would reserve on a Mac.

use serde::Serialize;

use super::workload::Workload;
use crate::allocators::device::DeviceInfo;
use crate::tuning::model::{AllocatorSettings, PLACEMENT_HEAPS_SINCE};
use crate::tuning::replay::{AllocatorKind, Pytorch216, PytorchSettings, Report};

/// An upgrade is worth advising if it saves this share of the memory.
const MIN_SAVING: f64 = 0.1;
/// The low watermarks that stand for a search, as shares of peak live memory.
const LOW_OVER_LIVE: [f64; 6] = [1e-6, 0.5, 0.7, 0.8, 0.9, 1.0];

/// The figures of a release with a better allocator.
#[derive(Serialize, schemars::JsonSchema)]
pub(crate) struct Upgrade {
    /// The first such release.
    pub(crate) release: String,
    /// Its peak with the present settings. Null if they do not complete there.
    pub(crate) peak_reserved_bytes: Option<u64>,
    /// Its least peak at a few lower low watermarks. `tune` finds about as little.
    pub(crate) tuned_peak_reserved_bytes: u64,
}

impl Upgrade {
    /// `None` unless the newer allocator does clearly better, either as it is or once both are tuned.
    pub(super) fn find(
        present: &AllocatorSettings,
        [before, after]: [&Report; 2],
        workload: &Workload,
        device: &DeviceInfo,
    ) -> Option<Self> {
        let (&AllocatorSettings::Mps(present), AllocatorKind::Pytorch213) =
            (present, before.allocator)
        else {
            return None;
        };
        let measure = |low_watermark_ratio| {
            let settings = PytorchSettings {
                low_watermark_ratio,
                ..present
            };
            let metrics = workload.run(Pytorch216::new(device, settings), 0);
            metrics.completed().then_some(metrics.reserved_bytes)
        };
        let as_it_is = measure(present.low_watermark_ratio);
        let live_ratio =
            workload.peak_live_bytes() as f64 / device.recommended_working_set_bytes as f64;
        let lower_marks = LOW_OVER_LIVE.map(|share| share * live_ratio).into_iter();
        let lower_marks = lower_marks.filter(|&ratio| {
            ratio < present.low_watermark_ratio || present.low_watermark_ratio == 0.0
        });
        let tuned = lower_marks.filter_map(measure).chain(as_it_is).min()?;
        let beats = |bytes: u64, old: &Report| {
            !old.completed || (bytes as f64) < old.peak_reserved_bytes as f64 * (1.0 - MIN_SAVING)
        };
        // Where the old release was left untuned, tuning the new one would be an unfair comparison.
        let is_tuned = !before.completed || after.peak_reserved_bytes < before.peak_reserved_bytes;
        let is_no_worse = !after.completed || tuned <= after.peak_reserved_bytes;
        let is_better = as_it_is.is_some_and(|it| beats(it, before)) && is_no_worse
            || is_tuned && beats(tuned, after);
        let (major, minor) = PLACEMENT_HEAPS_SINCE;
        is_better.then(|| Self {
            release: format!("{major}.{minor}"),
            peak_reserved_bytes: as_it_is,
            tuned_peak_reserved_bytes: tuned,
        })
    }
}

//! A forecast for stock PyTorch on a Mac, as the settings of its model.

use crate::runtimes::Forecast;
use crate::runtimes::pytorch::mps;
use crate::settings::flag::{FlagInfo, Layer, Value};
use crate::tuning::replay::PytorchSettings;

impl Forecast {
    /// The settings for the model of PyTorch 2.16, unless a finding is an error.
    pub(crate) fn model_settings(&self) -> Option<PytorchSettings> {
        (!self.diagnostics.has_errors()).then(|| PytorchSettings {
            high_watermark_ratio: self.get(&mps::HIGH_WATERMARK_RATIO),
            low_watermark_ratio: self.get(&mps::LOW_WATERMARK_RATIO),
            large_alloc_threshold_mb: self.get(&mps::LARGE_ALLOC_THRESHOLD),
        })
    }

    /// The values that `--set` gave, each with the flag that it named.
    pub(crate) fn arguments(&self) -> Vec<(&'static FlagInfo, Value)> {
        let given = self.slots.iter().filter(|it| it.layer() > Layer::Variable);
        given
            .map(|slot| (slot.row.file_key(), slot.value.clone()))
            .collect()
    }
}

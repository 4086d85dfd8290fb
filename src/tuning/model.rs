//! The settings that an allocator, or the model of one, is replayed with.

use std::sync::Arc;

use once_cell::sync::Lazy;

use super::replay::{AllocatorKind, PytorchSettings, Replay};
use crate::allocators::config::Config;
use crate::allocators::device::{Device, DeviceInfo};
use crate::diagnostic::Diagnostics;
use crate::runtimes::pytorch::mps;
use crate::runtimes::{Delivery, Target, without_foreign_tables};
use crate::settings::source::Sources;

/// An allocator's valid settings.
#[derive(Clone)]
pub(crate) enum AllocatorSettings {
    Heap(Config),
    Pytorch(PytorchSettings),
}

/// The runtime whose settings `allocator` takes.
pub(crate) fn target_of(allocator: AllocatorKind) -> Target {
    match allocator {
        AllocatorKind::Pytorch216 => Target::pytorch_mps(),
        _ => Target::default(),
    }
}

impl AllocatorSettings {
    /// The settings that `sources` give `allocator`, unless a diagnostic is an error.
    pub(crate) fn read(
        allocator: AllocatorKind,
        sources: &Sources,
        delivery: Delivery,
        device: &DeviceInfo,
    ) -> (Option<Self>, Diagnostics) {
        let (setup, diagnostics) = if allocator == AllocatorKind::Pytorch216 {
            let resolved = target_of(allocator).resolve_noting_file(sources, delivery, device);
            let settings = PytorchSettings {
                high_watermark_ratio: resolved.get(&mps::HIGH_WATERMARK_RATIO),
                low_watermark_ratio: resolved.get(&mps::LOW_WATERMARK_RATIO),
                large_alloc_threshold_mb: resolved.get(&mps::LARGE_ALLOC_THRESHOLD),
            };
            (Self::Pytorch(settings), resolved.diagnostics)
        } else {
            // The real allocators are built as an embedding program builds them.
            let config = match Config::load(&without_foreign_tables(sources)) {
                Ok(config) => config,
                Err(errors) => return (None, errors),
            };
            let mut diagnostics = allocator.warnings_in(&config);
            if allocator.is_heap() {
                diagnostics.extend(config.findings_on(device.recommended_working_set_bytes));
            }
            (Self::Heap(config), diagnostics)
        };
        ((!diagnostics.has_errors()).then_some(setup), diagnostics)
    }

    /// A replay with these settings.
    pub(crate) fn replay(&self, device: Arc<dyn Device>) -> Replay<'_> {
        static UNUSED: Lazy<Config> = Lazy::new(Config::default);
        match self {
            Self::Heap(config) => Replay::new(config, device),
            Self::Pytorch(settings) => Replay::new(&UNUSED, device)
                .allocator(AllocatorKind::Pytorch216)
                .pytorch_settings(*settings),
        }
    }
}

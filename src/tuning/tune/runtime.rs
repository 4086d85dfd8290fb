//! The two runtimes that can be tuned, and how each reads its settings.

use std::sync::Arc;

use super::key::{Changes, Tunable, UNLIMITED};
use super::lines::{Variables, with_arguments};
use super::workload::{Metrics, Workload};
use crate::allocators::config::{Config, mps};
use crate::allocators::device::{Device, DeviceInfo, SimulatedDevice};
use crate::allocators::heap::HeapAllocator;
use crate::diagnostic::Diagnostics;
use crate::runtimes::{Delivery, Target};
use crate::settings::flag::{FlagInfo, Layer, Mask, Value};
use crate::settings::source::{Environment, Sources};
pub(super) use crate::tuning::model::AllocatorSettings;
use crate::tuning::model::target_of;
use crate::tuning::replay::{
    AllocatorKind, HeapSubject, Pytorch216, PytorchSettings, ReplayError, Report, Sample,
};

const TUNABLE: [AllocatorKind; 2] = [AllocatorKind::Heap, AllocatorKind::Pytorch216];

/// A runtime with the user's present settings, on a device.
pub(crate) struct Runtime {
    pub(super) target: Target,
    allocator: AllocatorKind,
    pub(super) delivery: Delivery,
    pub(super) sources: Sources,
    /// The variables among the sources.
    pub(super) environment: Environment,
    pub(super) device: DeviceInfo,
    /// The allocator's values that `--set` gave. No variable could override them, so they are not tuned.
    pub(super) held: Vec<(&'static FlagInfo, Value)>,
    /// Whether `allocconf run` would start the runtime with other values than the variables give.
    pub(super) differs_under_run: bool,
}

impl Runtime {
    /// Fails, with the reason, for a target that there is no model of.
    pub(crate) fn new(
        target: &Target,
        sources: Sources,
        delivery: Delivery,
        device: &DeviceInfo,
    ) -> Result<Self, String> {
        let Some(allocator) = TUNABLE.into_iter().find(|&it| target_of(it) == *target) else {
            let modelled = Target::pytorch_mps();
            return Err(match target.name() == modelled.name() {
                true => format!(
                    "cannot tune `{target}`: the model is of PyTorch 2.16, and other releases have other allocators \
                     and settings; use `--target {modelled}` to see what 2.16 would need"
                ),
                false => format!(
                    "cannot tune `{target}`: there is no model of its allocator; \
                     the targets that have one are `allocconf` and `{modelled}`"
                ),
            });
        };
        let resolved = target.resolve(&sources, Delivery::Exported, device);
        let tables = [Tunable::High, Tunable::Threshold].map(|key| key.flag().table());
        let held = (resolved
            .settings
            .iter()
            .filter(|it| it.layer() > Layer::Variable))
        .map(|setting| (resolved.config_key(setting), setting.value.clone()))
        .filter(|(key, _)| tables.contains(&key.table()));
        let mut runtime = Self {
            target: *target,
            allocator,
            delivery: if delivery == Delivery::AsIs {
                delivery
            } else {
                resolved.delivery
            },
            environment: sources.split_environment().0,
            sources,
            device: device.clone(),
            held: held.collect(),
            differs_under_run: false,
        };
        let values = |delivery| {
            let setup = runtime.read(&Variables::new(), delivery)?;
            Some([Tunable::High, Tunable::Low, Tunable::Threshold].map(|key| setup.value(key)))
        };
        runtime.differs_under_run = !target.needs_config_file(delivery)
            && values(Delivery::Exported).is_some_and(|it| Some(it) != values(Delivery::AsIs));
        Ok(runtime)
    }

    /// The settings as they are now, unless a diagnostic is an error.
    pub(crate) fn present(&self) -> (Option<AllocatorSettings>, Diagnostics) {
        AllocatorSettings::read(self.allocator, &self.sources, self.delivery, &self.device)
    }

    pub(super) fn holds(&self, key: Tunable) -> bool {
        (self.held.iter()).any(|(flag, _)| std::ptr::eq(*flag, key.flag()))
    }

    /// The settings once the variables for `changes` are exported. Every trial is read this way, so
    /// that what is printed is what was measured.
    pub(super) fn setup(&self, changes: &Changes) -> Option<AllocatorSettings> {
        // The program will not have the `--set` that would hide these.
        let hidden = changes.iter().filter(|(key, _)| self.holds(**key));
        let sources = with_arguments(self.exporting(&self.variables(changes)?), hidden);
        AllocatorSettings::read(self.allocator, &sources, Delivery::AsIs, &self.device).0
    }

    /// The settings once `variables` are exported.
    pub(super) fn read(
        &self,
        variables: &Variables,
        delivery: Delivery,
    ) -> Option<AllocatorSettings> {
        AllocatorSettings::read(
            self.allocator,
            &self.exporting(variables),
            delivery,
            &self.device,
        )
        .0
    }

    fn exporting(&self, variables: &Variables) -> Sources {
        (self.sources.clone()).environment(variables.clone().into_iter().collect())
    }

    /// A fresh copy of the device's figures, which takes no memory.
    fn simulated_device(&self) -> Arc<dyn Device> {
        Arc::new(SimulatedDevice::from_info(self.device.clone()))
    }

    /// Runs `workload` with each request `extra_percent` larger.
    pub(super) fn measure(
        &self,
        setup: &AllocatorSettings,
        workload: &Workload,
        extra_percent: u64,
    ) -> Option<Metrics> {
        Some(match setup {
            AllocatorSettings::Heap(config) => {
                let quiet = match config.get(&mps::DEBUG_VERBOSITY) {
                    Mask(0) => config.clone(),
                    _ => config.with_mps_settings("debug_verbosity:0").ok()?,
                };
                let allocator = HeapAllocator::new(&quiet, self.simulated_device()).ok()?;
                workload.run(HeapSubject::new(allocator, 0), extra_percent)
            }
            AllocatorSettings::Pytorch(settings) => {
                workload.run(Pytorch216::new(&self.device, *settings), extra_percent)
            }
        })
    }

    /// What `allocconf replay` would report.
    pub(crate) fn replay(
        &self,
        setup: &AllocatorSettings,
        workload: &Workload,
        observer: Option<&mut dyn FnMut(Sample)>,
    ) -> Result<Report, ReplayError> {
        let mut replay = setup.replay(self.simulated_device());
        if let Some(observer) = observer {
            replay = replay.on_sample(observer);
        }
        replay.run(workload.operations().iter().copied().map(Ok))
    }
}

impl AllocatorSettings {
    /// The same allocator with nothing set.
    pub(super) fn defaults(&self) -> Self {
        match self {
            Self::Heap(_) => Self::Heap(Config::default()),
            Self::Pytorch(_) => Self::Pytorch(PytorchSettings::default()),
        }
    }

    pub(super) fn value(&self, key: Tunable) -> f64 {
        match (self, key) {
            (Self::Heap(config), _) => (config.snapshot().settings().iter())
                .find(|setting| std::ptr::eq(setting.flag(), key.flag()))
                .and_then(|setting| setting.value().as_float())
                .unwrap_or(UNLIMITED),
            (Self::Pytorch(settings), Tunable::High) => settings.high_watermark_ratio,
            (Self::Pytorch(settings), Tunable::Low) => settings.low_watermark_ratio,
            (Self::Pytorch(settings), _) => settings.large_alloc_threshold_mb as f64,
        }
    }
}

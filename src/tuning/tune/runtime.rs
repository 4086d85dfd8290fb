//! The two runtimes that can be tuned, and how each reads its settings.

use std::sync::Arc;

use super::key::{Changes, Tunable, UNLIMITED};
use super::lines::{Variables, with_arguments};
use super::workload::{Metrics, Workload};
use crate::allocators::config::{Config, mps};
use crate::allocators::device::{Device, DeviceInfo, SimulatedDevice};
use crate::allocators::heap::HeapAllocator;
use crate::diagnostic::Diagnostics;
use crate::runtimes::{Target, without_foreign_tables};
use crate::settings::flag::{FlagInfo, Layer, Mask, Setting, Value};
use crate::settings::source::{Environment, Sources};
use crate::tuning::replay::{
    AllocatorKind, HeapSubject, Pytorch216, PytorchSettings, Replay, ReplayError, Report, Sample,
};

/// A runtime with the user's present settings, on a device.
pub(crate) struct Runtime {
    pub(super) reader: Reader,
    pub(super) sources: Sources,
    /// The variables among the sources.
    pub(super) environment: Environment,
    pub(super) device: DeviceInfo,
    /// The allocator's values that `--set` gave. No variable could override them, so they are not tuned.
    pub(super) held: Vec<(&'static FlagInfo, Value)>,
    /// Whether `allocconf run` would start stock PyTorch with other values than the variables give.
    pub(super) differs_under_run: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reader {
    Own,
    /// Stock PyTorch, which reads only variables.
    Pytorch,
    /// The same, with the file and `--set` handed over.
    PytorchUnderRun,
}

/// An allocator's valid settings.
#[derive(Clone)]
pub(crate) enum AllocatorSettings {
    Heap(Config),
    Pytorch(PytorchSettings),
}

impl Runtime {
    /// `is_given` says that the user named a file or settings. Fails, with the reason, for a
    /// target that there is no model of.
    pub(crate) fn new(
        target: &Target,
        sources: Sources,
        is_given: bool,
        device: &DeviceInfo,
    ) -> Result<Self, String> {
        let (name, modelled) = (target.to_string(), Target::pytorch_mps().to_string());
        let (reader, sources) = match target {
            Target::Allocconf => (Reader::Own, without_foreign_tables(&sources)),
            _ if name == modelled && is_given => (Reader::PytorchUnderRun, sources),
            _ if name == modelled => (Reader::Pytorch, sources),
            _ if name.starts_with(&modelled) => {
                return Err(format!(
                    "cannot tune `{name}`: the model is of PyTorch 2.16, and other releases have other allocators \
                     and settings; use `--target {modelled}` to see what 2.16 would need"
                ));
            }
            _ => {
                return Err(format!(
                    "cannot tune `{name}`: there is no model of its allocator; \
                     the targets that have one are `allocconf` and `{modelled}`"
                ));
            }
        };
        let mut runtime = Self {
            reader,
            environment: sources.split_environment().0,
            sources,
            device: device.clone(),
            held: Vec::new(),
            differs_under_run: false,
        };
        runtime.held = match target.merged(&runtime.sources, device) {
            Some(merged) => merged.forecast.arguments(),
            None => own_arguments(&runtime.sources),
        };
        let as_it_is = &Variables::new();
        runtime.differs_under_run = reader == Reader::Pytorch
            && (runtime.under_run(as_it_is)).is_some_and(|it| Some(it) != runtime.bare(as_it_is));
        Ok(runtime)
    }

    /// The settings as they are now, unless a finding is an error.
    pub(crate) fn present(&self) -> (Option<AllocatorSettings>, Diagnostics) {
        let is_given = match self.reader {
            Reader::Own => return self.read_own(&self.sources),
            reader => reader == Reader::PytorchUnderRun,
        };
        let forecast = Target::pytorch_mps().outlook(&self.sources, is_given, &self.device);
        forecast
            .map(|it| {
                (
                    it.model_settings().map(AllocatorSettings::Pytorch),
                    it.diagnostics,
                )
            })
            .unwrap_or_default()
    }

    pub(super) fn holds(&self, key: Tunable) -> bool {
        (self.held.iter()).any(|(flag, _)| std::ptr::eq(*flag, key.flag()))
    }

    /// The settings once the variables for `changes` are exported. Every trial is read this way, so
    /// that what is printed is what was measured.
    pub(super) fn setup(&self, changes: &Changes) -> Option<AllocatorSettings> {
        let variables = self.variables(changes)?;
        if self.reader != Reader::Own {
            return self.bare(&variables).map(AllocatorSettings::Pytorch);
        }
        // The program will not have the `--set` that would hide these.
        let hidden = changes.iter().filter(|(key, _)| self.holds(**key));
        (self.read_own(&with_arguments(self.exporting(&variables), hidden))).0
    }

    fn exporting(&self, variables: &Variables) -> Sources {
        (self.sources.clone()).environment(variables.clone().into_iter().collect())
    }

    fn read_own(&self, sources: &Sources) -> (Option<AllocatorSettings>, Diagnostics) {
        let config = match Config::load(sources) {
            Ok(config) => config,
            Err(errors) => return (None, errors),
        };
        let mut findings = AllocatorKind::Heap.warnings_in(&config);
        findings.extend(config.findings_on(self.device.recommended_working_set_bytes));
        (
            (!findings.has_errors()).then_some(AllocatorSettings::Heap(config)),
            findings,
        )
    }

    /// What stock PyTorch reads once `variables` are exported.
    pub(super) fn bare(&self, variables: &Variables) -> Option<PytorchSettings> {
        let (environment, _) = self.exporting(variables).split_environment();
        (Target::pytorch_mps().forecast(&environment, &self.device)?).model_settings()
    }

    /// The same, when `allocconf run` starts it.
    pub(super) fn under_run(&self, variables: &Variables) -> Option<PytorchSettings> {
        let merged = Target::pytorch_mps().merged(&self.exporting(variables), &self.device)?;
        merged.forecast.model_settings()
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
        let default = Config::default();
        let mut replay = match setup {
            AllocatorSettings::Heap(config) => Replay::new(config, self.simulated_device()),
            AllocatorSettings::Pytorch(settings) => Replay::new(&default, self.simulated_device())
                .allocator(AllocatorKind::Pytorch216)
                .pytorch_settings(*settings),
        };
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
            (Self::Heap(_), _) => (self.own_setting(key))
                .and_then(|setting| setting.value().as_float())
                .unwrap_or(UNLIMITED),
            (Self::Pytorch(settings), Tunable::High) => settings.high_watermark_ratio,
            (Self::Pytorch(settings), Tunable::Low) => settings.low_watermark_ratio,
            (Self::Pytorch(settings), _) => settings.large_alloc_threshold_mb as f64,
        }
    }

    fn own_setting(&self, key: Tunable) -> Option<&Setting> {
        let Self::Heap(config) = self else {
            return None;
        };
        let mut settings = config.snapshot().settings().iter();
        settings.find(|setting| std::ptr::eq(setting.flag(), key.flag()))
    }
}

/// The heap allocator's values that `--set` gave.
fn own_arguments(sources: &Sources) -> Vec<(&'static FlagInfo, Value)> {
    let snapshot = crate::allocators::config::registry().resolve_leniently(sources);
    (snapshot.settings().iter())
        .filter(|it| it.layer() > Layer::Variable && it.flag().table() == mps::GROUP.table())
        .map(|setting| (setting.flag, setting.value.clone()))
        .collect()
}

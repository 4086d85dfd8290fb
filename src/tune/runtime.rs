//! The two runtimes that can be tuned: how each reads its settings, and the variables that change them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::key::{Changes, Key, UNLIMITED, printed};
use super::workload::{Figures, Workload};
use crate::config::{Config, mps};
use crate::device::{Device, DeviceInfo, SimulatedDevice};
use crate::diagnostic::text::is_space;
use crate::diagnostic::{Diagnostics, Fix, SourceText};
use crate::flag::{Layer, Mask, Setting};
use crate::heap::HeapAllocator;
use crate::replay::{
    AllocatorKind, HeapSubject, Pytorch216, PytorchSettings, Replay, ReplayError, Report, Sample,
};
use crate::source::conf_syntax::split;
use crate::source::{Environment, Sources};
use crate::target::{self, Target};

const OWN_CONF: &str = "PYTORCH_MPS_ALLOC_CONF";
const PYTORCH_CONF: &str = "PYTORCH_ALLOC_CONF";

/// Variables by name.
pub(crate) type Variables = BTreeMap<&'static str, String>;

/// A runtime with the user's present settings, on a device.
pub(crate) struct Runtime {
    /// `None` for stock PyTorch, which reads only variables.
    own_sources: Option<Sources>,
    environment: Environment,
    pub(super) device: DeviceInfo,
}

/// An allocator's valid settings.
#[derive(Clone)]
pub(crate) enum Setup {
    Heap(Config),
    Pytorch(PytorchSettings),
}

impl Runtime {
    /// Fails, with the reason, for a target that there is no model of.
    pub(crate) fn new(
        target: &Target,
        sources: Sources,
        environment: Environment,
        device: &DeviceInfo,
    ) -> Result<Self, String> {
        let (name, modelled) = (target.to_string(), Target::pytorch_mps().to_string());
        let own_sources = match target {
            Target::Allocconf => Some(sources),
            _ if name == modelled => None,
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
        Ok(Self {
            own_sources,
            environment,
            device: device.clone(),
        })
    }

    /// The settings as they are now, unless a finding is an error.
    pub(crate) fn present(&self) -> (Option<Setup>, Diagnostics) {
        self.read(&Variables::new())
    }

    /// The settings once `variables` are exported. Every trial is read this way, so that what is
    /// printed is what was measured.
    pub(super) fn read(&self, variables: &Variables) -> (Option<Setup>, Diagnostics) {
        let (setup, findings) = if let Some(sources) = &self.own_sources {
            let sources = (sources.clone()).environment(variables.clone().into_iter().collect());
            match Config::load(&sources) {
                Ok(config) => {
                    let mut findings = AllocatorKind::Heap.warnings_in(&config);
                    findings.extend(config.findings_on(self.device.recommended_working_set_bytes));
                    (Setup::Heap(config), findings)
                }
                Err(errors) => return (None, errors),
            }
        } else {
            let mut environment = self.environment.clone();
            (variables.iter()).for_each(|(name, value)| environment.set(name, value));
            let (settings, findings) = target::pytorch_settings(&environment, &self.device);
            (Setup::Pytorch(settings), findings)
        };
        ((!findings.has_errors()).then_some(setup), findings)
    }

    /// The variables to export for `changes`. A conf string keeps its other keys.
    pub(super) fn variables(&self, changes: &Changes) -> Variables {
        let mut variables = Variables::new();
        for (key, value) in changes {
            let (name, is_conf_string) = match key {
                _ if self.own_sources.is_some() => (OWN_CONF, true),
                Key::High => ("PYTORCH_MPS_HIGH_WATERMARK_RATIO", false),
                Key::Low => ("PYTORCH_MPS_LOW_WATERMARK_RATIO", false),
                _ => (PYTORCH_CONF, true),
            };
            let present = self.environment.get(name).unwrap_or_default();
            let text = (variables.entry(name)).or_insert_with(|| present.to_string_lossy().into());
            *text = match is_conf_string {
                true => with_pair(text, key.name(), value),
                false => value.clone(),
            };
        }
        variables
    }

    /// A fresh copy of the device's figures, which takes no memory.
    fn simulated_device(&self) -> Arc<dyn Device> {
        Arc::new(SimulatedDevice::from_info(self.device.clone()))
    }

    /// Runs `workload` with each request `extra_percent` larger.
    pub(super) fn measure(
        &self,
        setup: &Setup,
        workload: &Workload,
        extra_percent: u64,
    ) -> Option<Figures> {
        Some(match setup {
            Setup::Heap(config) => {
                let quiet = match config.get(&mps::DEBUG_VERBOSITY) {
                    Mask(0) => config.clone(),
                    _ => config.with_mps_settings("debug_verbosity:0").ok()?,
                };
                let allocator = HeapAllocator::new(&quiet, self.simulated_device()).ok()?;
                workload.run(HeapSubject::new(allocator, 0), extra_percent)
            }
            Setup::Pytorch(settings) => {
                workload.run(Pytorch216::new(&self.device, *settings), extra_percent)
            }
        })
    }

    /// What `allocconf replay` would report.
    pub(crate) fn replay(
        &self,
        setup: &Setup,
        workload: &Workload,
        observer: Option<&mut dyn FnMut(Sample)>,
    ) -> Result<Report, ReplayError> {
        let default = Config::default();
        let mut replay = match setup {
            Setup::Heap(config) => Replay::new(config, self.simulated_device()),
            Setup::Pytorch(settings) => Replay::new(&default, self.simulated_device())
                .allocator(AllocatorKind::Pytorch216)
                .pytorch_settings(*settings),
        };
        if let Some(observer) = observer {
            replay = replay.on_sample(observer);
        }
        replay.run(workload.operations().iter().copied().map(Ok))
    }
}

impl Setup {
    /// The same allocator with nothing set.
    pub(super) fn defaults(&self) -> Self {
        match self {
            Self::Heap(_) => Self::Heap(Config::default()),
            Self::Pytorch(_) => Self::Pytorch(PytorchSettings::default()),
        }
    }

    pub(super) fn value(&self, key: Key) -> f64 {
        match (self, key) {
            (Self::Heap(_), _) => (self.own_setting(key))
                .and_then(|setting| setting.value().as_float())
                .unwrap_or(UNLIMITED),
            (Self::Pytorch(settings), Key::High) => settings.high_watermark_ratio,
            (Self::Pytorch(settings), Key::Low) => settings.low_watermark_ratio,
            (Self::Pytorch(settings), _) => settings.large_alloc_threshold_mb as f64,
        }
    }

    /// The values given with `--set`. No variable could override them, so they are not tuned.
    pub(super) fn held(&self) -> Changes {
        let is_held =
            |&key: &Key| (self.own_setting(key)).is_some_and(|it| it.layer() > Layer::Variable);
        let keys = Key::OWN.into_iter().filter(is_held);
        keys.map(|key| (key, printed(self.value(key)))).collect()
    }

    fn own_setting(&self, key: Key) -> Option<&Setting> {
        let Self::Heap(config) = self else {
            return None;
        };
        let flag = key.own_flag()?;
        let mut settings = config.snapshot().settings().iter();
        settings.find(|setting| std::ptr::eq(setting.flag(), flag))
    }
}

/// `conf_string` with `key` set to `value`, in its place if it is there.
fn with_pair(conf_string: &str, key: &str, value: &str) -> String {
    let text = conf_string.trim_matches(|c| is_space(c) || c == ',');
    let string = SourceText::new("", text).whole();
    let (mut pairs, _) = split(&string, &|key| Some(mps::GROUP.flag(key)?.kind()));
    pairs.retain(|pair| pair.key.text() == key);
    match (&pairs[..], text) {
        ([], "") => format!("{key}:{value}"),
        ([], _) => format!("{text},{key}:{value}"),
        _ => (pairs.iter())
            .fold(Fix::default(), |fix, pair| fix.and(&pair.value, value))
            .applied_to(&string),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conf_string_keeps_its_other_keys() {
        for (before, after) in [
            ("", "k:8"),
            (" a:[1:2,>:4], ", "a:[1:2,>:4],k:8"),
            ("k:1,a:True, k : 2", "k:8,a:True, k : 8"),
            ("kk:1", "kk:1,k:8"),
        ] {
            assert_eq!(with_pair(before, "k", "8"), after);
        }
    }
}

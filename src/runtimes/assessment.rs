//! Everything there is to say about some sources on one device, valid or not.

use crate::allocators::config::{Config, HeapLimits, registry};
use crate::allocators::device::DeviceInfo;
use crate::diagnostic::{Diagnostics, Severity};
use crate::settings::flag::{Registry, Setting};
use crate::settings::resolve::Snapshot;
use crate::settings::source::Sources;

/// What `check` and `show` report for a program that embeds this library.
pub(crate) struct Assessment {
    /// Refused values are passed over, so this is valid only if `diagnostics` has no error.
    snapshot: Snapshot,
    pub(crate) limits: HeapLimits,
    pub(crate) diagnostics: Diagnostics,
}

impl Assessment {
    /// `registry` has the shipped groups, and perhaps more.
    pub(crate) fn new(registry: &Registry, sources: &Sources, device: &DeviceInfo) -> Self {
        let snapshot = registry.resolve_leniently(sources);
        let working_set = device.recommended_working_set_bytes;
        let mut diagnostics = snapshot.warnings().clone();
        // Beside an error, a note on limits that will not hold is noise.
        let is_valid = !diagnostics.has_errors();
        let on_device =
            HeapLimits::device_findings(&snapshot, working_set, device.physical_memory_bytes);
        let keeps_notes = is_valid && !on_device.has_errors();
        diagnostics.extend(
            on_device
                .into_iter()
                .filter(|finding| keeps_notes || finding.severity() > Severity::Note),
        );
        Self {
            limits: HeapLimits::new(&snapshot, working_set),
            snapshot,
            diagnostics,
        }
    }

    /// The settings that such a program reads.
    pub(crate) fn settings(&self) -> impl Iterator<Item = &Setting> {
        self.snapshot
            .settings()
            .iter()
            .filter(|setting| is_shipped(setting))
    }

    /// What the user has set in the other groups.
    pub(crate) fn settings_for_others(&self) -> impl Iterator<Item = &Setting> {
        let all = self.snapshot.settings().iter();
        all.filter(|setting| !is_shipped(setting) && setting.location().is_some())
    }

    /// The config, unless there is an error.
    pub(crate) fn config(&self) -> Option<Config> {
        (!self.diagnostics.has_errors()).then(|| Config {
            snapshot: self.snapshot.clone(),
        })
    }
}

fn is_shipped(setting: &Setting) -> bool {
    registry().group(setting.flag().table()).is_some()
}

//! Layers the settings that the sources yield into one value for each flag.

mod figment_view;
mod snapshot;

pub use snapshot::Snapshot;

use crate::diagnostic::Diagnostics;
use crate::settings::flag::{FlagInfo, Registry, Rules, Setting, position_of};
use crate::settings::source::{Collector, Sources};

impl Registry {
    /// Works out every flag's value. This is a pure function of `sources`.
    ///
    /// It fails with all the diagnostics, warnings included, if any of them is an error. A bad value
    /// is an error even where a higher layer overrides it.
    pub fn resolve(&self, sources: &Sources) -> Result<Snapshot, Diagnostics> {
        self.resolve_leniently(sources).into_valid()
    }

    /// As [`Self::resolve`], but refused values are skipped and the errors stay among the warnings.
    pub(crate) fn resolve_leniently(&self, sources: &Sources) -> Snapshot {
        let mut collector = Collector::new(self);
        sources.read_into(&mut collector);
        Snapshot::layered(self, defaults(self.flags()), collector, false)
    }
}

/// Each of `flags` at its declared default.
pub(crate) fn defaults(flags: impl Iterator<Item = &'static FlagInfo>) -> Vec<Setting> {
    (flags.map(|flag| Setting::new(flag, flag.default().clone(), None))).collect()
}

/// Puts the values that were `found` on top of `settings`. Within a layer, the later value wins.
pub(crate) fn layer(
    mut settings: Vec<Setting>,
    mut found: Vec<Setting>,
    refused: &[&FlagInfo],
) -> Vec<Setting> {
    found.sort_by_key(Setting::layer);
    for setting in found {
        if let Some(index) = position_of(&settings, setting.flag) {
            settings[index].override_with(setting);
        }
    }
    for flag in refused {
        if let Some(index) = position_of(&settings, flag) {
            settings[index].is_doubtful = true;
        }
    }
    settings
}

/// Lets each group's rules check the layered settings and adjust their defaults.
pub(crate) fn apply_rules(
    registry: &Registry,
    settings: &mut [Setting],
    diagnostics: &mut Diagnostics,
    is_update: bool,
) {
    for rules in registry
        .groups()
        .iter()
        .filter_map(|group| group.spec.rules)
    {
        rules(&mut Rules {
            settings,
            diagnostics,
            is_update,
        });
    }
}

//! Layers the settings that the sources yield into one value for each flag.

mod figment_view;
mod snapshot;

use std::sync::Arc;

pub use snapshot::Snapshot;

use crate::diagnostic::Diagnostics;
use crate::settings::flag::{Registry, Rules, Setting, position_of};
use crate::settings::source::{Collector, Sources};

impl Registry {
    /// Works out every flag's value. This is a pure function of `sources`.
    ///
    /// It fails with all the findings, warnings included, if any of them is an error. A bad value
    /// is an error even where a higher layer overrides it.
    pub fn resolve(&self, sources: &Sources) -> Result<Snapshot, Diagnostics> {
        self.resolve_leniently(sources).into_valid()
    }

    /// As [`Self::resolve`], but refused values are passed over and the errors stay among the warnings.
    pub(crate) fn resolve_leniently(&self, sources: &Sources) -> Snapshot {
        let mut collector = Collector::new(self);
        sources.read_into(&mut collector);
        let defaults = self
            .flags()
            .map(|flag| Setting::new(flag, flag.default().clone(), None));
        layer(self, defaults.collect(), collector, false)
    }
}

/// Puts what `collector` holds on top of `settings`, and lets each group's rules see the result.
fn layer(
    registry: &Registry,
    mut settings: Vec<Setting>,
    collector: Collector<'_>,
    is_update: bool,
) -> Snapshot {
    let Collector {
        settings: mut found,
        refused,
        mut diagnostics,
        ..
    } = collector;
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
    for rules in registry
        .groups()
        .iter()
        .filter_map(|group| group.spec.rules)
    {
        rules(&mut Rules {
            settings: &mut settings,
            diagnostics: &mut diagnostics,
            is_update,
        });
    }
    diagnostics.tidy();
    Snapshot {
        registry: registry.clone(),
        settings: Arc::from(settings),
        warnings: diagnostics,
    }
}

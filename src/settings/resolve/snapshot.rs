//! The result of a resolution.

use std::sync::Arc;

use crate::diagnostic::text::quoted;
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Severity, SourceText};
use crate::settings::flag::{Flag, FlagValue, Group, Layer, Registry, Setting, position_of_static};
use crate::settings::source::Collector;
use crate::sync::{Mutex, lock};

/// A valid value for every flag of a registry, each with its origin. It never changes, and is cheap to clone.
#[derive(Clone, Debug)]
pub struct Snapshot {
    registry: Registry,
    /// In the order of the registry's flags.
    settings: Arc<[Setting]>,
    warnings: Diagnostics,
}

impl Snapshot {
    /// `settings` are in the order of the registry's flags.
    pub(crate) fn new(registry: &Registry, settings: Vec<Setting>, warnings: Diagnostics) -> Self {
        Self {
            registry: registry.clone(),
            settings: settings.into(),
            warnings,
        }
    }

    /// Puts what `collector` holds on top of `settings`, and applies the rules.
    pub(super) fn layered(
        registry: &Registry,
        settings: Vec<Setting>,
        collector: Collector<'_>,
        is_update: bool,
    ) -> Self {
        let mut settings = super::layer(settings, collector.settings, &collector.refused);
        let mut diagnostics = collector.diagnostics;
        super::apply_rules(registry, &mut settings, &mut diagnostics, is_update);
        diagnostics.tidy();
        Self::new(registry, settings, diagnostics)
    }

    /// The value of `flag`. If it is not in the registry, this logs a warning once and gives the default.
    pub fn get<T: FlagValue>(&self, flag: &Flag<T>) -> T {
        let setting = self.setting(flag);
        if setting.is_none() {
            flag.info().log_not_loaded();
        }
        flag.typed(setting.map(Setting::value))
    }

    /// As [`get`](Self::get), but it fails if `flag` is not in the registry.
    pub fn try_get<T: FlagValue>(&self, flag: &Flag<T>) -> Result<T, Diagnostics> {
        match self.setting(flag) {
            Some(setting) => Ok(flag.typed(Some(setting.value()))),
            None => Err(flag.info().not_loaded().into()),
        }
    }

    /// The value of `flag` with its origin, if it is in the registry.
    pub fn setting<T: FlagValue>(&self, flag: &Flag<T>) -> Option<&Setting> {
        let index = position_of_static(&self.settings, flag.info())?;
        Some(&self.settings[index])
    }

    /// The setting with this full key. This reads a flag that was declared as data.
    pub fn find(&self, key: &str) -> Option<&Setting> {
        self.settings
            .iter()
            .find(|setting| setting.flag.key() == key)
    }

    /// Every setting, in the order of the declarations.
    pub fn settings(&self) -> &[Setting] {
        &self.settings
    }

    /// The warnings and notes that came with it.
    pub fn warnings(&self) -> &Diagnostics {
        &self.warnings
    }

    /// The registry that it was resolved from.
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// A snapshot in which the keys that `conf_string` names have new values, and the others keep theirs.
    ///
    /// It is all or nothing, and only [live](crate::FlagSpec::live) flags may be named. The
    /// new snapshot's warnings are those that the update has a part in.
    pub fn updated(&self, group: &Group, conf_string: &str) -> Result<Self, Diagnostics> {
        let Some(group) = self.registry.registered(group) else {
            let message = format!("the group {} is not registered", quoted(group.table()));
            return Err(Diagnostic::error(Code::InvalidDeclaration, message).into());
        };
        let update = SourceText::new("run-time update", conf_string).whole();
        let mut collector = Collector::new(&self.registry);
        collector.read_conf_string(group, &update, Layer::Update);

        // The rules work the defaults of live flags out afresh.
        let kept = self.settings.iter().map(|setting| match setting.origin {
            None if setting.flag.is_live() => {
                Setting::new(setting.flag, setting.flag.default().clone(), None)
            }
            _ => setting.clone(),
        });
        let mut updated = Self::layered(&self.registry, kept.collect(), collector, true);
        let is_new = |diagnostic: &Diagnostic| {
            diagnostic.severity() == Severity::Error
                || diagnostic
                    .location()
                    .into_iter()
                    .chain(diagnostic.related())
                    .any(|at| at.shares_source(&update))
        };
        updated.warnings = updated.warnings.into_iter().filter(is_new).collect();
        updated.into_valid()
    }

    /// Makes [`Flag::get`] return these values, on every thread.
    ///
    /// It may be called again with a later snapshot. That fails, and changes nothing, if a flag
    /// that is not [live](crate::FlagSpec::live) would get another value.
    pub fn install(&self) -> Result<(), Diagnostics> {
        static INSTALLING: Mutex<()> = Mutex::new(());
        let _one_at_a_time = lock(&INSTALLING);
        let flags = || self.registry.members().zip(self.settings.iter());
        let refusals = flags()
            .filter(|(_, setting)| !setting.flag.is_live())
            .filter_map(|(flag, setting)| {
                let installed = flag
                    .installed()
                    .filter(|installed| *installed != setting.value)?;
                let label = format!("it is already {}", quoted(&setting.flag.print(&installed)));
                Some(setting.flag.fixed_error().at(setting.location(), label))
            });
        refusals.collect::<Diagnostics>().into_result(())?;
        flags().for_each(|(flag, setting)| flag.install(&setting.value));
        Ok(())
    }

    pub(crate) fn into_valid(self) -> Result<Self, Diagnostics> {
        if self.warnings.has_errors() {
            Err(self.warnings)
        } else {
            Ok(self)
        }
    }
}

//! Translates the config file, `--set` and allocconf's conf strings for a runtime that reads none of them.

use super::detect::CHECK_TABLE;
use super::env_changes::cannot_express;
use super::misread::shown;
use super::origin::overridden;
use super::registry;
use super::release::Presence;
use super::resolver::Resolver;
use super::row::{Place, Row};
use super::target::{Delivery, Target};
use crate::diagnostic::text::quoted;
use crate::diagnostic::{Code, Diagnostic, Severity};
use crate::settings::flag::{Group, Layer, Origin, Setting};
use crate::settings::source::{Collector, Sources};

impl Resolver<'_> {
    /// Adds their settings to the variables that were read.
    pub(super) fn translate_own_sources(&mut self) {
        let runtime = self.target.runtime;
        let mut own = self.read_own_sources();
        own.settings.sort_by_key(Setting::layer);
        let mut translated = Vec::new();
        for (index, setting) in own.settings.iter().enumerate() {
            let mut later = own.settings[index + 1..].iter();
            let is_last = !later.any(|other| std::ptr::eq(other.flag, setting.flag));
            let row = (runtime.row_for_config_key(setting.flag))
                .map(|row| row.in_release(self.target.release));
            match (&row, &setting.origin) {
                (Some(row), Some(origin))
                    if !row.allows(&setting.value) && !is_unset(row, setting) =>
                {
                    self.refuse(row, origin);
                }
                (Some(row), Some(origin)) => {
                    if is_last {
                        self.check_translation(row, setting, origin);
                    }
                    if row.lifetime.in_release(self.target.release) != Presence::Absent {
                        let flag = row.flag();
                        translated.push(Setting {
                            flag,
                            ..setting.clone()
                        });
                    }
                }
                _ if is_last => {
                    let table = runtime.tables.first().map_or("", |group| group.table());
                    let help = format!("`allocconf flags {table}` lists what it has");
                    self.report(cannot_express(setting, runtime.title).with_help(help));
                }
                _ => {}
            }
        }
        // Within a layer the later value wins, and a variable that the runtime really reads must win.
        self.collector.settings.splice(..0, translated);
        let refused = (own.refused.iter()).filter_map(|flag| runtime.row_for_config_key(flag));
        self.collector.refused.extend(refused.map(Row::flag));
    }

    fn read_own_sources(&mut self) -> Collector<'static> {
        let runtime = self.target.runtime;
        let mut own = Collector::new(registry());
        let groups = registry().groups().iter().copied();
        let (used, unused): (Vec<&Group>, Vec<&Group>) =
            groups.partition(|it| runtime.uses_table(it.table()));
        let (_, sources) = self.sources.split_environment();
        (sources.skipping(
            unused
                .iter()
                .map(|group| group.table())
                .chain([CHECK_TABLE]),
        ))
        .read_into(&mut own);
        for group in used {
            let Some(name) = group.conf_variable() else {
                continue;
            };
            let Some(variable) = self.variable(name) else {
                continue;
            };
            let first = own.settings.len();
            own.read_conf_string(group, &variable.body(), Layer::Variable);
            // The variable stays while it holds a setting that would otherwise be lost.
            let mut read = own.settings[first..].iter();
            if read.all(|setting| runtime.row_for_config_key(setting.flag).is_some()) {
                self.export.replaced.push(name);
            }
        }
        for mut diagnostic in std::mem::take(&mut own.diagnostics) {
            if diagnostic.code != Code::SkippedTable {
                diagnostic.target = runtime.name.to_owned();
                self.diagnostics.push(diagnostic);
            }
        }
        own
    }

    fn refuse(&mut self, row: &Row, origin: &Origin) {
        let (name, found) = (origin.name(), quoted(origin.value.text()));
        let message = format!("{name} must be {}, but is {found}", row.expected());
        let error = Diagnostic::error(Code::OutOfRange, message)
            .at(
                &origin.value,
                format!("not for {}", self.target.runtime.framework),
            )
            .with_note(row.flag().summary());
        self.report(origin.suggest_removal(error, "correct it, or "));
        self.collector.refused.push(row.flag());
    }

    /// Reports a setting that will not arrive, or else records the variables that it supersedes.
    fn check_translation(&mut self, row: &Row, setting: &Setting, origin: &Origin) {
        if !self.release_has(row, &origin.key) {
            let warning = cannot_express(setting, &self.target.product())
                .with_note(format!("it is read {}", row.lifetime));
            return self.report(origin.suggest_removal(warning, "use a release that has it, or "));
        }
        let is_row = |flag| std::ptr::eq(flag, row.flag());
        let variable = self.collector.settings.iter().rfind(|it| is_row(it.flag));
        if let Some(variable) = variable.filter(|_| setting.layer() <= Layer::Variable) {
            let is_refused = self.collector.refused.iter().any(|&flag| is_row(flag));
            if let Some(winner) = variable.location()
                && variable.value != setting.value
                && !is_refused
            {
                self.report(overridden(&origin.name(), &origin.value, winner));
            }
            return;
        }
        let conf_variable = self.target.conf_variable();
        match row.place {
            Place::Variable => self.export.replaced.extend(row.names()),
            Place::Key(_) => self.export.replaced.extend(conf_variable),
        }
    }

    /// Makes the layered settings what the runtime will see after the export.
    pub(super) fn prepare_export(&mut self) {
        let (
            Target {
                runtime, release, ..
            },
            has_errors,
        ) = (self.target, self.diagnostics.has_errors());
        for setting in &mut self.settings {
            // Export rewrites malformed values that the runtime happens to accept, so the rules must check them too.
            setting.is_doubtful &= has_errors;
            let is_translated = (setting.location()).is_some_and(|at| !runtime.reads(at.source()));
            if is_translated
                && (runtime.row_of(setting.flag))
                    .is_some_and(|row| is_unset(&row.in_release(release), setting))
            {
                setting.origin = None;
            }
        }
    }

    /// Reads the exported variables back as the runtime will, and reports each value that changes.
    pub(super) fn verify_export(&mut self) {
        if self.diagnostics.has_errors() {
            return;
        }
        let exported =
            Sources::new().environment(self.to_variables().applied_to(&self.environment));
        let mut reread = Resolver::new(self.target, &exported, Delivery::AsIs, self.device);
        reread.read();
        let errors = (reread.diagnostics.iter()).filter(|it| it.severity == Severity::Error);
        self.diagnostics.extend(errors.cloned());
        let change = self.exported_settings().find_map(|given| {
            let (origin, read) = (given.origin.as_ref()?, reread.find(given.flag)?);
            let row = self.target.runtime.row_of(given.flag)?;
            (given.value != read.value).then(|| {
                let message = format!(
                    "{} would be read as {}",
                    origin.name(),
                    shown(row, &read.value)
                );
                let error = Diagnostic::error(Code::Misread, message)
                    .at(&origin.value, "no variable can carry this");
                origin.suggest_removal(error, "correct it, or ")
            })
        });
        if let Some(error) = change.filter(|_| !self.diagnostics.has_errors()) {
            self.report(error);
        }
    }
}

/// Whether the value is a default that no text stands for, such as "no limit".
fn is_unset(row: &Row, setting: &Setting) -> bool {
    setting.value == *row.flag().default() && row.spell(&setting.value).is_none()
}

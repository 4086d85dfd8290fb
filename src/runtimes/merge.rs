//! Joins the config file and `--set` to the variables of a runtime that reads nothing else.

use super::forecast::Forecast;
use super::release::Release;
use super::table::{Place, Row, Runtime};
use super::verdict::Written;
use super::{Variables, registry, report_beyond_settings};
use crate::allocators::device::DeviceInfo;
use crate::diagnostic::text::{listed, quoted};
use crate::diagnostic::{Code, Diagnostic, Location};
use crate::settings::flag::{Layer, Setting};
use crate::settings::source::{Collector, Sources};

/// All the sources as the variables of one runtime, and what it will make of them.
pub(crate) struct Merged {
    /// Each value and finding is located where the user wrote it.
    pub(crate) forecast: Forecast,
    /// Sound only if no finding is an error.
    pub(crate) variables: Variables,
}

impl Merged {
    pub(super) fn new(
        runtime: &'static Runtime,
        release: Release,
        sources: &Sources,
        device: &DeviceInfo,
    ) -> Self {
        let (environment, own_sources) = sources.split_environment();
        let mut forecast = Forecast::unread(runtime, release, &environment, device);
        forecast.is_merged = true;
        forecast.read();
        forecast.overlay(own_sources);
        if !forecast.diagnostics.has_errors() {
            // What is read only by luck will be written properly, so the rules must hold for it.
            (forecast.slots.iter_mut()).for_each(|slot| slot.is_flawed = false);
        }
        // A rule may put another value in a slot, as `XLA_FLAGS` does, and that one is not ours to export.
        let mut given = forecast.slots.clone();
        forecast.apply_rules();
        given.extend(
            forecast
                .slots
                .iter()
                .filter(|slot| slot.is_supplied)
                .cloned(),
        );
        let variables = Variables::new(&forecast, &given);
        if !forecast.diagnostics.has_errors() {
            variables.verify(&mut forecast, &given);
        }
        forecast.starts = !forecast.diagnostics.has_errors();
        report_beyond_settings(&mut forecast);
        Self {
            forecast,
            variables,
        }
    }

    /// Whether some setting was taken, though it may need no variable.
    pub(crate) fn has_settings(&self) -> bool {
        !self.forecast.replaced.is_empty()
    }

    /// The note for settings of our own sources that the runtime does not get from the variables as they are.
    pub(crate) fn undelivered(&self, as_it_is: &Forecast) -> Option<Diagnostic> {
        let slots = self.forecast.slots.iter().zip(&as_it_is.slots);
        let missing: Vec<_> = slots
            .filter(|(merged, now)| merged.layer() == Layer::File && merged.value != now.value)
            .filter_map(|(merged, _)| merged.written.as_ref())
            .collect();
        let message = format!(
            "{} reads only variables, and does not get {} from the config file",
            self.forecast.runtime.title,
            listed(missing.iter().map(|written| written.key.text()), "or")
        );
        let target = self.forecast.target();
        let mut note = Diagnostic::note(Code::NoEffect, message)
            .at(&missing.first()?.key, "not exported")
            .with_help(format!(
                "start the program with `allocconf run --target {target} -- COMMAND`, or use `allocconf export`"
            ));
        note.target = target.to_owned();
        Some(note)
    }
}

/// The warning for a setting that `reader` has no variable for.
pub(crate) fn cannot_express(setting: &Setting, reader: &str) -> Diagnostic {
    let key = quoted(setting.flag().key());
    Diagnostic::warning(
        Code::CannotExpress,
        format!("cannot express {key}: {reader} has no variable for it"),
    )
    .at(
        setting.origin.as_ref().map(|origin| &origin.key),
        "left out",
    )
}

impl Forecast {
    /// Puts the file under the variables that were read, and the rest above them.
    fn overlay(&mut self, own_sources: Sources) {
        let mut collector = Collector::new(registry());
        let tables = registry().groups().iter().map(|group| group.table());
        (own_sources.skipping(tables.filter(|table| !self.runtime.reads_table(table))))
            .read_into(&mut collector);
        self.translate_conf_strings(&mut collector);
        for mut finding in collector.diagnostics {
            if finding.code != Code::SkippedTable {
                finding.target = self.target().to_owned();
                self.diagnostics.push(finding);
            }
        }

        collector.settings.sort_by_key(Setting::layer);
        for (index, setting) in collector.settings.iter().enumerate() {
            let mut later = collector.settings[index + 1..].iter();
            let is_final = !later.any(|other| std::ptr::eq(other.flag, setting.flag));
            match (
                self.runtime.row_at_home(setting.flag),
                Written::setting(setting),
            ) {
                (Some(row), Some(written))
                    if !row.allows(&setting.value) && !is_unset(row, setting) =>
                {
                    self.refuse(row, &written);
                }
                (Some(row), Some(written)) if is_final => self.take(row, setting, written),
                (None, _) if is_final => self.report_foreign(setting),
                _ => {}
            }
        }
        for row in collector
            .refused
            .iter()
            .filter_map(|flag| self.runtime.row_at_home(flag))
        {
            self.slot_of(row).is_flawed = true;
        }
    }

    /// Reads our own conf string for each table that the runtime shares with us.
    fn translate_conf_strings(&mut self, collector: &mut Collector<'_>) {
        for &group in registry().groups() {
            let name = (group.conf_variable()).filter(|_| self.runtime.reads_table(group.table()));
            let Some((name, variable)) = name.and_then(|name| Some((name, self.variable(name)?)))
            else {
                continue;
            };
            let first = collector.settings.len();
            collector.read_conf_string(group, &variable.body(), Layer::Variable);
            // It stays while it holds a setting that would otherwise be lost.
            let mut read = collector.settings[first..].iter();
            if read.all(|setting| self.runtime.row_at_home(setting.flag).is_some()) {
                self.replaced.push(name);
            }
        }
    }

    fn report_foreign(&mut self, setting: &Setting) {
        let help = format!(
            "`allocconf flags {}` lists what it has",
            self.runtime.group.table()
        );
        self.report(cannot_express(setting, self.runtime.title).with_help(help));
    }

    fn refuse(&mut self, row: &Row, written: &Written) {
        let message = format!(
            "{} must be {}, but is {}",
            written.name(),
            row.expected(),
            quoted(written.value.text())
        );
        let error = Diagnostic::error(Code::OutOfRange, message)
            .at(
                &written.value,
                format!("not for {}", self.runtime.framework),
            )
            .with_note(row.flag().summary());
        self.report(written.suggest_removal(error, "correct it, or "));
        self.slot_of(row).is_flawed = true;
    }

    fn take(&mut self, row: &'static Row, setting: &Setting, written: Written) {
        if !self.has(row, &written.key) {
            let warning = cannot_express(setting, &self.product())
                .with_note(format!("it is read {}", row.lifetime));
            return self.report(written.suggest_removal(warning, "use a release that has it, or "));
        }
        let slot = self.slot_of(row).clone();
        let variable = slot.written.as_ref();
        // A variable that the runtime really reads beats what is only translated for it.
        let is_argument = setting.layer() > Layer::Variable;
        if let Some(variable) =
            variable.filter(|_| !is_argument && slot.value != setting.value && !slot.is_flawed)
        {
            self.report(overridden(&written.name(), &written.value, &variable.value));
        }
        if variable.is_some() && !is_argument {
            return;
        }
        let slot = self.slot_of(row);
        let is_unset = is_unset(row, setting);
        (slot.value, slot.is_flawed) = (setting.value.clone(), false);
        slot.written = Some(written).filter(|_| !is_unset);
        match row.place {
            Place::Variable => self.replaced.extend(row.names()),
            Place::Key(_) => self.replaced.extend(self.runtime.conf_variable),
        }
    }
}

/// The note for a value that a variable hides. One left from an earlier export would otherwise hide an edit without a word.
pub(crate) fn overridden(name: &str, loser: &Location, winner: &Location) -> Diagnostic {
    let message = format!("{name} is overridden by {}", quoted(winner.source()));
    Diagnostic::note(Code::HiddenVariable, message)
        .at(loser, "not used")
        .with_related(winner, "this value is used")
}

/// Whether the value is a default that no text stands for, such as "no limit".
fn is_unset(row: &Row, setting: &Setting) -> bool {
    setting.value == *row.flag().default() && row.spell(&setting.value).is_none()
}

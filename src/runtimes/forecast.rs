//! What one release of one runtime will make of an environment.

use std::sync::Arc;

use super::release::{Presence, Release};
use super::table::{Place, Reading, Row, Runtime};
use super::verdict::{Flaw, Written, judge};
use crate::allocators::device::DeviceInfo;
use crate::diagnostic::text::quoted;
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Fix, Location, SourceText};
use crate::settings::flag::{AnyFlag, Flag, FlagValue, Layer, Setting, Value};
use crate::settings::source::{Environment, lists_too_deep};

/// The values that a runtime will use, and the findings about them.
pub(crate) struct Forecast {
    pub(super) runtime: &'static Runtime,
    pub(super) release: Release,
    /// Whether the user named this runtime. If not, what is meant for another one is left alone.
    pub(super) is_named: bool,
    /// Whether the settings go through `export` first, which joins our own sources to the variables.
    pub(crate) is_merged: bool,
    /// The variables that `export` supersedes. Those that it does not set are unset.
    pub(super) replaced: Vec<&'static str>,
    pub(super) environment: Environment,
    pub(super) device: DeviceInfo,
    pub(crate) slots: Vec<Slot>,
    pub(crate) diagnostics: Diagnostics,
    /// False if the runtime will fail, and so use no values.
    pub(crate) starts: bool,
    /// The limits that follow from the settings, where the runtime has watermarks.
    pub(crate) watermarks: Option<Watermarks>,
}

/// In bytes. `None` is no limit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Watermarks {
    pub(crate) high: Option<u64>,
    pub(crate) low: Option<u64>,
}

/// One setting, with the value that the runtime will use.
#[derive(Clone, Debug)]
pub(crate) struct Slot {
    pub(crate) row: &'static Row,
    /// The runtime's own name for it.
    pub(crate) name: &'static str,
    pub(crate) value: Value,
    pub(super) written: Option<Written>,
    /// Whether the value has drawn a finding, after which the rules leave it alone.
    pub(super) is_flawed: bool,
    /// The value that the finding's fix writes.
    pub(super) meant: Option<Value>,
    /// Whether `export` sets it unasked, so that the runtime can start.
    pub(super) is_supplied: bool,
}

impl Slot {
    /// Where the value is written. A default has no location.
    pub(crate) fn location(&self) -> Option<&Location> {
        self.written.as_ref().map(|written| &written.value)
    }

    pub(crate) fn layer(&self) -> Layer {
        self.written.as_ref().map_or(Layer::Default, |written| {
            written
                .setting
                .as_ref()
                .map_or(Layer::Variable, Setting::layer)
        })
    }

    /// The value as a user of this runtime would write it.
    pub(crate) fn printed(&self) -> String {
        match self.value {
            Value::Null => "unset".to_owned(),
            _ => self.row.reader.spell(self.row.flag(), &self.value),
        }
    }

    pub(crate) fn is_default(&self) -> bool {
        self.written.is_none() && self.value == *self.row.flag().default()
    }
}

impl Forecast {
    pub(super) fn new(
        runtime: &'static Runtime,
        release: Release,
        is_named: bool,
        environment: &Environment,
        device: &DeviceInfo,
    ) -> Self {
        let mut forecast = Self {
            is_named,
            ..Self::unread(runtime, release, environment, device)
        };
        forecast.read();
        forecast.apply_rules();
        forecast
    }

    /// Every setting at its default.
    pub(super) fn unread(
        runtime: &'static Runtime,
        release: Release,
        environment: &Environment,
        device: &DeviceInfo,
    ) -> Self {
        let slot = |row: &'static Row| Slot {
            row,
            name: row.name(),
            value: row.flag().default().clone(),
            written: None,
            is_flawed: false,
            meant: None,
            is_supplied: false,
        };
        Self {
            runtime,
            release,
            is_named: true,
            is_merged: false,
            replaced: Vec::new(),
            environment: environment.clone(),
            device: device.clone(),
            slots: runtime
                .flags()
                .filter_map(|flag| runtime.row_of(flag))
                .map(slot)
                .collect(),
            diagnostics: Diagnostics::default(),
            starts: true,
            watermarks: None,
        }
    }

    /// Takes each value from the environment, and judges it alone.
    pub(super) fn read(&mut self) {
        for row in self
            .runtime
            .rows
            .iter()
            .filter(|row| row.place == Place::Variable)
        {
            self.read_variable(row);
        }
        (self.runtime.read_keys)(self);
    }

    /// Judges the final values together, and drops the settings that this release lacks.
    pub(super) fn apply_rules(&mut self) {
        (self.runtime.rules)(self);
        self.report_unmet_needs();
        self.report_strangers();
        let release = self.release;
        self.slots
            .retain(|slot| slot.row.lifetime.in_release(release) != Presence::Absent);
        self.diagnostics.tidy();
    }

    /// The name of the target.
    pub(super) fn target(&self) -> &'static str {
        self.runtime.name
    }

    /// Such as "PyTorch 2.16".
    pub(super) fn product(&self) -> String {
        format!("{} {}", self.runtime.framework, self.release)
    }

    /// Such as "PyTorch 2.16 on CUDA".
    pub(crate) fn title(&self) -> String {
        let title =
            (self.runtime.title).replace(&self.runtime.framework.to_string(), &self.product());
        title
            + if self.is_merged {
                " under `allocconf run`"
            } else {
                ""
            }
    }

    /// The settings that this release has.
    pub(crate) fn settings(&self) -> &[Slot] {
        &self.slots
    }

    /// The value that the runtime will use for `flag`.
    pub(crate) fn get<T: FlagValue>(&self, flag: &Flag<T>) -> T {
        let slot = self.slots.iter().find(|slot| slot.row.is(flag));
        flag.typed(slot.map(|slot| &slot.value))
    }

    pub(super) fn slot(&self, flag: &dyn AnyFlag) -> &Slot {
        &self.slots[self.position(flag)]
    }

    pub(super) fn slot_mut(&mut self, flag: &dyn AnyFlag) -> &mut Slot {
        let position = self.position(flag);
        &mut self.slots[position]
    }

    pub(super) fn slot_of(&mut self, row: &Row) -> &mut Slot {
        let position = self
            .slots
            .iter()
            .position(|slot| std::ptr::eq(slot.row, row));
        &mut self.slots[position.expect("a runtime reads only its own rows")]
    }

    fn position(&self, flag: &dyn AnyFlag) -> usize {
        let position = self.slots.iter().position(|slot| slot.row.is(flag));
        position.expect("a runtime's rules name only its own flags")
    }

    /// A value that the user gave, and that is read as it was meant.
    pub(super) fn given<T: FlagValue>(&self, flag: &Flag<T>) -> Option<(T, Written)> {
        let slot = self.slot(flag);
        let written = slot.written.clone().filter(|_| !slot.is_flawed)?;
        Some((self.get(flag), written))
    }

    pub(super) fn report(&mut self, mut finding: Diagnostic) {
        finding.target = self.runtime.name.to_owned();
        let is_about_parsing = matches!(
            finding.code,
            Code::Syntax | Code::InvalidValue | Code::OutOfRange | Code::Misread
        );
        if is_about_parsing && self.release != self.runtime.newest {
            finding.notes.push(format!(
                "this goes by release {}; how {} parses it was not examined",
                self.runtime.newest, self.release
            ));
        }
        self.diagnostics.push(finding);
    }

    /// Reports a finding about the value of `row`, which the rules then leave alone.
    pub(super) fn report_flaw(&mut self, row: &Row, flaw: Flaw) {
        let slot = self.slot_of(row);
        (slot.is_flawed, slot.meant) = (true, flaw.meant);
        self.report(flaw.finding);
    }

    /// A variable that is set and readable. One that is not readable is reported.
    pub(super) fn variable(&mut self, name: &str) -> Option<Arc<SourceText>> {
        let variable = self.environment.source(name).unwrap_or_else(|errors| {
            errors.into_iter().for_each(|error| self.report(error));
            None
        })?;
        let Some(error) = lists_too_deep(&variable.body()) else {
            return Some(variable);
        };
        self.report(error);
        None
    }

    /// For a runtime whose rows carry no releases: says so if something is set and this older release is not among those `examined`.
    pub(super) fn note_unless_examined(&mut self, examined: &[Release]) {
        let place = self.slots.iter().find_map(Slot::location).cloned();
        if place.is_some()
            && self.release < self.runtime.newest
            && !examined.contains(&self.release)
        {
            let message = format!(
                "{} was not examined, and may lack these settings or read them otherwise",
                self.product()
            );
            self.report(
                Diagnostic::note(Code::UnexaminedRelease, message)
                    .at(&place, "checked as the nearest known release"),
            );
        }
    }

    /// Whether the release has `row`. If that is not known, a note says so and it is taken to.
    pub(super) fn has(&mut self, row: &Row, name: &Location) -> bool {
        let presence = row.lifetime.in_release(self.release);
        if presence == Presence::Unknown {
            let message = format!(
                "whether {} reads {} is not known",
                self.product(),
                quoted(name.text())
            );
            let label = format!("read {}", row.lifetime);
            self.report(Diagnostic::note(Code::UnexaminedRelease, message).at(name, label));
        }
        presence != Presence::Absent
    }

    fn read_variable(&mut self, row: &'static Row) {
        let mut set: Vec<Written> = row
            .names()
            .filter_map(|name| self.variable(name))
            .map(|variable| Written::variable(&variable))
            .collect();
        set.retain(|written| row.read(written.value.text()) != Reading::Blank);
        if let [current, former] = &set[..] {
            let how = row.failure.unwrap_or("one is ignored");
            let message = format!(
                "{how}: {} and {} are both set",
                former.name(),
                current.name()
            );
            let error = Diagnostic::error(Code::Conflict, message)
                .at(&former.key, "the former name")
                .with_related(&current.key, "the current name");
            self.report(former.suggest_removal(error, "even if the two agree, "));
            self.starts = false;
        }
        let Some(written) = set.into_iter().next() else {
            return;
        };
        if !self.has(row, &written.key) {
            let message = format!("{} does not read {}", self.product(), written.name());
            let warning = Diagnostic::warning(Code::NoEffect, message)
                .at(&written.key, format!("read {}", row.lifetime));
            return self.report(written.suggest_removal(warning, "use a release that has it, or "));
        }
        let reading = row.read(written.value.text());
        // A variable that is never read cannot make the runtime fail.
        let is_unread =
            matches!(reading, Reading::Fails(_)) && !self.is_merged && self.is_idle(row);
        if let Some(flaw) = judge(row, &written, &reading).filter(|_| !is_unread) {
            self.report_flaw(row, flaw);
        }
        match reading {
            Reading::Takes { value, .. } => self.slot_of(row).value = value,
            Reading::Fails(_) if !is_unread => self.starts = false,
            Reading::Ignores => return,
            _ => {}
        }
        self.slot_of(row).written = Some(written);
    }

    fn is_idle(&self, row: &Row) -> bool {
        row.need.is_some_and(|need| {
            let other = self.slot(need.flag);
            !other.is_flawed && !(need.is_met)(&other.value)
        })
    }

    fn report_unmet_needs(&mut self) {
        for slot in self.slots.clone() {
            let (Some(need), Some(written)) = (slot.row.need, &slot.written) else {
                continue;
            };
            // Turning off what is off already misleads nobody.
            let is_idle_anyway = slot.value == Value::Bool(false)
                && slot.value == *slot.row.flag().default()
                && !matches!(slot.row.read(written.value.text()), Reading::Fails(_));
            if slot.is_flawed || is_idle_anyway || !self.is_idle(slot.row) {
                continue;
            }
            let message = format!("{} has no effect {}", written.name(), need.words);
            let warning = Diagnostic::warning(Code::NoEffect, message)
                .at(&written.key, "not used")
                .with_related(self.slot(need.flag).location(), "because of this");
            self.report(written.suggest_removal(warning, ""));
        }
    }

    fn report_strangers(&mut self) {
        if !self.is_named {
            return;
        }
        for &(name, advice) in self.runtime.strangers {
            let is_set = self
                .environment
                .get(name)
                .is_some_and(|value| !value.is_empty());
            let Some(variable) = self.variable(name).filter(|_| is_set) else {
                continue;
            };
            let message = format!("{} does not read {}", self.runtime.title, quoted(name));
            let warning =
                Diagnostic::warning(Code::NoEffect, message).at(&variable.head(), "has no effect");
            self.report(warning.with_fix(
                format!("unset it; {advice}"),
                Fix::remove(&variable.whole()),
            ));
        }
    }
}

//! The steps of a resolution, which are the same for every runtime: read, layer, apply the rules.

use std::sync::Arc;

use super::misread::diagnose;
use super::release::Presence;
use super::resolved::Resolved;
use super::row::{Place, Reading, Row};
use super::target::{Delivery, Target};
use super::{names, registry};
use crate::allocators::device::DeviceInfo;
use crate::diagnostic::suggestion::quoted_assignment;
use crate::diagnostic::text::quoted;
use crate::diagnostic::{Code, Diagnostic, Fix, Location, SourceText};
use crate::settings::flag::{AnyFlag, Flag, FlagValue, Origin, Setting, Value, position_of};
use crate::settings::resolve::{defaults, layer};
use crate::settings::source::{Collector, Sources, lists_too_deep};

/// A resolution in progress, as a runtime's `read` and `rules` see it. It dereferences to the result so far.
pub(super) struct Resolver<'a> {
    pub(super) sources: &'a Sources,
    pub(super) device: &'a DeviceInfo,
    /// Whether the user named this runtime. If not, what is meant for another one is left alone.
    pub(super) is_named: bool,
    /// The variables that are known to be meant for it although it was not named, and that it does not read.
    unread: &'a [&'a str],
    /// The values that have been read, before they are layered.
    pub(super) collector: Collector<'static>,
    resolved: Resolved,
}

impl<'a> Resolver<'a> {
    pub(super) fn new(
        target: Target,
        sources: &'a Sources,
        delivery: Delivery,
        device: &'a DeviceInfo,
    ) -> Self {
        Self {
            sources,
            device,
            is_named: true,
            unread: &[],
            collector: Collector::new(registry()),
            resolved: Resolved {
                target,
                delivery: match target.runtime.reads_config_file {
                    true => Delivery::AsIs,
                    false => delivery,
                },
                starts: true,
                environment: sources.split_environment().0,
                ..Resolved::default()
            },
        }
    }

    /// For a runtime that is checked only because something is set for it.
    pub(super) fn unnamed(mut self, unread: &'a [&'a str]) -> Self {
        (self.is_named, self.unread) = (false, unread);
        self
    }

    pub(super) fn resolve(mut self) -> Resolved {
        let Target {
            runtime, release, ..
        } = self.target;
        self.read();
        (runtime.rules)(&mut self);
        self.report_unmet_needs();
        self.report_foreign_variables();
        let is_absent = |row: &Row| row.lifetime.in_release(release) == Presence::Absent;
        (self.settings).retain(|setting| !runtime.row_of(setting.flag).is_some_and(is_absent));
        self.diagnostics.tidy();
        (runtime.limits)(&mut self);
        if self.is_exported() {
            self.verify_export();
            self.starts = !self.diagnostics.has_errors();
        }
        if self.is_named && !runtime.reads_config_file {
            let unknown =
                names::unknown_variables(&self.environment, Some(runtime), &|_| self.target);
            self.diagnostics.extend(unknown);
        }
        if release > runtime.newest {
            let message = format!(
                "{} is newer than any release known here, and is checked as {}",
                self.target.product(),
                runtime.newest
            );
            self.report(Diagnostic::note(Code::UnexaminedRelease, message));
        }
        self.resolved
    }

    /// Reads each value, checks it on its own, and layers them all.
    pub(super) fn read(&mut self) {
        let runtime = self.target.runtime;
        for row in (runtime.rows.iter()).filter(|row| row.place == Place::Variable) {
            self.read_variable(&row.in_release(self.target.release));
        }
        (runtime.read)(self);
        if self.is_exported() {
            self.translate_own_sources();
        }
        self.settings = self.layered();
        if self.is_exported() {
            self.prepare_export();
        }
    }

    fn layered(&self) -> Vec<Setting> {
        let Collector {
            settings, refused, ..
        } = &self.collector;
        layer(
            defaults(self.target.runtime.flags()),
            settings.clone(),
            refused,
        )
    }

    /// Another runtime's variable, if it is set to something and was meant for this one.
    pub(super) fn foreign_variable(&mut self, name: &str) -> Option<Arc<SourceText>> {
        let is_meant = self.is_named || self.unread.contains(&name);
        let variable = is_meant.then(|| self.variable(name))??;
        (!variable.body().text().is_empty()).then_some(variable)
    }

    pub(super) fn is_exported(&self) -> bool {
        self.delivery == Delivery::Exported
    }

    pub(super) fn report(&mut self, diagnostic: Diagnostic) {
        let diagnostic = self.target.attribute(diagnostic);
        self.diagnostics.push(diagnostic);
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

    /// Whether the release has `row`. If that is unknown, a note says so and the answer is yes.
    pub(super) fn release_has(&mut self, row: &Row, name: &Location) -> bool {
        let presence = row.lifetime.in_release(self.target.release);
        if presence == Presence::Unknown {
            let (product, key) = (self.target.product(), quoted(name.text()));
            let message = format!("whether {product} reads {key} is not known");
            let label = format!("read {}", row.lifetime);
            self.report(Diagnostic::note(Code::UnexaminedRelease, message).at(name, label));
        }
        presence != Presence::Absent
    }

    fn read_variable(&mut self, row: &Row) {
        let variables = row.names().filter_map(|name| self.variable(name));
        let mut set: Vec<Origin> = variables.map(|it| Origin::of_variable(&it)).collect();
        set.retain(|origin| row.read(origin.value.text()) != Reading::Blank);
        self.drop_name_that_is_too_new(row, &mut set);
        if let [current, former] = &set[..] {
            let how = row.failure.unwrap_or("one is ignored");
            let (old, new) = (former.name(), current.name());
            let message = format!("{how}: {old} and {new} are both set");
            let error = Diagnostic::error(Code::Conflict, message)
                .at(&former.key, "the former name")
                .with_related(&current.key, "the current name");
            self.report(former.suggest_removal(error, "even if the two agree, "));
            self.starts = false;
        }
        let Some(origin) = set.into_iter().next() else {
            return;
        };
        if !self.release_has(row, &origin.key) {
            let message = format!("{} does not read {}", self.target.product(), origin.name());
            let warning = Diagnostic::warning(Code::NoEffect, message)
                .at(&origin.key, format!("read {}", row.lifetime));
            return self.report(origin.suggest_removal(warning, "use a release that has it, or "));
        }
        let reading = row.read(origin.value.text());
        // A variable that is never read cannot make the runtime fail.
        let is_unread = matches!(reading, Reading::Fails(_))
            && !self.is_exported()
            && is_need_unmet(row, &self.layered());
        if let Some(diagnostic) = diagnose(row, &origin, &reading).filter(|_| !is_unread) {
            self.report(diagnostic);
            self.collector.refused.push(row.flag());
        }
        let value = match reading {
            Reading::Takes { value, .. } => value,
            Reading::Ignores | Reading::Blank => return,
            Reading::Fails(_) => {
                self.starts &= is_unread;
                row.flag().default().clone()
            }
        };
        (self.collector.settings).push(Setting::new(row.flag(), value, Some(origin)));
    }

    /// Reports the current name of a renamed variable in a release that knows only the former one.
    fn drop_name_that_is_too_new(&mut self, row: &Row, set: &mut Vec<Origin>) {
        let known = row.name_in(self.target.release);
        // An export moves the value to the name that is read.
        let is_moved = self.is_exported() && set.len() == 1;
        if is_moved
            || set
                .first()
                .is_none_or(|it| it.key.text() == known || known == row.name())
        {
            return;
        }
        let current = set.remove(0);
        let message = format!("{} does not read {}", self.target.product(), current.name());
        let warning = Diagnostic::warning(Code::NoEffect, message)
            .at(&current.key, format!("read from {} on", row.renamed_by));
        self.report(match set.is_empty() {
            true => warning.with_fix(format!("use `{known}`"), Fix::replace(&current.key, known)),
            false => current.suggest_removal(warning, &format!("`{known}` is set as well, so ")),
        });
    }

    fn report_unmet_needs(&mut self) {
        let runtime = self.target.runtime;
        for flag in runtime.flags() {
            let Some((row, need)) = runtime.row_of(flag).and_then(|row| Some((row, row.need?)))
            else {
                continue;
            };
            let Some(
                setting @ Setting {
                    origin: Some(origin),
                    ..
                },
            ) = self.find(flag)
            else {
                continue;
            };
            // Turning off what is off already misleads nobody.
            let is_off_anyway = setting.value == Value::Bool(false)
                && setting.value == *flag.default()
                && !matches!(
                    row.in_release(self.target.release)
                        .read(origin.value.text()),
                    Reading::Fails(_)
                );
            if setting.is_doubtful || is_off_anyway || !is_need_unmet(row, &self.settings) {
                continue;
            }
            let warning = origin.unused(need.words, self.setting(need.flag).location());
            self.report(origin.suggest_removal(warning, ""));
        }
    }

    fn report_foreign_variables(&mut self) {
        let runtime = self.target.runtime;
        for &(name, (advice, assignment)) in runtime.foreign_variables {
            let Some(variable) = self.foreign_variable(name) else {
                continue;
            };
            let message = format!("{} does not read {}", runtime.title, quoted(name));
            let mut warning = Diagnostic::warning(Code::NoEffect, message);
            let mut help = match self.target.home_of_keys(variable.body().text()) {
                Some((key, home)) => format!("unset it; `{key}` is read from `{home}`"),
                None => format!("unset it; {}", self.target.adapt(advice)),
            };
            if let Some((name, value)) = assignment {
                help += &format!(" {}", quoted_assignment(name, value));
                warning = warning.with_suggestion(name, value);
            }
            let warning = warning.at(&variable.head(), "has no effect");
            self.report(warning.with_fix(help, Fix::remove(&variable.whole())));
        }
    }
}

/// What the rules use, once the values are layered.
impl Resolver<'_> {
    pub(super) fn setting(&self, flag: &dyn AnyFlag) -> &Setting {
        self.find(flag.info()).expect(OWN_FLAGS_ONLY)
    }

    pub(super) fn setting_mut(&mut self, flag: &dyn AnyFlag) -> &mut Setting {
        let index = position_of(&self.settings, flag.info()).expect(OWN_FLAGS_ONLY);
        &mut self.settings[index]
    }

    pub(super) fn row(&self, flag: &dyn AnyFlag) -> &'static Row {
        (self.target.runtime.row_of(flag.info())).expect(OWN_FLAGS_ONLY)
    }

    /// A value that the user gave, and that is read as it was meant.
    pub(super) fn given<T: FlagValue>(&self, flag: &Flag<T>) -> Option<(T, Origin)> {
        Some((self.get(flag), self.origin(flag)?))
    }

    /// Where such a value is written.
    pub(super) fn origin(&self, flag: &dyn AnyFlag) -> Option<Origin> {
        let setting = self.setting(flag);
        setting.origin.clone().filter(|_| !setting.is_doubtful)
    }

    /// Gives `flag` this value unless the user gave it one.
    pub(super) fn set_default<T: FlagValue>(&mut self, flag: &Flag<T>, value: T) {
        let setting = self.setting_mut(flag);
        if setting.origin.is_none() {
            setting.value = value.to_value();
        }
    }
}

const OWN_FLAGS_ONLY: &str = "a runtime's rules name only its own flags";

fn is_need_unmet(row: &Row, settings: &[Setting]) -> bool {
    row.need.is_some_and(|need| {
        let other = position_of(settings, need.flag.info()).map(|index| &settings[index]);
        other.is_some_and(|other| !other.is_doubtful && !(need.is_met)(&other.value))
    })
}

impl std::ops::Deref for Resolver<'_> {
    type Target = Resolved;

    fn deref(&self) -> &Resolved {
        &self.resolved
    }
}

impl std::ops::DerefMut for Resolver<'_> {
    fn deref_mut(&mut self) -> &mut Resolved {
        &mut self.resolved
    }
}

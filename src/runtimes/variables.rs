//! Settings as changes to the environment.

use super::forecast::{Forecast, Slot};
use super::pytorch;
use super::table::Place;
use super::verdict::shown;
use crate::diagnostic::{Code, Diagnostic, Severity};
use crate::settings::source::Environment;

/// The variables to set, and those to unset. No name is in both lists.
#[derive(Clone, Debug, Default)]
pub(crate) struct Variables {
    pub(crate) set: Vec<(&'static str, String)>,
    pub(crate) unset: Vec<&'static str>,
    /// Those of `set` that the user did not give, and that the runtime needs in order to start.
    pub(crate) supplied: Vec<&'static str>,
}

impl Variables {
    /// Spells the slots that the user gave, or that a rule supplied.
    pub(super) fn new(forecast: &Forecast, slots: &[Slot]) -> Self {
        let (mut set, mut pairs, mut supplied) = (Vec::new(), Vec::new(), Vec::new());
        let mut replaced = forecast.replaced.clone();
        for flag in forecast.runtime.flags() {
            let is_given = |slot: &&Slot| {
                std::ptr::eq(slot.row.flag(), flag) && (slot.written.is_some() || slot.is_supplied)
            };
            let Some(Slot {
                row,
                value,
                written,
                ..
            }) = slots.iter().find(is_given)
            else {
                continue;
            };
            match (row.spell(value), row.place) {
                (Some(text), Place::Variable) => {
                    let name = row.name_in(forecast.release);
                    set.push((name, text));
                    supplied.extend(written.is_none().then_some(name));
                    replaced.extend(row.names());
                }
                (Some(text), Place::Key(_)) => pairs.push(format!("{}:{text}", row.name())),
                (None, _) => {}
            }
        }
        if let Some(name) = forecast.runtime.conf_variable
            && (!pairs.is_empty() || replaced.contains(&name))
        {
            pairs.extend(pytorch::skipped_pairs(forecast));
            set.extend((!pairs.is_empty()).then(|| (name, pairs.join(","))));
        }
        Self {
            supplied,
            ..Self::replacing(set, replaced, &forecast.environment)
        }
    }

    /// Sets `set`, and unsets whatever else of `replaced` is in `environment`.
    pub(crate) fn replacing(
        set: Vec<(&'static str, String)>,
        mut replaced: Vec<&'static str>,
        environment: &Environment,
    ) -> Self {
        replaced.retain(|&name| {
            environment.get(name).is_some() && set.iter().all(|&(other, _)| other != name)
        });
        replaced.sort_unstable();
        replaced.dedup();
        Self {
            set,
            unset: replaced,
            supplied: Vec::new(),
        }
    }

    pub(crate) fn applied_to(&self, environment: &Environment) -> Environment {
        let mut environment = environment.clone();
        self.unset.iter().for_each(|name| environment.unset(name));
        for (name, value) in &self.set {
            environment.set(name, value);
        }
        environment
    }

    /// Reads the variables back as the runtime will, and reports what does not arrive as it was `given`.
    pub(super) fn verify(&self, merged: &mut Forecast, given: &[Slot]) {
        let environment = self.applied_to(&merged.environment);
        let mut exported =
            Forecast::unread(merged.runtime, merged.release, &environment, &merged.device);
        exported.read();
        let is_error = |finding: &Diagnostic| finding.severity == Severity::Error;
        let mut errors: Vec<_> = exported.diagnostics.into_iter().filter(is_error).collect();
        for (given, read) in given.iter().zip(&exported.slots) {
            if let Some(written) = &given.written
                && given.value != read.value
                && errors.is_empty()
            {
                let message = format!(
                    "{} would be read as {}",
                    written.name(),
                    shown(read.row, &read.value)
                );
                let error = Diagnostic::error(Code::Misread, message)
                    .at(&written.value, "no variable can carry this");
                errors.push(written.suggest_removal(error, "correct it, or "));
            }
        }
        errors.into_iter().for_each(|error| merged.report(error));
    }
}

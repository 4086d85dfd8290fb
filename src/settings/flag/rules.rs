//! What a group's rules can see and do.

use super::{Flag, FlagValue, Setting, position_of_static};
use crate::diagnostic::text::quoted;
use crate::diagnostic::{Code, Diagnostic, Diagnostics};

/// The final values of a resolution, as a group's [rules](crate::GroupSpec::rules) see them.
#[derive(Debug)]
pub struct Rules<'a> {
    pub(crate) settings: &'a mut [Setting],
    pub(crate) diagnostics: &'a mut Diagnostics,
    pub(crate) is_update: bool,
}

impl Rules<'_> {
    /// The final value of `flag`, and where it came from.
    ///
    /// It is `None` if a value given for the flag was refused, so that one mistake is not reported
    /// twice, and if the flag is not registered.
    pub fn get<T: FlagValue>(&self, flag: &Flag<T>) -> Option<(T, &Setting)> {
        let setting = &self.settings[position_of_static(self.settings, flag.info())?];
        (!setting.is_doubtful).then(|| (flag.typed(Some(&setting.value)), setting))
    }

    /// Gives `flag` this value unless the user gave it one. In a run-time update, a flag that is
    /// not [live](crate::FlagSpec::live) keeps the value that it has.
    pub fn set_default<T: FlagValue>(&mut self, flag: &Flag<T>, value: T) {
        let Some(index) = position_of_static(self.settings, flag.info()) else {
            return;
        };
        if self.settings[index].origin.is_some() || self.is_update && !flag.info().is_live() {
            return;
        }
        match flag.info().admit(&value.to_value()) {
            Ok(value) => self.settings[index].value = value,
            Err(error) => {
                let (key, value) = (quoted(flag.info().key()), quoted(&value.print()));
                self.report(Diagnostic::error(
                    Code::InvalidDeclaration,
                    format!("a rule gives {key} the default {value}: {error}"),
                ));
            }
        }
    }

    /// Reports a diagnostic. An error makes the resolution fail.
    pub fn report(&mut self, diagnostic: Diagnostic) {
        self.diagnostics.push(diagnostic);
    }
}

//! The variables that bring a change of settings about.

use std::collections::BTreeMap;

use super::key::{Changes, Tunable, format_value};
use super::runtime::{AllocatorSettings, Reader, Runtime};
use crate::allocators::config::mps;
use crate::diagnostic::text::is_space;
use crate::diagnostic::{Fix, SourceText};
use crate::runtimes::Target;
use crate::settings::flag::Spelling;
use crate::settings::source::Sources;
use crate::settings::source::conf_syntax::split;

const OWN_CONF: &str = "PYTORCH_MPS_ALLOC_CONF";
const PYTORCH_CONF: &str = "PYTORCH_ALLOC_CONF";

/// Variables by name.
pub(crate) type Variables = BTreeMap<&'static str, String>;

impl Runtime {
    /// What to export for `changes`, unless the runtime would refuse it. The program will not get
    /// this command's `--set`, so those values go along.
    pub(super) fn variables(&self, changes: &Changes) -> Option<Variables> {
        let variables = match self.reader {
            Reader::Own => self.own_variables(changes),
            Reader::PytorchUnderRun => {
                let sources = with_arguments(self.sources.clone(), changes.iter());
                let merged = Target::pytorch_mps().merged(&sources, &self.device)?;
                merged.forecast.model_settings()?;
                merged.variables.set.into_iter().collect()
            }
            Reader::Pytorch if self.differs_under_run && !changes.is_empty() => {
                self.variables_fit_for_run(changes)?
            }
            Reader::Pytorch => self.pytorch_variables(changes),
        };
        let is_new = variables
            .iter()
            .any(|(name, value)| self.variable(name) != *value);
        Some(if is_new { variables } else { Variables::new() })
    }

    fn variable(&self, name: &str) -> String {
        let value = self.environment.get(name).unwrap_or_default();
        value.to_string_lossy().into()
    }

    fn own_variables(&self, changes: &Changes) -> Variables {
        let held = (self.held.iter())
            .map(|(flag, value)| (*flag, Spelling::ConfString.value(flag, value)));
        let changed = changes
            .iter()
            .map(|(key, value)| (key.flag(), value.clone()));
        let text = held
            .chain(changed)
            .fold(self.variable(OWN_CONF), |text, (flag, value)| {
                with_pair(&text, flag.name(), &value)
            });
        Variables::from([(OWN_CONF, text)])
    }

    fn pytorch_variables(&self, changes: &Changes) -> Variables {
        let variable = |(key, value): (&Tunable, &String)| match key {
            Tunable::High => ("PYTORCH_MPS_HIGH_WATERMARK_RATIO", value.clone()),
            Tunable::Low => ("PYTORCH_MPS_LOW_WATERMARK_RATIO", value.clone()),
            _ => {
                let text = with_pair(&self.variable(PYTORCH_CONF), key.flag().name(), value);
                (PYTORCH_CONF, text)
            }
        };
        changes.iter().map(variable).collect()
    }

    /// `run` adds a file or our conf string, which were not measured. It must still start, and a
    /// tuned setting that it would change is written out. Its cap is the user's, and stays.
    fn variables_fit_for_run(&self, changes: &Changes) -> Option<Variables> {
        let under_run = |changes: &Changes| self.under_run(&self.pytorch_variables(changes));
        let measured = self.bare(&self.pytorch_variables(changes))?;
        let (mut changes, handed_over) = (changes.clone(), under_run(changes)?);
        for key in [Tunable::Low, Tunable::Threshold] {
            let value = AllocatorSettings::Pytorch(measured).value(key);
            let mut pinned = changes.clone();
            pinned.insert(key, format_value(value));
            if AllocatorSettings::Pytorch(handed_over).value(key) != value
                && under_run(&pinned).is_some()
            {
                changes = pinned;
            }
        }
        Some(self.pytorch_variables(&changes))
    }
}

/// `sources` with `changes` above all else.
pub(super) fn with_arguments<'a>(
    sources: Sources,
    changes: impl Iterator<Item = (&'a Tunable, &'a String)>,
) -> Sources {
    changes.fold(sources, |sources, (key, value)| {
        sources.set(&format!("{}={value}", key.flag().key()))
    })
}

/// `conf_string` with `key` set to `value`, in its place if it is there.
fn with_pair(conf_string: &str, key: &str, value: &str) -> String {
    let text = conf_string.trim_matches(|c| is_space(c) || c == ',');
    let string = SourceText::new("", text).whole();
    let (mut pairs, _) = split(&string, &|key| Some(mps::GROUP.flag(key)?.kind()));
    pairs.retain(|pair| pair.key.text() == key);
    match (&pairs[..], text) {
        ([], "") => format!("{key}:{value}"),
        ([], _) => format!("{text},{key}:{value}"),
        _ => (pairs.iter())
            .fold(Fix::default(), |fix, pair| fix.and(&pair.value, value))
            .applied_to(&string),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conf_string_keeps_its_other_keys() {
        for (before, after) in [
            ("", "k:8"),
            (" a:[1:2,>:4], ", "a:[1:2,>:4],k:8"),
            ("k:1,a:True, k : 2", "k:8,a:True, k : 8"),
            ("kk:1", "kk:1,k:8"),
        ] {
            assert_eq!(with_pair(before, "k", "8"), after);
        }
    }
}

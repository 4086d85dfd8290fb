//! What the runtimes that people run today make of an environment.
//!
//! Each runtime is a group of flags and a table that says how it reads them. A finding is a place
//! where that reading differs from what the user meant, which is our own strict reading.

mod assessment;
pub(crate) mod check;
pub(crate) mod export;
#[cfg(feature = "scan")]
mod facts;
mod forecast;
mod framework;
mod jax;
mod merge;
mod names;
mod numbers;
pub(crate) mod pytorch;
mod reader;
mod release;
mod route;
mod survey;
mod table;
mod tensorflow;
#[cfg(test)]
mod tests;
mod variables;
mod verdict;

use std::fmt;
use std::str::FromStr;

use once_cell::sync::Lazy;

pub(crate) use assessment::Assessment;
#[cfg(feature = "scan")]
#[allow(unused_imports)]
pub(crate) use facts::{
    ReadTime, check_config_file, embedding_variables, framework_of, keys_read_at_import,
    permissive_values, read_times,
};
pub(crate) use forecast::{Forecast, Slot};
pub(crate) use framework::Framework;
pub(crate) use merge::{Merged, cannot_express, overridden};
#[cfg(feature = "scan")]
pub(crate) use names::{is_known, known as known_names};
pub(crate) use pytorch::mps::LARGE_ALLOC_THRESHOLD;
pub(crate) use route::Route;
pub(crate) use survey::Survey;
pub(crate) use variables::Variables;

use self::release::Release;
use self::table::Runtime;
use crate::allocators::device::DeviceInfo;
use crate::diagnostic::similar::similar;
use crate::diagnostic::text::{listed, quoted};
use crate::diagnostic::{Code, Diagnostic, OWN_TARGET};
use crate::settings::flag::Registry;
use crate::settings::source::{CONFIG_VARIABLE, Environment, Sources};

static RUNTIMES: [&Runtime; 4] = [
    &pytorch::mps::RUNTIME,
    &pytorch::cuda::RUNTIME,
    &tensorflow::RUNTIME,
    &jax::RUNTIME,
];

/// All that the config file can hold: the shipped groups, and a table for each runtime.
pub(crate) fn registry() -> &'static Registry {
    static REGISTRY: Lazy<Registry> = Lazy::new(|| {
        let groups = [
            crate::allocators::config::registry().groups(),
            &RUNTIMES.map(|runtime| runtime.group),
        ];
        Registry::new(&groups.concat()).expect("every test of the command line registers them")
    });
    &REGISTRY
}

/// Each table that is another runtime's alone, with that runtime's target.
pub(crate) fn foreign_tables() -> [(&'static str, &'static str); 4] {
    RUNTIMES.map(|runtime| (runtime.group.table(), runtime.name))
}

/// `sources` as our own target reads them.
pub(crate) fn without_foreign_tables(sources: &Sources) -> Sources {
    (sources.clone()).skipping(foreign_tables().map(|(table, _)| table))
}

/// Whether a runtime other than our own reads this variable.
pub(crate) fn is_read_by_another(name: &str) -> bool {
    RUNTIMES.into_iter().any(|runtime| runtime.reads(name))
}

/// Every name that [`is_of_interest`] contains one of these, in some letter case.
pub(crate) fn name_markers() -> impl Iterator<Item = &'static str> + Clone {
    let markers = RUNTIMES.iter().flat_map(|it| it.framework.markers);
    markers.copied().chain(["LTC_", "ALLOCCONF"])
}

/// A runtime that reads the environment, written `NAME` or `NAME@VERSION`.
#[derive(Clone, Debug, Default)]
pub(crate) enum Target {
    /// A program that embeds this library.
    #[default]
    Allocconf,
    Other(&'static Runtime, Release),
}

impl Target {
    pub(crate) fn names() -> impl Iterator<Item = &'static str> + Clone {
        std::iter::once(OWN_TARGET).chain(RUNTIMES.map(|runtime| runtime.name))
    }

    /// The newest stock PyTorch on a Mac.
    pub(crate) fn pytorch_mps() -> Self {
        Self::Other(&pytorch::mps::RUNTIME, pytorch::mps::RUNTIME.newest)
    }

    /// What the runtime will make of `environment`. `None` for our own target, which reads more than that.
    pub(crate) fn forecast(
        &self,
        environment: &Environment,
        device: &DeviceInfo,
    ) -> Option<Forecast> {
        let &Self::Other(runtime, release) = self else {
            return None;
        };
        Some(named_forecast(runtime, release, environment, device))
    }

    /// As [`Self::merged`] if the user gave a file or settings. If not, the variables count alone,
    /// and a note says what a file that is merely there would add.
    pub(crate) fn outlook(
        &self,
        sources: &Sources,
        is_given: bool,
        device: &DeviceInfo,
    ) -> Option<Forecast> {
        let merged = self.merged(sources, device)?;
        if is_given {
            return Some(merged.forecast);
        }
        let mut forecast = self.forecast(&sources.split_environment().0, device)?;
        let note = (merged.undelivered(&forecast))
            .map(|note| note.with_note("name the file with `--config` to count it here"));
        forecast.diagnostics.extend(note);
        Some(forecast)
    }

    /// What the runtime will make of all of `sources` once they are exported. `None` for our own target.
    pub(crate) fn merged(&self, sources: &Sources, device: &DeviceInfo) -> Option<Merged> {
        let &Self::Other(runtime, release) = self else {
            return None;
        };
        Some(Merged::new(runtime, release, sources, device))
    }
}

fn named_forecast(
    runtime: &'static Runtime,
    release: Release,
    environment: &Environment,
    device: &DeviceInfo,
) -> Forecast {
    let mut forecast = Forecast::new(runtime, release, true, environment, device);
    report_beyond_settings(&mut forecast);
    forecast
}

/// The findings for a runtime that was named which concern none of its settings.
fn report_beyond_settings(forecast: &mut Forecast) {
    let runtime = forecast.runtime;
    let unknown = names::unknown_variables(&forecast.environment, Some(runtime));
    forecast.diagnostics.extend(unknown);
    if forecast.release > runtime.newest {
        let message = format!(
            "{} is newer than any release known here, and is checked as {}",
            forecast.product(),
            runtime.newest
        );
        forecast.report(Diagnostic::note(Code::UnexaminedRelease, message));
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, version) = text
            .split_once('@')
            .map_or((text, None), |(name, version)| (name, Some(version)));
        if name == OWN_TARGET {
            return version.map_or(Ok(Self::Allocconf), |_| {
                Err(format!("`{OWN_TARGET}` takes no version"))
            });
        }
        let Some(runtime) = RUNTIMES.into_iter().find(|runtime| runtime.name == name) else {
            let names = Self::names();
            let meant = similar(name, names.clone());
            let guess = if meant.is_empty() {
                String::new()
            } else {
                format!("; did you mean {}?", listed(meant, "or"))
            };
            return Err(format!("the targets are {}{guess}", listed(names, "and")));
        };
        let release = version.map_or(Ok(runtime.newest), |version| {
            Release::parse(version).ok_or_else(|| {
                format!(
                    "{} is no version; write it as in `{name}@{}`",
                    quoted(version),
                    runtime.newest
                )
            })
        })?;
        Ok(Self::Other(runtime, release))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Allocconf => f.write_str(OWN_TARGET),
            Self::Other(runtime, release) if *release == runtime.newest => {
                f.write_str(runtime.name)
            }
            Self::Other(runtime, release) => write!(f, "{}@{release}", runtime.name),
        }
    }
}

/// The variables that a program which embeds this library reads.
fn own_variables() -> impl Iterator<Item = &'static str> {
    crate::allocators::config::registry()
        .variables()
        .chain([CONFIG_VARIABLE])
}

/// The findings for these variables alone, each located in its variable. No file is read, and
/// nothing is said about defaults.
#[cfg(feature = "scan")]
pub(crate) fn check_variables(
    environment: &Environment,
    target: Option<&Target>,
    device: &DeviceInfo,
) -> crate::Diagnostics {
    let sources = Sources::new().environment(environment.clone());
    let findings = Survey::new(target, environment, &sources, device).diagnostics;
    findings
        .into_iter()
        .filter(|finding| finding.location().is_some())
        .collect()
}

/// Whether some target reads this variable, or would warn that it does not.
#[cfg(feature = "scan")]
pub(crate) fn is_of_interest(name: &str) -> bool {
    names::is_known(name) || names::is_suspect(name)
}

/// Whether this is a key of some conf string, give or take a slip or a missing word.
#[cfg(feature = "scan")]
pub(crate) fn resembles_key(word: &str) -> bool {
    let rows = RUNTIMES.into_iter().flat_map(Runtime::keys);
    let own = crate::allocators::config::registry()
        .flags()
        .map(|flag| flag.name());
    similar(word, rows.flat_map(table::Row::names).chain(own))
        .iter()
        .any(|key| word.len() <= key.len() + 3 && word.contains('_') || word.len() == key.len())
}

/// The target that a finding about how `variable` is set is for. `None` if `named` has no use for it.
#[cfg(feature = "scan")]
pub(crate) fn concerned_target(variable: &str, named: Option<&Target>) -> Option<&'static str> {
    let is_misspelt = !is_known(variable);
    match named {
        Some(Target::Allocconf) => {
            (is_misspelt || own_variables().any(|own| own == variable)).then_some(OWN_TARGET)
        }
        Some(Target::Other(runtime, _)) => {
            (is_misspelt || runtime.reads(variable)).then_some(runtime.name)
        }
        None => Some(names::reader_of(variable).map_or(OWN_TARGET, |runtime| runtime.name)),
    }
}

//! What the Python package needs of this crate's private parts. Nothing here is a promise.

use std::path::PathBuf;
use std::sync::Arc;

use crate::allocators::device::Device;
use crate::diagnostic::Diagnostics;
use crate::diagnostic::text::quoted;
use crate::runtimes::Target;
use crate::runtimes::export::{Destination, Export};
use crate::settings::flag::print_list;
use crate::settings::source::{Environment, Sources};
use crate::tuning::record;

/// The Python package that records a trace: the name and source of each module.
pub const RECORDER_MODULES: &[(&str, &str)] = &record::RECORDER_MODULES;

/// An environment, and the settings that the caller adds to it.
pub struct Inputs {
    /// The variables.
    pub environment: Environment,
    /// As `--config`.
    pub file: Option<PathBuf>,
    /// Keys and values, as `--set`.
    pub settings: Vec<(String, String)>,
}

/// How to hand some [`Inputs`] to a runtime in this process.
#[derive(serde::Serialize)]
pub struct Changes {
    set: Vec<(&'static str, String)>,
    unset: Vec<&'static str>,
    supplied: Vec<&'static str>,
    /// Another runtime's own names for the settings that it would now read differently.
    affected: Vec<&'static str>,
}

impl Inputs {
    /// Reads the file, or else the one that the environment names.
    pub fn sources(&self) -> Sources {
        let environment = self.environment.clone();
        let sources = match &self.file {
            Some(file) => Sources::new().file(file).environment(environment),
            None => Sources::from_environment(environment),
        };
        (self.settings.iter()).fold(sources, |sources, (key, value)| {
            sources.set_in("config", &format!("{key}={value}"))
        })
    }

    /// The findings of `allocconf check`. It fails if there is no such target.
    pub fn check(
        &self,
        target: Option<&str>,
        device: &Arc<dyn Device>,
    ) -> Result<Diagnostics, String> {
        let target = target.map(parse_target).transpose()?;
        let is_given = self.file.is_some() || !self.settings.is_empty();
        let checked =
            crate::runtimes::check::check(&self.sources(), is_given, target.as_ref(), device);
        Ok(checked.map_or_else(|failures| failures, |checked| checked.diagnostics))
    }

    /// What `allocconf run` would do, and its findings. It fails if there is no such target.
    ///
    /// The `stale` variables are those that an earlier call supplied. They are worked out afresh.
    pub fn export(
        mut self,
        target: &str,
        stale: &[String],
        device: &Arc<dyn Device>,
    ) -> Result<(Changes, Diagnostics), String> {
        let (target, device) = (parse_target(target)?, device.info());
        let before = self.environment.clone();
        stale.iter().for_each(|name| self.environment.unset(name));
        let export = Export::new(&self.sources(), Some(&target), device, Destination::Process);
        let after = export.variables.applied_to(&self.environment);
        let [before, after] = [&before, &after].map(|environment| {
            let forecast = target.forecast(environment, device);
            forecast.map_or_else(Vec::new, |forecast| forecast.settings().to_vec())
        });
        let differing = (before.iter().zip(&after)).filter(|(old, new)| old.value != new.value);
        let changes = Changes {
            set: export.variables.set,
            unset: export.variables.unset,
            supplied: export.variables.supplied,
            affected: differing.map(|(_, new)| new.name).collect(),
        };
        Ok((changes, export.diagnostics))
    }
}

fn parse_target(text: &str) -> Result<Target, String> {
    (text.parse()).map_err(|reason| format!("invalid target {}: {reason}", quoted(text)))
}

/// A list as the value of a setting.
pub fn list_value(items: Vec<String>) -> String {
    print_list(items.into_iter())
}

/// Checks the arguments of a recording, and gives the device's name as PyTorch prints it.
pub fn recorded_device(trace: PathBuf, device: Option<&str>) -> Result<Option<String>, String> {
    if let Some(reason) = record::unusable_output(&trace) {
        let trace = quoted(&trace.to_string_lossy());
        return Err(format!("cannot record to {trace}: {reason}"));
    }
    let parse = |name| {
        record::parse_device(name)
            .map_err(|reason| format!("invalid device {}: {reason}", quoted(name)))
    };
    device.map(parse).transpose()
}

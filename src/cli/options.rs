//! The options that several commands share.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::outcome::Failure;
use crate::allocators::device::{Device, DeviceSpec};
use crate::runtimes::Target;
use crate::settings::source::{Environment, Sources, named_file};

const DEFAULT_FILE: &str = "allocconf.toml";

/// The one runtime that a command is about.
#[derive(clap::Args)]
pub(super) struct TargetOption {
    /// The runtime that will read the settings: allocconf, pytorch-mps, pytorch-cuda, tensorflow or
    /// jax, and optionally its release, as in pytorch-cuda@2.6 [default: allocconf]
    #[arg(long, value_name = "NAME[@VERSION]")]
    pub(super) target: Option<Target>,
}

impl TargetOption {
    pub(super) fn or_default(&self) -> Target {
        self.target.clone().unwrap_or_default()
    }
}

/// Where the settings come from, and the device that they meet.
#[derive(clap::Args)]
#[command(next_help_heading = "Settings")]
pub(super) struct SettingsOptions {
    /// The config file [default: $ALLOCCONF_CONFIG, else ./allocconf.toml if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Override one setting, as in mps.high_watermark_ratio=0.9 (repeatable)
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,

    /// auto, metal, host, sim:SIZE, or a simulated Mac such as mac-16gb. Off a Mac, auto is mac-32gb
    #[arg(long, default_value_t)]
    device: DeviceSpec,
}

impl SettingsOptions {
    /// Reads the config file, if there is one.
    pub(super) fn sources(&self, environment: Environment) -> Result<Sources, Failure> {
        let sources = self.read(environment);
        if sources.failures().has_errors() {
            return Err(Failure::Input(sources.failures().clone()));
        }
        Ok(sources)
    }

    /// As [`Self::sources`], with a file that cannot be read left among the failures.
    pub(super) fn read(&self, environment: Environment) -> Sources {
        let path = self.config_file(&environment);
        let sources = match (&self.config, named_file(&environment)) {
            (None, Some(_)) => Sources::from_environment(environment),
            // A broken link counts as there, so that it is reported and not passed over.
            (None, None) if path.symlink_metadata().is_err() => {
                Sources::new().environment(environment)
            }
            _ => Sources::new().file(path).environment(environment),
        };
        (self.set.iter()).fold(sources, |sources, assignment| sources.set(assignment))
    }

    /// As [`Self::sources`], but a file that was not asked for cannot stop another runtime, which reads only variables.
    pub(super) fn sources_for(
        &self,
        target: &Target,
        environment: Environment,
    ) -> Result<Sources, Failure> {
        match target {
            Target::Other(..) if !self.is_given() => Ok(self.read(environment)),
            _ => self.sources(environment),
        }
    }

    /// Whether there is a `--config` or a `--set`.
    pub(super) fn is_given(&self) -> bool {
        self.config.is_some() || !self.set.is_empty()
    }

    /// The path that the config file has, if there is one.
    pub(super) fn config_file(&self, environment: &Environment) -> PathBuf {
        let path = self.config.as_deref().or(named_file(environment));
        path.unwrap_or(Path::new(DEFAULT_FILE)).to_owned()
    }

    pub(super) fn open_device(&self) -> Result<Arc<dyn Device>, Failure> {
        self.device.open().map_err(Failure::message)
    }
}

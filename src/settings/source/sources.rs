//! The inputs of a resolution.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::entry::Collector;
use super::provider::ProvidedValue;
use super::{Arguments, Environment, provider, text_file};
use crate::diagnostic::{Diagnostics, SourceText};
use crate::settings::flag::Layer;

/// Names the config file.
pub(crate) const CONFIG_VARIABLE: &str = "ALLOCCONF_CONFIG";
pub(crate) const MAX_FILE_BYTES: u64 = 1 << 20;

/// The config file that `environment` names.
pub(crate) fn named_file(environment: &Environment) -> Option<&Path> {
    let path = environment.get(CONFIG_VARIABLE)?;
    (!path.is_empty()).then_some(Path::new(path))
}

#[derive(Clone, Debug)]
enum Input {
    Toml(Arc<SourceText>),
    Provider(Layer, Vec<ProvidedValue>),
    Environment(Environment),
    Assignment(Arc<SourceText>),
    Arguments(Arguments),
}

/// The texts that settings are resolved from.
///
/// Files are read when they are added, so resolving is a pure function of this value. Precedence
/// is by [`Layer`], whatever the order of the calls; within a layer, the later one wins.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Sources {
    inputs: Vec<Input>,
    path: Option<PathBuf>,
    /// Why some inputs could not be read.
    failures: Diagnostics,
    /// The tables of a file that are skipped silently.
    skipped_tables: Vec<&'static str>,
}

impl Sources {
    /// No sources: every flag keeps its default.
    pub fn new() -> Self {
        Self::default()
    }

    /// The variables of `environment`, and the file that its `ALLOCCONF_CONFIG` names, if any.
    pub fn from_environment(environment: Environment) -> Self {
        let mut sources = Self::new();
        if let Some(path) = named_file(&environment) {
            sources = sources.file(path);
            let variable = SourceText::variable(CONFIG_VARIABLE, Some(&path.to_string_lossy()));
            sources.failures = sources
                .failures
                .into_iter()
                .map(|error| error.at(&variable.body(), "named here"))
                .collect();
        }
        sources.environment(environment)
    }

    /// Adds a TOML file, which must exist. No other folder is searched for it.
    pub fn file(mut self, path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        match text_file::read(path, MAX_FILE_BYTES) {
            Ok(text) => {
                self.inputs
                    .push(Input::Toml(SourceText::new(path.to_string_lossy(), text)));
                self.path = Some(path.to_owned());
            }
            Err(errors) => self.failures.extend(errors),
        }
        self
    }

    /// Adds TOML that is already in memory. Diagnostics call it `name`.
    pub fn toml_text(mut self, name: &str, text: impl Into<String>) -> Self {
        match text_file::from_memory(name, text.into(), MAX_FILE_BYTES) {
            Ok(text) => self.inputs.push(Input::Toml(SourceText::new(name, text))),
            Err(errors) => self.failures.extend(errors),
        }
        self
    }

    /// Adds the variables of `environment`, and reads no file.
    pub fn environment(mut self, environment: Environment) -> Self {
        self.inputs.push(Input::Environment(environment));
        self
    }

    /// Adds `KEY=VALUE` with a full key, as `--set` does.
    pub fn set(self, assignment: &str) -> Self {
        self.set_in("--set", assignment)
    }

    /// As [`Self::set`], for an assignment that diagnostics call `name`.
    pub(crate) fn set_in(mut self, name: &str, assignment: &str) -> Self {
        self.inputs
            .push(Input::Assignment(SourceText::new(name, assignment)));
        self
    }

    /// Adds the arguments that [`Registry::split_arguments`](crate::Registry::split_arguments) took from a command line.
    pub fn arguments(mut self, arguments: Arguments) -> Self {
        self.inputs.push(Input::Arguments(arguments));
        self
    }

    /// Adds what a figment provider gives under its selected profile, at the precedence of `layer`.
    ///
    /// Its keys are checked as a file's are. To hand over one part of a larger config, use `Figment::focus`.
    pub fn provider(mut self, layer: Layer, provider: impl figment::Provider) -> Self {
        match provider::flatten(provider) {
            Ok(values) => self.inputs.push(Input::Provider(layer, values)),
            Err(errors) => self.failures.extend(errors),
        }
        self
    }

    /// Why some inputs could not be read. Resolving reports these too.
    pub fn failures(&self) -> &Diagnostics {
        &self.failures
    }

    /// Whether there is no file and no argument, and so nothing that another runtime would not see too.
    #[cfg(feature = "cli")]
    pub(crate) fn is_only_environment(&self) -> bool {
        self.inputs
            .iter()
            .all(|input| matches!(input, Input::Environment(_)))
    }

    /// The variables, and all the rest.
    #[cfg(feature = "cli")]
    pub(crate) fn split_environment(&self) -> (Environment, Self) {
        let (mut variables, mut rest) = (Environment::default(), self.clone());
        rest.inputs.retain(|input| match input {
            Input::Environment(environment) => {
                variables.overlay(environment);
                false
            }
            _ => true,
        });
        (variables, rest)
    }

    /// Passes over these tables of a file without a word.
    #[cfg(feature = "cli")]
    pub(crate) fn skipping(mut self, tables: impl IntoIterator<Item = &'static str>) -> Self {
        self.skipped_tables.extend(tables);
        self
    }

    /// Drops the `KEY=VALUE` assignments that are not `wanted`.
    #[cfg(feature = "cli")]
    pub(crate) fn with_assignments_where(mut self, wanted: impl Fn(&str) -> bool) -> Self {
        (self.inputs)
            .retain(|it| !matches!(it, Input::Assignment(it) if !wanted(it.whole().text())));
        self
    }

    /// The path of the last file that was read.
    #[cfg(feature = "cli")]
    pub(crate) fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub(crate) fn read_into(&self, collector: &mut Collector<'_>) {
        collector.diagnostics.extend(self.failures.iter().cloned());
        collector.skipped_tables.extend(&self.skipped_tables);
        for input in &self.inputs {
            match input {
                Input::Toml(file) => collector.read_toml(file),
                Input::Provider(layer, values) => collector.read_provided(values, *layer),
                Input::Environment(environment) => collector.read_environment(environment),
                Input::Arguments(arguments) => collector.read_arguments(arguments),
                Input::Assignment(assignment) => {
                    collector.read_assignment(&assignment.whole(), Layer::Argument)
                }
            }
        }
    }
}

//! One release of one runtime, as `--target` names it.

use std::fmt;
use std::str::FromStr;

use super::release::Release;
use super::resolved::Resolved;
use super::resolver::Resolver;
use super::runtime::Runtime;
use super::{allocconf, pytorch, runtimes};
use crate::allocators::device::DeviceInfo;
use crate::diagnostic::similar::similar;
use crate::diagnostic::text::{listed, quoted};
use crate::diagnostic::{Code, Diagnostic};
use crate::settings::source::Sources;

/// A runtime that reads the settings, written `NAME` or `NAME@VERSION`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Target {
    pub(super) runtime: &'static Runtime,
    pub(super) release: Release,
}

/// How the settings reach a runtime. It makes no difference to one that reads the config file.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Delivery {
    /// The runtime gets the variables as they are now.
    #[default]
    AsIs,
    /// `export` or `run` first writes all the sources as the runtime's variables.
    Exported,
}

impl Target {
    pub(crate) fn names() -> impl Iterator<Item = &'static str> + Clone {
        runtimes().map(|runtime| runtime.name)
    }

    pub(super) fn newest(runtime: &'static Runtime) -> Self {
        Self {
            runtime,
            release: runtime.newest,
        }
    }

    /// The newest stock PyTorch on a Mac.
    pub(crate) fn pytorch_mps() -> Self {
        Self::newest(&pytorch::mps::RUNTIME)
    }

    /// The name without a release.
    pub(crate) fn name(&self) -> &'static str {
        self.runtime.name
    }

    /// The framework and its release, such as "PyTorch 2.16".
    pub(super) fn product(&self) -> String {
        format!("{} {}", self.runtime.framework, self.release)
    }

    /// Whether the config file has a part in what the runtime gets.
    pub(crate) fn needs_config_file(&self, delivery: Delivery) -> bool {
        self.runtime.reads_config_file || delivery == Delivery::Exported
    }

    /// The values that the runtime will use, and the diagnostics about them.
    pub(crate) fn resolve(
        &self,
        sources: &Sources,
        delivery: Delivery,
        device: &DeviceInfo,
    ) -> Resolved {
        Resolver::new(*self, sources, delivery, device).resolve()
    }

    /// As [`Self::resolve`], with a note about what the config file holds and the runtime will not get.
    pub(crate) fn resolve_noting_file(
        &self,
        sources: &Sources,
        delivery: Delivery,
        device: &DeviceInfo,
    ) -> Resolved {
        let mut resolved = self.resolve(sources, delivery, device);
        if !self.needs_config_file(delivery) && !sources.is_only_environment() {
            let exported = self.resolve(sources, Delivery::Exported, device);
            let note = (resolved.undelivered(&exported))
                .map(|note| note.with_note("name the file with `--config` to count it here"));
            resolved.diagnostics.extend(note);
        }
        resolved
    }

    /// Marks `diagnostic` as being about this target.
    pub(super) fn attribute(&self, mut diagnostic: Diagnostic) -> Diagnostic {
        diagnostic.target = self.runtime.name.to_owned();
        let is_about_parsing = matches!(
            diagnostic.code,
            Code::Syntax | Code::InvalidValue | Code::OutOfRange | Code::Misread
        );
        if is_about_parsing && self.release != self.runtime.newest {
            diagnostic.notes.push(format!(
                "this goes by release {}; how {} parses it was not examined",
                self.runtime.newest, self.release
            ));
        }
        diagnostic
    }
}

impl Default for Target {
    fn default() -> Self {
        Self::newest(&allocconf::RUNTIME)
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, version) = text
            .split_once('@')
            .map_or((text, None), |(name, version)| (name, Some(version)));
        let Some(runtime) = runtimes().find(|runtime| runtime.name == name) else {
            let meant = similar(name, Self::names());
            let guess = match meant.is_empty() {
                true => String::new(),
                false => format!("; did you mean {}?", listed(meant, "or")),
            };
            let names = listed(Self::names(), "and");
            return Err(format!("the targets are {names}{guess}"));
        };
        let newest = runtime.newest;
        let release = match version {
            None => newest,
            Some(_) if newest == Release::ANY => return Err(format!("`{name}` takes no version")),
            Some(version) => Release::parse(version).ok_or_else(|| {
                let version = quoted(version);
                format!("{version} is no version; write it as in `{name}@{newest}`")
            })?,
        };
        Ok(Self { runtime, release })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.release == self.runtime.newest {
            true => f.write_str(self.runtime.name),
            false => write!(f, "{}@{}", self.runtime.name, self.release),
        }
    }
}

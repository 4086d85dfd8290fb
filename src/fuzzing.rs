//! The private entry points that the targets in `fuzz/` need. No other build has this module.

use std::sync::LazyLock;

use crate::allocators::device::{Device, DeviceInfo, SimulatedDevice};
use crate::diagnostic::{Diagnostics, Location};
use crate::explain::Context;
use crate::runtimes::export::{Destination, Export, Shell};
use crate::runtimes::{Survey, Target};
use crate::scan::ScanOptions;
use crate::settings::source::{Environment, Sources, text_file};

static DEVICE: LazyLock<DeviceInfo> =
    LazyLock::new(|| SimulatedDevice::new(22_906_503_168).info().clone());

/// The findings of `allocconf check`. A `target` that is none checks for every runtime.
pub fn check(target: &str, sources: &Sources) -> Diagnostics {
    let (environment, _) = sources.split_environment();
    let target = target.parse::<Target>().ok();
    Survey::new(target.as_ref(), &environment, sources, &DEVICE).diagnostics
}

/// What `allocconf export` made of some sources.
pub struct Exported {
    /// The environment once the changes are made.
    pub environment: Environment,
    /// The lines for `sh`.
    pub script: String,
    /// With an error among them, nothing was exported.
    pub findings: Diagnostics,
}

/// `None` if there is no such target.
pub fn export(target: &str, sources: &Sources) -> Option<Exported> {
    let mut export = Export::new(
        sources,
        Some(&target.parse().ok()?),
        &DEVICE,
        Destination::Text,
    );
    let script = export.lines(Shell::Sh).join("\n");
    let (mut environment, _) = sources.split_environment();
    for name in export.variables.unset {
        environment.unset(name);
    }
    for (name, value) in export.variables.set {
        environment.set(name, value);
    }
    Some(Exported {
        environment,
        script,
        findings: export.diagnostics,
    })
}

/// The text of a file with these bytes.
pub fn decode(bytes: &[u8]) -> Option<String> {
    text_file::decode(bytes.to_vec()).ok()
}

/// The findings of `allocconf check NAME`. `None` if the name is of no known kind.
pub fn scan(name: &str, text: &str) -> Option<Diagnostics> {
    let scan = ScanOptions {
        target: None,
        device: &DEVICE,
        allowed: &[],
    };
    scan.text(name, text)
}

/// The sentences that `allocconf explain` prints.
pub fn explain(text: &str) -> Vec<String> {
    match crate::explain::explain(text, Context::default()) {
        Ok(Some(explanation)) => (explanation.advice.iter().map(ToString::to_string))
            .chain([explanation.headline, explanation.reason])
            .chain(explanation.notes)
            .collect(),
        Ok(None) => Vec::new(),
        Err(error) => vec![error.to_string()],
    }
}

/// All of the text that `location` points into, without a variable's name.
pub fn body(location: &Location) -> String {
    location.source.body().text().to_owned()
}

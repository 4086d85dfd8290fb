//! What the file scanner needs to know about the runtimes.

#![allow(dead_code)]

use super::table::{Place, Row};
use super::{Framework, RUNTIMES, Runtime, Survey, Target};
use crate::allocators::device::DeviceInfo;
use crate::diagnostic::Diagnostics;
use crate::settings::source::Sources;

/// The point in a Python program after which changing a variable has no effect.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub(crate) enum ReadTime {
    /// The import of this module.
    Import(&'static str),
    /// The start of the runtime with this target name.
    Start(&'static str),
}

/// When `variable` is read. A variable that two frameworks share counts for the first.
pub(crate) fn read_times(variable: &str) -> Vec<ReadTime> {
    let time = |runtime: &Runtime| {
        let mut rows = runtime.rows.iter().filter(|row| row.name() == variable);
        match rows.any(|row| row.place == Place::Variable && row.read_at_import.is_some()) {
            true => ReadTime::Import(runtime.framework.module),
            false => ReadTime::Start(runtime.name),
        }
    };
    readers(variable).rev().map(time).collect()
}

/// The keys of the conf string `variable` that are read at import, each with the module and its default.
pub(crate) fn keys_read_at_import(variable: &str) -> Vec<(&'static str, &'static str, String)> {
    let keys = |runtime: &'static Runtime| {
        let describe = |row: &Row| {
            let default = row.flag().default().to_string();
            (row.name(), runtime.framework.module, default)
        };
        (runtime.keys().filter(|row| row.read_at_import.is_some())).map(describe)
    };
    readers(variable).flat_map(keys).collect()
}

fn readers(variable: &str) -> impl DoubleEndedIterator<Item = &'static Runtime> {
    let framework = framework_of(variable);
    (RUNTIMES.iter().copied())
        .filter(move |runtime| Some(runtime.framework) == framework && runtime.reads(variable))
}

/// The framework that reads this variable. A variable that two frameworks share counts for the first.
pub(crate) fn framework_of(variable: &str) -> Option<&'static Framework> {
    let runtime = RUNTIMES.iter().find(|runtime| runtime.reads(variable))?;
    Some(runtime.framework)
}

/// The variables that other settings depend on, each with the value that draws the fewest diagnostics.
pub(crate) fn permissive_values() -> impl Iterator<Item = (&'static str, &'static str)> {
    (RUNTIMES.iter()).flat_map(|runtime| runtime.permissive_values.iter().copied())
}

/// The variables whose presence shows that the program embeds allocconf, each with a harmless value.
pub(crate) fn embedding_variables() -> impl Iterator<Item = (&'static str, &'static str)> {
    [
        ("ALLOCCONF_CONFIG", "allocconf.toml"),
        ("PYTORCH_MPS_ALLOC_CONF", "low_watermark_ratio:0"),
    ]
    .into_iter()
}

/// The diagnostics for a config file on its own. All its tables are checked, whatever the target.
pub(crate) fn check_config_file(
    file: &Sources,
    target: Option<&Target>,
    device: &DeviceInfo,
) -> Diagnostics {
    Survey::of_file(target, file, device).diagnostics
}

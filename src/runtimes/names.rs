//! Variables that nothing reads, but that were meant to be read.

use std::collections::BTreeSet;

use once_cell::sync::Lazy;

use super::declared::registries;
use super::runtime::Runtime;
use super::{Framework, foreign_runtimes, runtimes};
use crate::diagnostic::similar::similar;
use crate::diagnostic::{Diagnostic, OWN_TARGET};
use crate::settings::source::{Environment, KnownVariables, unknown_variable};

/// Other vendors' backends and libraries have variables of their own, named after the CUDA and MPS ones.
const OTHER_VENDORS: &[&str] = &[
    "GCU", "HCCL", "HPU", "MLU", "MTIA", "MUSA", "NPU", "SDAA", "XPU",
];

static KNOWN: Lazy<KnownVariables> = Lazy::new(|| {
    let names: BTreeSet<_> = runtimes().flat_map(Runtime::variables).collect();
    KnownVariables::new(names)
});

pub(crate) fn known() -> impl Iterator<Item = &'static str> + Clone {
    KNOWN.names.iter().copied()
}

/// Every known or suspect name contains one of these, in some letter case.
pub(crate) fn name_markers() -> impl Iterator<Item = &'static str> + Clone {
    runtimes()
        .flat_map(|runtime| runtime.framework.markers)
        .copied()
        .chain(registries().markers.iter().map(String::as_str))
}

pub(crate) fn is_known(name: &str) -> bool {
    known().any(|known| known == name)
}

fn is_unrelated(name: &str) -> bool {
    name.split('_').any(|word| OTHER_VENDORS.contains(&word))
        || (runtimes().flat_map(|runtime| runtime.framework.unrelated_variables)).any(|pattern| {
            match pattern.strip_suffix('*') {
                Some(prefix) => name.starts_with(prefix),
                None => name == *pattern,
            }
        })
}

fn framework_by_prefix(name: &str) -> Option<&'static Framework> {
    let (prefix, _) = name.split_once('_')?;
    let mut frameworks = runtimes().map(|runtime| runtime.framework);
    frameworks.find(|framework| framework.prefixes.contains(&prefix))
}

fn mentions_memory(name: &str) -> bool {
    let is_about_memory = |word: &str| {
        let is_other_word = ["MEMBER", "MEMCPY", "MEMOIZ", "MEMSET"]
            .iter()
            .any(|other| word.starts_with(other));
        ["ALLOC", "WATERMARK", "GROWTH"]
            .iter()
            .any(|part| word.contains(part))
            || word.starts_with("MEM") && !is_other_word
    };
    name.split('_').any(is_about_memory)
}

/// Whether `name` is no real variable, but is close to one or has a framework's prefix and mentions memory.
pub(super) fn is_suspect(name: &str) -> bool {
    let upper = name.to_ascii_uppercase();
    let is_claimed = framework_by_prefix(name).is_some() && mentions_memory(name);
    name_markers().any(|marker| upper.contains(marker))
        && !is_unrelated(&upper)
        && KNOWN.meant_by(name, is_claimed).is_some()
}

/// A warning for each suspect name that was meant for `named`, or for any runtime if there is none.
pub(super) fn unknown_variables(
    environment: &Environment,
    named: Option<&'static Runtime>,
) -> Vec<Diagnostic> {
    let warning = |name: &str| {
        let mut meant = similar(name, known());
        let framework = framework_by_prefix(&name.to_ascii_uppercase())
            .or_else(|| reader_of(meant.first()?).map(|runtime| runtime.framework));
        let runtime = match named {
            Some(runtime) => {
                let is_for_us = framework == Some(runtime.framework)
                    || meant.iter().any(|meant| runtime.reads(meant));
                // Only a name that this runtime reads is worth suggesting.
                meant = similar(name, runtime.variables());
                Some(is_for_us.then_some(runtime)?)
            }
            None => match meant.first() {
                Some(meant) => reader_of(meant),
                None => framework.and_then(|framework| guess_runtime(framework, name)),
            },
        };
        let mut warning = unknown_variable(environment, name, &meant, None);
        warning.target = runtime
            .map_or(OWN_TARGET, |runtime| runtime.name)
            .to_owned();
        warning.notes.extend(
            runtime
                .filter(|_| meant.is_empty())
                .map(|runtime| runtime.hint.to_owned()),
        );
        Some(warning)
    };
    environment
        .names()
        .filter(|name| is_suspect(name))
        .filter_map(warning)
        .collect()
}

/// The runtime that `variable` belongs to. One that several read goes by its prefix.
pub(super) fn reader_of(variable: &str) -> Option<&'static Runtime> {
    let framework = framework_by_prefix(variable);
    let readers = foreign_runtimes().filter(|it| it.reads(variable));
    readers.max_by_key(|runtime| Some(runtime.framework) == framework)
}

fn guess_runtime(framework: &Framework, name: &str) -> Option<&'static Runtime> {
    let runtimes = runtimes().filter(|it| it.framework == framework);
    runtimes.max_by_key(|runtime| runtime.name_words.iter().any(|word| name.contains(word)))
}

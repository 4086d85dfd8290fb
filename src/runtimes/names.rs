//! Variables that nothing reads, but that were meant to be read.

use super::table::Runtime;
use super::{Framework, NAME_MARKERS, RUNTIMES, own_variables, pytorch};
use crate::diagnostic::similar::{misspelt, similar};
use crate::diagnostic::{Diagnostic, OWN_TARGET};
use crate::settings::source::{Environment, unknown_variable};

/// Real variables that look like ours. One that ends in `*` stands for all that start so.
const NEIGHBOURS: &[&str] = &[
    // Tests, collectives and shared memory.
    "PYTORCH_CUDA_MEMCHECK",
    "PYTORCH_TEST_*",
    "TORCH_MEMORY_SAVER*",
    "TORCH_NCCL_*",
    "TORCH_SYMM_MEM*",
    "JAX_ENABLE_MEMORIES",
    "JAX_MEMORY_FITTING_*",
    "TF_MKL_OPTIMIZE_PRIMITIVE_MEMUSE",
    "TF_PROFILER_*",
    "TF_TRT_*",
    // Terraform shares TensorFlow's prefix.
    "TF_CLI_*",
    "TF_TOKEN_*",
    "TF_VAR_*",
];

/// Other vendors' backends and libraries have variables of their own, named after the CUDA and MPS ones.
const OTHER_VENDORS: &[&str] = &[
    "GCU", "HCCL", "HPU", "MLU", "MTIA", "MUSA", "NPU", "SDAA", "XPU",
];

pub(crate) fn known() -> impl Iterator<Item = &'static str> + Clone {
    static KNOWN: once_cell::sync::Lazy<Vec<&str>> = once_cell::sync::Lazy::new(|| {
        let mut names: Vec<&str> = RUNTIMES
            .iter()
            .flat_map(|runtime| runtime.variables())
            .chain(own_variables())
            .collect();
        names.sort_unstable();
        names.dedup();
        names
    });
    KNOWN.iter().copied()
}

pub(crate) fn is_known(name: &str) -> bool {
    known().any(|known| known == name)
}

fn is_neighbour(name: &str) -> bool {
    name.split('_').any(|word| OTHER_VENDORS.contains(&word))
        || NEIGHBOURS
            .iter()
            .any(|neighbour| match neighbour.strip_suffix('*') {
                Some(prefix) => name.starts_with(prefix),
                None => name == *neighbour,
            })
}

fn framework_by_prefix(name: &str) -> Option<Framework> {
    match name.split_once('_')?.0 {
        "PYTORCH" | "TORCH" => Some(Framework::PyTorch),
        "TF" => Some(Framework::TensorFlow),
        "XLA" | "JAX" => Some(Framework::Jax),
        _ => None,
    }
}

fn speaks_of_memory(name: &str) -> bool {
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

/// Whether `name` is no real variable, but is close to one or has a framework's prefix and speaks of memory.
pub(super) fn is_suspect(name: &str) -> bool {
    let upper = name.to_ascii_uppercase();
    NAME_MARKERS.iter().any(|marker| upper.contains(marker))
        && !is_known(name)
        && !is_neighbour(&upper)
        && (framework_by_prefix(name).is_some() && speaks_of_memory(name)
            || !misspelt(name, known()).is_empty())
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
                None => framework.map(|framework| guess_runtime(framework, name)),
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

pub(super) fn reader_of(variable: &str) -> Option<&'static Runtime> {
    RUNTIMES.into_iter().rev().find(|runtime| {
        runtime.reads(variable)
            && (runtime.framework != Framework::Jax || variable.starts_with("XLA_"))
    })
}

fn guess_runtime(framework: Framework, name: &str) -> &'static Runtime {
    match framework {
        Framework::PyTorch if name.contains("MPS") || name.contains("WATERMARK") => {
            &pytorch::mps::RUNTIME
        }
        Framework::PyTorch => &pytorch::cuda::RUNTIME,
        Framework::TensorFlow => &super::tensorflow::RUNTIME,
        Framework::Jax => &super::jax::RUNTIME,
    }
}

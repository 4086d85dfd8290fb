//! Settings that come after the framework has read its variables.

use std::ops::Range;

use super::script::{Destination, Stage};
use super::syntax::Syntax;
use super::verdict::{Mistake, Setting};
use crate::runtimes::{ReadTime, read_times};

/// The mistake in changing a variable from `old` to `new` once `stages` have been reached.
pub(super) fn too_late<'a>(
    new: &Setting<'a>,
    old: Option<&Setting<'a>>,
    stages: &[(Stage, Range<usize>)],
) -> Option<Mistake<'a>> {
    let assignment = new.assignment;
    let is_own_process = assignment.destination == Destination::Environment
        && matches!(assignment.syntax, Syntax::Python(_) | Syntax::Magic);
    // An unknown value after an earlier one is mostly that variable being put back.
    let is_no_change = old.is_some_and(|old| new.text().is_none() || old.text() == new.text());
    if !is_own_process || is_no_change {
        return None;
    }
    let reached = |wanted: &Stage| stages.iter().find(|(stage, _)| stage == wanted);
    let deadlines = deadlines(new.name());
    if deadlines.contains(&Stage::Cuda)
        && let Some((_, import)) = reached(&Stage::TorchImport)
        && let Some((option, chosen)) = new.text().and_then(backend)
    {
        let loaded = old.map_or(Some("native"), |old| {
            Some(backend(old.text()?).map_or("native", |(_, name)| name))
        });
        if loaded.is_some_and(|loaded| loaded != chosen) {
            return Some(Mistake::LateBackend(option, import.clone()));
        }
    }
    let (stage, place) = deadlines.iter().find_map(reached)?;
    Some(Mistake::Late(*stage, place.clone()))
}

/// The stages at which the variable is read.
fn deadlines(name: &str) -> Vec<Stage> {
    let stage = |time| match time {
        ReadTime::Import("torch") => Some(Stage::TorchImport),
        ReadTime::Start("pytorch-cuda") => Some(Stage::Cuda),
        ReadTime::Start("pytorch-mps") => Some(Stage::Mps),
        ReadTime::Start("jax") => Some(Stage::Jax),
        ReadTime::Start("tensorflow") => Some(Stage::TensorFlow),
        _ => None,
    };
    read_times(name).into_iter().filter_map(stage).collect()
}

/// Where a conf string chooses a backend, and which.
fn backend(conf: &str) -> Option<(Range<usize>, &str)> {
    let start = conf.find("backend")?;
    let option = conf[start..].split(',').next()?.trim_end();
    let (key, name) = option.split_once(':')?;
    (key.trim() == "backend").then(|| (start..start + option.len(), name.trim()))
}

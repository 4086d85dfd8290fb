//! All the findings about an environment and the settings given with it.

use std::sync::Arc;

use crate::allocators::device::Device;
use crate::allocators::heap::HeapAllocator;
use crate::diagnostic::Diagnostics;
use crate::runtimes::Assessment;
use crate::runtimes::{Survey, Target};
use crate::settings::source::Sources;

pub(crate) struct Checked {
    pub(crate) survey: Survey,
    pub(crate) diagnostics: Diagnostics,
}

/// `is_given` says that the caller named a file or settings. It fails if a file that matters cannot be read.
pub(crate) fn check(
    sources: &Sources,
    is_given: bool,
    target: Option<&Target>,
    device: &Arc<dyn Device>,
) -> Result<Checked, Diagnostics> {
    let needs_file = is_given || !matches!(target, Some(Target::Other(..)));
    if needs_file && sources.failures().has_errors() {
        return Err(sources.failures().clone());
    }
    let (environment, _) = sources.split_environment();
    let merged =
        (target.filter(|_| is_given)).and_then(|target| target.merged(sources, device.info()));
    let survey = match merged {
        Some(merged) => Survey::of_one(merged.forecast),
        None => Survey::new(target, &environment, sources, device.info()),
    };
    let mut diagnostics = survey.diagnostics.clone();
    // A clean check promises that the allocator can be built.
    if let Some(config) = survey.own.as_ref().and_then(Assessment::config) {
        let allocator = HeapAllocator::new(&config, Arc::clone(device));
        diagnostics.extend(allocator.err().unwrap_or_default());
    }
    Ok(Checked {
        survey,
        diagnostics,
    })
}

//! Checks a group of variables as an environment, and keeps what is sure whatever else is set.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use super::Scan;
use super::relocate::{Finding, relocate};
use super::script::{Script, Step, each_step};
use super::verdict::Group;
use crate::diagnostic::{Code, Diagnostic, Diagnostics, SourceText};
use crate::runtimes::check_variables;

/// The variables that other variables depend on, each with the value that lets the most pass.
const MOST_PERMISSIVE: [(&str, &str); 9] = [
    ("PYTORCH_MPS_HIGH_WATERMARK_RATIO", "0"),
    ("PYTORCH_MPS_LOW_WATERMARK_RATIO", "0"),
    ("TF_CPU_ALLOCATOR_USE_BFC", "1"),
    ("TF_FORCE_UNIFIED_MEMORY", "1"),
    ("TF_GPU_ALLOCATOR", "cuda_malloc_async"),
    ("XLA_FLAGS", ""),
    ("XLA_PJRT_GPU_HOST_MEMORY_PREALLOCATE", "1"),
    ("XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async"),
    ("XLA_PYTHON_CLIENT_PREALLOCATE", "false"),
];
/// Findings of these kinds may go away when another variable is set.
const DEPENDENT: [Code; 6] = [
    Code::Conflict,
    Code::NoEffect,
    Code::RiskyValue,
    Code::CapAboveRam,
    Code::AdjustedSize,
    Code::ExceedsDevice,
];
/// Where this is set, the MPS variables are ours, and the low watermark follows the high one.
const OWN_SETTINGS: [(&str, &str); 2] = [
    ("ALLOCCONF_CONFIG", "allocconf.toml"),
    ("PYTORCH_MPS_ALLOC_CONF", "low_watermark_ratio:0"),
];

type Variables<'a> = Vec<(&'a str, &'a str)>;

pub(super) struct Checker<'a> {
    scan: Scan<'a>,
    file: &'a Arc<SourceText>,
    /// Every name that the file sets or unsets somewhere.
    assigned: HashSet<&'a str>,
    answers: HashMap<Variables<'a>, Rc<Diagnostics>>,
}

impl<'a> Checker<'a> {
    pub(super) fn new(scan: Scan<'a>, file: &'a Arc<SourceText>, script: &'a Script) -> Self {
        let mut assigned = HashSet::new();
        each_step(&script.steps, &mut |step| match step {
            Step::Set(assignment) => assigned.extend([&*assignment.key]),
            Step::Unset(key) => assigned.extend([&**key]),
            _ => {}
        });
        Self {
            assigned,
            scan,
            file,
            answers: HashMap::new(),
        }
    }

    pub(super) fn findings(&mut self, group: &'a Group<'_>) -> Vec<Finding> {
        let known: Variables<'a> = group
            .known
            .iter()
            .filter_map(|setting| Some((setting.name(), setting.text()?)))
            .collect();
        let is_open = |name: &str| {
            group.unknown.contains(&name)
                || group.is_partial && known.iter().all(|&(set, _)| set != name)
        };
        let mut guesses: Variables<'a> = MOST_PERMISSIVE
            .into_iter()
            .filter(|(name, _)| is_open(name))
            .collect();
        guesses.extend(
            OWN_SETTINGS
                .into_iter()
                .filter(|(name, _)| group.unknown.contains(name)),
        );

        let found = self.check(known.clone());
        let mut findings = Vec::new();
        for finding in found.iter() {
            let mut trials = guesses.chunks(1).chain([&guesses[..]]);
            let is_sure = !DEPENDENT.contains(&finding.code)
                || trials.all(|guess| {
                    self.check([&known, guess].concat())
                        .iter()
                        .any(|other| is_same(finding, other))
                });
            if is_sure {
                findings.extend(relocate(finding, &group.known, &self.assigned, self.file));
            }
        }
        findings
    }

    fn check(&mut self, variables: Variables<'a>) -> Rc<Diagnostics> {
        let Scan { target, device, .. } = self.scan;
        let answer = self
            .answers
            .entry(variables)
            .or_insert_with_key(|variables| {
                Rc::new(check_variables(
                    &variables.iter().copied().collect(),
                    target,
                    device,
                ))
            });
        Rc::clone(answer)
    }
}

fn is_same(one: &Diagnostic, other: &Diagnostic) -> bool {
    one.code == other.code && one.location() == other.location()
}

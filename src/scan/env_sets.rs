//! Checks a set of variables as an environment, and keeps the diagnostics that hold whatever else is set.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use super::flow_result::EnvSet;
use super::options::CheckTarget;
use super::relocate::{FileDiagnostic, relocate};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, SourceText};
use crate::runtimes::{check_variables, embedding_variables, permissive_values};

/// Diagnostics of these kinds may go away when another variable is set.
const DEPENDENT: [Code; 6] = [
    Code::Conflict,
    Code::NoEffect,
    Code::RiskyValue,
    Code::CapAboveRam,
    Code::AdjustedSize,
    Code::ExceedsDevice,
];

type Variables<'a> = Vec<(&'a str, &'a str)>;

pub(super) struct EnvSetChecker<'a> {
    target: CheckTarget<'a>,
    file: &'a Arc<SourceText>,
    /// Every name that the file sets or unsets somewhere.
    assigned: &'a HashMap<&'a str, usize>,
    cache: HashMap<Variables<'a>, Rc<Diagnostics>>,
}

impl<'a> EnvSetChecker<'a> {
    pub(super) fn new(
        target: CheckTarget<'a>,
        file: &'a Arc<SourceText>,
        assigned: &'a HashMap<&'a str, usize>,
    ) -> Self {
        Self {
            target,
            file,
            assigned,
            cache: HashMap::new(),
        }
    }

    pub(super) fn diagnostics(&mut self, env_set: &'a EnvSet<'_>) -> Vec<FileDiagnostic> {
        let known: Variables<'a> = env_set
            .known
            .iter()
            .filter_map(|setting| Some((setting.name(), setting.text()?)))
            .collect();
        let is_open = |name: &str| {
            env_set.unknown.contains(&name)
                || env_set.is_partial && known.iter().all(|&(set, _)| set != name)
        };
        let mut assumptions: Variables<'static> = permissive_values()
            .filter(|(name, _)| is_open(name))
            .collect();
        assumptions
            .extend(embedding_variables().filter(|(name, _)| env_set.unknown.contains(name)));

        let found = self.check(known.clone());
        let mut diagnostics = Vec::new();
        let adapted = found
            .iter()
            .filter_map(|diagnostic| match &env_set.placeholders {
                Some(placeholders) => placeholders.adapt(diagnostic),
                None => Some(diagnostic.clone()),
            });
        for diagnostic in &adapted.collect::<Vec<_>>() {
            let mut trials = assumptions.chunks(1).chain([&assumptions[..]]);
            let is_sure = !DEPENDENT.contains(&diagnostic.code)
                || trials.all(|assumption| {
                    self.check([&known, assumption].concat())
                        .iter()
                        .any(|other| is_same(diagnostic, other))
                });
            if is_sure {
                diagnostics.extend(relocate(
                    diagnostic,
                    &env_set.known,
                    self.assigned,
                    self.file,
                ));
            }
        }
        diagnostics
    }

    fn check(&mut self, variables: Variables<'a>) -> Rc<Diagnostics> {
        let CheckTarget { readers, device } = self.target;
        let answer = self.cache.entry(variables).or_insert_with_key(|variables| {
            Rc::new(check_variables(
                &variables.iter().copied().collect(),
                readers,
                device,
            ))
        });
        Rc::clone(answer)
    }
}

fn is_same(one: &Diagnostic, other: &Diagnostic) -> bool {
    one.code == other.code && one.location() == other.location()
}

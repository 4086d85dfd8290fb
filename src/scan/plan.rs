//! Chooses the variables and the paths through branches that the flow analysis follows.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::script::{AssignedTo, Assignment, Script, Step, each_step};
use crate::runtimes::{is_known, is_of_interest};

/// These bound the work for each step, and the steps of all paths. What is left is checked value by value.
const MAX_TRACKED: usize = 128;
const MAX_STEPS: usize = 1 << 20;
/// How many variables a value is followed through.
const MAX_CHAIN: usize = 4;

/// With one of these before or after it, a real name is the script's own variable.
const COPY_WORDS: [&str; 12] = [
    "BACKUP", "BAK", "BASE", "DEFAULT", "EXTRA", "OLD", "ORIG", "ORIGINAL", "OVERRIDE", "PREV",
    "PREVIOUS", "SAVED",
];

fn is_backup_name(name: &str) -> bool {
    let is_copy = |word, real| COPY_WORDS.contains(&word) && is_known(real);
    name.rsplit_once('_')
        .is_some_and(|(real, word)| is_copy(word, real))
        || name
            .split_once('_')
            .is_some_and(|(word, real)| is_copy(word, real))
}

pub(super) struct BranchPath<'a> {
    pub(super) mapping: Option<&'a str>,
    /// The arms to take, from the outside in.
    pub(super) arms: Vec<&'a [Step]>,
}

pub(super) struct FlowPlan<'a> {
    settings: HashSet<&'a str>,
    /// The settings and what they refer to, each with how often it is set and one such place.
    pub(super) tracked: BTreeMap<&'a str, (usize, &'a Assignment)>,
    /// The settings that go into the file's own environment.
    pub(super) in_environment: BTreeSet<&'a str>,
    pub(super) has_includes: bool,
    /// The first takes no branch.
    pub(super) paths: Vec<BranchPath<'a>>,
    pub(super) hit_limit: bool,
}

impl<'a> FlowPlan<'a> {
    pub(super) fn new(script: &'a Script) -> Self {
        let (mut steps, mut has_includes) = (0, false);
        let mut assignments: Vec<&Assignment> = Vec::new();
        each_step(&script.steps, &mut |step| {
            steps += 1;
            match step {
                Step::Set(assignment) => assignments.push(assignment),
                Step::Include => has_includes = true,
                _ => {}
            }
        });
        let mut by_key: HashMap<&str, Vec<&Assignment>> = HashMap::new();
        let mut settings = Vec::new();
        for &assignment in &assignments {
            let same = by_key.entry(&assignment.key).or_default();
            if same.is_empty()
                && assignment.assigned_to != AssignedTo::Local
                && is_of_interest(&assignment.key)
                && !is_backup_name(&assignment.key)
            {
                settings.push(&*assignment.key);
            }
            same.push(assignment);
        }

        let mut plan = Self {
            settings: settings.iter().copied().collect(),
            tracked: BTreeMap::new(),
            in_environment: BTreeSet::new(),
            has_includes,
            paths: vec![BranchPath {
                mapping: None,
                arms: Vec::new(),
            }],
            hit_limit: settings.len() > MAX_TRACKED,
        };
        plan.track(settings, &by_key);
        let in_environment = assignments.iter().filter(|assignment| {
            assignment.assigned_to == AssignedTo::Environment
                && plan.is_setting(&assignment.key)
                && plan.tracked.contains_key(&*assignment.key)
        });
        plan.in_environment = in_environment.map(|assignment| &*assignment.key).collect();
        let max_paths = (MAX_STEPS / steps.max(1)).max(2);
        plan.add_paths(&script.steps, &mut Vec::new(), max_paths);
        plan
    }

    pub(super) fn is_setting(&self, key: &str) -> bool {
        self.settings.contains(key)
    }

    fn track(&mut self, mut keys: Vec<&'a str>, by_key: &HashMap<&str, Vec<&'a Assignment>>) {
        for _ in 0..=MAX_CHAIN {
            for key in std::mem::take(&mut keys) {
                let Some(all) = by_key.get(key) else { continue };
                let mut arriving = all
                    .iter()
                    .filter(|assignment| !matches!(assignment.assigned_to, AssignedTo::Lost(_)));
                if self.tracked.len() < MAX_TRACKED
                    && !self.tracked.contains_key(key)
                    && let Some(first) = arriving.next()
                {
                    self.tracked.insert(key, (1 + arriving.count(), first));
                    for assignment in all {
                        assignment.value.each_reference(&mut |key| keys.push(key));
                    }
                }
            }
        }
    }

    fn add_paths(&mut self, steps: &'a [Step], arms: &mut Vec<&'a [Step]>, max: usize) {
        let mut mappings = BTreeSet::new();
        self.explore(steps, arms, &mut mappings, max);
        for mapping in mappings {
            if mapping.is_none() && arms.is_empty() {
                continue;
            }
            if self.paths.len() < max {
                let arms = arms.clone();
                self.paths.push(BranchPath { mapping, arms });
            } else {
                self.hit_limit = true;
            }
        }
    }

    /// Adds the paths that end inside `steps`, and notes what `steps` themselves write to.
    fn explore(
        &mut self,
        steps: &'a [Step],
        arms: &mut Vec<&'a [Step]>,
        mappings: &mut BTreeSet<Option<&'a str>>,
        max: usize,
    ) {
        for step in steps {
            match step {
                Step::Set(assignment) if self.tracked.contains_key(&*assignment.key) => {
                    mappings.insert(match &assignment.assigned_to {
                        AssignedTo::Mapping(mapping) => Some(mapping),
                        _ => None,
                    });
                }
                Step::Scope(_, inner) => self.explore(inner, arms, mappings, max),
                Step::Branch(_) | Step::Function(_) => {
                    for arm in step.blocks() {
                        arms.push(arm);
                        self.add_paths(arm, arms, max);
                        arms.pop();
                    }
                }
                _ => {}
            }
        }
    }
}

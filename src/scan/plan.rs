//! What is worth following in a script: which variables, and which ways through its branches.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::script::{Assignment, Destination, Script, Step, each_step};
use crate::runtimes::{is_known, is_of_interest};

/// These bound the work for each step, and the steps of all routes. What is left is checked value by value.
const MOST_TRACKED: usize = 128;
const MOST_STEPS: usize = 1 << 20;
/// How many variables a value is followed through.
const LONGEST_CHAIN: usize = 4;

/// With one of these before or after it, a real name is the script's own variable.
const COPY_WORDS: [&str; 12] = [
    "BACKUP", "BAK", "BASE", "DEFAULT", "EXTRA", "OLD", "ORIG", "ORIGINAL", "OVERRIDE", "PREV",
    "PREVIOUS", "SAVED",
];

fn is_spare_copy(name: &str) -> bool {
    let is_copy = |word, real| COPY_WORDS.contains(&word) && is_known(real);
    name.rsplit_once('_')
        .is_some_and(|(real, word)| is_copy(word, real))
        || name
            .split_once('_')
            .is_some_and(|(word, real)| is_copy(word, real))
}

pub(super) struct Route<'a> {
    pub(super) mapping: Option<&'a str>,
    /// The arms to take, from the outside in.
    pub(super) arms: Vec<&'a [Step]>,
}

pub(super) struct Plan<'a> {
    settings: HashSet<&'a str>,
    /// The settings and what they refer to, each with how often it is set and one such place.
    pub(super) tracked: BTreeMap<&'a str, (usize, &'a Assignment)>,
    /// The settings that go into the file's own environment.
    pub(super) in_environment: BTreeSet<&'a str>,
    pub(super) has_includes: bool,
    /// The first takes no branch.
    pub(super) routes: Vec<Route<'a>>,
    pub(super) is_cut_short: bool,
}

impl<'a> Plan<'a> {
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
                && assignment.destination != Destination::Helper
                && is_of_interest(&assignment.key)
                && !is_spare_copy(&assignment.key)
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
            routes: vec![Route {
                mapping: None,
                arms: Vec::new(),
            }],
            is_cut_short: settings.len() > MOST_TRACKED,
        };
        plan.track(settings, &by_key);
        let in_environment = assignments.iter().filter(|assignment| {
            assignment.destination == Destination::Environment
                && plan.is_setting(&assignment.key)
                && plan.tracked.contains_key(&*assignment.key)
        });
        plan.in_environment = in_environment.map(|assignment| &*assignment.key).collect();
        let most_routes = (MOST_STEPS / steps.max(1)).max(2);
        plan.add_routes(&script.steps, &mut Vec::new(), most_routes);
        plan
    }

    pub(super) fn is_setting(&self, key: &str) -> bool {
        self.settings.contains(key)
    }

    fn track(&mut self, mut keys: Vec<&'a str>, by_key: &HashMap<&str, Vec<&'a Assignment>>) {
        for _ in 0..=LONGEST_CHAIN {
            for key in std::mem::take(&mut keys) {
                let Some(all) = by_key.get(key) else { continue };
                let mut arriving = all.iter().filter(|assignment| {
                    !matches!(assignment.destination, Destination::Nowhere(_))
                });
                if self.tracked.len() < MOST_TRACKED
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

    fn add_routes(&mut self, steps: &'a [Step], arms: &mut Vec<&'a [Step]>, most: usize) {
        let mut mappings = BTreeSet::new();
        self.explore(steps, arms, &mut mappings, most);
        for mapping in mappings {
            if mapping.is_none() && arms.is_empty() {
                continue;
            }
            if self.routes.len() < most {
                let arms = arms.clone();
                self.routes.push(Route { mapping, arms });
            } else {
                self.is_cut_short = true;
            }
        }
    }

    /// Adds the routes that end inside `steps`, and notes what `steps` themselves write to.
    fn explore(
        &mut self,
        steps: &'a [Step],
        arms: &mut Vec<&'a [Step]>,
        mappings: &mut BTreeSet<Option<&'a str>>,
        most: usize,
    ) {
        for step in steps {
            match step {
                Step::Set(assignment) if self.tracked.contains_key(&*assignment.key) => {
                    mappings.insert(match &assignment.destination {
                        Destination::Mapping(mapping) => Some(mapping),
                        _ => None,
                    });
                }
                Step::Scope(_, inner) => self.explore(inner, arms, mappings, most),
                Step::Branch(_) | Step::Function(_) => {
                    for arm in step.blocks() {
                        arms.push(arm);
                        self.add_routes(arm, arms, most);
                        arms.pop();
                    }
                }
                _ => {}
            }
        }
    }
}

//! The search: a coarse grid, then rounds of small steps from the best trials so far.
//!
//! One step of a setting can move the peak by a tenth, either way, so there is no slope to follow.
//! The steps are drawn from a seeded generator, and each round is drawn before any of it runs, so
//! neither the number of threads nor their timing can change the result.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use fastrand::Rng;

use super::key::{Changes, Tunable};
use super::objective::Objective;
use super::space::{Dimension, Point, coarse_grid, dimensions};
use super::trials::{Trial, Trials};
use crate::tuning::model::AllocatorSettings;

const ROUND: usize = 16;
/// A step starts from one of this many best trials.
const PARENTS: usize = 6;
/// Attempts to draw each new trial, since most neighbours in a small space are already tried.
const ATTEMPTS: usize = 20;

/// A search under one cap. It starts from the defaults, so its result does not depend on the present values.
pub(super) struct Search {
    dimensions: Vec<Dimension>,
    /// The change of the cap that every trial has, if any.
    pub(super) fixed: Changes,
    rounds: usize,
    random: Rng,
    tried: BTreeSet<Point>,
    found: Vec<(Point, Trial)>,
}

impl Search {
    /// Runs the grid and the rounds for the whole range of objectives.
    pub(super) fn run(trials: &mut Trials<'_>, cap_ratio: f64) -> Self {
        let working_set = trials.runtime.device.recommended_working_set_bytes;
        let is_new_cap = cap_ratio != trials.present.value(Tunable::High);
        let mut dimensions = dimensions(trials.present, trials.workload, working_set, cap_ratio);
        dimensions.retain(|dimension| {
            let runtime = trials.runtime;
            runtime.supports(dimension.key) && !runtime.holds(dimension.key)
        });
        let mut search = Self {
            dimensions,
            fixed: Changes::from_iter(
                is_new_cap.then(|| (Tunable::High, Tunable::High.print(cap_ratio))),
            ),
            rounds: 0,
            random: Rng::with_seed(0),
            tried: BTreeSet::new(),
            found: Vec::new(),
        };
        let defaults: Point = search
            .dimensions
            .iter()
            .map(|dimension| dimension.default)
            .collect();
        search.tried.insert(defaults.clone());
        search.measure(trials, vec![defaults.clone()]);
        let budget = budget(trials, search.found.first().map(|(_, trial)| trial));
        let mut grid = coarse_grid(&search.dimensions, budget / 2);
        // The expected peak works best alone, and has too few values to double the grid for.
        let peak = (search.dimensions.iter()).position(|it| it.key == Tunable::ExpectedPeak);
        grid.extend(peak.map(|index| [&defaults[..index], &[1], &defaults[index + 1..]].concat()));
        grid.retain(|point| !search.tried.contains(point));
        let rounds = (budget - grid.len()) / ROUND;
        search.rounds = rounds;
        trials.progress.expect(grid.len() + rounds * ROUND);
        search.tried.extend(grid.iter().cloned());
        search.measure(trials, grid);
        let mut objectives = Objective::RANGE.map(|objective| (objective, 1)).to_vec();
        objectives.push((Objective::BALANCED, ROUND - objectives.len()));
        (0..rounds).for_each(|_| search.step(trials, &objectives));
        search
    }

    pub(super) fn has_completed(&self) -> bool {
        (self.found.iter()).any(|(_, trial)| trial.metrics.completed())
    }

    /// The values that `key` can take, in order.
    pub(super) fn values(&self, key: Tunable) -> &[f64] {
        let dimension = self.dimensions.iter().find(|it| it.key == key);
        dimension.map_or(&[], |it| &it.values)
    }

    /// Continues the search for the fewest heaps within a limit, if there is one.
    pub(super) fn refined_for(mut self, trials: &mut Trials<'_>, limit_bytes: Option<u64>) -> Self {
        if let Some(limit) = limit_bytes {
            let rounds = (self.rounds / 2).max(2);
            trials.progress.expect(rounds * ROUND);
            (0..rounds).for_each(|_| self.step(trials, &[(Objective::Within(limit), ROUND)]));
        }
        self
    }

    /// The trials that completed, best first.
    pub(super) fn completed(
        &self,
        trials: &Trials<'_>,
        objective: Objective,
    ) -> impl Iterator<Item = &Trial> + use<'_> {
        let ranked = self.ranked(trials, objective).into_iter();
        ranked
            .map(|(_, trial)| trial)
            .filter(|trial| trial.metrics.completed())
    }

    fn ranked(&self, trials: &Trials<'_>, objective: Objective) -> Vec<&(Point, Trial)> {
        let score =
            |trial: &Trial| objective.score(&trial.metrics, trial.settings, trials.workload);
        let mut scored: Vec<_> = self.found.iter().map(|it| (score(&it.1), it)).collect();
        // The sort is stable, so ties stay in the order that `measure` gives them.
        scored.sort_by(|(a, _), (b, _)| (a.0, a.1).cmp(&(b.0, b.1)).then(a.2.total_cmp(&b.2)));
        scored.into_iter().map(|(_, found)| found).collect()
    }

    /// One round, with the given number of trials for each of the `objectives`.
    fn step(&mut self, trials: &mut Trials<'_>, objectives: &[(Objective, usize)]) {
        let mut round = Vec::new();
        for &(objective, share) in objectives {
            let mut best = self.ranked(trials, objective);
            // A plateau counts once, or it would crowd out every other start.
            best.dedup_by_key(|(_, trial)| trial.metrics);
            let parents: Vec<Point> = best.iter().take(PARENTS).map(|it| it.0.clone()).collect();
            let enough = round.len() + share;
            for _ in 0..ATTEMPTS * share {
                let point = self.neighbour(&parents);
                round.extend(point.filter(|point| self.tried.insert(point.clone())));
                if round.len() == enough {
                    break;
                }
            }
        }
        self.measure(trials, round);
    }

    /// One of `parents`, most often an early one, with one or two dimensions moved.
    fn neighbour(&mut self, parents: &[Point]) -> Option<Point> {
        let random = &mut self.random;
        let mut below = |bound: usize| random.u32(..bound.max(1) as u32) as usize;
        let mut point = parents
            .get(below(parents.len()).min(below(parents.len())))?
            .clone();
        let weighted = |(index, dimension): (usize, &Dimension)| {
            vec![index; if dimension.coarse > 0 { 4 } else { 1 }]
        };
        let dimensions = self.dimensions.iter().enumerate();
        let choices: Vec<usize> = dimensions.flat_map(weighted).collect();
        for _ in 0..1 + below(3) / 2 {
            let index = *choices.get(below(choices.len()))?;
            let (dimension, position) = (&self.dimensions[index], point[index]);
            let reach = 1 + dimension.values.len() / 8;
            let distance = 1 + below(reach).min(below(reach));
            point[index] = match below(10) {
                0 => dimension.default,
                1..=3 => below(dimension.values.len()),
                4..=6 => position.saturating_sub(distance),
                _ => (position + distance).min(dimension.values.len() - 1),
            };
        }
        Some(point)
    }

    fn measure(&mut self, trials: &mut Trials<'_>, points: Vec<Point>) {
        let changes = |point: &Point| {
            // An unset low watermark can follow the cap, so under a new cap it is always written.
            let is_new = |&(key, value): &(Tunable, f64)| {
                value != trials.present.value(key) || key == Tunable::Low && !self.fixed.is_empty()
            };
            let positions = self.dimensions.iter().zip(point);
            let new = (positions.map(|(it, &at)| (it.key, it.values[at]))).filter(is_new);
            let new = new.map(|(key, value)| (key, key.print(value)));
            new.chain(self.fixed.clone()).collect()
        };
        let batch: Vec<Changes> = points.iter().map(changes).collect();
        for ((metrics, changes), point) in trials.run(&batch).into_iter().zip(batch).zip(points) {
            let moved = self.dimensions.iter().zip(&point);
            let settings = moved.filter(|&(it, &at)| at != it.default).count();
            let trial = metrics.map(|metrics| Trial {
                changes,
                metrics,
                settings,
            });
            self.found.extend(trial.map(|trial| (point, trial)));
        }
        // The shortest to write come first, and then those that constrain the allocator least.
        self.found.sort_by_cached_key(|(point, _)| {
            let lengths = (self.dimensions.iter().zip(point))
                .map(|(dimension, &position)| dimension.lengths[position]);
            (lengths.sum::<usize>(), Reverse(point.clone()))
        });
    }
}

/// The number of trials, chosen from the work of the `first` so that any trace takes similar time.
/// The work is counted and not timed, so that a busy machine gives the same answer.
fn budget(trials: &Trials<'_>, first: Option<&Trial>) -> usize {
    // A request that needs a new buffer object is one that took the allocator's slow path.
    const OPERATIONS_PER_MISS: usize = 16;
    let (total_work, max_trials) = match trials.present {
        AllocatorSettings::Heap(_) => (44_000_000, 384),
        AllocatorSettings::Mps(_) | AllocatorSettings::Cuda(_) => (26_000_000, 256),
    };
    let misses = first.map_or(0, |trial| trial.metrics.buffers as usize);
    let work = trials.workload.operations().len() + OPERATIONS_PER_MISS * misses;
    (total_work / work.max(1)).clamp(4 * ROUND, max_trials)
}

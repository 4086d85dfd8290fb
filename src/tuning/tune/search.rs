//! The search: a coarse grid, then rounds of small steps from the best trials so far.
//!
//! One step of a setting can move the peak by a tenth, either way, so there is no slope to follow.
//! The steps are drawn from a seeded generator, and each round is drawn before any of it runs, so
//! neither the number of threads nor their timing can change the result.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use fastrand::Rng;

use super::aim::Aim;
use super::key::{Changes, Key, printed};
use super::runtime::Setup;
use super::space::{Knob, Point, coarse_grid, knobs};
use super::trials::{Trial, Trials};

const ROUND: usize = 16;
/// A step starts from one of this many best trials.
const PARENTS: usize = 6;
/// Draws for each trial of a round, since most steps in a small space have been taken before.
const ATTEMPTS: usize = 20;

/// A search under one cap. It starts from the defaults, so its course does not depend on the present values.
pub(super) struct Search {
    knobs: Vec<Knob>,
    /// The change of the cap that every trial has, if any.
    pub(super) fixed: Changes,
    rounds: usize,
    random: Rng,
    tried: BTreeSet<Point>,
    found: Vec<(Point, Trial)>,
}

impl Search {
    /// Runs the grid and the rounds for the whole range of aims.
    pub(super) fn run(trials: &mut Trials<'_>, cap_ratio: f64) -> Self {
        let working_set = trials.runtime.device.recommended_working_set_bytes;
        let is_new_cap = cap_ratio != trials.present.value(Key::High);
        let mut knobs = knobs(trials.present, trials.workload, working_set, cap_ratio);
        knobs.retain(|knob| !trials.runtime.holds(knob.key));
        let mut search = Self {
            knobs,
            fixed: Changes::from_iter(is_new_cap.then(|| (Key::High, printed(cap_ratio)))),
            rounds: 0,
            random: Rng::with_seed(0),
            tried: BTreeSet::new(),
            found: Vec::new(),
        };
        let defaults: Point = search.knobs.iter().map(|knob| knob.default).collect();
        search.tried.insert(defaults.clone());
        search.measure(trials, vec![defaults]);
        let budget = budget(trials, search.found.first().map(|(_, trial)| trial));
        let mut grid = coarse_grid(&search.knobs, budget / 2);
        grid.retain(|point| !search.tried.contains(point));
        let rounds = (budget - grid.len()) / ROUND;
        search.rounds = rounds;
        trials.progress.expect(grid.len() + rounds * ROUND);
        search.tried.extend(grid.iter().cloned());
        search.measure(trials, grid);
        let mut aims = Aim::RANGE.map(|aim| (aim, 1)).to_vec();
        aims.push((Aim::BALANCED, ROUND - aims.len()));
        (0..rounds).for_each(|_| search.step(trials, &aims));
        search
    }

    pub(super) fn has_completed(&self) -> bool {
        (self.found.iter()).any(|(_, trial)| trial.figures.completed())
    }

    /// The values that `key` can take, in order.
    pub(super) fn rungs(&self, key: Key) -> &[f64] {
        let knob = self.knobs.iter().find(|knob| knob.key == key);
        knob.map_or(&[], |knob| &knob.rungs)
    }

    /// Goes on with one aim.
    pub(super) fn pursue(&mut self, trials: &mut Trials<'_>, aim: Aim) {
        let rounds = (self.rounds / 2).max(2);
        trials.progress.expect(rounds * ROUND);
        (0..rounds).for_each(|_| self.step(trials, &[(aim, ROUND)]));
    }

    /// The trials that completed, best first.
    pub(super) fn completed(
        &self,
        trials: &Trials<'_>,
        aim: Aim,
    ) -> impl Iterator<Item = &Trial> + use<'_> {
        let ranked = self.ranked(trials, aim).into_iter();
        ranked
            .map(|(_, trial)| trial)
            .filter(|trial| trial.figures.completed())
    }

    fn ranked(&self, trials: &Trials<'_>, aim: Aim) -> Vec<&(Point, Trial)> {
        let score = |trial: &Trial| aim.score(&trial.figures, trial.settings, trials.workload);
        let mut scored: Vec<_> = self.found.iter().map(|it| (score(&it.1), it)).collect();
        // The sort is stable, so equals stay in the order that `measure` gives them.
        scored.sort_by(|(a, _), (b, _)| (a.0, a.1).cmp(&(b.0, b.1)).then(a.2.total_cmp(&b.2)));
        scored.into_iter().map(|(_, found)| found).collect()
    }

    /// One round, with so many trials for each of the `aims`.
    fn step(&mut self, trials: &mut Trials<'_>, aims: &[(Aim, usize)]) {
        let mut round = Vec::new();
        for &(aim, share) in aims {
            let mut best = self.ranked(trials, aim);
            // A plateau counts once, or it would crowd out every other start.
            best.dedup_by_key(|(_, trial)| trial.figures);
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

    /// One of `parents`, most often an early one, with one or two knobs moved.
    fn neighbour(&mut self, parents: &[Point]) -> Option<Point> {
        let random = &mut self.random;
        let mut below = |bound: usize| random.u32(..bound.max(1) as u32) as usize;
        let mut point = parents
            .get(below(parents.len()).min(below(parents.len())))?
            .clone();
        let weighted =
            |(index, knob): (usize, &Knob)| vec![index; if knob.coarse > 0 { 4 } else { 1 }];
        let choices: Vec<usize> = self.knobs.iter().enumerate().flat_map(weighted).collect();
        for _ in 0..1 + below(3) / 2 {
            let index = *choices.get(below(choices.len()))?;
            let (knob, rung) = (&self.knobs[index], point[index]);
            let reach = 1 + knob.rungs.len() / 8;
            let distance = 1 + below(reach).min(below(reach));
            point[index] = match below(10) {
                0 => knob.default,
                1..=3 => below(knob.rungs.len()),
                4..=6 => rung.saturating_sub(distance),
                _ => (rung + distance).min(knob.rungs.len() - 1),
            };
        }
        Some(point)
    }

    fn values<'a>(&'a self, point: &'a Point) -> impl Iterator<Item = (Key, f64)> + 'a {
        (self.knobs.iter().zip(point)).map(|(knob, &rung)| (knob.key, knob.rungs[rung]))
    }

    fn measure(&mut self, trials: &mut Trials<'_>, points: Vec<Point>) {
        let changes = |point| {
            // An unset low watermark can follow the cap, so under a new cap it is always written.
            let is_new = |&(key, value): &(Key, f64)| {
                value != trials.present.value(key) || key == Key::Low && !self.fixed.is_empty()
            };
            let new = self.values(point).filter(is_new);
            let new = new.map(|(key, value)| (key, printed(value)));
            new.chain(self.fixed.clone()).collect()
        };
        let batch: Vec<Changes> = points.iter().map(changes).collect();
        for ((figures, changes), point) in trials.run(&batch).into_iter().zip(batch).zip(points) {
            let moved = self.knobs.iter().zip(&point);
            let settings = moved.filter(|&(knob, &rung)| rung != knob.default).count();
            let trial = figures.map(|figures| Trial {
                changes,
                figures,
                settings,
            });
            self.found.extend(trial.map(|trial| (point, trial)));
        }
        // The shortest to write come first, and then those that hold the allocator back least.
        self.found.sort_by_cached_key(|(point, _)| {
            let lengths = (self.knobs.iter().zip(point)).map(|(knob, &rung)| knob.lengths[rung]);
            (lengths.sum::<usize>(), Reverse(point.clone()))
        });
    }
}

/// As many trials as take about the same time for any trace, judged by the work of the `first`.
/// It is counted and not timed, so that a busy machine gives the same answer.
fn budget(trials: &Trials<'_>, first: Option<&Trial>) -> usize {
    // A request that needs a new buffer object is one that took the allocator's slow path.
    const OPERATIONS_PER_MISS: usize = 16;
    let (work_in_all, most) = match trials.present {
        Setup::Heap(_) => (44_000_000, 384),
        Setup::Pytorch(_) => (26_000_000, 256),
    };
    let misses = first.map_or(0, |trial| trial.figures.buffers as usize);
    let work = trials.workload.operations().len() + OPERATIONS_PER_MISS * misses;
    (work_in_all / work.max(1)).clamp(4 * ROUND, most)
}

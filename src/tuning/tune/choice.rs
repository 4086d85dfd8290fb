//! Which of a search's trials to recommend, and which to show beside it.

use super::SPARE_PERCENT;
use super::key::{Changes, Tunable, format_value};
use super::objective::Objective;
use super::runtime::AllocatorSettings;
use super::search::Search;
use super::trials::{Trial, Trials};
use super::workload::Metrics;

/// A smaller saving is not worth a change.
const MIN_SAVING_BYTES: u64 = 8 << 20;
const MIN_SAVING_PERCENT: u64 = 1;
/// How many of the best trials are searched for one with room to spare.
const RUNNERS_UP: usize = 8;

/// The present settings as a trial, if they complete, under the cap of `search`.
pub(super) fn unchanged(trials: &mut Trials<'_>, search: &Search) -> Option<Trial> {
    let changes = search.fixed.clone();
    let metrics = trials.run(std::slice::from_ref(&changes))[0]?;
    metrics.completed().then_some(Trial {
        changes,
        metrics,
        settings: 0,
    })
}

/// The trial to recommend, if any completes inside the limit.
pub(super) fn choose(
    trials: &mut Trials<'_>,
    search: &Search,
    limit_bytes: Option<u64>,
) -> Option<Trial> {
    let objective = limit_bytes.map_or(Objective::BALANCED, Objective::Within);
    let is_inside = |trial: &Trial| limit_bytes.is_none_or(|it| trial.metrics.reserved_bytes <= it);
    let unchanged = unchanged(trials, search).filter(is_inside);
    let workload = trials.workload;
    let score = |trial: &Trial| objective.score(&trial.metrics, trial.settings, workload);
    let is_improvement = |trial: &Trial, now: &Trial| {
        let (new, old) = (&trial.metrics, &now.metrics);
        let least = (old.reserved_bytes / 100 * MIN_SAVING_PERCENT).max(MIN_SAVING_BYTES);
        let gains = match limit_bytes {
            Some(_) => new.heaps < old.heaps,
            None => (old.reserved_bytes.checked_sub(new.reserved_bytes))
                .is_some_and(|saving| saving >= least || new.heaps * 2 < old.heaps),
        };
        gains && score(trial) < score(now)
    };
    let candidates: Vec<&Trial> = (search.completed(trials, objective))
        .filter(|trial| is_inside(trial) && unchanged.iter().all(|now| is_improvement(trial, now)))
        .take(RUNNERS_UP)
        .chain(&unchanged)
        .collect();
    let best = minimized(trials, search, (*candidates.first()?).clone());
    if has_headroom(trials, &best.changes) {
        return Some(best);
    }
    // Close to the cap, more churn is better than a run that only just completes.
    let mut rows = trade_off(trials, search, Some(&best));
    rows.retain(is_inside);
    rows.sort_by(|a, b| score(a).2.total_cmp(&score(b).2));
    let mut others = candidates.into_iter().chain(&rows);
    let Some(safer) = others.find(|trial| has_headroom(trials, &trial.changes)) else {
        return Some(best);
    };
    let simpler = minimized(trials, search, safer.clone());
    (has_headroom(trials, &simpler.changes).then_some(simpler)).or(Some(safer.clone()))
}

/// `trial` with the fewest changes that gives its result.
fn minimized(trials: &mut Trials<'_>, search: &Search, trial: Trial) -> Trial {
    let trial = trials.simplified(trial, &search.fixed);
    match trials.present {
        AllocatorSettings::Pytorch(_) => with_highest_low(trials, search, trial),
        AllocatorSettings::Heap(_) => trial,
    }
}

/// Above its low watermark stock PyTorch also commits more often, which the model does not charge
/// for. So the mark goes as high as it can without a worse result.
fn with_highest_low(trials: &mut Trials<'_>, search: &Search, trial: Trial) -> Trial {
    let values = search
        .values(Tunable::Low)
        .iter()
        .map(|&value| format_value(value));
    let with_low = |low| {
        let mut changes = trial.changes.clone();
        changes.insert(Tunable::Low, low);
        changes
    };
    let candidates: Vec<Changes> = (values.map(with_low))
        .skip_while(|changes| *changes != trial.changes)
        .collect();
    let is_as_good = |metrics: &Metrics| metrics.is_no_worse_than(&trial.metrics);
    let as_good = |trials: &Trials<'_>, changes| trials.known(changes).filter(is_as_good);
    let Some(mut good) = (candidates.iter()).rposition(|it| as_good(trials, it).is_some()) else {
        return trial;
    };
    // Most often the next value is worse, so the bisection begins with that one.
    let (mut bad, mut probe) = (candidates.len(), good + 1);
    while good + 1 < bad {
        trials.run(&candidates[probe..=probe]);
        match as_good(trials, &candidates[probe]) {
            Some(_) => good = probe,
            None => bad = probe,
        }
        probe = good.midpoint(bad);
    }
    Trial {
        metrics: as_good(trials, &candidates[good]).unwrap_or(trial.metrics),
        changes: candidates[good].clone(),
        settings: trial.settings,
    }
}

pub(super) fn has_headroom(trials: &Trials<'_>, changes: &Changes) -> bool {
    (trials.measure(changes, SPARE_PERCENT)).is_some_and(|metrics| metrics.completed())
}

/// The best trial for each weight of churn, around the one that was `chosen`.
pub(super) fn trade_off(
    trials: &mut Trials<'_>,
    search: &Search,
    chosen: Option<&Trial>,
) -> Vec<Trial> {
    let least_memory = chosen.is_none().then_some(Objective::Within(0));
    let mut candidates = Vec::from_iter(unchanged(trials, search));
    let best = |objective| search.completed(trials, objective).next().cloned();
    candidates.extend(
        least_memory
            .into_iter()
            .chain(Objective::RANGE)
            .filter_map(best),
    );
    let mut rows = Vec::from_iter(chosen.cloned());
    for candidate in candidates {
        let new = minimized(trials, search, candidate);
        let dominates = |row: &Trial| new.metrics.is_no_worse_than(&row.metrics);
        let is_dominated = rows
            .iter()
            .any(|row| row.metrics.is_no_worse_than(&new.metrics));
        // A trial that dominates the chosen row was rejected earlier for gaining too little.
        if !is_dominated && !chosen.is_some_and(dominates) {
            rows.retain(|row| !dominates(row));
            rows.push(new);
        }
    }
    rows.sort_by_key(|row| row.metrics.reserved_bytes);
    rows
}

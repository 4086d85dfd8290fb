//! Which of a search's trials to recommend, and which to show beside it.

use super::SPARE_PERCENT;
use super::aim::Aim;
use super::key::Changes;
use super::search::Search;
use super::trials::{Trial, Trials};

/// A smaller saving is not worth a change.
const LEAST_SAVING_BYTES: u64 = 8 << 20;
const LEAST_SAVING_PERCENT: u64 = 1;
/// How many of the best trials are looked through for one with room to spare.
const RUNNERS_UP: usize = 8;

/// The present settings as a trial, if they complete, under the cap of `search`.
pub(super) fn unchanged(trials: &mut Trials<'_>, search: &Search) -> Option<Trial> {
    let changes = search.fixed.clone();
    let figures = trials.run(std::slice::from_ref(&changes))[0]?;
    figures.completed().then_some(Trial {
        changes,
        figures,
        settings: 0,
    })
}

/// The trial to recommend, if any completes inside the limit.
pub(super) fn choose(
    trials: &mut Trials<'_>,
    search: &Search,
    limit_bytes: Option<u64>,
) -> Option<Trial> {
    let aim = limit_bytes.map_or(Aim::BALANCED, Aim::Within);
    let is_inside = |trial: &Trial| limit_bytes.is_none_or(|it| trial.figures.reserved_bytes <= it);
    let unchanged = unchanged(trials, search).filter(is_inside);
    let score = |trial: &Trial| aim.score(&trial.figures, trial.settings, trials.workload);
    let is_worth_it = |trial: &Trial, now: &Trial| {
        let (new, old) = (&trial.figures, &now.figures);
        let least = (old.reserved_bytes / 100 * LEAST_SAVING_PERCENT).max(LEAST_SAVING_BYTES);
        let gains = match limit_bytes {
            Some(_) => new.heaps < old.heaps,
            None => (old.reserved_bytes.checked_sub(new.reserved_bytes))
                .is_some_and(|saving| saving >= least || new.heaps * 2 < old.heaps),
        };
        gains && score(trial) < score(now)
    };
    let mut candidates: Vec<&Trial> = (search.completed(trials, aim))
        .filter(|trial| is_inside(trial) && unchanged.iter().all(|now| is_worth_it(trial, now)))
        .take(RUNNERS_UP)
        .chain(&unchanged)
        .collect();
    // Close to the cap, a little more churn is better than a run that only just completes.
    let roomy = candidates
        .iter()
        .position(|trial| has_room(trials, &trial.changes));
    let best = candidates.drain(roomy.unwrap_or(0)..).next()?.clone();
    Some(trials.simplified(best, &search.fixed))
}

pub(super) fn has_room(trials: &Trials<'_>, changes: &Changes) -> bool {
    (trials.measure(changes, SPARE_PERCENT)).is_some_and(|figures| figures.completed())
}

/// The best trial for each weight of churn, around the one that was `chosen`.
pub(super) fn trade_off(
    trials: &mut Trials<'_>,
    search: &Search,
    chosen: Option<&Trial>,
) -> Vec<Trial> {
    let least_memory = chosen.is_none().then_some(Aim::Within(0));
    let mut candidates = Vec::from_iter(unchanged(trials, search));
    let best = |aim| search.completed(trials, aim).next().cloned();
    candidates.extend(least_memory.into_iter().chain(Aim::RANGE).filter_map(best));
    let mut rows = Vec::from_iter(chosen.cloned());
    for candidate in candidates {
        let new = trials.simplified(candidate, &search.fixed);
        let outdoes = |row: &Trial| new.figures.is_no_worse_than(&row.figures);
        let is_outdone = rows
            .iter()
            .any(|row| row.figures.is_no_worse_than(&new.figures));
        // What outdoes the chosen row was passed over for gaining too little.
        if !is_outdone && !chosen.is_some_and(outdoes) {
            rows.retain(|row| !outdoes(row));
            rows.push(new);
        }
    }
    rows.sort_by_key(|row| row.figures.reserved_bytes);
    rows
}

//! Which of a search's trials to recommend, and which to show beside it.

use super::SPARE_PERCENT;
use super::aim::Aim;
use super::key::{Changes, Key, printed};
use super::runtime::Setup;
use super::search::Search;
use super::trials::{Trial, Trials};
use super::workload::Figures;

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
    let workload = trials.workload;
    let score = |trial: &Trial| aim.score(&trial.figures, trial.settings, workload);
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
    let candidates: Vec<&Trial> = (search.completed(trials, aim))
        .filter(|trial| is_inside(trial) && unchanged.iter().all(|now| is_worth_it(trial, now)))
        .take(RUNNERS_UP)
        .chain(&unchanged)
        .collect();
    let best = polished(trials, search, (*candidates.first()?).clone());
    if has_room(trials, &best.changes) {
        return Some(best);
    }
    // Close to the cap, more churn is better than a run that only just completes.
    let mut rows = trade_off(trials, search, Some(&best));
    rows.retain(is_inside);
    rows.sort_by(|a, b| score(a).2.total_cmp(&score(b).2));
    let mut others = candidates.into_iter().chain(&rows);
    let roomy = others
        .find(|trial| has_room(trials, &trial.changes))
        .cloned();
    Some(roomy.map_or(best, |roomy| {
        let polished = polished(trials, search, roomy.clone());
        if has_room(trials, &polished.changes) {
            polished
        } else {
            roomy
        }
    }))
}

/// `trial` with the least change that gives its result.
fn polished(trials: &mut Trials<'_>, search: &Search, trial: Trial) -> Trial {
    let trial = trials.simplified(trial, &search.fixed);
    match trials.present {
        Setup::Pytorch(_) => with_highest_low(trials, search, trial),
        Setup::Heap(_) => trial,
    }
}

/// Above its low watermark stock PyTorch also commits more often, which the model does not charge
/// for. So the mark goes as high as it can without a worse result.
fn with_highest_low(trials: &mut Trials<'_>, search: &Search, trial: Trial) -> Trial {
    let rungs = search.rungs(Key::Low).iter().map(|&rung| printed(rung));
    let with_low = |low| {
        let mut changes = trial.changes.clone();
        changes.insert(Key::Low, low);
        changes
    };
    let ladder: Vec<Changes> = (rungs.map(with_low))
        .skip_while(|changes| *changes != trial.changes)
        .collect();
    let is_as_good = |figures: &Figures| figures.is_no_worse_than(&trial.figures);
    let as_good = |trials: &Trials<'_>, changes| trials.known(changes).filter(is_as_good);
    let Some(mut good) = (ladder.iter()).rposition(|it| as_good(trials, it).is_some()) else {
        return trial;
    };
    // Most often the very next rung is worse, so the bisection begins with that one.
    let (mut bad, mut probe) = (ladder.len(), good + 1);
    while good + 1 < bad {
        trials.run(&ladder[probe..=probe]);
        match as_good(trials, &ladder[probe]) {
            Some(_) => good = probe,
            None => bad = probe,
        }
        probe = good.midpoint(bad);
    }
    Trial {
        figures: as_good(trials, &ladder[good]).unwrap_or(trial.figures),
        changes: ladder[good].clone(),
        settings: trial.settings,
    }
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
        let new = polished(trials, search, candidate);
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

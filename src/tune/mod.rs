//! Searches for the settings under which a trace needs the least memory, at a fair price in churn.
//!
//! The cap is not a knob. Lowering it saves memory only by bringing the run close to failing, so it
//! moves in two cases alone: it is put back where it is off, and raised where a limit asks for more.

mod aim;
mod key;
mod result;
mod runtime;
mod search;
mod space;
mod trials;
mod workload;

pub(crate) use result::{Row, Tuning, Verdict};
pub(crate) use runtime::{Runtime, Setup};
pub(crate) use workload::Workload;

use self::aim::Aim;
use self::key::{Changes, Key, two_digits};
use self::result::Needs;
use self::search::Search;
use self::trials::{Trial, Trials};

/// A run has room to spare if it also completes with every request this much larger.
pub(crate) const SPARE_PERCENT: u64 = 5;
const HIGHEST_CAP_RATIO: f64 = 2.0;
const NO_CAP: f64 = 0.0;
/// A cap that is set here is at least this many times what it is set for.
const CAP_MARGIN: f64 = 1.25;
/// A smaller saving is not worth a change.
const LEAST_SAVING_BYTES: u64 = 8 << 20;
const LEAST_SAVING_PERCENT: u64 = 1;

/// What the user asks for.
#[derive(Clone, Copy)]
pub(crate) struct Goal {
    /// The most that may be reserved.
    pub(crate) limit_bytes: Option<u64>,
    /// A row of the trade-off to take instead of the best one, counting from 1.
    pub(crate) row: Option<usize>,
}

/// Counts trials, from any thread.
pub(crate) trait Progress: Sync {
    /// About this many more are to come.
    fn expect(&self, trials: usize);
    fn advance(&self);
}

/// Tunes `runtime`, whose settings now are `present`. Fails, with the reason, if there is no such row as the goal's.
pub(crate) fn tune(
    runtime: &Runtime,
    present: &Setup,
    workload: &Workload,
    goal: Goal,
    progress: &dyn Progress,
) -> Result<Tuning, String> {
    let trials = &mut Trials::new(runtime, workload, present, progress);
    let replay =
        |setup: &Setup| (runtime.replay(setup, workload, None)).map_err(|it| it.to_string());
    let before = replay(present)?;
    let (search, is_cap_allowed) = search_caps(trials, goal.limit_bytes);
    let found = search.completed(trials, Aim::Within(0)).next();
    let least_bytes = found.map(|trial| trial.figures.reserved_bytes);

    let (mut rows, mut chosen) = (Vec::new(), None);
    if is_cap_allowed {
        chosen = choose(trials, &search, goal.limit_bytes);
        rows = trade_off(trials, &search, chosen.as_ref());
    }
    if let Some(number) = goal.row.filter(|_| !rows.is_empty()) {
        let row = number.checked_sub(1).and_then(|index| rows.get(index));
        let missing = || format!("there is no row {number}; the last one is {}", rows.len());
        chosen = Some(row.ok_or_else(missing)?.clone());
    }
    let least_bytes = (rows.iter().map(|row| row.figures.reserved_bytes))
        .chain(least_bytes)
        .min();

    let highest_cap = HIGHEST_CAP_RATIO * runtime.device.recommended_working_set_bytes as f64;
    let is_over_limit = |bytes| goal.limit_bytes.is_some_and(|limit| bytes > limit);
    let outcome = match (&chosen, least_bytes) {
        (Some(trial), _) if is_over_limit(trial.figures.reserved_bytes) => Verdict::OverLimit,
        (Some(trial), _) if trial.changes.is_empty() => Verdict::AlreadyBest,
        (Some(_), _) => Verdict::Tuned,
        (None, None) => Verdict::OverDevice,
        (None, Some(bytes)) if !is_cap_allowed && bytes as f64 > highest_cap => Verdict::OverDevice,
        (None, Some(bytes)) if is_over_limit(bytes) => Verdict::OverLimit,
        (None, Some(_)) if present.value(Key::High) == HIGHEST_CAP_RATIO => Verdict::OverDevice,
        (None, Some(_)) => Verdict::OverCap,
    };
    let changes = (chosen.as_ref()).map_or_else(Changes::new, |trial| trial.changes.clone());
    let after = replay(trials.setup(&changes).as_ref().unwrap_or(present))?;
    let row = |trial: &Trial| Row {
        chosen: chosen
            .as_ref()
            .is_some_and(|it| it.changes == trial.changes),
        settings: (trial.changes.iter())
            .map(|(key, value)| (key.name(), value.clone()))
            .collect(),
        env: trials.variables(&trial.changes),
        peak_reserved_bytes: trial.figures.reserved_bytes,
        heaps_created: trial.figures.heaps,
        buffers_created: trial.figures.buffers,
    };
    Ok(Tuning {
        outcome,
        env: trials.variables(&changes),
        prediction: before.model,
        tight: after.completed && !has_room(trials, &changes),
        before,
        after,
        trade_off: rows.iter().map(row).collect(),
        needs: Needs {
            live_bytes: workload.peak_live_bytes(),
            reserved_bytes: least_bytes,
            largest_request_bytes: workload.largest_request(),
        },
        held: present.held().into_keys().map(Key::name).collect(),
        trials: trials.count(),
    })
}

/// Searches under the first cap at which the workload completes, and says whether that cap may be recommended.
fn search_caps(trials: &mut Trials<'_>, limit_bytes: Option<u64>) -> (Search, bool) {
    let working_set = trials.runtime.device.recommended_working_set_bytes as f64;
    let live_ratio = trials.workload.peak_live_bytes() as f64 / working_set;
    let present = trials.present.value(Key::High);
    let default = trials.present.defaults().value(Key::High);
    let is_held = trials.present.held().contains_key(&Key::High);

    let restored = (present == NO_CAP && !is_held)
        .then(|| {
            [default, HIGHEST_CAP_RATIO]
                .into_iter()
                .find(|&cap| live_ratio * CAP_MARGIN <= cap)
        })
        .flatten();
    let raised = limit_bytes
        .map(|limit| limit as f64 / working_set)
        .filter(|&limit| present != NO_CAP && !is_held && limit > present)
        .map(|limit| two_digits(limit * CAP_MARGIN, f64::ceil).min(HIGHEST_CAP_RATIO));
    for cap in [restored, Some(present), raised].into_iter().flatten() {
        // The model of PyTorch can pass its cap, but by less than its largest heap.
        if cap != NO_CAP && live_ratio > cap + f64::from(1 << 30) / working_set {
            continue;
        }
        let mut search = Search::run(trials, cap);
        let completes = |search: &Search, trials: &Trials<'_>| {
            search.completed(trials, Aim::BALANCED).next().is_some()
        };
        if completes(&search, trials)
            || cap == NO_CAP
            || trials.run(&[Changes::new()])[0].is_some_and(|it| it.completed()) && cap == present
        {
            limit_bytes.inspect(|&limit| search.pursue(trials, Aim::Within(limit)));
            return (search, true);
        }
    }
    (Search::run(trials, NO_CAP), false)
}

/// The present settings as a trial, if they complete, under the cap of `search`.
fn unchanged(trials: &mut Trials<'_>, search: &Search) -> Option<Trial> {
    let changes = search.fixed.clone();
    let figures = trials.run(std::slice::from_ref(&changes))[0]?;
    figures.completed().then_some(Trial {
        changes,
        figures,
        settings: 0,
    })
}

/// The trial to recommend, if any completes inside the limit.
fn choose(trials: &mut Trials<'_>, search: &Search, limit_bytes: Option<u64>) -> Option<Trial> {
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
        .take(16)
        .chain(&unchanged)
        .collect();
    // Close to the cap, a little more churn is better than a run that only just completes.
    let roomy = candidates
        .iter()
        .position(|trial| has_room(trials, &trial.changes));
    let best = candidates.drain(roomy.unwrap_or(0)..).next()?.clone();
    Some(trials.simplified(best, &search.fixed))
}

fn has_room(trials: &Trials<'_>, changes: &Changes) -> bool {
    (trials.measure(changes, SPARE_PERCENT)).is_some_and(|figures| figures.completed())
}

/// The best trial for each weight of churn, around the one that was `chosen`.
fn trade_off(trials: &mut Trials<'_>, search: &Search, chosen: Option<&Trial>) -> Vec<Trial> {
    let least_memory = chosen.is_none().then_some(Aim::Within(0));
    let best = |aim| search.completed(trials, aim).next().cloned();
    let candidates: Vec<_> = least_memory
        .into_iter()
        .chain(Aim::RANGE)
        .filter_map(best)
        .collect();
    let mut rows = Vec::from_iter(chosen.cloned());
    for candidate in candidates {
        let new = trials.simplified(candidate, &search.fixed);
        let is_apart = |row: &Trial| {
            !row.figures.is_no_worse_than(&new.figures)
                && !new.figures.is_no_worse_than(&row.figures)
        };
        if rows.iter().all(is_apart) {
            rows.push(new);
        }
    }
    rows.sort_by_key(|row| row.figures.reserved_bytes);
    rows
}

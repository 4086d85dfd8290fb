//! Searches for the settings under which a trace needs the least memory, at a fair price in churn.
//!
//! The cap is not a knob. Lowering it saves memory only by bringing the run close to failing, so it
//! moves in two cases alone: it is put back where it is off, and raised where a limit asks for more.

mod aim;
mod choice;
mod key;
mod lines;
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
use self::choice::{choose, has_room, trade_off};
use self::key::{Changes, HIGHEST_CAP_RATIO, Key, NO_CAP, two_digits, typed};
use self::result::Needs;
use self::search::Search;
use self::trials::{Trial, Trials};

/// A run has room to spare if it also completes with every request this much larger.
pub(crate) const SPARE_PERCENT: u64 = 5;
/// A cap that is set here is at least this many times what it is set for.
const CAP_MARGIN: f64 = 1.25;
/// The model of PyTorch can pass its cap, but by less than its largest shared heap.
const LARGEST_OVERSHOOT_BYTES: f64 = (1 << 30) as f64;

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

/// Tunes `runtime`, whose settings now are `present`. `is_cut_short` says that the job needs more than
/// `workload`. Fails, with the reason, if there is no such row as the goal's.
pub(crate) fn tune(
    runtime: &Runtime,
    present: &Setup,
    workload: &Workload,
    is_cut_short: bool,
    goal: Goal,
    progress: &dyn Progress,
) -> Result<Tuning, String> {
    let trials = &mut Trials::new(runtime, workload, present, progress);
    let replay =
        |setup: &Setup| (runtime.replay(setup, workload, None)).map_err(|it| it.to_string());
    let before = replay(present)?;
    let (search, misfit) = search_caps(trials, goal.limit_bytes);
    let found = search.completed(trials, Aim::Within(0)).next();
    let least_bytes = found.map(|trial| trial.figures.reserved_bytes);

    let (mut rows, mut chosen) = (Vec::new(), None);
    if misfit.is_none() {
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

    let is_over_limit = |bytes| goal.limit_bytes.is_some_and(|limit| bytes > limit);
    let outcome = match (&chosen, misfit) {
        (Some(trial), _) if is_over_limit(trial.figures.reserved_bytes) => Verdict::OverLimit,
        (Some(trial), _) if trial.changes.is_empty() => Verdict::AlreadyBest,
        (Some(_), _) => Verdict::Tuned,
        (None, Some(Verdict::OverCap)) if least_bytes.is_some_and(is_over_limit) => {
            Verdict::OverLimit
        }
        (None, misfit) => misfit.unwrap_or(Verdict::OverLimit),
    };
    let changes = (chosen.as_ref()).map_or_else(Changes::new, |trial| trial.changes.clone());
    let setup = runtime.setup(&changes).unwrap_or_else(|| present.clone());
    let after = replay(&setup)?;
    let is_tight = after.completed && !has_room(trials, &changes);
    let changed = typed(&changes);
    let held = (runtime.held.iter()).map(|(flag, value)| (flag.key(), value.clone()));
    let variables = |trial: &Trial| runtime.variables(&trial.changes).unwrap_or_default();
    let row = |trial: &Trial| Row {
        chosen: chosen
            .as_ref()
            .is_some_and(|it| it.changes == trial.changes),
        settings: typed(&trial.changes),
        env: variables(trial),
        peak_reserved_bytes: trial.figures.reserved_bytes,
        heaps_created: trial.figures.heaps,
        buffers_created: trial.figures.buffers,
    };
    Ok(Tuning {
        outcome,
        env: chosen.as_ref().map(variables).unwrap_or_default(),
        reserved_limit_bytes: goal.limit_bytes,
        tight: (is_tight || !is_cut_short).then_some(is_tight),
        before,
        after,
        trade_off: rows.iter().map(row).collect(),
        needs: Needs {
            peak_live_bytes: workload.peak_live_bytes(),
            peak_reserved_bytes: least_bytes,
            largest_request_bytes: workload.largest_request(),
        },
        held: held.filter(|(key, _)| !changed.contains_key(key)).collect(),
        trials: trials.count(),
        is_changed: !changes.is_empty(),
        setup,
    })
}

/// Searches under the first cap at which the workload completes. If that cap may not be
/// recommended, the search only shows what the workload needs, and the verdict comes with it.
fn search_caps(trials: &mut Trials<'_>, limit_bytes: Option<u64>) -> (Search, Option<Verdict>) {
    let working_set = trials.runtime.device.recommended_working_set_bytes as f64;
    let live_bytes = trials.workload.peak_live_bytes() as f64;
    let present = trials.present.value(Key::High);
    let default = trials.present.defaults().value(Key::High);
    let may_change = !trials.runtime.holds(Key::High);

    // Even a `--set` that turns the cap off gives way, so that no line removes a cap without need.
    let restored = [default, HIGHEST_CAP_RATIO]
        .into_iter()
        .find(|&cap| live_bytes * CAP_MARGIN <= cap * working_set)
        .filter(|_| present == NO_CAP);
    let raised = limit_bytes
        .map(|limit| limit as f64 / working_set)
        .filter(|&limit| may_change && present != NO_CAP && limit > present)
        .map(|limit| two_digits(limit * CAP_MARGIN, f64::ceil).min(HIGHEST_CAP_RATIO));
    let allowed = [restored, Some(present), raised].into_iter().flatten();
    let caps =
        (allowed.map(|cap| (cap, None))).chain([(HIGHEST_CAP_RATIO, Some(Verdict::OverCap))]);
    for (cap, verdict) in caps {
        if cap != NO_CAP && live_bytes > cap * working_set + LARGEST_OVERSHOOT_BYTES {
            continue;
        }
        let mut search = Search::run(trials, cap);
        if search.has_completed() || choice::unchanged(trials, &search).is_some() {
            limit_bytes.inspect(|&limit| search.pursue(trials, Aim::Within(limit)));
            return (search, verdict);
        }
    }
    (Search::run(trials, NO_CAP), Some(Verdict::OverDevice))
}

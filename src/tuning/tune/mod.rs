//! Searches for the settings under which a trace needs the least memory, without creating too many heaps.
//!
//! The cap is not searched. Lowering it saves memory only by bringing the run close to failing, so it
//! changes in only two cases: it is restored where it is off, and raised where a limit asks for more.

mod choice;
mod key;
mod lines;
mod objective;
mod result;
mod runtime;
mod search;
mod space;
mod trials;
mod workload;

pub(crate) use result::{TradeOffRow, TuneOutcome, Tuning};
use runtime::AllocatorSettings;
pub(crate) use runtime::Runtime;
pub(crate) use workload::Workload;

use self::choice::{choose, has_headroom, trade_off};
use self::key::{Changes, HIGHEST_CAP_RATIO, NO_CAP, Tunable, two_digits, typed};
use self::objective::Objective;
use self::result::Needs;
use self::search::Search;
use self::trials::{Trial, Trials};

/// A run has room to spare if it also completes with every request this much larger.
pub(crate) const SPARE_PERCENT: u64 = 5;
/// A new cap is at least this many times the memory that it must allow.
const CAP_MARGIN: f64 = 1.25;
/// The model of PyTorch can pass its cap, but by less than its largest shared heap.
const MAX_OVERSHOOT_BYTES: f64 = (1 << 30) as f64;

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
    /// Announces about this many more trials.
    fn expect(&self, trials: usize);
    fn advance(&self);
}

/// Tunes `runtime`, whose settings now are `present`. `is_truncated` says that the job needs more than
/// `workload`. Fails, with the reason, if there is no such row as the goal's.
pub(crate) fn tune(
    runtime: &Runtime,
    present: &AllocatorSettings,
    workload: &Workload,
    is_truncated: bool,
    goal: Goal,
    progress: &dyn Progress,
) -> Result<Tuning, String> {
    let trials = &mut Trials::new(runtime, workload, present, progress);
    let replay = |setup: &AllocatorSettings| {
        (runtime.replay(setup, workload, None)).map_err(|it| it.to_string())
    };
    let before = replay(present)?;
    let (search, cap_failure) = search_caps(trials, goal.limit_bytes);
    let found = search.completed(trials, Objective::Within(0)).next();
    let least_bytes = found.map(|trial| trial.metrics.reserved_bytes);

    let (mut rows, mut chosen) = (Vec::new(), None);
    if cap_failure.is_none() {
        chosen = choose(trials, &search, goal.limit_bytes);
        rows = trade_off(trials, &search, chosen.as_ref());
    }
    if let Some(number) = goal.row.filter(|_| !rows.is_empty()) {
        let row = number.checked_sub(1).and_then(|index| rows.get(index));
        let missing = || format!("there is no row {number}; the last one is {}", rows.len());
        chosen = Some(row.ok_or_else(missing)?.clone());
    }
    let least_bytes = (rows.iter().map(|row| row.metrics.reserved_bytes))
        .chain(least_bytes)
        .min();

    let is_over_limit = |bytes| goal.limit_bytes.is_some_and(|limit| bytes > limit);
    let outcome = match (&chosen, cap_failure) {
        (Some(trial), _) if is_over_limit(trial.metrics.reserved_bytes) => TuneOutcome::OverLimit,
        (Some(trial), _) if trial.changes.is_empty() => TuneOutcome::AlreadyBest,
        (Some(_), _) => TuneOutcome::Tuned,
        (None, Some(TuneOutcome::OverCap)) if least_bytes.is_some_and(is_over_limit) => {
            TuneOutcome::OverLimit
        }
        (None, cap_failure) => cap_failure.unwrap_or(TuneOutcome::OverLimit),
    };
    let changes = (chosen.as_ref()).map_or_else(Changes::new, |trial| trial.changes.clone());
    let setup = runtime.setup(&changes).unwrap_or_else(|| present.clone());
    let after = replay(&setup)?;
    let is_tight = after.completed && !has_headroom(trials, &changes);
    let changed = typed(&changes);
    let held = (runtime.held.iter()).map(|(flag, value)| (flag.key(), value.clone()));
    let variables = |trial: &Trial| runtime.variables(&trial.changes).unwrap_or_default();
    let row = |trial: &Trial| TradeOffRow {
        chosen: chosen.is_some() && changes == trial.changes,
        settings: typed(&trial.changes),
        env: variables(trial),
        peak_reserved_bytes: trial.metrics.reserved_bytes,
        heaps_created: trial.metrics.heaps,
        buffers_created: trial.metrics.buffers,
    };
    Ok(Tuning {
        outcome,
        env: chosen.as_ref().map(variables).unwrap_or_default(),
        reserved_limit_bytes: goal.limit_bytes,
        tight: (is_tight || !is_truncated).then_some(is_tight),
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
/// recommended, the search only shows what the workload needs, and the failing outcome is returned with it.
fn search_caps(trials: &mut Trials<'_>, limit_bytes: Option<u64>) -> (Search, Option<TuneOutcome>) {
    let working_set = trials.runtime.device.recommended_working_set_bytes as f64;
    let live_bytes = trials.workload.peak_live_bytes() as f64;
    let present = trials.present.value(Tunable::High);
    let default = trials.present.defaults().value(Tunable::High);
    let may_change = !trials.runtime.holds(Tunable::High);

    // Even a `--set` that turns the cap off is overridden, so that `tune` never removes a cap needlessly.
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
        (allowed.map(|cap| (cap, None))).chain([(HIGHEST_CAP_RATIO, Some(TuneOutcome::OverCap))]);
    for (cap, failure) in caps {
        if cap != NO_CAP && live_bytes > cap * working_set + MAX_OVERSHOOT_BYTES {
            continue;
        }
        let mut search = Search::run(trials, cap);
        if search.has_completed() || choice::unchanged(trials, &search).is_some() {
            limit_bytes.inspect(|&limit| search.refine(trials, Objective::Within(limit)));
            return (search, failure);
        }
    }
    (Search::run(trials, NO_CAP), Some(TuneOutcome::OverDevice))
}

//! What a search found.

use serde::Serialize;

use super::key::Settings;
use super::lines::Variables;
use super::runtime::AllocatorSettings;
use crate::tuning::replay::Report;

/// The best settings that were found, and the others worth knowing.
#[derive(Serialize, schemars::JsonSchema)]
pub(crate) struct Tuning {
    pub(crate) outcome: TuneOutcome,
    /// The variables to export. Empty if the environment is right as it is, or nothing helps.
    pub(crate) env: Variables,
    /// The value of `--limit`. The `limit_bytes` of a replay is its allocator's cap.
    pub(crate) reserved_limit_bytes: Option<u64>,
    /// The replay with the present settings.
    pub(crate) before: Report,
    /// The replay once `env` is exported.
    pub(crate) after: Report,
    /// Whether `after` completes, but would not with every request 5% larger. Null in place of
    /// false if the recorded run died of out-of-memory, since the room of the whole job is not known.
    pub(crate) tight: Option<bool>,
    /// From the least memory to the least churn. No row is better than another at both.
    pub(crate) trade_off: Vec<TradeOffRow>,
    pub(crate) needs: Needs,
    /// The settings that `--set` gave, which were not tuned.
    pub(crate) held: Settings,
    /// How many combinations of settings were replayed.
    pub(crate) trials: usize,
    /// Whether `after` has other settings than `before`.
    #[serde(skip)]
    pub(crate) is_changed: bool,
    /// The settings behind `after`.
    #[serde(skip)]
    pub(crate) setup: AllocatorSettings,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "Verdict")]
pub(crate) enum TuneOutcome {
    /// `env` changes the settings.
    Tuned,
    /// No change is worth making. `env` has only what `--set` or `--config` gave.
    AlreadyBest,
    /// No settings that were found stay inside the limit.
    OverLimit,
    /// The workload fits the device, but only under a higher cap.
    OverCap,
    /// The workload does not fit the device under the highest cap, or has a request that is too large for it.
    OverDevice,
}

/// One way to trade memory for churn.
#[derive(Serialize, schemars::JsonSchema)]
#[schemars(rename = "Row")]
pub(crate) struct TradeOffRow {
    /// Whether `env` and `after` are this row's.
    pub(crate) chosen: bool,
    /// The settings that differ from the present ones, by their keys in `--set`.
    pub(crate) settings: Settings,
    /// The variables to export for them.
    pub(crate) env: Variables,
    pub(crate) peak_reserved_bytes: u64,
    pub(crate) heaps_created: u64,
    pub(crate) buffers_created: u64,
}

/// What the whole trace needs.
#[derive(Serialize, schemars::JsonSchema)]
pub(crate) struct Needs {
    /// The most that is requested and not yet freed. No allocator needs less.
    pub(crate) peak_live_bytes: u64,
    /// The lowest peak reserved that was found. Null if no settings complete, even without a cap.
    pub(crate) peak_reserved_bytes: Option<u64>,
    /// The largest single request.
    pub(crate) largest_request_bytes: u64,
}

//! What a search found.

use serde::Serialize;

use super::key::{Changes, Settings};
use super::lines::Variables;
use super::upgrade::Upgrade;
use crate::tuning::answer::{Answer, Needs};
use crate::tuning::model::AllocatorSettings;
use crate::tuning::replay::Report;

/// The best settings that were found, and the others worth knowing.
#[derive(Serialize, schemars::JsonSchema)]
pub(crate) struct Tuning {
    /// Whether the job fits, with the settings of `after`.
    pub(crate) answer: Answer,
    /// The answer for `before`.
    #[serde(skip)]
    pub(crate) answer_before: Answer,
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
    /// From the least memory to the fewest calls to the driver.
    pub(crate) trade_off: Vec<TradeOffRow>,
    pub(crate) needs: Needs,
    /// What a newer PyTorch would need, if that is clearly less.
    pub(crate) upgrade: Option<Upgrade>,
    /// The settings that `--set` gave, which were not tuned.
    pub(crate) held: Settings,
    /// How many combinations of settings were replayed.
    pub(crate) trials: usize,
    /// How the settings of `after` differ from those of `before`.
    #[serde(skip)]
    pub(super) changes: Changes,
    /// Whether a change that costs speed was ruled out, because the job has room.
    #[serde(skip)]
    pub(crate) keeps_speed: bool,
    /// The part of `before` that is only the cache that a snapshot starts with.
    #[serde(skip)]
    pub(crate) inherited_cache_bytes: u64,
    /// The settings behind `after`.
    #[serde(skip)]
    pub(crate) settings: AllocatorSettings,
}

impl Tuning {
    pub(crate) fn is_changed(&self) -> bool {
        !self.changes.is_empty()
    }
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

/// One way to trade memory for speed.
#[derive(Serialize, schemars::JsonSchema)]
#[schemars(rename = "Row")]
pub(crate) struct TradeOffRow {
    /// Whether `env` and `after` are this row's.
    pub(crate) chosen: bool,
    /// The settings that differ from the present ones, by their keys in `--set`. Null removes a key.
    pub(crate) settings: Settings,
    /// The variables to export for them.
    pub(crate) env: Variables,
    pub(crate) peak_reserved_bytes: u64,
    pub(crate) heaps_created: u64,
    pub(crate) buffers_created: u64,
}

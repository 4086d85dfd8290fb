//! What makes one trial better than another.

use super::workload::{Figures, Workload};

/// The share of memory that it is worth to halve the churn.
const HALVED_CHURN: f64 = 0.02;
/// The share of memory that it is worth to avoid a new heap for every request.
const CONSTANT_CHURN: f64 = 1.0;
/// Churn below this many heaps, or in a trace of fewer requests, is no trouble to anyone.
const FEW_HEAPS: f64 = 16.0;
const FEW_REQUESTS: u64 = 2000;
/// The share that a setting must save to be worth its line.
const ONE_SETTING: f64 = 0.003;
/// Under a limit, memory only settles what is close to a tie.
const MEMORY_UNDER_LIMIT: f64 = 0.02;

#[derive(Clone, Copy, Debug)]
pub(super) enum Aim {
    /// The least memory, with the charge for churn multiplied by this.
    Memory(f64),
    /// The least churn within this many bytes, and until that is reached, the least memory.
    Within(u64),
}

/// Lower is better: first how far a trial is from acceptable, then its cost.
pub(super) type Score = (usize, u64, f64);

impl Aim {
    pub(super) const BALANCED: Self = Self::Memory(1.0);
    pub(super) const LEAST_MEMORY: Self = Self::Memory(0.01);
    /// The rows of the trade-off.
    pub(super) const RANGE: [Self; 7] = [
        Self::LEAST_MEMORY,
        Self::Memory(0.15),
        Self::Memory(0.4),
        Self::BALANCED,
        Self::Memory(3.0),
        Self::Memory(10.0),
        Self::Memory(40.0),
    ];

    /// Scores a run that needs this many `settings`. Costs are logarithms, so that they add as shares.
    pub(super) fn score(self, figures: &Figures, settings: usize, workload: &Workload) -> Score {
        let memory = (figures.reserved_bytes as f64).ln_1p();
        let (churn, settings) = (figures.churn(), settings as f64 * ONE_SETTING);
        match self {
            Self::Memory(weight) => {
                let requests = workload.allocations().max(FEW_REQUESTS) as f64;
                let charge =
                    HALVED_CHURN * (churn + FEW_HEAPS).log2() + CONSTANT_CHURN * churn / requests;
                (
                    figures.unserved,
                    0,
                    memory + weight * charge + settings * weight.max(1.0).sqrt(),
                )
            }
            Self::Within(limit) => (
                figures.unserved,
                figures.reserved_bytes.saturating_sub(limit),
                churn.ln_1p() + MEMORY_UNDER_LIMIT * memory + settings,
            ),
        }
    }
}

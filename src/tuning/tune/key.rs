//! The settings that can be tuned, and their values as text.

use std::collections::BTreeMap;

use crate::allocators::config::mps;
use crate::runtimes::LARGE_ALLOC_THRESHOLD;
use crate::runtimes::pytorch::cuda;
use crate::settings::flag::{FlagInfo, Value};

/// The value of a size that has no limit.
pub(super) const UNLIMITED: f64 = f64::INFINITY;

/// The value of a setting that is off. A CUDA key has no such value, and is removed instead.
pub(super) const UNSET: &str = "none";

pub(super) const NO_CAP: f64 = 0.0;
pub(super) const HIGHEST_CAP_RATIO: f64 = 2.0;

/// New values, as they are printed.
pub(super) type Changes = BTreeMap<Tunable, String>;

/// Values by their keys, as `--set` takes them.
pub(super) type Settings = BTreeMap<&'static str, Value>;

#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub(super) enum Tunable {
    High,
    Low,
    /// Stock PyTorch's alone.
    Threshold,
    Growth,
    ExpectedPeak,
    MaxSplit,
    SmallDivisor,
    LargeDivisor,
    XlargeDivisor,
    Pow2Roundup,
    Expandable,
    CudaMaxSplit,
    Divisions,
    Collection,
}

impl Tunable {
    pub(super) const OF_MACS: [Self; 10] = [
        Self::High,
        Self::Low,
        Self::Threshold,
        Self::Growth,
        Self::ExpectedPeak,
        Self::MaxSplit,
        Self::SmallDivisor,
        Self::LargeDivisor,
        Self::XlargeDivisor,
        Self::Pow2Roundup,
    ];

    /// `value` as it is written. Whole numbers have no point, and no number has an exponent.
    pub(super) fn print(self, value: f64) -> String {
        match self {
            Self::Expandable => (value > 0.0).to_string(),
            Self::Divisions | Self::Collection if value == 0.0 => UNSET.to_owned(),
            _ if value == UNLIMITED => UNSET.to_owned(),
            _ => value.to_string(),
        }
    }

    /// The flag that sets it in the config file and in `--set`.
    pub(super) fn flag(self) -> &'static FlagInfo {
        match self {
            Self::High => mps::HIGH_WATERMARK_RATIO.info(),
            Self::Low => mps::LOW_WATERMARK_RATIO.info(),
            Self::Threshold => LARGE_ALLOC_THRESHOLD.info(),
            Self::Growth => mps::GROWTH_HEAP_SIZE_MB.info(),
            Self::ExpectedPeak => mps::EXPECTED_PEAK_MB.info(),
            Self::MaxSplit => mps::MAX_SPLIT_SIZE_MB.info(),
            Self::SmallDivisor => mps::SMALL_HEAP_DIVISOR.info(),
            Self::LargeDivisor => mps::LARGE_HEAP_DIVISOR.info(),
            Self::XlargeDivisor => mps::XLARGE_HEAP_DIVISOR.info(),
            Self::Pow2Roundup => mps::MAX_POW2_ROUNDUP_SIZE_MB.info(),
            Self::Expandable => cuda::EXPANDABLE.info(),
            Self::CudaMaxSplit => cuda::MAX_SPLIT.info(),
            Self::Divisions => cuda::ROUNDUP.info(),
            Self::Collection => cuda::COLLECTION_THRESHOLD.info(),
        }
    }
}

/// `changes` by their full keys, with typed values.
pub(super) fn typed(changes: &Changes) -> Settings {
    let typed = |(key, text): (&Tunable, &String)| {
        // The parsed form of the divisions is a list of sixteen.
        let number = text.parse().ok().filter(|_| *key == Tunable::Divisions);
        let value = number.map(Value::Integer).or(key.flag().parse(text).ok());
        (key.flag().key(), value.unwrap_or(Value::Null))
    };
    changes.iter().map(typed).collect()
}

/// `digits` times ten to the `power`, as the float with the shortest decimal form.
pub(super) fn decimal(digits: f64, power: i32) -> f64 {
    let scale = (0..power.abs()).fold(1.0, |scale, _| scale * 10.0);
    match power < 0 {
        true => digits / scale,
        false => digits * scale,
    }
}

/// A positive `value` cut to two significant digits by `round`.
pub(super) fn two_digits(value: f64, round: fn(f64) -> f64) -> f64 {
    let power = value.log10().floor() as i32 - 1;
    decimal(round(decimal(value, -power)), power)
}

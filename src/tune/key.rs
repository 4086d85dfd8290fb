//! The settings that can be tuned, and their values as text.

use std::collections::BTreeMap;

use crate::config::mps;
use crate::flag::FlagInfo;

/// The value of a size that has no limit.
pub(super) const UNLIMITED: f64 = f64::INFINITY;

pub(super) const NO_CAP: f64 = 0.0;
pub(super) const HIGHEST_CAP_RATIO: f64 = 2.0;

/// New values, as they are printed.
pub(super) type Changes = BTreeMap<Key, String>;

#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub(super) enum Key {
    High,
    Low,
    /// Stock PyTorch's alone.
    Threshold,
    Growth,
    MaxSplit,
    SmallDivisor,
    LargeDivisor,
    XlargeDivisor,
    Pow2Roundup,
}

impl Key {
    pub(super) const OWN: [Self; 8] = [
        Self::High,
        Self::Low,
        Self::Growth,
        Self::MaxSplit,
        Self::SmallDivisor,
        Self::LargeDivisor,
        Self::XlargeDivisor,
        Self::Pow2Roundup,
    ];

    /// The heap allocator's flag, if it has one.
    pub(super) fn own_flag(self) -> Option<&'static FlagInfo> {
        Some(match self {
            Self::High => mps::HIGH_WATERMARK_RATIO.info(),
            Self::Low => mps::LOW_WATERMARK_RATIO.info(),
            Self::Threshold => return None,
            Self::Growth => mps::GROWTH_HEAP_SIZE_MB.info(),
            Self::MaxSplit => mps::MAX_SPLIT_SIZE_MB.info(),
            Self::SmallDivisor => mps::SMALL_HEAP_DIVISOR.info(),
            Self::LargeDivisor => mps::LARGE_HEAP_DIVISOR.info(),
            Self::XlargeDivisor => mps::XLARGE_HEAP_DIVISOR.info(),
            Self::Pow2Roundup => mps::MAX_POW2_ROUNDUP_SIZE_MB.info(),
        })
    }

    pub(super) fn name(self) -> &'static str {
        self.own_flag()
            .map_or("mps_large_alloc_threshold_mb", FlagInfo::name)
    }
}

/// Whole numbers have no point, and no number has an exponent.
pub(super) fn printed(value: f64) -> String {
    match value == UNLIMITED {
        true => "none".to_owned(),
        false => value.to_string(),
    }
}

/// `digits` times ten to the `power`, as the float that prints that shortly.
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

//! The values worth trying for each setting: round numbers, fitted to the workload and the device.

use super::key::{HIGHEST_CAP_RATIO, NO_CAP, Tunable, UNLIMITED, decimal, two_digits};
use super::workload::Workload;
use crate::tuning::model::AllocatorSettings;

const MIB: u64 = 1 << 20;
/// The low watermark has at least this many values under the peak of live memory.
const LOW_STEPS: f64 = 24.0;

/// Every release takes a `max_split_size_mb` of this much.
const MIN_CUDA_MAX_SPLIT_MB: f64 = 32.0;

/// For each dimension, an index into its values.
pub(super) type Point = Vec<usize>;

/// One setting, and the values to try for it.
pub(super) struct Dimension {
    pub(super) key: Tunable,
    /// In order, so that neighbours act alike.
    pub(super) values: Vec<f64>,
    /// How many characters each rung takes to write.
    pub(super) lengths: Vec<usize>,
    pub(super) default: usize,
    /// How many values the first, coarse grid takes, besides the default. Minor settings have none.
    pub(super) coarse: usize,
}

impl Dimension {
    fn new(
        key: Tunable,
        default: f64,
        others: impl IntoIterator<Item = f64>,
        coarse: usize,
    ) -> Self {
        let mut values: Vec<f64> = others.into_iter().chain([default]).collect();
        // At 0 these are off, which acts like their highest value.
        let is_off_at_zero = matches!(key, Tunable::Low | Tunable::Threshold);
        let order = |&value: &f64| match value == 0.0 && is_off_at_zero {
            true => UNLIMITED,
            false => value,
        };
        values.sort_by(|a, b| order(a).total_cmp(&order(b)));
        values.dedup();
        Self {
            key,
            default: values
                .iter()
                .position(|&value| value == default)
                .unwrap_or(0),
            lengths: values.iter().map(|&value| key.print(value).len()).collect(),
            values,
            coarse,
        }
    }

    /// The default, and `count` values spread evenly from the lowest one up.
    fn spread(&self, count: usize) -> Vec<usize> {
        let spread = (0..count).map(|step| step * self.values.len() / count);
        let mut values: Vec<usize> = spread.chain([self.default]).collect();
        values.sort_unstable();
        values.dedup();
        values
    }
}

/// Every combination of the dimensions' coarse values, thinned to at most `most` points.
pub(super) fn coarse_grid(dimensions: &[Dimension], most: usize) -> Vec<Point> {
    let grid = |tenths: usize| {
        let mut grid = vec![Point::new()];
        for dimension in dimensions {
            let values = dimension.spread((dimension.coarse * tenths).div_ceil(10));
            let extend = |point: Point| values.iter().map(move |&it| [&point[..], &[it]].concat());
            grid = grid.into_iter().flat_map(extend).collect();
        }
        grid
    };
    let fitting = (1..=10).rev().map(grid).find(|grid| grid.len() <= most);
    fitting.unwrap_or_default()
}

/// The dimensions of the allocator that `present` is for, under a high watermark of `cap_ratio`.
pub(super) fn dimensions(
    present: &AllocatorSettings,
    workload: &Workload,
    working_set: u64,
    cap_ratio: f64,
) -> Vec<Dimension> {
    let defaults = present.defaults();
    let dimension =
        |key, values: Vec<f64>, coarse| Dimension::new(key, defaults.value(key), values, coarse);
    let highest_low = Some(cap_ratio).filter(|&cap| cap != NO_CAP);
    let highest_low = highest_low.unwrap_or(HIGHEST_CAP_RATIO);
    let low = |coarse| {
        let default = defaults.value(Tunable::Low).min(highest_low);
        let mut values = low_ratios(workload.peak_live_bytes(), working_set);
        values.retain(|&ratio| ratio <= highest_low);
        // A job that is larger than the default low watermark has less churn above it.
        values.extend((values.last() > Some(&default)).then_some(highest_low));
        Dimension::new(Tunable::Low, default, values, coarse)
    };
    let live_mib = workload.peak_live_bytes().min(working_set) / MIB;
    let divisors = |heaps_mib: &[u64]| {
        let divisors = heaps_mib.iter().map(|heap| working_set / (heap * MIB));
        let divisors = divisors.filter(|&divisor| divisor > 0);
        divisors
            .map(|divisor| two_digits(divisor as f64, f64::floor))
            .collect()
    };
    let peak_mib = workload.peak_live_bytes().div_ceil(MIB);
    let growth_sizes = round_sizes(2, live_mib).map(|size| size as f64);
    let mut pow2_sizes = vec![1.0, 4.0, 16.0];
    pow2_sizes.retain(|&size| size as u64 * MIB < working_set / 2);
    let xlarge_divisors = divisors(&[1024, 2048, 4096, 8192]);
    let mut dimensions = match present {
        AllocatorSettings::Mps(_) => vec![
            low(8),
            dimension(Tunable::Threshold, size_thresholds(workload, 512), 6),
        ],
        AllocatorSettings::Cuda(_) => {
            let mut limits = size_thresholds(workload, 1024);
            limits.retain(|&size| size >= MIN_CUDA_MAX_SPLIT_MB);
            vec![
                dimension(Tunable::Expandable, vec![1.0], 2),
                dimension(Tunable::CudaMaxSplit, limits, 4),
                dimension(Tunable::Divisions, vec![2.0, 4.0, 8.0, 16.0, 32.0], 6),
                // It is only ever kept or removed, since it acts only under a memory fraction.
                dimension(
                    Tunable::Collection,
                    vec![present.value(Tunable::Collection)],
                    2,
                ),
            ]
        }
        AllocatorSettings::Heap(_) => vec![
            low(3),
            dimension(Tunable::Growth, growth_sizes.collect(), 10),
            dimension(Tunable::ExpectedPeak, vec![peak_mib as f64], 1),
            dimension(Tunable::MaxSplit, size_thresholds(workload, live_mib), 2),
            dimension(Tunable::SmallDivisor, divisors(&[8, 32, 128]), 0),
            dimension(Tunable::LargeDivisor, divisors(&[32, 128, 512]), 0),
            dimension(Tunable::XlargeDivisor, xlarge_divisors, 0),
            dimension(Tunable::Pow2Roundup, pow2_sizes, 0),
        ],
    };
    dimensions.retain(|dimension| dimension.values.len() > 1);
    dimensions
}

/// Even steps up to 1.5 times peak live memory, after a value that is under 1 MiB. Only that one
/// puts stock PyTorch under pressure from the first request.
fn low_ratios(live_bytes: u64, working_set: u64) -> Vec<f64> {
    let live = (live_bytes.max(16 * MIB) as f64 / working_set as f64).min(HIGHEST_CAP_RATIO);
    let power = (live / LOW_STEPS).log10().floor() as i32;
    let fits = |&digit: &f64| decimal(digit, power) <= live / LOW_STEPS;
    let digit = [5.0, 2.0].into_iter().find(fits).unwrap_or(1.0);
    let steps = (1..).map(|step| decimal(digit * f64::from(step), power));
    let under_one_mib = (MIB as f64 / working_set as f64).log10().ceil() as i32 - 1;
    let least = decimal(1.0, under_one_mib.min(power - 1));
    [least]
        .into_iter()
        .chain(steps.take_while(|&ratio| ratio <= live * 1.5))
        .collect()
}

/// Sizes in MiB, four to each power of two.
fn round_sizes(least: u64, most: u64) -> impl Iterator<Item = u64> {
    let next = |&size: &u64| size.checked_add(1 << size.ilog2().saturating_sub(2));
    std::iter::successors(Some(least), next).take_while(move |&size| size <= most)
}

/// Sizes in MiB that each divide the workload's requests differently. Of equivalent sizes, the roundest is kept.
fn size_thresholds(workload: &Workload, most: u64) -> Vec<f64> {
    let sizes: Vec<u64> = round_sizes(2, most.min(workload.largest_request() / MIB)).collect();
    let alike =
        sizes.chunk_by(|a, b| workload.sizes_below(a * MIB) == workload.sizes_below(b * MIB));
    alike
        .filter_map(|sizes| sizes.iter().max_by_key(|size| size.trailing_zeros()))
        .map(|&size| size as f64)
        .collect()
}

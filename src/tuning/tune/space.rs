//! The values worth trying for each setting: round numbers, fitted to the workload and the device.

use super::key::{HIGHEST_CAP_RATIO, Key, NO_CAP, UNLIMITED, decimal, printed, two_digits};
use super::runtime::Setup;
use super::workload::Workload;

const MIB: u64 = 1 << 20;
/// The low watermark has at least this many values under the peak of live memory.
const LOW_STEPS: f64 = 24.0;

/// A rung of each knob.
pub(super) type Point = Vec<usize>;

/// One setting, and the ladder of its values.
pub(super) struct Knob {
    pub(super) key: Key,
    /// In order, so that neighbours act alike.
    pub(super) rungs: Vec<f64>,
    /// How many characters each rung takes to write.
    pub(super) lengths: Vec<usize>,
    pub(super) default: usize,
    /// How many rungs the first, coarse grid takes, besides the default. Minor settings have none.
    pub(super) coarse: usize,
}

impl Knob {
    fn new(key: Key, default: f64, others: impl IntoIterator<Item = f64>, coarse: usize) -> Self {
        let mut rungs: Vec<f64> = others.into_iter().chain([default]).collect();
        // At 0 these are off, as they all but are at their highest.
        let is_off_at_zero = matches!(key, Key::Low | Key::Threshold);
        let order = |&value: &f64| match value == 0.0 && is_off_at_zero {
            true => UNLIMITED,
            false => value,
        };
        rungs.sort_by(|a, b| order(a).total_cmp(&order(b)));
        rungs.dedup();
        Self {
            key,
            default: rungs.iter().position(|&rung| rung == default).unwrap_or(0),
            lengths: rungs.iter().map(|&rung| printed(rung).len()).collect(),
            rungs,
            coarse,
        }
    }

    /// The default, and `count` rungs spread evenly from the lowest one up.
    fn spread(&self, count: usize) -> Vec<usize> {
        let spread = (0..count).map(|step| step * self.rungs.len() / count);
        let mut rungs: Vec<usize> = spread.chain([self.default]).collect();
        rungs.sort_unstable();
        rungs.dedup();
        rungs
    }
}

/// Every combination of the knobs' coarse rungs, thinned to at most `most` points.
pub(super) fn coarse_grid(knobs: &[Knob], most: usize) -> Vec<Point> {
    let grid = |tenths: usize| {
        knobs.iter().fold(vec![Point::new()], |grid, knob| {
            let rungs = knob.spread((knob.coarse * tenths).div_ceil(10));
            let pairs = grid
                .iter()
                .flat_map(|point| rungs.iter().map(move |&rung| (point, rung)));
            pairs
                .map(|(point, rung)| [point, &[rung][..]].concat())
                .collect()
        })
    };
    let fitting = (1..=10).rev().map(grid).find(|grid| grid.len() <= most);
    fitting.unwrap_or_default()
}

/// The knobs of the allocator that `present` is for, under a high watermark of `cap_ratio`.
pub(super) fn knobs(
    present: &Setup,
    workload: &Workload,
    working_set: u64,
    cap_ratio: f64,
) -> Vec<Knob> {
    let defaults = present.defaults();
    let knob = |key, rungs: Vec<f64>, coarse| Knob::new(key, defaults.value(key), rungs, coarse);
    let highest_low = if cap_ratio == NO_CAP {
        HIGHEST_CAP_RATIO
    } else {
        cap_ratio
    };
    let low = |coarse| {
        let default = defaults.value(Key::Low).min(highest_low);
        let mut rungs = low_ratios(workload.peak_live_bytes(), working_set);
        rungs.retain(|&ratio| ratio <= highest_low);
        // A job that is larger than the default low watermark has less churn above it.
        rungs.extend((rungs.last() > Some(&default)).then_some(highest_low));
        Knob::new(Key::Low, default, rungs, coarse)
    };
    let live_mib = workload.peak_live_bytes().min(working_set) / MIB;
    let divisors = |heaps_mib: &[u64]| {
        let divisors = heaps_mib.iter().map(|heap| working_set / (heap * MIB));
        let divisors = divisors.filter(|&divisor| divisor > 0);
        divisors
            .map(|divisor| two_digits(divisor as f64, f64::floor))
            .collect()
    };
    let mut knobs = match present {
        Setup::Pytorch(_) => vec![low(8), knob(Key::Threshold, borders(workload, 512), 6)],
        Setup::Heap(_) => vec![
            low(3),
            knob(
                Key::Growth,
                round_sizes(2, live_mib).map(|size| size as f64).collect(),
                10,
            ),
            knob(Key::MaxSplit, borders(workload, live_mib), 2),
            knob(Key::SmallDivisor, divisors(&[8, 32, 128]), 0),
            knob(Key::LargeDivisor, divisors(&[32, 128, 512]), 0),
            knob(Key::XlargeDivisor, divisors(&[1024, 2048, 4096, 8192]), 0),
            knob(
                Key::Pow2Roundup,
                [1, 4, 16]
                    .into_iter()
                    .filter(|size| size * MIB < working_set / 2)
                    .map(|size| size as f64)
                    .collect(),
                0,
            ),
        ],
    };
    knobs.retain(|knob| knob.rungs.len() > 1);
    knobs
}

/// Even steps up to half as much again as is live, after a rung that is under 1 MiB. Only that one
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

/// Sizes in MiB that each part the workload's requests in a different way, the roundest of each kind.
fn borders(workload: &Workload, most: u64) -> Vec<f64> {
    let sizes: Vec<u64> = round_sizes(2, most.min(workload.largest_request() / MIB)).collect();
    let alike =
        sizes.chunk_by(|a, b| workload.sizes_below(a * MIB) == workload.sizes_below(b * MIB));
    alike
        .filter_map(|sizes| sizes.iter().max_by_key(|size| size.trailing_zeros()))
        .map(|&size| size as f64)
        .collect()
}

//! Detects live memory that climbs step after step.
//!
//! A trace does not mark its steps, so this follows the floor: the lowest that live memory ever
//! falls to again. A healthy job's floor levels off after the first step or two. A leak's rises in
//! every part of the trace. Time is counted in allocations, from the first free.

/// The series is halved whenever it reaches this length, so its size is bounded.
const MAX_BUCKETS: usize = 128;
/// Where the floor is measured, in percent of the trace. The start is warm-up.
const CHECKPOINTS: [usize; 4] = [15, 35, 55, 75];
/// The rest may be teardown.
const END: usize = 95;
/// Growth counts if it is 1% of the peak, but at least the first and at most the second of these.
const MIN_GROWTH_BYTES: (u64, u64) = (64 << 10, 16 << 20);
/// One pass through a model also climbs, layer by layer, but it makes fewer allocations than this
/// for each weight tensor.
const ALLOCATIONS_PER_WEIGHT: u64 = 50;
/// Nor does one pass keep this many tensors alive for each weight tensor.
const LIVE_BLOCKS_PER_WEIGHT: u64 = 6;
/// A model with no more weight tensors than this has too few layers to look like a leak.
const FEW_WEIGHTS: u64 = 16;

/// The extremes of live memory over a run of allocations.
struct Bucket {
    floor: u64,
    ceiling: u64,
    /// By site.
    site_floors: Vec<u64>,
    has_frees: bool,
}

impl Bucket {
    fn merge(&mut self, later: Self) {
        self.floor = self.floor.min(later.floor);
        self.ceiling = self.ceiling.max(later.ceiling);
        self.has_frees |= later.has_frees;
        // A site that is new in `later` had nothing before, which a missing entry stands for.
        for (floor, later) in self.site_floors.iter_mut().zip(later.site_floors) {
            *floor = later.min(*floor);
        }
    }
}

/// How far the floor rose between the first and the last checkpoint.
pub(super) struct Growth {
    pub(super) from_bytes: u64,
    pub(super) to_bytes: u64,
    /// The sites whose own floor rose steadily, and by how much.
    pub(super) sites: Vec<(usize, u64)>,
}

#[derive(Default)]
pub(super) struct LeakDetector {
    buckets: Vec<Bucket>,
    current: Option<Bucket>,
    /// Each bucket covers two to this power allocations.
    width_bits: u32,
    allocations: u64,
    /// The allocations since the last free.
    run: u64,
    /// The longest early run of allocations without a free, which estimates the weight tensors.
    weights: u64,
    live_blocks: u64,
    peak_blocks: u64,
}

impl LeakDetector {
    /// Takes the live bytes, in all and by site, from just before an allocation.
    pub(super) fn on_alloc(&mut self, live_bytes: u64, by_site: &[u64]) {
        self.run += 1;
        self.live_blocks += 1;
        self.peak_blocks = self.peak_blocks.max(self.live_blocks);
        if self.allocations <= 4 * self.weights + 100 {
            self.weights = self.weights.max(self.run);
        }
        let Some(current) = &mut self.current else {
            return;
        };
        current.ceiling = current.ceiling.max(live_bytes);
        self.allocations += 1;
        if self.allocations >> self.width_bits == self.buckets.len() as u64 {
            return;
        }
        self.buckets.extend(self.current.take());
        self.open_bucket(live_bytes, by_site);
        if self.buckets.len() == MAX_BUCKETS {
            let mut old = std::mem::take(&mut self.buckets).into_iter();
            while let (Some(mut first), Some(second)) = (old.next(), old.next()) {
                first.merge(second);
                self.buckets.push(first);
            }
            self.width_bits += 1;
        }
    }

    /// Takes the live bytes from just after a free of a block of `site`.
    pub(super) fn on_free(&mut self, live_bytes: u64, by_site: &[u64], site: usize) {
        self.run = 0;
        self.live_blocks -= 1;
        let current = self.open_bucket(live_bytes, by_site);
        current.has_frees = true;
        current.floor = current.floor.min(live_bytes);
        if let Some(floor) = current.site_floors.get_mut(site) {
            *floor = by_site[site].min(*floor);
        }
    }

    fn open_bucket(&mut self, live_bytes: u64, by_site: &[u64]) -> &mut Bucket {
        self.current.get_or_insert_with(|| Bucket {
            floor: live_bytes,
            ceiling: 0,
            site_floors: by_site.to_vec(),
            has_frees: false,
        })
    }

    pub(super) fn growth(&self, peak_bytes: u64) -> Option<Growth> {
        let at = |percent: usize| self.buckets.len() * percent / 100;
        let starts = CHECKPOINTS.map(at);
        let buckets = self.buckets.get(..=at(END))?;
        let floors = |floor: &dyn Fn(&Bucket) -> u64| {
            starts.map(|start| buckets[start..].iter().map(floor).min().unwrap_or(0))
        };
        let total = floors(&|bucket| bucket.floor);
        let growth = steady_rise(total)?;
        let threshold = (peak_bytes / 100).clamp(MIN_GROWTH_BYTES.0, MIN_GROWTH_BYTES.1);
        let has_frees = |part: &[usize]| buckets[part[0]..part[1]].iter().any(|it| it.has_frees);
        if growth < threshold || !starts.windows(2).all(has_frees) {
            return None;
        }
        if self.allocations < ALLOCATIONS_PER_WEIGHT * self.weights {
            // So short a trace may be a warm-up or a single pass. A warm-up's peak soon stops
            // rising. A single pass keeps few tensors, and never falls far below its own peak.
            let ceiling = |end: usize| {
                buckets[..end]
                    .iter()
                    .map(|it| it.ceiling)
                    .max()
                    .unwrap_or(0)
            };
            let ceilings = [starts[1], starts[2], starts[3], buckets.len()].map(ceiling);
            let dips =
                (starts[0]..buckets.len()).map(|i| ceiling(i).saturating_sub(buckets[i].floor));
            let has_steps = self.weights <= FEW_WEIGHTS
                || self.peak_blocks > (1 + LIVE_BLOCKS_PER_WEIGHT) * self.weights
                || dips.max()? >= growth / 4;
            if !has_steps || ceilings.windows(2).any(|it| it[1] - it[0] < growth / 8) {
                return None;
            }
        }
        let rise = |site| steady_rise(floors(&|it| it.site_floors.get(site).copied().unwrap_or(0)));
        let sites = 0..buckets.last()?.site_floors.len();
        let sites: Vec<_> = sites.filter_map(|site| Some((site, rise(site)?))).collect();
        // Memory that a different line adds in each part is a program moving through its phases.
        let explained: u128 = sites.iter().map(|&(_, bytes)| u128::from(bytes)).sum();
        (explained >= u128::from(growth / 2)).then_some(Growth {
            from_bytes: total[0],
            to_bytes: total[3],
            sites,
        })
    }
}

/// The whole rise of `floors`, if each interval has a fair share of it.
fn steady_rise(floors: [u64; 4]) -> Option<u64> {
    let rise = floors[3] - floors[0];
    let is_steady = floors.windows(2).all(|pair| pair[1] - pair[0] > rise / 8);
    is_steady.then_some(rise)
}

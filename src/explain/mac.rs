//! A cap on a Mac is a ratio times the working set, and messages show only the product.

use super::Context;
use super::explanation::{Explanation, GIB, ratio_for};
use crate::allocators::device::MACS;
use crate::settings::flag::human_bytes;

pub(super) use crate::runtimes::pytorch::mps::{
    DEFAULT_HIGH_RATIO as DEFAULT_RATIO, HIGHEST_RATIO,
};

/// Working sets in GiB that `MACS` lacks: of Intel Macs' GPUs, virtual machines, and newer or larger Macs.
const OTHER_WORKING_SETS: [f64; 12] = [
    1.0,
    1.5,
    2.0,
    3.984,
    4.0,
    14.0 / 3.0,
    7.984,
    8.0,
    11.84,
    24.96,
    51.84,
    144.0,
];

/// Each Mac's RAM in GB, and its usual working set in GiB.
fn usual_macs() -> impl Iterator<Item = (u64, f64)> {
    (MACS.iter()).filter_map(|mac| Some((mac.ram_gb, mac.usual_gib?)))
}

/// The two factors of a cap.
#[derive(Clone, Copy, Debug)]
pub(super) struct Watermark {
    pub(super) ratio: f64,
    working_set: u64,
    /// The RAM of the Mac that was assumed, where nothing but the cap speaks for it.
    guessed_ram_gb: Option<u64>,
}

/// Whether `limit`, which was printed with two decimals, is `ratio` times `working_set_gib`.
fn is_product(limit: u64, ratio: f64, working_set_gib: f64) -> bool {
    (limit as f64 / GIB as f64 - ratio * working_set_gib).abs() < 0.011
}

/// The known working set that gives `limit` at `ratio`.
fn known_working_set(limit: u64, ratio: f64) -> Option<u64> {
    let presets = (MACS.iter()).map(|mac| mac.preset_bytes as f64 / GIB as f64);
    (usual_macs().map(|(_, gib)| gib))
        .chain(OTHER_WORKING_SETS)
        .chain(presets)
        .find(|&gib| is_product(limit, ratio, gib))
        .map(|gib| (gib * GIB as f64) as u64)
}

impl Watermark {
    /// Takes the device's word, then the user's unless the cap belies it, and last a guess.
    pub(super) fn behind(limit: u64, context: &Context<'_>) -> Option<Self> {
        let at = |ratio: f64| Self {
            ratio,
            working_set: known_working_set(limit, ratio).unwrap_or((limit as f64 / ratio) as u64),
            guessed_ram_gb: None,
        };
        if let Some(working_set) = context.working_set {
            let ratio = (limit as f64 / working_set as f64 * 100.0).round() / 100.0;
            return Some(Self {
                ratio,
                working_set,
                guessed_ram_gb: None,
            });
        }
        let is_default = known_working_set(limit, DEFAULT_RATIO).is_some();
        match context.high_ratio().filter(|&ratio| ratio > 0.0) {
            Some(ratio) if !is_default || known_working_set(limit, ratio).is_some() => {
                Some(at(ratio))
            }
            _ if is_default => Some(at(DEFAULT_RATIO)),
            _ => Self::guess(limit),
        }
    }

    /// A usual Mac at a lowered ratio with one decimal. Users mostly choose one near 0.8.
    fn guess(limit: u64) -> Option<Self> {
        let pairs = (3..17).flat_map(|tenths: i32| usual_macs().map(move |mac| (tenths, mac)));
        let (tenths, (ram_gb, gib)) = pairs
            .filter(|&(tenths, (_, gib))| is_product(limit, f64::from(tenths) / 10.0, gib))
            .min_by_key(|(tenths, _)| tenths.abs_diff(8))?;
        Some(Self {
            ratio: f64::from(tenths) / 10.0,
            working_set: (gib * GIB as f64) as u64,
            guessed_ram_gb: Some(ram_gb),
        })
    }

    /// The ratio at which `needed` bytes fit, if this one was lowered and there is such a ratio.
    pub(super) fn raised_for(self, needed: u64) -> Option<f64> {
        let raised = ratio_for(needed, self.working_set)
            .max(ratio_for((self.ratio * 100.0).round() as u64, 100));
        (self.ratio < DEFAULT_RATIO && raised <= HIGHEST_RATIO).then_some(raised)
    }

    pub(super) fn describe(self, explanation: &mut Explanation) {
        let (ratio, working_set) = (self.ratio, human_bytes(self.working_set));
        explanation.note(match self.guessed_ram_gb {
            Some(ram_gb) => format!(
                "The ratio is a guess: the limit equals {ratio} times the {working_set} working set of a Mac with \
                 {ram_gb} GB. For another Mac, name it, as in `--device mac-64gb`."
            ),
            None if ratio == DEFAULT_RATIO => format!(
                "The limit is the default, 1.7 times a recommended working set of {working_set}. On Apple silicon \
                 that is already more than the RAM."
            ),
            None => format!("The limit is {ratio} times a recommended working set of {working_set}."),
        });
    }
}

/// The sentence before a raised ratio.
pub(super) fn raising(ratio: f64) -> String {
    let swap = if ratio > 1.3 {
        " The Mac may swap at that size."
    } else {
        ""
    };
    format!(
        "A high watermark ratio of {ratio} lets this request through; the job's peak may need more.{swap} Set:"
    )
}

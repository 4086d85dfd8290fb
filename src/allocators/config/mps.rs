//! The settings of the Metal heap allocator.

use crate::diagnostic::{Code, Diagnostic};
use crate::settings::flag::{FlagValue, Mask, Rules, Setting};

/// The most MiB that 64 bits can count in bytes.
pub(crate) const MAX_MIB: u64 = u64::MAX >> 20;
pub(crate) const LARGE_ONLY_BIT: u64 = 16;

crate::define_flags! {
    /// The Metal heap allocator. W is the device's recommended working set, which is two thirds or
    /// more of a Mac's RAM.
    pub static GROUP = group("mps")
        .conf_variable("PYTORCH_MPS_ALLOC_CONF")
        .rules(rules)
        .legacy_advice("for stock PyTorch, which reads only the old name, keep it and check with `--target pytorch-mps`. For a program that embeds allocconf")
        .claims_variables(is_mps_memory_variable)
        .explains_keys(explain_pytorch_key);

    /// The cap on the process's GPU memory, as a multiple of the device's recommended working set.
    ///
    /// No heap is made that would pass it. 0 removes the cap, so that a job that is too large swaps
    /// instead of failing.
    pub static HIGH_WATERMARK_RATIO: f64 = flag("high_watermark_ratio", 1.7)
        .min(0)
        .max(2)
        .legacy("PYTORCH_MPS_HIGH_WATERMARK_RATIO")
        .live();

    /// Where the allocator starts to save memory, as a multiple of the device's recommended working set.
    ///
    /// Above it, empty heaps go back to the system and new ones are sized tightly. 0 turns this
    /// off. It cannot be above the high watermark, and follows that one down unless it is set.
    pub static LOW_WATERMARK_RATIO: f64 = flag("low_watermark_ratio", 1.0)
        .min(0)
        .max(2)
        .legacy("PYTORCH_MPS_LOW_WATERMARK_RATIO")
        .live();

    /// What the allocator logs.
    ///
    /// The last bit narrows the others to the large pools.
    pub static DEBUG_VERBOSITY: Mask = flag("debug_verbosity", Mask(0))
        .bits(&["totals", "allocations", "reuse", "releases", "large only"])
        .legacy_c_integer("PYTORCH_DEBUG_MPS_ALLOCATOR")
        .live();

    /// Divides the working set to give the size of heaps for requests of up to 1 MiB.
    ///
    /// A divisor n, which must be below W, gives heaps of W / n and at least 8 MiB. At 0 the
    /// allocator chooses. The watermarks override it.
    pub static SMALL_HEAP_DIVISOR: u64 = flag("small_heap_divisor", 0).live();

    /// Divides the working set to give the size of heaps for requests between 1 and 10 MiB.
    ///
    /// A divisor n, which must be below W, gives heaps of W / n and at least 32 MiB. At 0 the
    /// allocator chooses. The watermarks override it.
    pub static LARGE_HEAP_DIVISOR: u64 = flag("large_heap_divisor", 0).live();

    /// Divides the working set to give the size of heaps for requests of 10 MiB and more.
    ///
    /// A divisor n, which must be below W, gives heaps of W / n and at least 1 GiB. A request of half
    /// that size or more gets a heap that just fits. At 0 the allocator chooses. The watermarks override it.
    pub static XLARGE_HEAP_DIVISOR: u64 = flag("xlarge_heap_divisor", 0).live();

    /// Requests above 1 KiB and below this size are rounded up to a power of two.
    ///
    /// It spends memory to reuse more buffers when sizes vary. It must be below W / 2, and 0 turns it off.
    pub static MAX_POW2_ROUNDUP_SIZE_MB: u64 = flag("max_pow2_roundup_size_mb", 0).max(MAX_MIB).unit("MiB").live();

    /// A request of this size or more gets a heap of its own.
    ///
    /// Smaller requests never split such a heap, and only a request that is less than 32 MiB smaller reuses it.
    pub static MAX_SPLIT_SIZE_MB: Option<u64> = flag("max_split_size_mb", None).min(2).max(MAX_MIB).unit("MiB").live();

    /// The unit in which heaps for requests above 256 KiB grow, where no divisor fixes their size.
    ///
    /// A new heap is one to six units, or more for a larger request or pool. Smaller heaps leave less
    /// memory unused, and more of them are made. The watermarks override it.
    pub static GROWTH_HEAP_SIZE_MB: u64 = flag("growth_heap_size_mb", 64).min(1).max(MAX_MIB).unit("MiB").live();

    /// The most buffer objects that are kept for reuse while their ranges are free.
    ///
    /// Past it, those that have been unused longest are destroyed, unless the GPU still uses them.
    pub static MAX_CACHED_BUFFERS: u64 = flag("max_cached_buffers", 65_536).min(16).max(1 << 20).live();

    /// The most memory that residency sets keep wired, so that macOS does not page it out while the GPU is idle.
    ///
    /// It needs macOS 15, and cannot be above W. Heaps that do not fit stay unwired, and 0 wires nothing.
    pub static WIRED_LIMIT_MB: u64 = flag("wired_limit_mb", 0).max(MAX_MIB).unit("MiB").live();

    /// Whether Metal orders the GPU's accesses to each heap.
    ///
    /// With it, a tracked queue can reuse a range that it is still working on. Without it, only a serial
    /// queue can, and the runtime orders its own work.
    pub static HAZARD_TRACKING: bool = flag("hazard_tracking", true);

    /// How long a request that is out of memory waits for the GPU to finish with freed ranges.
    pub static FENCE_TIMEOUT_MS: u64 = flag("fence_timeout_ms", 10_000).unit("ms").live();

    /// Whether a large pool waits for the GPU to finish with outgrown heaps, instead of growing past them.
    ///
    /// It waits when such heaps are over a sixteenth of reserved memory. That saves memory where sizes
    /// keep changing, and stalls the request. The pressure callback must commit the awaited work.
    pub static WAIT_BEFORE_GROWING: bool = flag("wait_before_growing", false).live();

    /// Whether a large range that fits no hole is mapped from several holes, instead of growing the pool.
    ///
    /// It is experimental. It applies to range requests that do not rely on hazard tracking, on a device
    /// with sparse buffers. On the host device, stitched memory is shared with a forked child.
    pub static STITCHING: bool = flag("stitching", false).live();

    /// The peak of live memory that the job is expected to reach.
    ///
    /// The first large private heap is made this size, and 1/128 more, so that few others are needed.
    /// A figure that is too high reserves all of it. At 0 the pool grows in steps. The watermarks override it.
    pub static EXPECTED_PEAK_MB: u64 = flag("expected_peak_mb", 0).max(MAX_MIB).unit("MiB").live();
}

fn rules(rules: &mut Rules<'_>) {
    check_watermarks(rules);
    if let Some((Mask(LARGE_ONLY_BIT), setting)) = rules.get(&DEBUG_VERBOSITY) {
        rules.report(logs_nothing(
            setting,
            "a `debug_verbosity` of 16 logs nothing",
        ));
    }
}

/// The warning for a verbosity that has only [`LARGE_ONLY_BIT`]. Stock PyTorch shares the rule.
pub(crate) fn logs_nothing(verbosity: &Setting, message: impl Into<String>) -> Diagnostic {
    let label = "this bit only narrows the others to the large pools";
    let warning = Diagnostic::warning(Code::NoEffect, message).at(verbosity.location(), label);
    verbosity.suggest(warning, "to log all about the large pools, write", Mask(31))
}

/// The warning for a high watermark of 0, which its runtime calls `noun`. Stock PyTorch shares the rule.
pub(crate) fn no_limit(high: &Setting, message: impl Into<String>, noun: &str) -> Diagnostic {
    let warning = Diagnostic::warning(Code::NoLimit, message)
        .at(high.location(), "no limit")
        .with_note("a job that is too large will then swap or bring the system down, instead of getting an error");
    high.suggest(
        warning,
        &format!("for the highest {noun} there is, write"),
        2.0,
    )
}

/// What a watermark comes to. A ratio of 0 turns it off.
pub(crate) fn watermark_bytes(ratio: f64, working_set: u64) -> Option<u64> {
    (ratio != 0.0).then_some((ratio * working_set as f64) as u64)
}

fn check_watermarks(rules: &mut Rules<'_>) {
    let Some((high, high_setting)) = rules.get(&HIGH_WATERMARK_RATIO) else {
        return;
    };
    if high == 0.0 {
        let message = "a `high_watermark_ratio` of 0 removes the memory cap";
        return rules.report(no_limit(high_setting, message, "cap"));
    }
    let Some((low, low_setting)) = rules
        .get(&LOW_WATERMARK_RATIO)
        .filter(|&(low, _)| low > high)
    else {
        return;
    };
    if low_setting.location().is_none() {
        return rules.set_default(&LOW_WATERMARK_RATIO, high);
    }
    let whose = if high_setting.location().is_none() {
        "the default "
    } else {
        ""
    };
    let message = format!(
        "`low_watermark_ratio` is {}, which is above {whose}`high_watermark_ratio` of {}",
        low.print(),
        high.print()
    );
    let error = Diagnostic::error(Code::Conflict, message)
        .at(low_setting.location(), "above the high watermark")
        .with_related(high_setting.location(), "the high watermark is set here");
    rules.report(low_setting.suggest(error, "raise the high watermark, or lower this one:", high));
}

fn is_mps_memory_variable(name: &str) -> bool {
    let has_prefix = ["PYTORCH_", "TORCH_"]
        .iter()
        .any(|prefix| name.starts_with(prefix));
    has_prefix
        && (name.contains("WATERMARK")
            || name.contains("_MPS_") && (name.contains("ALLOC") || name.contains("MEM")))
}

fn explain_pytorch_key(key: &str) -> Option<&'static str> {
    const CUDA_PREFIXES: [&str; 6] = [
        "expandable_segments",
        "garbage_collection",
        "pinned_",
        "release_lock",
        "max_non_split",
        "backend",
    ];
    match key {
        "mps_large_alloc_threshold_mb" => Some(
            "stock PyTorch reads this key from `PYTORCH_ALLOC_CONF`; the nearest setting here is `max_split_size_mb`",
        ),
        "roundup_power2_divisions" => Some(
            "this is a key of PyTorch's CUDA allocator; the nearest setting here is `max_pow2_roundup_size_mb`",
        ),
        "per_process_memory_fraction" => Some(
            "this is a key of PyTorch's CUDA allocator; the cap here is `high_watermark_ratio`",
        ),
        _ if CUDA_PREFIXES.iter().any(|prefix| key.starts_with(prefix)) => Some(
            "this is a key of PyTorch's CUDA allocator, which reads it from `PYTORCH_CUDA_ALLOC_CONF`",
        ),
        _ => None,
    }
}

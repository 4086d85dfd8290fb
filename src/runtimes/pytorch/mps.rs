//! Stock PyTorch on a Mac.

use super::conf::ConfString;
use super::{CUDA_CONF, FORK_CONF, GENERIC_CONF, HIP_CONF, NEWEST, is_addressed};
use crate::allocators::config::mps as own;
use crate::diagnostic::text::{listed, quoted};
use crate::diagnostic::{Code, Diagnostic, Fix, Severity, SourceText};
use crate::runtimes::forecast::{Forecast, Slot, Watermarks};
use crate::runtimes::framework::Startup;
use crate::runtimes::reader::Reader::{self, Exact, OnUnless, Stoull, Strtod, Strtol};
use crate::runtimes::release::Release;
use crate::runtimes::table::{Parser, Row, Runtime};
use crate::settings::flag::{AnyFlag, FlagValue, Mask, Value};
use crate::settings::source::conf_syntax::split;

pub(crate) const DEFAULT_HIGH_RATIO: f64 = 1.7;
pub(crate) const HIGHEST_RATIO: f64 = 2.0;

crate::define_choice! {
    /// The versions of Metal's shading language that can be asked for.
    pub(crate) enum MetalVersion {
        V3_1 = "3.1",
        V3_2 = "3.2",
        V4_0 = "4.0",
    }
}

crate::define_flags! {
    /// What `[mps]` sets.
    static SHARED = group("pytorch_mps");

    /// The cap on the process's GPU memory, as a multiple of the recommended working set. 0 removes it.
    pub(crate) static HIGH_WATERMARK_RATIO: f64 = flag("high_watermark_ratio", DEFAULT_HIGH_RATIO).min(0).max(HIGHEST_RATIO);
    /// Where the allocator starts to free its cache, as a multiple of the recommended working set. 0 is never.
    pub(crate) static LOW_WATERMARK_RATIO: f64 = flag("low_watermark_ratio", 1.4).min(0).max(HIGHEST_RATIO);
    /// What the allocator logs.
    static DEBUG_VERBOSITY: Mask = flag("debug_verbosity", Mask(0))
        .bits(&["totals", "allocations", "reuse", "releases", "large only"]);
}

crate::define_flags! {
    /// What only stock PyTorch has on a Mac, for `export` and `run`. It takes the watermarks and
    /// `debug_verbosity` from `[mps]`.
    static GROUP = group("pytorch_mps");

    /// A request of this size or more gets a heap of its own. 0 turns this off.
    pub(crate) static LARGE_ALLOC_THRESHOLD: u64 = flag("mps_large_alloc_threshold_mb", 0).max(512).unit("MiB");
    /// Whether an operation that MPS lacks runs on the CPU.
    static FALLBACK: bool = flag("enable_fallback", false);
    /// Whether shaders are compiled with fast maths.
    static FAST_MATH: bool = flag("fast_math", false);
    /// Whether matrix products use Metal kernels, and not MPS Graph.
    static PREFER_METAL: bool = flag("prefer_metal", false);
    /// What the profiler logs.
    static PROFILE_INFO: Mask = flag("log_profile_info", Mask(0)).max(1023);
    /// The signposts that the profiler emits.
    static SIGNPOSTS: Mask = flag("trace_signposts", Mask(0));
    /// The version of the shading language, where it is not the system's newest.
    static METAL_VERSION: Option<MetalVersion> = flag("metal_version", None);
    /// Turns the prefill attention kernel off. How its value is read was not examined.
    static NO_PREFILL_ATTENTION: Option<String> = flag("disable_prefill_attention", None);
}

pub(super) const FAILS: &str = "the first MPS allocation fails";
const PROFILER_FAILS: &str = "the MPS profiler raises an error";
const NOT_ZERO: Reader = OnUnless(&["0"]);
const SIGNPOST_BITS: u64 = 0x7_003f;

#[rustfmt::skip]
static ROWS: &[Row] = &[
    Row::variable("PYTORCH_MPS_HIGH_WATERMARK_RATIO", &HIGH_WATERMARK_RATIO, Strtod).home(&own::HIGH_WATERMARK_RATIO).by(1, 13).checked().fails(FAILS).zero("removes the memory limit"),
    Row::variable("PYTORCH_MPS_LOW_WATERMARK_RATIO", &LOW_WATERMARK_RATIO, Strtod).home(&own::LOW_WATERMARK_RATIO).by(1, 13).checked().fails(FAILS).zero("stops the cache from being freed early"),
    Row::variable("PYTORCH_DEBUG_MPS_ALLOCATOR", &DEBUG_VERBOSITY, Strtol).home(&own::DEBUG_VERBOSITY).by(1, 13).harmless().zero("logs nothing"),
    Row::key(Parser::Mps, &LARGE_ALLOC_THRESHOLD, Stoull).since(2, 16),
    Row::variable("PYTORCH_ENABLE_MPS_FALLBACK", &FALLBACK, NOT_ZERO).by(1, 13).on("lets operations fall back to the CPU")
        .read_at_import(Severity::Warning, "which has already read it"),
    Row::variable("PYTORCH_MPS_FAST_MATH", &FAST_MATH, NOT_ZERO).since(2, 5),
    Row::variable("PYTORCH_MPS_PREFER_METAL", &PREFER_METAL, OnUnless(&[])).since(2, 3),
    Row::variable("PYTORCH_MPS_LOG_PROFILE_INFO", &PROFILE_INFO, Strtol).since(2, 1).checked().fails(PROFILER_FAILS).harmless(),
    Row::variable("PYTORCH_MPS_TRACE_SIGNPOSTS", &SIGNPOSTS, Strtol).since(2, 1).checked().fails(PROFILER_FAILS).harmless()
        .only(|mask| mask as u64 & !SIGNPOST_BITS == 0, "a mask of the bits 0 to 5 and 16 to 18"),
    Row::variable("PYTORCH_MPS_METAL_VERSION", &METAL_VERSION, Exact).since(2, 15),
    Row::variable("PYTORCH_MPS_DISABLE_PREFILL_ATTENTION", &NO_PREFILL_ATTENTION, Exact).since(2, 13).until(2, 15),
];

const HINT: &str = "`PYTORCH_MPS_HIGH_WATERMARK_RATIO` and `PYTORCH_MPS_LOW_WATERMARK_RATIO` limit PyTorch's memory on a Mac";

pub(in crate::runtimes) static RUNTIME: Runtime = Runtime {
    name: "pytorch-mps",
    title: "stock PyTorch on a Mac",
    framework: &super::FRAMEWORK,
    startup: Startup {
        event: "PyTorch first uses MPS",
        // Every function that could tell would start the allocator itself.
        probe: None,
    },
    permissive_values: &[
        ("PYTORCH_MPS_HIGH_WATERMARK_RATIO", "0"),
        ("PYTORCH_MPS_LOW_WATERMARK_RATIO", "0"),
    ],
    name_words: &["MPS", "WATERMARK"],
    newest: NEWEST,
    group: &GROUP,
    shared: Some(&SHARED),
    rows: ROWS,
    other_variables: &[GENERIC_CONF],
    strangers: &[
        (CUDA_CONF, HINT),
        (HIP_CONF, HINT),
        ("PYTORCH_NO_CUDA_MEMORY_CACHING", HINT),
    ],
    hint: HINT,
    conf_variable: Some(GENERIC_CONF),
    read_keys: read_conf_string,
    rules,
};

/// The last release with a lower default for GPUs without unified memory.
const LAST_WITH_DISCRETE_GPUS: Release = Release(2, 12);

fn rules(forecast: &mut Forecast) {
    let is_discrete =
        !forecast.device.unified_memory && forecast.release <= LAST_WITH_DISCRETE_GPUS;
    if is_discrete && forecast.slot(&LOW_WATERMARK_RATIO).written.is_none() {
        forecast.slot_mut(&LOW_WATERMARK_RATIO).value = Value::Float(1.0);
    }
    if forecast.is_merged {
        supply_low_ratio(forecast);
    }
    check_watermarks(forecast);
    if !forecast.is_merged {
        report_fork_conf(forecast);
    }
    if let Some((Mask(16), written)) = forecast.given(&DEBUG_VERBOSITY) {
        let warning = Diagnostic::warning(
            Code::NoEffect,
            format!("{} logs nothing at 16", written.name()),
        )
        .at(
            &written.value,
            "this bit only narrows the others to the large pools",
        );
        forecast.report(written.suggest(warning, "to log all about the large pools, write", "31"));
    }
    let working_set = forecast.device.recommended_working_set_bytes as f64;
    let limit = |ratio: f64| (ratio != 0.0).then_some((ratio * working_set) as u64);
    forecast.watermarks = Some(Watermarks {
        high: limit(forecast.get(&HIGH_WATERMARK_RATIO)),
        low: limit(forecast.get(&LOW_WATERMARK_RATIO)),
    });
}

/// PyTorch does not start with a high ratio under its default low one.
fn supply_low_ratio(forecast: &mut Forecast) {
    let high = forecast.given(&HIGH_WATERMARK_RATIO);
    let default = LOW_WATERMARK_RATIO.typed(None);
    let low = forecast.slot_mut(&LOW_WATERMARK_RATIO);
    if let Some((high, _)) = high.filter(|&(high, _)| high > 0.0 && high < default)
        && low.written.is_none()
    {
        (low.value, low.is_supplied) = (Value::Float(low_ratio_under(high)), true);
    }
}

fn read_conf_string(forecast: &mut Forecast) {
    let Some(variable) = forecast.variable(GENERIC_CONF) else {
        return;
    };
    let text = variable.body().text().to_owned();
    if text.trim().is_empty() || !forecast.is_named && !is_addressed(&RUNTIME, &text) {
        return;
    }
    let row = forecast.slot(&LARGE_ALLOC_THRESHOLD).row;
    if forecast.has(row, &variable.head()) {
        return ConfString::new(forecast, &variable, &[Parser::Mps]).check(forecast);
    }
    let message = format!(
        "{} does not read `{GENERIC_CONF}` on a Mac",
        forecast.product()
    );
    let warning = Diagnostic::warning(Code::NoEffect, message).at(
        &variable.head(),
        format!("read {}, for `{}` alone", row.lifetime, row.name()),
    );
    forecast.report(warning.with_fix(
        "use a release that reads it, or unset it",
        Fix::remove(&variable.whole()),
    ));
}

/// Our own conf string does nothing here, but three of its keys have variables that do.
fn report_fork_conf(forecast: &mut Forecast) {
    let variable = forecast
        .is_named
        .then(|| forecast.variable(FORK_CONF))
        .flatten();
    let Some(variable) = variable.filter(|variable| !variable.body().text().is_empty()) else {
        return;
    };
    let (pairs, _) = split(&variable.body(), &|key| Some(own::GROUP.flag(key)?.kind()));
    let equivalent = |flag: &dyn AnyFlag| {
        let slot = forecast.slot(flag);
        let pair = pairs
            .iter()
            .rfind(|pair| pair.key.text() == flag.info().name())?;
        let value = flag
            .info()
            .parse(pair.value.text())
            .ok()
            .filter(|_| slot.written.is_none())?;
        Some((slot.name, value))
    };
    let (high, mut low) = (
        equivalent(&HIGH_WATERMARK_RATIO),
        equivalent(&LOW_WATERMARK_RATIO),
    );
    let low_slot = forecast.slot(&LOW_WATERMARK_RATIO);
    if let Some((_, Value::Float(high))) = high
        && low.is_none()
        && low_slot.written.is_none()
        && high > 0.0
        && Some(high) < low_slot.value.as_float()
    {
        low = Some((low_slot.name, Value::Float(low_ratio_under(high))));
    }
    let mut fix = Fix::remove(&variable.whole());
    let mut assignments = Vec::new();
    for (name, value) in [high, low, equivalent(&DEBUG_VERBOSITY)]
        .into_iter()
        .flatten()
    {
        assignments.push(format!("{name}={value}"));
        fix = fix.and(
            &SourceText::variable(name, None).whole(),
            format!("{name}={value}"),
        );
    }
    let help = if assignments.is_empty() {
        format!("unset it; {HINT}")
    } else {
        format!("unset it, and set {}", listed(assignments, "and"))
    };
    let warning = Diagnostic::warning(
        Code::NoEffect,
        format!("no release of stock PyTorch reads `{FORK_CONF}`"),
    );
    forecast.report(
        warning
            .at(&variable.head(), "has no effect")
            .with_fix(help, fix),
    );
}

fn check_watermarks(forecast: &mut Forecast) {
    let high = forecast.slot(&HIGH_WATERMARK_RATIO).clone();
    let low = forecast.slot(&LOW_WATERMARK_RATIO).clone();
    let ratios = [&high.value, &low.value].map(|value| value.as_float().unwrap_or_default());
    let clashes = |[high, low]: [f64; 2]| high != 0.0 && low > high;
    if clashes(ratios) {
        forecast.starts = false;
    }
    if high.is_flawed && forecast.is_merged {
        return;
    }
    if high.is_flawed {
        return complete_finding(forecast, &high, &low, clashes(ratios));
    }
    if let Some(written) = high.written.as_ref().filter(|_| ratios[0] == 0.0) {
        let warning = Diagnostic::warning(Code::NoLimit, format!("{} is 0, which removes the memory limit", written.name()))
            .at(&written.value, "no limit")
            .with_note("a job that is too large will then swap or bring the system down, instead of getting an error");
        forecast.report(written.suggest(warning, "for the highest limit there is, write", "2.0"));
    }
    let is_low_error = |finding: &Diagnostic| {
        finding.severity == Severity::Error && finding.location() == low.location()
    };
    let is_low_refused = low.is_flawed && forecast.is_merged;
    if clashes(ratios) && !is_low_refused && !forecast.diagnostics.iter().any(is_low_error) {
        forecast.report(conflict(&high, &low, ratios));
    }
}

fn conflict(high: &Slot, low: &Slot, [high_ratio, low_ratio]: [f64; 2]) -> Diagnostic {
    let describe = |slot: &Slot, ratio: f64| match slot.written {
        Some(ref written) => format!("{} is {}", written.name(), ratio.print()),
        None => format!("`{}` defaults to {}", slot.name, ratio.print()),
    };
    let message = format!(
        "{FAILS}: {}, but {}",
        describe(high, high_ratio),
        describe(low, low_ratio)
    );
    let error = Diagnostic::error(Code::Conflict, message).with_note(format!(
        "the low watermark cannot be above the high one; PyTorch says \"invalid low watermark ratio {low_ratio}\""
    ));
    let lower = low_ratio_under(high_ratio).print();
    match &low.written {
        Some(written) => {
            let error = error
                .at(&written.value, "above the high watermark")
                .with_related(high.location(), "the high watermark");
            written.suggest(
                error,
                "raise the high watermark, or lower this one:",
                &lower,
            )
        }
        None => {
            let assignment = format!("{}={lower}", low.name);
            error
                .at(high.location(), "below the default low watermark")
                .with_fix(
                    format!("set the low watermark too: {}", quoted(&assignment)),
                    Fix::replace(&SourceText::variable(low.name, None).whole(), assignment),
                )
        }
    }
}

/// A low watermark that leaves about as much room under `high` as the defaults do.
fn low_ratio_under(high: f64) -> f64 {
    let low = (high * 80.0).round() / 100.0;
    if low > 0.0 && low <= high { low } else { high }
}

/// Adds to the finding about a bad high ratio what the low one makes of it, so that one mistake stays one finding.
fn complete_finding(forecast: &mut Forecast, high: &Slot, low: &Slot, clashes: bool) {
    let default_low = low.value.as_float().filter(|_| low.written.is_none());
    let meant = high.meant.as_ref().and_then(Value::as_float);
    // A corrected ratio that is under the default low one would only fail next.
    let assignment = meant
        .filter(|&meant| meant > 0.0 && Some(meant) < default_low)
        .map(|meant| format!("{}={}", low.name, low_ratio_under(meant)));
    let complete = |mut finding: Diagnostic| {
        if finding.location() != high.location() {
            return finding;
        }
        if clashes && finding.code == Code::Misread {
            finding.severity = Severity::Error;
            finding.message += &format!(
                ", which is below the low ratio of {}, so {FAILS}",
                low.value
            );
        }
        if let Some(assignment) = &assignment {
            let unset = SourceText::variable(low.name, None).whole();
            finding.fix = finding.fix.map(|fix| fix.and(&unset, assignment));
            finding.help = finding.help.map(|help| {
                format!(
                    "{help}, and {} since the default of {} would be above it",
                    quoted(assignment),
                    low.value
                )
            });
        }
        finding
    };
    forecast.diagnostics = std::mem::take(&mut forecast.diagnostics)
        .into_iter()
        .map(complete)
        .collect();
}

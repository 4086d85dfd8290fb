//! `allocconf show`.

use std::collections::BTreeMap;

use serde::Serialize;

use super::console::{Console, Format};
use super::options::{SettingsOptions, TargetOption};
use super::outcome::{Outcome, Status};
use crate::allocators::config::HeapLimits;
use crate::allocators::device::DeviceInfo;
use crate::runtimes::Assessment;

use crate::diagnostic::{Diagnostics, Location, Severity};
use crate::runtimes::{Forecast, Slot, Survey, Target, registry, without_foreign_tables};
use crate::settings::flag::{Layer, Setting, Value, human_bytes, quote_if_needed};
use crate::settings::source::Environment;

/// In a row of text. The JSON report has them all.
const MOST_OVERRIDDEN_SHOWN: usize = 4;

#[derive(clap::Args)]
pub(super) struct Show {
    #[command(flatten)]
    target: TargetOption,

    #[command(flatten)]
    settings: SettingsOptions,
}

/// The output of `allocconf show --format json`.
#[derive(Serialize, schemars::JsonSchema)]
pub(super) struct ShowReport<'a> {
    /// The runtime that reads the settings.
    target: String,
    /// Whether it accepts them. If another runtime does not, it has no settings to show.
    starts: bool,
    /// Every setting, by the runtime's own name for it. For `allocconf`, a value that was refused is
    /// passed over, and what is set in another runtime's table is listed too.
    settings: BTreeMap<&'a str, ShownSetting<'a>>,
    derived: Derived,
    device: ShownDevice<'a>,
    diagnostics: &'a Diagnostics,
}

#[derive(Serialize, schemars::JsonSchema)]
struct ShownSetting<'a> {
    /// Null is "no limit" or "unset".
    value: &'a Value,
    /// `default`, a path, a variable's name, or `--set`.
    source: &'a str,
    layer: Layer,
    line: Option<usize>,
    column: Option<usize>,
    /// The other values that were given, lowest first.
    overrode: Vec<ShownSetting<'a>>,
}

/// What the settings come to on the device. Null is "no limit", or "the allocator chooses".
#[derive(Default, Serialize, schemars::JsonSchema)]
struct Derived {
    high_watermark_limit_bytes: Option<u64>,
    low_watermark_limit_bytes: Option<u64>,
    small_heap_bytes: Option<u64>,
    large_heap_bytes: Option<u64>,
    xlarge_heap_bytes: Option<u64>,
}

#[derive(Serialize, schemars::JsonSchema)]
struct ShownDevice<'a> {
    name: &'a str,
    simulated: bool,
    recommended_working_set_bytes: u64,
    physical_memory_bytes: Option<u64>,
}

impl Show {
    pub(super) fn run(self, environment: Environment, console: &mut Console) -> Outcome {
        let device = self.settings.open_device()?;
        let target = &self.target.or_default();
        let sources = self.settings.sources_for(target, environment)?;
        if let Some(forecast) = target.outlook(&sources, self.settings.is_given(), device.info()) {
            if console.format == Format::Json {
                console.json(&ShowReport::of_forecast(target, &forecast, device.info()));
            } else {
                console.diagnostics(&forecast.diagnostics);
                print_forecast(console, &forecast, true, device.info());
            }
            return Ok(Status::of(&forecast.diagnostics, Severity::Error));
        }
        let assess = |sources| Assessment::new(registry(), sources, device.info());
        // Other runtimes' tables are listed, but their mistakes are not this target's.
        let (mut assessment, own_sources) = (assess(&sources), without_foreign_tables(&sources));
        assessment.diagnostics = assess(&own_sources).diagnostics;
        if console.format == Format::Json {
            console.json(&ShowReport::new(&assessment, device.info()));
        } else {
            console.diagnostics(&assessment.diagnostics);
            console.table("Settings", assessment.settings().map(setting_row));
            console.line("");
            let others: Vec<_> = assessment.settings_for_others().map(setting_row).collect();
            if !others.is_empty() {
                console.table("For other runtimes, through `export` or `run`", others);
                console.line("");
            }
            print_limits(console, &assessment.limits, device.info());
        }
        Ok(Status::of(&assessment.diagnostics, Severity::Error))
    }
}

impl<'a> ShowReport<'a> {
    fn new(assessment: &'a Assessment, device: &'a DeviceInfo) -> Self {
        let HeapLimits {
            high_watermark_limit_bytes,
            low_watermark_limit_bytes,
            small_heap_bytes,
            large_heap_bytes,
            xlarge_heap_bytes,
            ..
        } = assessment.limits;
        Self {
            target: Target::Allocconf.to_string(),
            starts: !assessment.diagnostics.has_errors(),
            settings: assessment
                .settings()
                .chain(assessment.settings_for_others())
                .map(|setting| (setting.flag().key(), ShownSetting::new(setting)))
                .collect(),
            derived: Derived {
                high_watermark_limit_bytes,
                low_watermark_limit_bytes,
                small_heap_bytes,
                large_heap_bytes,
                xlarge_heap_bytes,
            },
            device: ShownDevice::new(device),
            diagnostics: &assessment.diagnostics,
        }
    }

    fn of_forecast(target: &Target, forecast: &'a Forecast, device: &'a DeviceInfo) -> Self {
        let slots = forecast.settings().iter().filter(|_| forecast.starts);
        let watermarks = forecast
            .watermarks
            .filter(|_| forecast.starts)
            .unwrap_or_default();
        Self {
            target: target.to_string(),
            starts: forecast.starts,
            settings: slots
                .map(|slot| (slot.name, ShownSetting::of_slot(slot)))
                .collect(),
            derived: Derived {
                high_watermark_limit_bytes: watermarks.high,
                low_watermark_limit_bytes: watermarks.low,
                ..Derived::default()
            },
            device: ShownDevice::new(device),
            diagnostics: &forecast.diagnostics,
        }
    }
}

impl<'a> ShownDevice<'a> {
    fn new(device: &'a DeviceInfo) -> Self {
        Self {
            name: &device.name,
            simulated: device.simulated,
            recommended_working_set_bytes: device.recommended_working_set_bytes,
            physical_memory_bytes: device.physical_memory_bytes,
        }
    }
}

impl<'a> ShownSetting<'a> {
    fn new(setting: &'a Setting) -> Self {
        let location = setting.location();
        Self {
            value: setting.value(),
            source: location.map_or("default", Location::source),
            layer: setting.layer(),
            line: location.map(Location::line),
            column: location.map(Location::column),
            overrode: setting.overrode().iter().map(Self::new).collect(),
        }
    }

    fn of_slot(slot: &'a Slot) -> Self {
        let location = slot.location();
        Self {
            value: &slot.value,
            source: location.map_or("default", Location::source),
            layer: slot.layer(),
            line: location.map(Location::line),
            column: location.map(Location::column),
            overrode: Vec::new(),
        }
    }
}

/// What each runtime of a check will use, where that is not its default.
pub(super) fn print_survey(
    console: &mut Console,
    survey: &Survey,
    target: Option<&Target>,
    device: &DeviceInfo,
) {
    for forecast in survey.others.iter().filter(|forecast| forecast.starts) {
        print_forecast(console, forecast, false, device);
        console.line("");
    }
    if let Some(own) = survey
        .own
        .as_ref()
        .filter(|own| !own.diagnostics.has_errors())
    {
        let is_changed = |setting: &&Setting| {
            setting.location().is_some() || setting.value() != setting.flag().default()
        };
        let changed: Vec<_> = own.settings().filter(is_changed).map(setting_row).collect();
        let whose = if target.is_none() {
            " of a program that embeds allocconf"
        } else {
            ""
        };
        console.table(
            &heading(&format!("Settings{whose}"), changed.is_empty()),
            changed,
        );
        console.line("");
        print_limits(console, &own.limits, device);
        console.line("");
    }
}

fn heading(settings: &str, are_all_defaults: bool) -> String {
    if are_all_defaults {
        format!("{settings}: all defaults")
    } else {
        format!("{settings} (the rest are defaults)")
    }
}

fn print_forecast(
    console: &mut Console,
    forecast: &Forecast,
    with_defaults: bool,
    device: &DeviceInfo,
) {
    let runtime = forecast.title();
    if !forecast.starts {
        return console.line(format_args!(
            "No settings: {runtime} fails on the errors above."
        ));
    }
    let row = |slot: &Slot| {
        let origin = origin_of(slot.location(), slot.is_default());
        [slot.name.to_owned(), slot.printed(), origin]
    };
    let slots = forecast
        .settings()
        .iter()
        .filter(|slot| with_defaults || !slot.is_default());
    let rows: Vec<_> = slots.map(row).collect();
    let settings = format!("Settings of {runtime}");
    console.table(
        &if with_defaults {
            settings
        } else {
            heading(&settings, rows.is_empty())
        },
        rows,
    );
    if let Some(watermarks) = forecast.watermarks {
        console.line("");
        print_watermarks(console, [watermarks.high, watermarks.low], [], device);
    }
}

fn origin_of(location: Option<&Location>, has_declared_default: bool) -> String {
    match location {
        Some(location) => location.to_string(),
        None if has_declared_default => "default".to_owned(),
        None => "default, following another setting".to_owned(),
    }
}

/// A setting's key, value and origin.
fn setting_row(setting: &Setting) -> [String; 3] {
    let value_of = |setting: &Setting| match setting.value() {
        Value::Text(text) => quote_if_needed(text).into_owned(),
        value => setting.flag().print(value),
    };
    let mut origin = origin_of(
        setting.location(),
        setting.value() == setting.flag().default(),
    );
    for lower in setting.overrode().iter().rev().take(MOST_OVERRIDDEN_SHOWN) {
        origin.extend(
            lower
                .location()
                .map(|location| format!(", over {} from {location}", value_of(lower))),
        );
    }
    if setting.overrode().len() > MOST_OVERRIDDEN_SHOWN {
        origin.push_str(", and others");
    }
    [setting.flag().key().to_owned(), value_of(setting), origin]
}

fn print_limits(console: &mut Console, limits: &HeapLimits, device: &DeviceInfo) {
    let heaps = [
        ("small heaps", limits.small_heap_bytes),
        ("large heaps", limits.large_heap_bytes),
        ("extra-large heaps", limits.xlarge_heap_bytes),
    ];
    let heap_rows = heaps
        .into_iter()
        .filter_map(|(name, bytes)| Some([name.to_owned(), human_bytes(bytes?), String::new()]));
    let watermarks = [
        limits.high_watermark_limit_bytes,
        limits.low_watermark_limit_bytes,
    ];
    print_watermarks(console, watermarks, heap_rows, device);
}

fn print_watermarks(
    console: &mut Console,
    [high, low]: [Option<u64>; 2],
    more_rows: impl IntoIterator<Item = [String; 3]>,
    device: &DeviceInfo,
) {
    let working_set = device.recommended_working_set_bytes;
    let row = |name: &str, bytes: u64| {
        let (whole, of) = device
            .physical_memory_bytes
            .map_or((working_set, "the working set"), |ram| (ram, "RAM"));
        [
            name.to_owned(),
            human_bytes(bytes),
            format!("{:.0}% of {of}", 100.0 * bytes as f64 / whole as f64),
        ]
    };
    let watermark = |name: &str, limit: Option<u64>| {
        limit.map_or_else(
            || [name.to_owned(), "off".to_owned(), String::new()],
            |bytes| row(name, bytes),
        )
    };
    let rows = [
        row("recommended working set", working_set),
        watermark("high watermark (the cap)", high),
        watermark("low watermark", low),
    ];
    console.table(
        &format!("Limits ({})", device.name),
        rows.into_iter().chain(more_rows),
    );
}

//! `allocconf replay`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Serialize;

use super::console::{BAD, BOLD, Console, GOOD};
use super::options::SettingsOptions;
use super::outcome::{Failure, Outcome, Status};
use super::output_file::OutputFile;
use super::plot_file::PlotOption;
use super::trace_input::TraceInput;
use crate::allocators::config::stitching_unavailable;
use crate::diagnostic::Diagnostics;
use crate::diagnostic::text::printable;
use crate::settings::flag::human_bytes;
use crate::settings::source::Environment;
use crate::tuning::model::{AllocatorSettings, target_of};
use crate::tuning::plot::{Panel, Timeline};
use crate::tuning::replay::{AllocatorKind, ReplayError, Report};
use crate::tuning::trace::{Analysis, TraceSummary};

#[derive(clap::Args)]
pub(super) struct Replay {
    #[command(flatten)]
    trace: TraceInput,

    /// The allocator to drive. The PyTorch ones are models
    #[arg(long, default_value_t, value_parser = allocator_parser())]
    allocator: AllocatorKind,

    /// Write every heap, buffer object, allocation and free to this CSV file
    #[arg(long, value_name = "FILE")]
    events: Option<PathBuf>,

    #[command(flatten)]
    plot: PlotOption,

    /// Let the GPU use each freed buffer for this many more operations
    #[arg(long, value_name = "OPERATIONS", default_value_t = 0)]
    gpu_lag: u64,

    #[command(flatten)]
    settings: SettingsOptions,
}

fn allocator_parser() -> impl TypedValueParser<Value = AllocatorKind> {
    let kinds = || AllocatorKind::ALL.iter().copied();
    PossibleValuesParser::new(kinds().map(AllocatorKind::name))
        .try_map(move |name| kinds().find(|kind| kind.name() == name).ok_or(name))
}

/// The output of `allocconf replay --format json`. Where the settings have errors, nothing is
/// replayed and only `diagnostics` is there.
#[derive(Serialize, schemars::JsonSchema)]
pub(super) struct ReplayReport<'a> {
    #[serde(flatten)]
    report: Option<&'a Report>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace: Option<&'a TraceSummary>,
    #[serde(flatten)]
    analysis: Option<&'a Analysis>,
    diagnostics: &'a Diagnostics,
}

impl Replay {
    pub(super) fn run(self, environment: Environment, console: &mut Console) -> Outcome {
        let device = self.settings.open_device()?;
        let config_file = self.settings.config_file(&environment);
        let sources = self
            .settings
            .sources_for(&target_of(self.allocator), environment)?;
        let delivery = self.settings.delivery();
        let (setup, mut diagnostics) =
            AllocatorSettings::read(self.allocator, &sources, delivery, device.info());
        let Some(setup) = setup else {
            return Ok(print(console, None, &diagnostics));
        };
        if let (AllocatorKind::HeapStitched, AllocatorSettings::Heap(config)) =
            (self.allocator, &setup)
            && let Ok(stitched) = config.with_mps_settings("stitching:true")
        {
            diagnostics.extend(stitching_unavailable(stitched.snapshot(), &*device));
        }
        show_allocator_messages();

        let mut trace = self.trace.open()?;
        let inputs = [self.trace.path(), &config_file];
        let events = (self.events.as_deref()).map(|path| OutputFile::create(path, &inputs));
        let mut events = events.transpose()?;
        let plot = self.plot.create(&inputs)?;
        if (plot.as_ref().zip(events.as_ref())).is_some_and(|(plot, events)| plot.replaces(events))
        {
            return Err(Failure::message(
                "`--plot` and `--events` name the same file",
            ));
        }

        let mut timeline = Timeline::default();
        let mut observe = |sample| timeline.observe(sample);
        let mut replay = (setup.replay(device).allocator(self.allocator)).gpu_lag(self.gpu_lag);
        if let Some(file) = &mut events {
            replay = replay.events(&mut file.writer);
        }
        if plot.is_some() {
            replay = replay.on_sample(&mut observe);
        }
        let report = match replay.run(&mut trace) {
            Ok(report) => report,
            Err(ReplayError::Settings(errors)) => return Ok(print(console, None, &errors)),
            Err(ReplayError::Trace(error)) => return Err(self.trace.unreadable(&error)),
            Err(error) => return Err(Failure::message(error)),
        };
        events.map(OutputFile::commit).transpose()?;
        if let Some(plot) = plot {
            plot.write(&[Panel {
                title: format!("{} on {}", heading(&report), self.trace.name()),
                report: &report,
                timeline: &timeline,
            }])?;
        }
        let analysis = trace.analyze(report.failure.as_ref().map(|failure| failure.operation));
        let trace = self.trace.report(&trace, console);
        Ok(print(
            console,
            Some((&report, &trace, &analysis)),
            &diagnostics,
        ))
    }
}

fn print(
    console: &mut Console,
    replayed: Option<(&Report, &TraceSummary, &Analysis)>,
    diagnostics: &Diagnostics,
) -> Status {
    let report = replayed.map(|(report, ..)| report);
    let json = ReplayReport {
        report,
        trace: replayed.map(|(_, trace, _)| trace),
        analysis: replayed.map(|(.., analysis)| analysis),
        diagnostics,
    };
    console.report(&json, |console| {
        console.diagnostics(diagnostics);
        if let Some((report, trace, analysis)) = replayed {
            print_report(console, report);
            if let Some(bytes) = trace.failed_request_bytes {
                console.line(unfinished_recording(bytes));
            }
            console.peak_sites(analysis);
            console.leak(analysis);
        }
    });
    match report.is_some_and(|report| report.completed) {
        true => Status::Fine,
        false => Status::Problems,
    }
}

/// What follows the verdict on a trace whose run was refused a request for `bytes`.
pub(super) fn unfinished_recording(bytes: u64) -> String {
    format!(
        "{BAD}but{BAD:#}: the recorded run ran out of memory on a request for {}, so the job needs more than \
         this trace shows, and may still not fit\n\
         {BOLD}help{BOLD:#}: to see all that it needs, record it where it finishes, such as on the CPU",
        human_bytes(bytes)
    )
}

pub(super) fn heading(report: &Report) -> String {
    let kind = if report.model { "model" } else { "allocator" };
    format!("The {} {kind} ({})", report.allocator, report.device)
}

fn print_report(console: &mut Console, report: &Report) {
    let size = |name: &str, bytes, remark: String| [name.into(), human_bytes(bytes), remark];
    let count = |name: &str, count: u64| [name.into(), count.to_string(), String::new()];
    let overhead = (report.reserved_over_live()).map(|ratio| format!("{ratio:.2} x peak live"));
    let mut rows = vec![
        size("peak live", report.peak_live_bytes, "as requested".into()),
        size(
            "peak allocated",
            report.peak_allocated_bytes,
            "with rounding".into(),
        ),
        size(
            "peak reserved",
            report.peak_reserved_bytes,
            overhead.unwrap_or_default(),
        ),
    ];
    rows.extend(
        report
            .limit_bytes
            .map(|cap| size("cap", cap, String::new())),
    );
    rows.push(count("heaps created", report.heaps_created));
    rows.push(count("buffer objects created", report.buffers_created));
    rows.extend((report.mapping_calls > 0).then(|| count("mapping calls", report.mapping_calls)));
    rows.extend((report.fence_waits > 0).then(|| count("waits for the GPU", report.fence_waits)));
    let extent = if report.completed {
        ""
    } else {
        ", up to the failure"
    };
    console.table(&(heading(report) + extent), rows);
    console.line("");
    match &report.failure {
        None => console.line(format_args!(
            "{GOOD}completed{GOOD:#}: {}",
            super::table::counted(report.operations as usize, "operation")
        )),
        Some(failure) => console.line(format_args!(
            "{BAD}failed{BAD:#} {BOLD}at operation {} (id {}){BOLD:#}: {}",
            failure.operation,
            failure.id,
            printable(&failure.message)
        )),
    }
}

/// Sends the messages of `mps.debug_verbosity` to standard error.
fn show_allocator_messages() {
    struct Logger;
    impl log::Log for Logger {
        fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
            metadata.target() == "allocconf::heap"
        }

        fn log(&self, record: &log::Record<'_>) {
            if self.enabled(record.metadata()) {
                // There is no other place to report that standard error is gone.
                let _ = writeln!(io::stderr(), "{}", printable(&record.args().to_string()));
            }
        }

        fn flush(&self) {}
    }
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(log::LevelFilter::Info);
    }
}

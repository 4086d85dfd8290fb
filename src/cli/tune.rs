//! `allocconf tune`.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use super::console::Console;
use super::options::SettingsOptions;
use super::outcome::{Failure, Outcome, Status};
use super::plot_file::{PlotFile, PlotOption};
use super::replay::heading;
use super::trace_input::TraceInput;
use super::tune_text::TuningText;
use crate::diagnostic::Diagnostics;
use crate::runtimes::Target;
use crate::runtimes::export::Shell;
use crate::settings::flag::ByteSize;
use crate::settings::source::Environment;
use crate::tuning::model::AllocatorSettings;
use crate::tuning::plot::{Panel, Timeline};
use crate::tuning::trace::{Analysis, TraceSummary};
use crate::tuning::tune::{Goal, Progress, Runtime, TuneOutcome, Tuning, Workload, tune};

#[derive(clap::Args)]
pub(super) struct Tune {
    #[command(flatten)]
    trace: TraceInput,

    /// The runtime to tune: allocconf, or pytorch-mps for stock PyTorch 2.16, whose figures are predictions
    /// [default: allocconf]
    #[arg(long, value_name = "NAME")]
    target: Option<Target>,

    /// Find the least churn that reserves at most this much, as in 12GiB
    #[arg(long, value_name = "SIZE")]
    limit: Option<ByteSize>,

    /// Take this row of the trade-off instead of the recommended one
    #[arg(long, value_name = "ROW")]
    pick: Option<usize>,

    /// The syntax of the lines to paste
    #[arg(long, value_enum, default_value_t)]
    shell: Shell,

    #[command(flatten)]
    plot: PlotOption,

    #[command(flatten)]
    settings: SettingsOptions,
}

/// The output of `allocconf tune --format json`. Where the present settings have errors, nothing is
/// tuned and only `target` and `diagnostics` are there.
#[derive(Serialize, schemars::JsonSchema)]
pub(super) struct TuneReport<'a> {
    /// The runtime that is tuned.
    target: String,
    #[serde(flatten)]
    tuning: Option<&'a Tuning>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace: Option<&'a TraceSummary>,
    #[serde(flatten)]
    analysis: Option<&'a Analysis>,
    /// The diagnostics about the present settings.
    diagnostics: &'a Diagnostics,
}

impl Tune {
    pub(super) fn run(self, environment: Environment, console: &mut Console) -> Outcome {
        let device = self.settings.open_device()?;
        let config_file = self.settings.config_file(&environment);
        let target = self.target.unwrap_or_default();
        let sources = self.settings.sources_for(&target, environment)?;
        let runtime = Runtime::new(&target, sources, self.settings.delivery(), device.info());
        let runtime = runtime.map_err(Failure::Message)?;
        let (present, diagnostics) = runtime.present();
        let mut report = TuneReport {
            target: target.to_string(),
            tuning: None,
            trace: None,
            analysis: None,
            diagnostics: &diagnostics,
        };
        let Some(present) = present else {
            console.report(&report, |console| console.diagnostics(&diagnostics));
            return Ok(Status::Problems);
        };

        let mut trace = self.trace.open()?;
        trace.keep_sites();
        let plot = self.plot.create(&[self.trace.path(), &config_file])?;
        let workload = Workload::read(&mut trace).map_err(|error| self.trace.unreadable(&error))?;
        let goal = Goal {
            limit_bytes: self.limit.map(|ByteSize(bytes)| bytes),
            row: self.pick,
        };
        let failed_request_bytes = trace.summary().failed_request_bytes;
        let is_cut_short = failed_request_bytes.is_some();
        let tuning = tune(
            &runtime,
            &present,
            &workload,
            is_cut_short,
            goal,
            &progress_bar(),
        );
        let tuning = tuning.map_err(Failure::Message)?;
        let lines = (tuning.env.iter()).map(|(name, value)| self.shell.assignment(name, value));
        let lines: Vec<_> = lines.collect::<Result<_, _>>().map_err(Failure::Message)?;
        if let Some(file) = plot {
            let sides = match tuning.is_changed {
                false => &[("Present settings", &present)][..],
                true => &[("Before", &present), ("After", &tuning.setup)],
            };
            self.draw(file, &runtime, &workload, sides)?;
        }

        let analysis = trace.analyze(
            tuning
                .after
                .failure
                .as_ref()
                .map(|failure| failure.operation),
        );
        let summary = self.trace.report(&trace, console);
        report.analysis = Some(&analysis);
        (report.tuning, report.trace) = (Some(&tuning), Some(&summary));
        console.report(&report, |console| {
            console.diagnostics(&diagnostics);
            let text = TuningText {
                tuning: &tuning,
                analysis: &analysis,
                lines: &lines,
                goal,
                failed_request_bytes,
                is_target_named: self.target.is_some(),
                device: device.info(),
            };
            text.print(console);
        });
        Ok(match tuning.outcome {
            TuneOutcome::Tuned | TuneOutcome::AlreadyBest => Status::Fine,
            TuneOutcome::OverLimit | TuneOutcome::OverCap | TuneOutcome::OverDevice => {
                Status::Problems
            }
        })
    }

    fn draw(
        &self,
        file: PlotFile,
        runtime: &Runtime,
        workload: &Workload,
        sides: &[(&str, &AllocatorSettings)],
    ) -> Result<(), Failure> {
        let mut replays = Vec::new();
        for (side, setup) in sides {
            let mut timeline = Timeline::default();
            let report = runtime.replay(setup, workload, Some(&mut |it| timeline.observe(it)));
            replays.push((side, report.map_err(Failure::message)?, timeline));
        }
        let panels = replays.iter().map(|(side, report, timeline)| Panel {
            title: format!("{side}. {} on {}", heading(report), self.trace.name()),
            report,
            timeline,
        });
        file.write(&panels.collect::<Vec<_>>())
    }
}

/// It draws on standard error, only if that is a terminal, and leaves nothing behind.
fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("searching [{bar:30}] {pos}/{len} replays");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(0)
        .with_style(style.progress_chars("=> "))
        .with_finish(ProgressFinish::AndClear)
}

impl Progress for ProgressBar {
    fn expect(&self, trials: usize) {
        self.set_length(self.position() + trials as u64);
    }

    fn advance(&self) {
        self.update(|state| state.set_pos((state.pos() + 1).min(state.len().unwrap_or(0))));
    }
}

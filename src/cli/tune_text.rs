//! The text output of `allocconf tune`.

use super::console::{BAD, BOLD, Console, GOOD};
use super::replay::{heading, unfinished_recording};
use super::table::counted;
use crate::allocators::config::mps;
use crate::allocators::device::DeviceInfo;
use crate::diagnostic::text::listed;
use crate::runtimes::NOT_FOR_STOCK_PYTORCH;
use crate::settings::flag::{Value, human_bytes};
use crate::tuning::replay::Report;
use crate::tuning::trace::Analysis;
use crate::tuning::tune::{Goal, SPARE_PERCENT, TradeOffRow, TuneOutcome, Tuning};

type Figure = fn(&Report) -> String;

pub(super) struct TuningText<'a> {
    pub(super) tuning: &'a Tuning,
    /// The variables, as lines to paste.
    pub(super) lines: &'a [String],
    pub(super) analysis: &'a Analysis,
    pub(super) goal: Goal,
    /// The request on which the recorded run ran out of memory.
    pub(super) failed_request_bytes: Option<u64>,
    pub(super) is_target_named: bool,
    pub(super) device: &'a DeviceInfo,
}

impl TuningText<'_> {
    pub(super) fn print(&self, console: &mut Console) {
        self.print_comparison(console);
        if self.tuning.trade_off.len() > 1 {
            self.print_trade_off(console);
        }
        let notes = self.notes();
        for note in &notes {
            console.line(format_args!("{BOLD}note{BOLD:#}: {note}"));
        }
        if !notes.is_empty() {
            console.line("");
        }
        console.line(self.conclusion());
        if let Some(bytes) = self.failed_request_bytes {
            console.line(unfinished_recording(bytes));
        }
        let fits = matches!(
            self.tuning.outcome,
            TuneOutcome::Tuned | TuneOutcome::AlreadyBest
        );
        if !fits || self.failed_request_bytes.is_some() {
            console.peak_sites(self.analysis);
        }
        console.leak(self.analysis);
        if !self.lines.is_empty() {
            console.line("");
        }
        self.lines.iter().for_each(|line| console.line(line));
    }

    fn print_comparison(&self, console: &mut Console) {
        let Tuning { before, after, .. } = self.tuning;
        let is_changed = self.tuning.is_changed;
        let row = |name: &str, cell: &dyn Fn(&Report) -> String| {
            let after = is_changed.then(|| cell(after));
            [name.to_owned(), cell(before), after.unwrap_or_default()]
        };
        let mut rows =
            Vec::from_iter(is_changed.then(|| ["", "before", "after"].map(String::from)));
        if !before.completed {
            rows.push(row("result", &|report| match &report.failure {
                Some(failure) => format!("fails at operation {}", failure.operation),
                None => "completes".to_owned(),
            }));
        }
        let figures: [(&str, Figure); 5] = [
            ("peak live", |report| human_bytes(report.peak_live_bytes)),
            ("peak reserved", |report| {
                human_bytes(report.peak_reserved_bytes)
            }),
            ("reserved / live", |report| {
                (report.reserved_over_live()).map_or("-".to_owned(), |ratio| format!("{ratio:.2}"))
            }),
            ("heaps created", |report| report.heaps_created.to_string()),
            ("buffer objects created", |report| {
                report.buffers_created.to_string()
            }),
        ];
        // A replay that failed never came to its peaks.
        for (name, figure) in figures.into_iter().filter(|_| after.completed) {
            rows.push(row(name, &|report| match report.completed {
                true => figure(report),
                false => "-".to_owned(),
            }));
        }
        rows.push(row("cap", &|report| {
            report.limit_bytes.map_or("none".to_owned(), human_bytes)
        }));
        console.table(&heading(before), rows);
        console.line("");
    }

    fn print_trade_off(&self, console: &mut Console) {
        let header = ["  row", "reserved", "/ live", "heaps", "objects", "changes"];
        let live = self.tuning.needs.peak_live_bytes.max(1) as f64;
        let cells = |(number, row): (usize, &TradeOffRow)| {
            let pairs = row.settings.iter().map(|(key, value)| pair(key, value));
            [
                format!("{} {number}", if row.chosen { '>' } else { ' ' }),
                human_bytes(row.peak_reserved_bytes),
                format!("{:.2}", row.peak_reserved_bytes as f64 / live),
                row.heaps_created.to_string(),
                row.buffers_created.to_string(),
                match row.settings.is_empty() {
                    true => "none".to_owned(),
                    false => pairs.collect::<Vec<_>>().join(" "),
                },
            ]
        };
        let rows = (1..).zip(&self.tuning.trade_off).map(cells);
        console.table(
            "Memory against churn (take another row with --pick ROW)",
            [header.map(String::from)].into_iter().chain(rows),
        );
        console.line("");
    }

    fn notes(&self) -> Vec<String> {
        let Tuning { before, after, .. } = self.tuning;
        let mut notes = Vec::new();
        if before.model {
            notes.push(
                "these figures are predictions, from a model of PyTorch 2.16's allocator"
                    .to_owned(),
            );
        }
        let low = |report: &Report| report.low_watermark_limit_bytes.unwrap_or(u64::MAX);
        if before.model && low(after) < low(before) {
            notes.push("above the low watermark PyTorch also commits GPU work more often, which the model leaves out, so time your job".to_owned());
        }
        if !self.is_target_named && !self.lines.is_empty() {
            notes.push(NOT_FOR_STOCK_PYTORCH.to_owned());
        }
        if !self.tuning.held.is_empty() {
            let held = listed(self.tuning.held.keys(), "and");
            notes.push(format!(
                "not tuned, since `--set` wins over any variable: {held}"
            ));
        }
        match (before.limit_bytes, after.limit_bytes) {
            (None, Some(_)) => notes.push("the cap was off; the workload fits under one, so it is put back".to_owned()),
            (Some(old), Some(new)) if new > old => notes.push(
                "the workload does not fit under the present cap, so that is raised to make room for `--limit`".to_owned(),
            ),
            (None, None) if self.holds_cap() && !self.lines.is_empty() => notes.push(
                "the lines turn the cap off, as `--set` did, since no cap leaves the workload room".to_owned(),
            ),
            _ => {}
        }
        if self.tuning.tight == Some(true) {
            notes.push(format!(
                "there is little room: with every request {SPARE_PERCENT}% larger, the run fails"
            ));
        }
        let reserved = (after.completed.then_some(after.peak_reserved_bytes))
            .or(self.tuning.needs.peak_reserved_bytes);
        if let Some(ram) = (self.device.physical_memory_bytes).filter(|&ram| reserved > Some(ram)) {
            notes.push(format!(
                "the workload needs more than the device's {} of RAM, so expect swapping",
                human_bytes(ram)
            ));
        }
        notes
    }

    fn holds_cap(&self) -> bool {
        (self.tuning.held).contains_key(mps::HIGH_WATERMARK_RATIO.info().key())
    }

    fn conclusion(&self) -> String {
        let Tuning { before, needs, .. } = self.tuning;
        let need = format!(
            "the trace needs {}{} live",
            (needs.peak_reserved_bytes).map_or(String::new(), |bytes| format!(
                "{} reserved with the leanest of those tried, for ",
                human_bytes(bytes)
            )),
            human_bytes(needs.peak_live_bytes)
        );
        let enough = (needs.peak_reserved_bytes.max(before.limit_bytes))
            .map_or(1, |bytes| (bytes >> 20) + 1);
        let failure = |title: &str, text: String| format!("{BAD}{title}{BAD:#}: {text}");
        match self.tuning.outcome {
            TuneOutcome::Tuned => format!("{GOOD}tuned{GOOD:#}: {}{}", self.gain(), self.margin()),
            TuneOutcome::AlreadyBest if self.goal.row.is_some() => {
                format!(
                    "{GOOD}unchanged{GOOD:#}: that row is the present settings{}",
                    self.margin()
                )
            }
            TuneOutcome::AlreadyBest if self.analysis.leak.is_some() => {
                format!(
                    "{BOLD}no setting helps{BOLD:#} ({} tried)",
                    self.tuning.trials
                )
            }
            TuneOutcome::AlreadyBest => format!(
                "{GOOD}already best{GOOD:#}: {}; no change is worth making ({} tried){}",
                match self.lines.is_empty() {
                    true => "keep the present settings",
                    false => "the lines are the settings that you gave",
                },
                self.tuning.trials,
                self.margin()
            ),
            TuneOutcome::OverLimit => {
                let limit = human_bytes(self.goal.limit_bytes.unwrap_or(0));
                failure(
                    "over the limit",
                    match self.tuning.trade_off.iter().any(|row| row.chosen) {
                        true => format!("that row reserves more than {limit}"),
                        false => format!("no settings were found that stay inside {limit}; {need}"),
                    },
                )
            }
            TuneOutcome::OverCap => {
                let cap = human_bytes(before.limit_bytes.unwrap_or(0));
                let remedy = match self.holds_cap() {
                    true => "raise the cap that `--set` gives".to_owned(),
                    false => format!(
                        "to let the cap be raised, give a limit above it, such as `--limit {enough}MiB`"
                    ),
                };
                failure(
                    "over the cap",
                    format!(
                        "no settings were found that complete under {cap}; {need}\n{BOLD}help{BOLD:#}: {remedy}"
                    ),
                )
            }
            TuneOutcome::OverDevice => {
                let (request, largest) =
                    (needs.largest_request_bytes, self.device.max_buffer_bytes);
                let highest = self.device.recommended_working_set_bytes.saturating_mul(2);
                let is_too_large = request >= largest;
                let [request, largest, highest] = [request, largest, highest].map(human_bytes);
                let cause = match is_too_large {
                    true => {
                        format!("one request is for {request}, and the largest buffer is {largest}")
                    }
                    false => format!(
                        "no settings were found that complete under its highest cap of {highest}"
                    ),
                };
                failure("does not fit the device", format!("{cause}; {need}"))
            }
        }
    }

    fn gain(&self) -> String {
        let Tuning { before, after, .. } = self.tuning;
        let (old, new) = (before.peak_reserved_bytes, after.peak_reserved_bytes);
        let change = old.abs_diff(new);
        let memory = match (before.completed, change) {
            (false, _) => format!("the trace now completes, in {}", human_bytes(new)),
            (true, 0) => "the same memory".to_owned(),
            (true, _) => format!(
                "{} ({:.0}%) {} memory",
                human_bytes(change),
                change as f64 / old.max(1) as f64 * 100.0,
                if new < old { "less" } else { "more" }
            ),
        };
        let heaps = counted(after.heaps_created as usize, "heap");
        match before.completed && before.heaps_created != after.heaps_created {
            true => format!(
                "{memory}, with {heaps} created instead of {}",
                before.heaps_created
            ),
            false => format!("{memory}, with {heaps} created"),
        }
    }

    /// The room under the limit or the cap, whichever is lower, if the trace is the whole job.
    fn margin(&self) -> String {
        if self.failed_request_bytes.is_some() {
            return String::new();
        }
        let after = &self.tuning.after;
        let bounds = [(self.goal.limit_bytes, "limit"), (after.limit_bytes, "cap")];
        let lowest = bounds
            .into_iter()
            .filter_map(|(bytes, name)| Some((bytes?, name)))
            .min();
        lowest.map_or(String::new(), |(bytes, name)| {
            match bytes.checked_sub(after.peak_reserved_bytes) {
                Some(room) => format!("; {} is left under the {name}", human_bytes(room)),
                None => format!("; nothing is left under the {name}"),
            }
        })
    }
}

/// A setting as in a conf string: with no table, and no exponent.
fn pair(key: &str, value: &Value) -> String {
    let name = key.rsplit('.').next().unwrap_or(key);
    match value {
        Value::Float(number) => format!("{name}:{number}"),
        _ => format!("{name}:{value}"),
    }
}

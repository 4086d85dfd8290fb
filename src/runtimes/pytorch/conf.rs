//! Checks one conf string: what was meant comes from our own grammar, and what will happen from
//! the model of PyTorch's parsers.

use std::sync::Arc;

use super::cuda::{BACKEND, MAX_ROUNDING, MAX_SPLIT, ROUNDUP};
use super::parser::{Failure, Parsers, Values, has_floor, tokens};
use super::{HIP_CONF, keys, list_repair, mps};
use crate::diagnostic::text::{is_space, quoted};
use crate::diagnostic::{Code, Diagnostic, Edit, Fix, Location, Severity, SourceText};
use crate::runtimes::forecast::Forecast;
use crate::runtimes::release::Release;
use crate::runtimes::table::{Parser, Reading, Row};
use crate::runtimes::verdict::{Flaw, Written, judge, shown};
use crate::settings::flag::{FlagValue, Value};
use crate::settings::source::conf_syntax::Pair;
use crate::settings::source::conf_syntax::strict::{Key, split_strictly};

/// Releases before this one have another parser, and do not search the string while they load.
const FIRST_TO_ABORT: Release = Release(2, 10);

pub(super) struct ConfString {
    string: Location,
    parsers: Parsers,
    outcome: Result<Values, Failure>,
    floor: u64,
    /// Mistakes in the string's form, whose effect can be told only from the string as a whole.
    slips: Vec<Diagnostic>,
}

impl ConfString {
    pub(super) fn new(forecast: &Forecast, variable: &Arc<SourceText>, parsers: &[Parser]) -> Self {
        let string = variable.body();
        let parsers = Parsers {
            runtime: forecast.runtime,
            release: forecast.release,
            parsers: parsers.to_vec(),
            is_rocm: !forecast.is_named && variable.name == HIP_CONF,
            is_lenient: !forecast.is_named && variable.name == super::GENERIC_CONF,
        };
        Self {
            outcome: parsers.run(string.text()),
            floor: parsers.floor(string.text()),
            string,
            parsers,
            slips: Vec::new(),
        }
    }

    pub(super) fn check(mut self, forecast: &mut Forecast) {
        let errors = forecast.diagnostics.count(Severity::Error);
        self.check_pairs(forecast);
        self.report_slips(forecast);
        match &self.outcome {
            Ok(values) => self.store(values, forecast),
            Err(failure) => {
                forecast.starts = false;
                if forecast.diagnostics.count(Severity::Error) == errors {
                    forecast.report(self.unexplained(failure));
                }
            }
        }
    }

    /// What a failure of this string is like.
    fn failure(&self) -> &'static str {
        match self.outcome {
            _ if self.parsers.parsers == [Parser::Mps] => mps::FAILS,
            _ if self.parsers.release < FIRST_TO_ABORT => "PyTorch refuses the settings",
            Err(Failure::Aborts) => "`import torch` aborts",
            _ => "the first CUDA call fails",
        }
    }

    fn check_pairs(&mut self, forecast: &mut Forecast) {
        let keys = self.parsers.runtime.keys().flat_map(|row| {
            row.names().map(|name| Key {
                name,
                flag: row.flag(),
                takes_list: list_repair::is_special(row),
            })
        });
        let pairs;
        (pairs, self.slips) = split_strictly(&self.string, &keys.collect::<Vec<_>>());
        for (index, pair) in pairs.iter().enumerate() {
            let written = Written {
                key: pair.key.clone(),
                value: pair.value.clone(),
                removal: self.removal(&pairs, index),
                setting: None,
            };
            let is_complete = !pair.value.text().is_empty();
            match self.parsers.row(pair.key.text()) {
                None if is_complete
                    && self.parsers.skip(pair.key.text())
                    && !self.is_misspaced(pair) =>
                {
                    if forecast.is_named {
                        forecast.report(keys::skipped(&self.parsers, &written));
                    }
                }
                None => self.add_slip_in(
                    &written,
                    keys::unknown(&self.parsers, &written, &forecast.product()),
                    forecast,
                ),
                Some(row) if !is_complete => {
                    self.slips
                        .push(keys::without_value(row, &written, pair.has_colon()))
                }
                Some(row) if !self.parsers.read(row) && !self.trips_over(row, pair) => {
                    forecast.report(keys::misplaced(row, &written))
                }
                Some(row) => self.check_value(row, written, forecast),
            }
        }
    }

    /// Whether a value that is only skipped has separators that may still put the parser out of step.
    fn trips_over(&self, row: &Row, pair: &Pair) -> bool {
        let text = pair.value.text();
        self.outcome.is_err() && tokens(text).len() > 1 && row.flag().parse(text).is_err()
    }

    /// Whether the key is a real one with white space in it, which PyTorch deletes.
    fn is_misspaced(&self, pair: &Pair) -> bool {
        self.parsers
            .row(&pair.key.text().replace(is_space, ""))
            .is_some()
    }

    /// The edit that takes a pair out, along with what separates it from a neighbour.
    fn removal(&self, pairs: &[Pair], index: usize) -> Fix {
        let Pair { key, value, .. } = &pairs[index];
        let span = match (index.checked_sub(1), pairs.get(index + 1)) {
            (_, Some(next)) => key.span.start..next.key.span.start,
            (Some(previous), None) => pairs[previous].value.span.end..value.span.end,
            (None, None) => self.string.source.whole().span,
        };
        Fix::remove(&self.string.source.at(span))
    }

    fn check_value(&mut self, row: &'static Row, written: Written, forecast: &mut Forecast) {
        forecast.has(row, &written.key);
        let slot = forecast.slot_of(row);
        let earlier = slot
            .written
            .replace(written.clone())
            .map(|earlier| (earlier, slot.value.clone()));
        let was_sound = !slot.is_flawed;
        if list_repair::is_special(row) {
            match list_repair::mistake(row, &written) {
                Some(mistake) => {
                    slot.is_flawed = true;
                    self.add_slip_in(&written, mistake, forecast);
                }
                None if row.is(&ROUNDUP) => list_repair::surprise(&written)
                    .into_iter()
                    .for_each(|it| forecast.report(it)),
                None => {}
            }
            return;
        }
        let reading = self.reading(row, written.value.text());
        let is_rocm_backend = row.is(&BACKEND)
            && self.parsers.backend_name(written.value.text()) != written.value.text();
        let flaw = self
            .under_floor(row, &written, &reading)
            .or_else(|| judge(row, &written, &reading));
        if let Some(flaw) = flaw.filter(|_| !is_rocm_backend) {
            return forecast.report_flaw(row, flaw);
        }
        let Reading::Takes { value, .. } = reading else {
            return;
        };
        if let Some((earlier, _)) = earlier.filter(|(_, before)| was_sound && *before != value) {
            forecast.report(self.overridden(row, &earlier, &written));
        }
        forecast.slot_of(row).value = value;
    }

    fn reading(&self, row: &Row, text: &str) -> Reading {
        let reading = match (&tokens(text)[..], &self.outcome) {
            ([token], _) => row.read(self.parsers.backend_name(&token.text)),
            // A value with a separator in it throws the parser out of step with the pairs.
            (_, Err(_)) => Reading::Fails(""),
            (_, Ok(values)) => values
                .get(row)
                .map_or(Reading::Ignores, |value| Reading::Takes {
                    value: value.clone(),
                    is_whole: false,
                }),
        };
        match reading {
            Reading::Fails(_) if self.outcome.is_ok() => Reading::Ignores,
            Reading::Fails(_) => Reading::Fails(self.failure()),
            Reading::Takes { value, is_whole } => Reading::Takes {
                value,
                is_whole: is_whole && !text.contains(is_space),
            },
            other => other,
        }
    }

    fn under_floor(&self, row: &Row, written: &Written, reading: &Reading) -> Option<Flaw> {
        let Reading::Takes { value, .. } = reading else {
            return None;
        };
        let size = u64::from_value(value)
            .filter(|&size| has_floor(row) && size < self.floor && self.outcome.is_err())?;
        let message = format!(
            "{}: {} cannot be below the large segment size of {} MiB, but is read as {size}",
            self.failure(),
            written.name(),
            self.floor
        );
        let fault = row.flag().read(written.value.text()).err();
        let meant = fault
            .as_ref()
            .and_then(|fault| u64::from_value(fault.meant.as_ref()?));
        let label = fault.map_or_else(|| format!("below {}", self.floor), |fault| fault.reason);
        let error = Diagnostic::error(Code::OutOfRange, message).at(&written.value, label);
        let finding = match meant.filter(|&meant| meant >= self.floor) {
            Some(meant) => written.suggest(error, "write", &meant.print()),
            None if size == 0 && row.is(&MAX_SPLIT) => {
                written.suggest_removal(error, "for no limit, ")
            }
            None => written.suggest(error, "write at least", &self.floor.print()),
        };
        Some(Flaw {
            finding,
            meant: None,
        })
    }

    fn overridden(&self, row: &Row, earlier: &Written, later: &Written) -> Diagnostic {
        let finding = if row.is(&BACKEND) {
            Diagnostic::error(
                Code::Conflict,
                format!("{}: two different backends are named", self.failure()),
            )
        } else {
            Diagnostic::note(
                Code::NoEffect,
                format!("{} is given twice, and the last one wins", later.name()),
            )
        };
        let finding = finding
            .at(&earlier.value, "the first")
            .with_related(&later.value, "the second");
        earlier.suggest_removal(finding, "keep the second, and ")
    }

    /// A slip that does no worse than spoil its own pair is not blamed for the fate of the string.
    fn add_slip_in(&mut self, written: &Written, slip: Diagnostic, forecast: &mut Forecast) {
        let pair = written.key.through(&written.value);
        // Twice over, to see that it leaves the parser in step for the next pair.
        match self.parsers.run(&[pair.text(), pair.text()].join(",")) {
            Ok(values) if !values.is_empty() || self.parsers.row(written.key.text()).is_some() => {
                let loss = self.loss(&pair, &values, std::slice::from_ref(&slip));
                forecast.report(with_loss(slip, loss.as_ref()));
            }
            _ => self.slips.push(slip),
        }
    }

    /// Reports each slip with what comes of it.
    fn report_slips(&mut self, forecast: &mut Forecast) {
        let slips = std::mem::take(&mut self.slips);
        let Ok(values) = &self.outcome else {
            for mut slip in slips {
                slip.message = format!("{}: {}", self.failure(), slip.message);
                forecast.report(slip);
            }
            return;
        };
        let loss = self.loss(&self.string, values, &slips);
        for slip in slips {
            forecast.report(with_loss(slip, loss.as_ref()));
        }
    }

    /// How the `values` that PyTorch takes from `text` differ from those that it would take without the slips.
    fn loss(&self, text: &Location, values: &Values, slips: &[Diagnostic]) -> Option<Loss> {
        let edits = slips
            .iter()
            .filter_map(Diagnostic::fix)
            .flat_map(|fix| fix.edits.clone());
        // An edit that reaches outside the text takes its pair out.
        let is_inside = |edit: &Edit| {
            text.span.start <= edit.location.span.start && edit.location.span.end <= text.span.end
        };
        let fix = Fix {
            edits: edits.collect(),
        };
        let corrected = if fix.edits.iter().all(is_inside) {
            fix.applied_to(text)
        } else {
            String::new()
        };
        let Ok(meant) = self.parsers.run(&corrected) else {
            return Some(Loss {
                subject: "a part of the text".to_owned(),
                fate: "is silently dropped".to_owned(),
            });
        };
        let row = self
            .parsers
            .runtime
            .keys()
            .find(|row| values.get(row) != meant.get(row))?;
        Some(Loss {
            subject: quoted(row.name()),
            fate: values.get(row).map_or_else(
                || "is ignored".to_owned(),
                |value| format!("is read as {}", shown(row, value)),
            ),
        })
    }

    fn store(&self, values: &Values, forecast: &mut Forecast) {
        for row in self
            .parsers
            .runtime
            .keys()
            .filter(|row| self.parsers.read(row))
        {
            let is_merged = forecast.is_merged;
            let slot = forecast.slot_of(row);
            match values.get(row) {
                // PyTorch finds it in what is no pair to us, and an export must not lose it.
                Some(value) if is_merged && slot.written.is_none() => {
                    slot.value = value.clone();
                    slot.written = Some(Written::variable(&self.string.source));
                }
                Some(value) => slot.value = value.clone(),
                None if row.is(&MAX_ROUNDING) => slot.value = Value::Integer(self.floor.into()),
                None => (slot.value, slot.written) = (row.flag().default().clone(), None),
            }
        }
    }

    /// The error for a string that PyTorch refuses although no pair of it is at fault.
    fn unexplained(&self, failure: &Failure) -> Diagnostic {
        let at = match failure {
            Failure::Raises(span) => self.string.part(span.clone()),
            Failure::Aborts => self.string.clone(),
        };
        let message = format!(
            "{}: {} cannot be parsed",
            self.failure(),
            quoted(self.string.source())
        );
        Diagnostic::error(Code::Syntax, message)
            .at(&at, "PyTorch stops here")
            .with_fix(
                "write pairs as `key:value,key:value`, or unset it",
                Fix::remove(&self.string.source.whole()),
            )
    }
}

/// What becomes of a setting in a string that PyTorch accepts.
struct Loss {
    subject: String,
    fate: String,
}

fn with_loss(mut slip: Diagnostic, loss: Option<&Loss>) -> Diagnostic {
    let Some(Loss { subject, fate }) = loss else {
        slip.severity = Severity::Warning;
        return slip.with_note("PyTorch starts all the same, and no other setting suffers");
    };
    let subject = if slip.message.starts_with(subject) {
        "it"
    } else {
        subject
    };
    slip.message = format!("{}, so {subject} {fate}", slip.message);
    slip
}

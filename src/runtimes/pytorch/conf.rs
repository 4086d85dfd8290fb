//! Checks one conf string: what was meant comes from our own grammar, and what will happen from
//! the model of PyTorch's parsers.

use std::sync::Arc;

use super::cuda::{BACKEND, MAX_SPLIT, ROUNDUP};
use super::parser::{Failure, Parsers, Values, has_floor, tokens};
use super::{keys, list_repair, mps, releases};
use crate::diagnostic::text::{is_space, quoted};
use crate::diagnostic::{Code, Diagnostic, Edit, Fix, Location, Severity, SourceText};
use crate::runtimes::misread::{diagnose, shown};
use crate::runtimes::resolver::Resolver;
use crate::runtimes::row::{Parser, Reading, Row};
use crate::settings::flag::{FlagValue, Origin, Setting};
use crate::settings::source::conf_syntax::Pair;
use crate::settings::source::conf_syntax::strict::{Key, split_strictly};

pub(super) struct ConfString {
    string: Location,
    parsers: Parsers,
    outcome: Result<Values, Failure>,
    floor: u64,
    /// The pairs that have been checked, in order.
    found: Vec<Setting>,
    /// Mistakes in the string's form, whose effect can be told only from the string as a whole.
    syntax_errors: Vec<Diagnostic>,
}

impl ConfString {
    pub(super) fn new(
        resolver: &Resolver<'_>,
        variable: &Arc<SourceText>,
        parsers: &[Parser],
    ) -> Self {
        let string = variable.body();
        let parsers = Parsers {
            runtime: resolver.target.runtime,
            release: resolver.target.release,
            parsers: parsers.to_vec(),
            is_rocm: releases::is_rocm(resolver, &variable.name),
            is_lenient: !resolver.is_named && variable.name == super::GENERIC_CONF,
        };
        Self {
            outcome: parsers.run(string.text()),
            floor: parsers.floor(string.text()),
            string,
            parsers,
            found: Vec::new(),
            syntax_errors: Vec::new(),
        }
    }

    pub(super) fn check(mut self, resolver: &mut Resolver<'_>) {
        let errors = resolver.diagnostics.count(Severity::Error);
        self.check_pairs(resolver);
        if self.parsers.is_old() && self.syntax_errors.is_empty() {
            self.syntax_errors
                .extend(self.harmful_white_space(resolver));
        }
        self.report_syntax_errors(resolver);
        if let Err(failure) = &self.outcome {
            resolver.starts = false;
            if resolver.diagnostics.count(Severity::Error) == errors {
                resolver.report(self.unexplained(failure));
            }
        }
        self.store(resolver);
    }

    /// What a failure of this string is like.
    fn failure(&self) -> &'static str {
        match self.outcome {
            _ if self.parsers.parsers == [Parser::Mps] => mps::FAILS,
            Err(Failure::Crashes) => "the first CUDA call crashes",
            Err(Failure::Aborts) => "`import torch` aborts",
            _ => "the first CUDA call fails",
        }
    }

    fn check_pairs(&mut self, resolver: &mut Resolver<'_>) {
        let keys = self.parsers.runtime.keys().flat_map(|row| {
            row.names().map(|name| Key {
                name,
                flag: row.flag(),
                takes_list: list_repair::is_special(row),
            })
        });
        let pairs;
        (pairs, self.syntax_errors) = split_strictly(&self.string, &keys.collect::<Vec<_>>());
        for (index, pair) in pairs.iter().enumerate() {
            let item = self.item(&pairs, index);
            let origin = Origin::of_pair(pair.key.clone(), pair.value.clone(), item);
            let is_complete = !pair.value.text().is_empty();
            match self.parsers.row(pair.key.text()) {
                None if is_complete
                    && self.parsers.skip(pair.key.text())
                    && !self.is_misspaced(pair) =>
                {
                    if resolver.is_named {
                        resolver.report(keys::skipped(&self.parsers, &origin));
                    }
                }
                None => self.add_pair_error(
                    &origin,
                    keys::unknown(&self.parsers, &origin, &resolver.target.product()),
                    resolver,
                ),
                Some(row) if !is_complete => {
                    self.syntax_errors
                        .push(keys::without_value(row, &origin, pair.has_colon()))
                }
                Some(row) if !self.parsers.read(row) && !self.trips_over(row, pair) => {
                    resolver.report(keys::misplaced(row, &origin))
                }
                Some(row) => {
                    self.check_value(&row.in_release(self.parsers.release), origin, resolver)
                }
            }
        }
    }

    /// The error for white space that an old parser does not skip.
    fn harmful_white_space(&self, resolver: &Resolver<'_>) -> Option<Diagnostic> {
        let text = self.string.text();
        let spaces = || {
            text.match_indices(is_space)
                .map(|(at, _)| self.string.part(at..at + 1))
        };
        let squeezed = text.replace(is_space, "");
        let is_read_alike = match (&self.outcome, self.parsers.run(&squeezed)) {
            (Ok(values), Ok(meant)) => {
                (self.parsers.runtime.keys()).all(|row| values.get(row) == meant.get(row))
            }
            (outcome, meant) => outcome.is_err() && meant.is_err(),
        };
        if is_read_alike {
            return None;
        }
        let message = format!(
            "{} does not skip this white space",
            resolver.target.product()
        );
        let fix = spaces().fold(Fix::default(), |fix, space| fix.and(&space, ""));
        let place = spaces().next()?.through(&spaces().next_back()?);
        let error = Diagnostic::error(Code::Syntax, message).at(&place, "white space");
        Some(error.with_fix(format!("write {}", quoted(&squeezed)), fix))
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

    /// A pair along with what separates it from a neighbour.
    fn item(&self, pairs: &[Pair], index: usize) -> Location {
        let Pair { key, value, .. } = &pairs[index];
        let span = match (index.checked_sub(1), pairs.get(index + 1)) {
            (_, Some(next)) => key.span.start..next.key.span.start,
            (Some(previous), None) => pairs[previous].value.span.end..value.span.end,
            (None, None) => self.string.source.whole().span,
        };
        self.string.source.at(span)
    }

    fn check_value(&mut self, row: &Row, origin: Origin, resolver: &mut Resolver<'_>) {
        resolver.release_has(row, &origin.key);
        let (flag, text) = (row.flag(), origin.value.text());
        let earlier = self
            .found
            .iter()
            .rfind(|it| std::ptr::eq(it.flag, flag))
            .cloned();
        let (value, is_sound) = if list_repair::is_special(row) {
            let unsupported =
                || releases::unsupported_list(&resolver.target, &origin, &origin.value);
            let mistake = (row.is(&ROUNDUP).then(unsupported).flatten())
                .or_else(|| list_repair::mistake(row, &origin));
            let is_sound = mistake.is_none();
            match mistake {
                Some(mistake) => self.add_pair_error(&origin, mistake, resolver),
                None if row.is(&ROUNDUP) => {
                    (list_repair::surprise(&origin, &origin.value, self.parsers.is_old()))
                        .into_iter()
                        .for_each(|it| resolver.report(it))
                }
                None => {}
            }
            (flag.parse(text).ok(), is_sound)
        } else {
            let reading = self.reading(row, text);
            let is_rocm_backend = row.is(&BACKEND) && self.parsers.backend_name(text) != text;
            let diagnostic = (self.under_floor(row, &origin, &reading))
                .or_else(|| diagnose(row, &origin, &reading))
                .filter(|_| !is_rocm_backend);
            let is_sound = diagnostic.is_none();
            diagnostic.into_iter().for_each(|it| resolver.report(it));
            let value = match reading {
                Reading::Takes { value, .. } if is_sound || self.outcome.is_ok() => Some(value),
                _ => None,
            };
            if let Some(Setting {
                value: before,
                origin: Some(first),
                is_doubtful: false,
                ..
            }) = &earlier
                && value
                    .as_ref()
                    .is_some_and(|value| is_sound && value != before)
            {
                resolver.report(self.overridden(row, first, &origin));
            }
            (value, is_sound)
        };
        let is_doubtful = !is_sound || earlier.as_ref().is_some_and(|it| it.is_doubtful);
        let value = (value.or(earlier.map(|it| it.value))).unwrap_or(flag.default().clone());
        self.found.push(Setting {
            is_doubtful,
            ..Setting::new(flag, value, Some(origin))
        });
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

    fn under_floor(&self, row: &Row, origin: &Origin, reading: &Reading) -> Option<Diagnostic> {
        let Reading::Takes { value, .. } = reading else {
            return None;
        };
        let size = u64::from_value(value).filter(|&size| {
            has_floor(row) && size < self.floor && (self.outcome.is_err() || self.parsers.is_old())
        })?;
        let (failure, name) = (self.failure(), origin.name());
        // An old parser may skip the pair, until its syntax is fixed.
        let condition = if self.outcome.is_ok() {
            " once this is read"
        } else {
            ""
        };
        let bound = releases::describe_floor(self.parsers.release, self.floor);
        let message =
            format!("{failure}{condition}: {name} cannot be below {bound}, but is read as {size}");
        let fault = row.flag().read(origin.value.text()).err();
        let meant = fault
            .as_ref()
            .and_then(|fault| u64::from_value(fault.meant.as_ref()?));
        let label = fault.map_or_else(|| format!("below {}", self.floor), |fault| fault.reason);
        let error = Diagnostic::error(Code::OutOfRange, message).at(&origin.value, label);
        Some(match meant.filter(|&meant| meant >= self.floor) {
            Some(meant) => origin.suggest_text(error, "write", &meant.print()),
            None if size == 0 && row.is(&MAX_SPLIT) => {
                origin.suggest_removal(error, "for no limit, ")
            }
            None => origin.suggest_text(error, "write at least", &self.floor.print()),
        })
    }

    fn overridden(&self, row: &Row, earlier: &Origin, later: &Origin) -> Diagnostic {
        let diagnostic = if row.is(&BACKEND) {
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
        let diagnostic = diagnostic
            .at(&earlier.value, "the first")
            .with_related(&later.value, "the second");
        earlier.suggest_removal(diagnostic, "keep the second, and ")
    }

    /// A syntax error that does no worse than spoil its own pair is not blamed for what happens to the string.
    fn add_pair_error(&mut self, origin: &Origin, error: Diagnostic, resolver: &mut Resolver<'_>) {
        let pair = origin.key.through(&origin.value);
        // Twice over, to see that it leaves the parser in step for the next pair.
        match self.parsers.run(&[pair.text(), pair.text()].join(",")) {
            Ok(values) if !values.is_empty() || self.parsers.row(origin.key.text()).is_some() => {
                let loss = self.loss(&pair, &values, std::slice::from_ref(&error));
                resolver.report(with_loss(error, loss.as_ref()));
            }
            _ => self.syntax_errors.push(error),
        }
    }

    /// Reports each syntax error with what comes of it.
    fn report_syntax_errors(&mut self, resolver: &mut Resolver<'_>) {
        let syntax_errors = std::mem::take(&mut self.syntax_errors);
        let Ok(values) = &self.outcome else {
            for mut error in syntax_errors {
                error.message = format!("{}: {}", self.failure(), error.message);
                resolver.report(error);
            }
            return;
        };
        let loss = self.loss(&self.string, values, &syntax_errors);
        for error in syntax_errors {
            resolver.report(with_loss(error, loss.as_ref()));
        }
    }

    /// How the `values` that PyTorch takes from `text` differ from those that it would take without the syntax errors.
    fn loss(&self, text: &Location, values: &Values, syntax_errors: &[Diagnostic]) -> Option<Loss> {
        let edits = syntax_errors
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
            return Some((
                "a part of the text".to_owned(),
                "is silently dropped".to_owned(),
            ));
        };
        let row = self
            .parsers
            .runtime
            .keys()
            .find(|row| values.get(row) != meant.get(row))?;
        let outcome = values
            .get(row)
            .map(|value| format!("is read as {}", shown(row, value)));
        Some((quoted(row.name()), outcome.unwrap_or("is ignored".into())))
    }

    /// Hands the pairs to the resolver, with the values that PyTorch's parser really takes.
    fn store(mut self, resolver: &mut Resolver<'_>) {
        let doubtful = self.found.iter().filter(|setting| setting.is_doubtful);
        (resolver.collector.refused).extend(doubtful.map(|setting| setting.flag));
        if let Ok(values) = &self.outcome {
            for row in (self.parsers.runtime.keys()).filter(|row| self.parsers.read(row)) {
                let is_row = |setting: &Setting| std::ptr::eq(setting.flag, row.flag());
                match (values.get(row), self.found.iter().rposition(is_row)) {
                    (Some(value), Some(last)) => self.found[last].value = value.clone(),
                    // PyTorch finds it in text that is no pair, and an export must not lose it.
                    (Some(value), None) => {
                        let whole = || Origin::of_variable(&self.string.source);
                        let origin = resolver.is_exported().then(whole);
                        self.found
                            .push(Setting::new(row.flag(), value.clone(), origin));
                    }
                    (None, _) => self.found.retain(|setting| !is_row(setting)),
                }
            }
        }
        resolver.collector.settings.extend(self.found);
    }

    /// The error for a string that PyTorch refuses although no pair of it is at fault.
    fn unexplained(&self, failure: &Failure) -> Diagnostic {
        let at = match failure {
            Failure::Raises(span) => self.string.part(span.clone()),
            Failure::Aborts | Failure::Crashes => self.string.clone(),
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

/// A setting in a string that PyTorch accepts, and what becomes of it.
type Loss = (String, String);

fn with_loss(mut error: Diagnostic, loss: Option<&Loss>) -> Diagnostic {
    let Some((subject, outcome)) = loss else {
        error.severity = Severity::Warning;
        return error.with_note("PyTorch starts all the same, and no other setting suffers");
    };
    let subject = if error.message.starts_with(subject) {
        "it"
    } else {
        subject
    };
    error.message = format!("{}, so {subject} {outcome}", error.message);
    error
}

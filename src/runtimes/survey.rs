//! Checks an environment for the runtime that was named, or for every one that it speaks to.

use super::forecast::Forecast;
use super::table::Runtime;
use super::{
    Merged, RUNTIMES, Target, names, own_variables, pytorch, registry, without_foreign_tables,
};
use crate::allocators::device::DeviceInfo;
use crate::diagnostic::text::listed;
use crate::diagnostic::{Code, Diagnostic, Diagnostics, OWN_TARGET, Severity};
use crate::runtimes::Assessment;
use crate::settings::source::{CONFIG_VARIABLE, Environment, Sources};

/// What each runtime that was checked will make of the settings.
pub(crate) struct Survey {
    /// For a program that embeds this library, unless the settings are plainly for another.
    pub(crate) own: Option<Assessment>,
    pub(crate) others: Vec<Forecast>,
    /// The findings of them all, with each mistake reported once.
    pub(crate) diagnostics: Diagnostics,
}

impl Survey {
    /// `sources` holds `environment`, and our own sources. Another runtime is checked with the
    /// variables as they are, and its tables as they would be exported.
    pub(crate) fn new(
        target: Option<&Target>,
        environment: &Environment,
        sources: &Sources,
        device: &DeviceInfo,
    ) -> Self {
        let Some(target) = target else {
            return Self::of_all(environment, sources, device);
        };
        match target.forecast(environment, device) {
            Some(forecast) => {
                let mut survey = Self::of_one(forecast);
                survey
                    .diagnostics
                    .extend(sources.failures().iter().map(as_warning));
                if !sources.is_only_environment()
                    && let Some(merged) = target.merged(sources, device)
                {
                    survey.add_tables(&merged);
                    let note = merged.undelivered(&survey.others[0]);
                    survey.diagnostics.extend(note);
                }
                survey
            }
            None => Self::of_own(&without_foreign_tables(sources), device),
        }
    }

    fn of_own(sources: &Sources, device: &DeviceInfo) -> Self {
        let own = Assessment::new(registry(), sources, device);
        Self {
            diagnostics: own.diagnostics.clone(),
            own: Some(own),
            others: Vec::new(),
        }
    }

    /// For a config file alone, which was named and so is checked whole, whatever the target.
    #[cfg(feature = "scan")]
    pub(crate) fn of_file(target: Option<&Target>, file: &Sources, device: &DeviceInfo) -> Self {
        let mut survey = match target {
            Some(_) => Self::of_own(file, device),
            None => Self::of_all(&Environment::default(), file, device),
        };
        if let Some(merged) = target.and_then(|target| target.merged(file, device)) {
            survey.add_tables(&merged);
        }
        survey
    }

    pub(crate) fn of_one(forecast: Forecast) -> Self {
        Self {
            own: None,
            diagnostics: forecast.diagnostics.clone(),
            others: vec![forecast],
        }
    }

    /// Adds the findings in which the config file or `--set` has a part, unless the place has one already.
    fn add_tables(&mut self, merged: &Merged) {
        let is_news = |finding: &&Diagnostic| {
            let mut places = finding.location().into_iter().chain(finding.related());
            let is_same = |other: &Diagnostic| {
                other.code == finding.code && other.location() == finding.location()
            };
            places.any(|at| !at.source.is_variable) && !self.diagnostics.iter().any(is_same)
        };
        let news: Vec<_> = merged
            .forecast
            .diagnostics
            .iter()
            .filter(is_news)
            .cloned()
            .collect();
        self.diagnostics.extend(news);
    }

    fn of_all(environment: &Environment, sources: &Sources, device: &DeviceInfo) -> Self {
        let is_given = |name| environment.get(name).is_some_and(|value| !value.is_empty());
        let is_embedded = !sources.is_only_environment()
            || is_given(pytorch::FORK_CONF)
            || is_given(CONFIG_VARIABLE);
        // The legacy names are then ours, and no concern of stock PyTorch.
        let mut stock = environment.clone();
        if is_embedded {
            own_variables()
                .filter(|name| pytorch::mps::RUNTIME.reads(name))
                .for_each(|name| stock.unset(name));
        }
        let others: Vec<Forecast> = addressed(&stock)
            .into_iter()
            .map(|runtime| Forecast::new(runtime, runtime.newest, false, &stock, device))
            .collect();
        let own = Assessment::new(registry(), sources, device);
        let is_own = is_embedded
            || others.is_empty()
            || own_variables().any(|name| environment.get(name).is_some());

        let own_findings = own.diagnostics.iter().filter(|finding| {
            let is_about_a_default = finding.location().is_none();
            finding.code != Code::UnknownVariable
                && (is_embedded || others.is_empty() || !is_about_a_default)
        });
        let mut findings: Vec<&Diagnostic> = others
            .iter()
            .flat_map(|other| &other.diagnostics)
            .chain(own_findings)
            .collect();
        let readers_of = |variable: &str| {
            let others = others
                .iter()
                .filter(|other| other.runtime.reads(variable))
                .map(Forecast::target);
            let is_ours = is_embedded && own_variables().any(|name| name == variable);
            others
                .chain(is_ours.then_some(OWN_TARGET))
                .collect::<Vec<_>>()
        };
        let all = findings.clone();
        findings.retain(|finding| !is_used_by_another(finding, &all, readers_of));
        let mut diagnostics = once_each(&findings);
        diagnostics.extend(names::unknown_variables(environment, None));
        let has_table = |runtime: &&Runtime| {
            (own.settings_for_others())
                .any(|setting| setting.flag().table() == runtime.group.table())
        };
        let tabled: Vec<_> = RUNTIMES.into_iter().filter(has_table).collect();
        let mut survey = Self {
            own: is_own.then_some(own),
            others,
            diagnostics,
        };
        for runtime in tabled {
            let mut merged = Merged::new(runtime, runtime.newest, sources, device);
            // Our own target has a use for the keys that this one cannot express.
            let findings = std::mem::take(&mut merged.forecast.diagnostics).into_iter();
            let is_ours = |finding: &Diagnostic| {
                let mut ours = survey.own.iter().flat_map(Assessment::settings);
                finding.code == Code::CannotExpress
                    && ours.any(|setting| {
                        setting.origin.as_ref().map(|origin| &origin.key) == finding.location()
                    })
            };
            merged.forecast.diagnostics = findings.filter(|finding| !is_ours(finding)).collect();
            survey.add_tables(&merged);
            survey.others.push(merged.forecast);
        }
        survey
    }

    /// Which targets a check without one has covered, as a sentence or two.
    pub(crate) fn scope(&self) -> String {
        let own = self.own.as_ref().map(|_| OWN_TARGET);
        let (checked, rest): (Vec<&str>, Vec<&str>) = RUNTIMES
            .iter()
            .map(|runtime| runtime.name)
            .partition(|&name| self.others.iter().any(|other| other.target() == name));
        let mut scope = format!(
            "Checked for {}.",
            listed(own.into_iter().chain(checked), "and")
        );
        if !rest.is_empty() {
            scope += &format!(" Nothing is set for {}.", listed(rest, "or"));
        }
        let mut settings = self.own.iter().flat_map(Assessment::settings);
        if settings.any(|setting| {
            setting
                .location()
                .is_some_and(|at| at.source() == pytorch::FORK_CONF)
        }) {
            scope += &format!(
                "\nStock PyTorch does not read `{}`: check for it with `--target pytorch-mps`.",
                pytorch::FORK_CONF
            );
        }
        scope
    }
}

/// A config file that cannot be read does not keep another runtime from starting.
fn as_warning(failure: &Diagnostic) -> Diagnostic {
    Diagnostic {
        severity: Severity::Warning,
        ..failure.clone()
    }
}

/// The runtimes that read something that is set. A variable that two of them read does not call up
/// the second, and is left to either if the other is there anyway.
fn addressed(environment: &Environment) -> Vec<&'static Runtime> {
    let generic = environment
        .get(pytorch::GENERIC_CONF)
        .map(|value| value.to_string_lossy());
    let reads = |runtime: &Runtime, name: &str| match &generic {
        Some(text) if name == pytorch::GENERIC_CONF => pytorch::is_addressed(runtime, text),
        _ => runtime.reads(name),
    };
    let mut readers: Vec<Vec<&Runtime>> = environment
        .names()
        .filter(|name| names::is_known(name))
        .flat_map(|name| {
            let readers = RUNTIMES.into_iter().filter(|runtime| reads(runtime, name));
            if name == pytorch::GENERIC_CONF {
                readers.map(|runtime| vec![runtime]).collect()
            } else {
                vec![readers.collect()]
            }
        })
        .collect();
    readers.sort_by_key(Vec::len);
    let mut chosen: Vec<&str> = Vec::new();
    for readers in readers {
        if !readers.iter().any(|runtime| chosen.contains(&runtime.name)) {
            chosen.extend(readers.first().map(|runtime| runtime.name));
        }
    }
    RUNTIMES
        .into_iter()
        .filter(|runtime| chosen.contains(&runtime.name))
        .collect()
}

/// Whether `finding` says that a variable has no effect, while another runtime finds no such fault with it.
fn is_used_by_another(
    finding: &Diagnostic,
    all: &[&Diagnostic],
    readers_of: impl Fn(&str) -> Vec<&'static str>,
) -> bool {
    let Some(at) = finding
        .location()
        .filter(|_| finding.code == Code::NoEffect)
    else {
        return false;
    };
    let agrees = |target: &str| {
        all.iter().any(|other| {
            other.target == target
                && other
                    .location()
                    .is_some_and(|other| other.shares_source(at))
        })
    };
    at.source() != pytorch::GENERIC_CONF && !readers_of(at.source()).into_iter().all(agrees)
}

/// Of several targets' findings about one piece of text, the most severe, or else the first.
fn once_each(findings: &[&Diagnostic]) -> Diagnostics {
    let is_same_mistake = |a: &Diagnostic, b: &Diagnostic| {
        let places = a.location().zip(b.location());
        a.target != b.target
            && places.is_some_and(|(x, y)| {
                let overlap = x.span.start < y.span.end && y.span.start < x.span.end;
                x.shares_source(y)
                    && (overlap || a.code == b.code && x.source() != pytorch::GENERIC_CONF)
            })
    };
    let rank = |index: usize| (findings[index].severity, std::cmp::Reverse(index));
    (0..findings.len())
        .filter(|&this| {
            !(0..findings.len()).any(|other| {
                rank(other) > rank(this) && is_same_mistake(findings[this], findings[other])
            })
        })
        .map(|index| findings[index].clone())
        .collect()
}

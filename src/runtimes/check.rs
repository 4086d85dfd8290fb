//! Checks the sources for the target that was named, or for every runtime that they address.

use std::sync::Arc;

use super::allocconf::{self, EMBEDDING_VARIABLES, MPS_CONF};
use super::resolver::Resolver;
use super::runtime::Runtime;
use super::{Delivery, Resolved, Target, foreign_runtimes, names, pytorch, runtimes};
use crate::allocators::device::{Device, DeviceInfo};
use crate::allocators::heap::HeapAllocator;
use crate::diagnostic::text::listed;
use crate::diagnostic::{Code, Diagnostic, Diagnostics, OWN_TARGET, Severity};
use crate::settings::flag::Setting;
use crate::settings::source::{Environment, Sources};

/// The result of a check.
pub struct Checked {
    /// What each runtime that was checked makes of the settings.
    pub(crate) runtimes: Vec<Resolved>,
    /// The diagnostics of them all, with each mistake reported once.
    pub diagnostics: Diagnostics,
}

/// Does what `allocconf check` does. It fails if a config file that matters cannot be read.
pub fn check(
    sources: &Sources,
    delivery: Delivery,
    target: Option<&Target>,
    device: &Arc<dyn Device>,
) -> Result<Checked, Diagnostics> {
    if target.is_none_or(|it| it.needs_config_file(delivery)) && sources.failures().has_errors() {
        return Err(sources.failures().clone());
    }
    let mut checked = Checked::new(target, sources, delivery, device.info());
    // A clean check promises that the allocator can be built.
    if let Some(config) = checked.runtimes.iter().find_map(|it| it.config.as_ref()) {
        let errors = HeapAllocator::new(config, Arc::clone(device)).err();
        checked.diagnostics.extend(errors.unwrap_or_default());
    }
    Ok(checked)
}

impl Checked {
    /// A runtime that gets the variables as they are also has its tables checked, as they would be exported.
    pub(super) fn new(
        target: Option<&Target>,
        sources: &Sources,
        delivery: Delivery,
        device: &DeviceInfo,
    ) -> Self {
        let Some(target) = target else {
            return Self::of_all(sources, device);
        };
        let mut checked = Self::from(target.resolve(sources, delivery, device));
        if !target.needs_config_file(delivery) {
            (checked.diagnostics).extend(sources.failures().iter().map(as_warning));
            if !sources.is_only_environment() {
                let exported = target.resolve(sources, Delivery::Exported, device);
                checked.add_tables(&exported);
                let note = checked.runtimes[0].undelivered(&exported);
                checked.diagnostics.extend(note);
            }
        }
        checked
    }

    /// For a config file alone, which is checked whole whatever the target.
    #[cfg(feature = "scan")]
    pub(super) fn of_file(target: Option<&Target>, file: &Sources, device: &DeviceInfo) -> Self {
        let Some(target) = target else {
            return Self::of_all(file, device);
        };
        let mut checked = Self::from(resolve_unnamed(&allocconf::RUNTIME, file, device));
        checked.add_tables(&target.resolve(file, Delivery::Exported, device));
        checked
    }

    /// Adds the diagnostics in which the config file or `--set` has a part, unless they are already there.
    fn add_tables(&mut self, exported: &Resolved) {
        let is_new = |diagnostic: &&Diagnostic| {
            let mut places = diagnostic
                .location()
                .into_iter()
                .chain(diagnostic.related());
            let is_same = |other: &Diagnostic| {
                other.code == diagnostic.code && other.location() == diagnostic.location()
            };
            places.any(|at| !at.source.is_variable) && !self.diagnostics.iter().any(is_same)
        };
        let new: Vec<_> = exported
            .diagnostics
            .iter()
            .filter(is_new)
            .cloned()
            .collect();
        self.diagnostics.extend(new);
    }

    fn of_all(sources: &Sources, device: &DeviceInfo) -> Self {
        let own = resolve_unnamed(&allocconf::RUNTIME, sources, device);
        let environment = &own.environment;
        let is_given = |name| environment.get(name).is_some_and(|value| !value.is_empty());
        let is_embedded = !sources.is_only_environment()
            || EMBEDDING_VARIABLES.iter().any(|&(name, _)| is_given(name));
        // The legacy names are then allocconf's, and no concern of stock PyTorch.
        let mut stock = environment.clone();
        (allocconf::RUNTIME.variables())
            .filter(|name| is_embedded && pytorch::mps::RUNTIME.reads(name))
            .for_each(|name| stock.unset(name));
        let others = addressed(&stock).into_iter();
        let stock = Sources::new().environment(stock);
        let mut runtimes: Vec<_> = others
            .map(|it| resolve_unnamed(it, &stock, device))
            .collect();
        let is_sole_reader = is_embedded || runtimes.is_empty();

        let own_diagnostics = own.diagnostics.iter().filter(|diagnostic| {
            let is_about_a_default = diagnostic.location().is_none();
            diagnostic.code != Code::UnknownVariable && (is_sole_reader || !is_about_a_default)
        });
        let others = runtimes.iter().flat_map(|other| &other.diagnostics);
        let all: Vec<&Diagnostic> = others.chain(own_diagnostics).collect();
        let readers_of = |variable: &str| {
            let readers = runtimes.iter().chain(is_embedded.then_some(&own));
            let readers = readers.filter(|it| it.target.runtime.reads(variable));
            readers.map(|it| it.target.name()).collect()
        };
        let mut kept = all.clone();
        kept.retain(|diagnostic| !is_used_by_another(diagnostic, &all, readers_of));
        let mut checked = Self {
            runtimes: Vec::new(),
            diagnostics: deduplicated(&kept),
        };
        (checked.diagnostics).extend(names::unknown_variables(environment, None));

        let has_table = |runtime: &&Runtime| {
            (own.other_settings.iter()).any(|setting| runtime.row_of(setting.flag).is_some())
        };
        // allocconf has a use for the keys that another runtime cannot express.
        let is_own_key = |diagnostic: &Diagnostic| {
            let mut origins = own.settings.iter().filter_map(|it| it.origin.as_ref());
            diagnostic.code == Code::CannotExpress
                && origins.any(|origin| Some(&origin.key) == diagnostic.location())
        };
        for runtime in foreign_runtimes().filter(has_table) {
            let mut exported = Target::newest(runtime).resolve(sources, Delivery::Exported, device);
            let diagnostics = exported.diagnostics.into_iter();
            exported.diagnostics = diagnostics.filter(|it| !is_own_key(it)).collect();
            checked.add_tables(&exported);
            runtimes.push(exported);
        }
        if is_sole_reader
            || (allocconf::RUNTIME.variables()).any(|it| environment.get(it).is_some())
        {
            runtimes.push(own);
        }
        Self {
            runtimes,
            ..checked
        }
    }

    /// Which targets a check without one has covered, as a sentence or two.
    pub(crate) fn scope(&self) -> String {
        let (checked, mut rest): (Vec<&str>, Vec<&str>) = runtimes()
            .map(|runtime| runtime.name)
            .partition(|&name| self.runtimes.iter().any(|it| it.target.name() == name));
        rest.retain(|&name| name != OWN_TARGET);
        let mut scope = format!("Checked for {}.", listed(checked, "and"));
        if !rest.is_empty() {
            scope += &format!(" Nothing is set for {}.", listed(rest, "or"));
        }
        let settings = self.runtimes.iter().flat_map(|it| &it.settings);
        if settings
            .filter_map(Setting::location)
            .any(|at| at.source() == MPS_CONF)
        {
            scope += &format!(
                "\nStock PyTorch does not read `{MPS_CONF}`: check for it with `--target pytorch-mps`."
            );
        }
        scope
    }
}

impl From<Resolved> for Checked {
    fn from(resolved: Resolved) -> Self {
        Self {
            diagnostics: resolved.diagnostics.clone(),
            runtimes: vec![resolved],
        }
    }
}

fn resolve_unnamed(runtime: &'static Runtime, sources: &Sources, device: &DeviceInfo) -> Resolved {
    let resolver = Resolver::new(Target::newest(runtime), sources, Delivery::AsIs, device);
    resolver.unnamed().resolve()
}

/// A config file that cannot be read does not keep another runtime from starting.
fn as_warning(failure: &Diagnostic) -> Diagnostic {
    Diagnostic {
        severity: Severity::Warning,
        ..failure.clone()
    }
}

/// The runtimes that read something that is set. A variable that two of them read counts for
/// one that is addressed anyway, or else for the first.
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
            let readers = foreign_runtimes().filter(|runtime| reads(runtime, name));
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
    foreign_runtimes()
        .filter(|runtime| chosen.contains(&runtime.name))
        .collect()
}

/// Whether `diagnostic` says that a variable has no effect, while another runtime reads it and reports nothing.
fn is_used_by_another(
    diagnostic: &Diagnostic,
    all: &[&Diagnostic],
    readers_of: impl Fn(&str) -> Vec<&'static str>,
) -> bool {
    let Some(at) = diagnostic
        .location()
        .filter(|_| diagnostic.code == Code::NoEffect)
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

/// Of several targets' diagnostics about one piece of text, the most severe, or else the first.
fn deduplicated(diagnostics: &[&Diagnostic]) -> Diagnostics {
    let is_same_mistake = |a: &Diagnostic, b: &Diagnostic| {
        let places = a.location().zip(b.location());
        a.target != b.target
            && places.is_some_and(|(x, y)| {
                let overlap = x.span.start < y.span.end && y.span.start < x.span.end;
                x.shares_source(y)
                    && (overlap || a.code == b.code && x.source() != pytorch::GENERIC_CONF)
            })
    };
    let rank = |index: usize| (diagnostics[index].severity, std::cmp::Reverse(index));
    (0..diagnostics.len())
        .filter(|&this| {
            !(0..diagnostics.len()).any(|other| {
                rank(other) > rank(this) && is_same_mistake(diagnostics[this], diagnostics[other])
            })
        })
        .map(|index| diagnostics[index].clone())
        .collect()
}

//! A program that embeds this library. It reads the config file, its variables and its arguments.

use std::path::Path;

use super::declared::registries;
use super::detect::CHECK_TABLE;
use super::env_changes::cannot_express;
use super::export::{Destination, Export};
use super::framework::Framework;
use super::origin::overridden;
use super::resolved::{Limits, Resolved};
use super::resolver::Resolver;
use super::runtime::Runtime;
use super::{EnvChanges, foreign_runtimes, without_foreign_tables};
use crate::allocators::config::{Config, HeapLimits, mps};
use crate::diagnostic::text::{listed, quoted};
use crate::diagnostic::{Code, Diagnostic, OWN_TARGET, Severity};
use crate::settings::flag::{Layer, Setting};
use crate::settings::resolve::{Snapshot, apply_rules, defaults, layer};
use crate::settings::source::{CONFIG_VARIABLE, Collector, Environment, Sources, named_file};

/// No release of stock PyTorch reads this conf string.
pub(super) const MPS_CONF: &str = "PYTORCH_MPS_ALLOC_CONF";
/// The note for someone who gets that conf string without having named a target.
const NOT_FOR_STOCK_PYTORCH: &str =
    "stock PyTorch does not read `PYTORCH_MPS_ALLOC_CONF`, and needs `--target pytorch-mps`";
/// The variables that only such a program reads, each with a value that draws no diagnostic.
pub(super) const EMBEDDING_VARIABLES: [(&str, &str); 2] = [
    (CONFIG_VARIABLE, "allocconf.toml"),
    (MPS_CONF, "low_watermark_ratio:0"),
];

static FRAMEWORK: Framework = Framework {
    name: "allocconf",
    module: "allocconf",
    packages: &[],
    prefixes: &[],
    markers: &["LTC_", "ALLOCCONF"],
    unrelated_variables: &[],
};

pub(super) static RUNTIME: Runtime = Runtime {
    title: "a program that embeds allocconf",
    reads_config_file: true,
    other_variables: &[CONFIG_VARIABLE],
    read,
    rules,
    limits,
    finish_export,
    ..Runtime::new(OWN_TARGET, &FRAMEWORK)
};

fn read(resolver: &mut Resolver<'_>) {
    let sources = resolver.sources;
    resolver.collector = Collector::new(&registries().own_and_foreign);
    // The project's settings are checked where they are read.
    (sources.clone().skipping([CHECK_TABLE])).read_into(&mut resolver.collector);
    resolver.diagnostics = std::mem::take(&mut resolver.collector.diagnostics);
    if sources.is_only_environment() {
        return;
    }
    let flags = foreign_runtimes()
        .flat_map(|it| it.tables)
        .flat_map(|group| group.flags());
    resolver.other_settings = layer(defaults(flags), resolver.collector.settings.clone(), &[]);
    resolver
        .other_settings
        .retain(|setting| setting.origin.is_some());
    // Other runtimes' tables are listed, but their mistakes are not this target's.
    if resolver.is_named {
        let mut collector = Collector::new(&registries().own_and_foreign);
        without_foreign_tables(sources).read_into(&mut collector);
        resolver.diagnostics = collector.diagnostics;
    }
}

fn rules(resolver: &mut Resolver<'_>) {
    let Resolved {
        settings,
        diagnostics,
        ..
    } = &mut **resolver;
    apply_rules(&registries().own, settings, diagnostics, false);
}

fn limits(resolver: &mut Resolver<'_>) {
    let device = resolver.device;
    let working_set = device.recommended_working_set_bytes;
    let snapshot = Snapshot::new(
        &registries().own,
        resolver.settings.clone(),
        Default::default(),
    );
    let on_device =
        HeapLimits::device_diagnostics(&snapshot, working_set, device.physical_memory_bytes);
    let starts = !resolver.diagnostics.has_errors() && !on_device.has_errors();
    // Beside an error, a note on limits that will not hold is noise.
    let on_device = on_device
        .into_iter()
        .filter(|it| starts || it.severity > Severity::Note);
    resolver.diagnostics.extend(on_device);
    let limits = HeapLimits::new(&snapshot, working_set);
    let has_allocator = registries().own.registered(&mps::GROUP).is_some();
    resolver.limits = has_allocator.then_some(Limits {
        high_watermark_limit_bytes: limits.high_watermark_limit_bytes,
        low_watermark_limit_bytes: limits.low_watermark_limit_bytes,
        small_heap_bytes: limits.small_heap_bytes,
        large_heap_bytes: limits.large_heap_bytes,
        xlarge_heap_bytes: limits.xlarge_heap_bytes,
    });
    resolver.starts = starts;
    resolver.config = starts.then_some(Config { snapshot });
}

/// Points a process at the config file, and reports the settings that only that file can carry.
fn finish_export(export: &mut Export, resolved: &Resolved, sources: &Sources, to: Destination) {
    let environment = &resolved.environment;
    let diagnostics = &mut export.diagnostics;
    *diagnostics = diagnostics
        .iter()
        .filter(|it| outlasts_export(it))
        .cloned()
        .collect();
    let file = (sources.path().filter(|_| to == Destination::Process)).and_then(stable_path);
    let is_other_file_named = names_another_file(environment, sources);
    let is_file_named = named_file(environment).is_some() && !is_other_file_named;
    for setting in resolved.exported_settings() {
        // An empty variable counts as unset, so it cannot override the file.
        let is_lost = setting.flag.variable().is_some()
            && setting.flag.print(&setting.value).is_empty()
            && (setting.overrode.iter()).any(|lower| lower.layer() == Layer::File);
        let is_in_file = file.is_some() && setting.layer() == Layer::File;
        if (is_lost || resolved.target.carrier(setting.flag).is_none()) && !is_in_file {
            diagnostics.push(needs_file(setting, is_file_named));
        }
        diagnostics.extend(overridden_in_file(setting));
    }
    for setting in (resolved.other_settings.iter()).filter(|it| it.layer() != Layer::File) {
        let warning = cannot_express(setting, RUNTIME.title);
        diagnostics.push(warning.with_help("name its runtime with `--target`"));
    }
    (export.changes.set).extend(file.map(|path| (CONFIG_VARIABLE, path)));
    let replaced = (RUNTIME.variables()).filter(|&it| it != CONFIG_VARIABLE || is_other_file_named);
    export.changes.supersede(replaced, environment);
}

/// For an export whose target is ours only by default: the program may well be another runtime.
pub(super) fn allow_for_other_runtimes(
    export: &mut Export,
    sources: &Sources,
    destination: Destination,
) {
    let EnvChanges { set, unset, .. } = &mut export.changes;
    let is_read_by_another = |name: &str| foreign_runtimes().any(|runtime| runtime.reads(name));
    // A user can review printed lines, but would never notice that a process lost a variable.
    if destination == Destination::Process {
        unset.retain(|name| !is_read_by_another(name));
    }
    let snapshot = registries().own.resolve_leniently(sources);
    let tables = snapshot
        .warnings()
        .iter()
        .filter(|it| it.code == Code::SkippedTable);
    for at in tables.filter_map(Diagnostic::location) {
        let name = at.text().trim_matches(['"', '\'']);
        let has_table = |runtime: &&Runtime| runtime.tables.iter().any(|it| it.table() == name);
        if let Some(owner) = foreign_runtimes().find(has_table) {
            let message = format!("the table `{name}` needs `--target {}`", owner.name);
            let warning = Diagnostic::warning(Code::CannotExpress, message)
                .at(at, "left out")
                .with_help(format!("for {}, pass `--target allocconf`", RUNTIME.title));
            export.diagnostics.push(warning);
        }
    }
    if set.iter().any(|&(name, _)| name == MPS_CONF) {
        let mut note = Diagnostic::note(Code::NoEffect, NOT_FOR_STOCK_PYTORCH);
        let lost = unset.iter().filter(|name| is_read_by_another(name));
        let lost = listed(lost, "and");
        if !lost.is_empty() {
            note = note.with_note(format!("these lines unset {lost}, which it does read"));
        }
        export.diagnostics.push(note);
    }
}

/// The diagnostic for a setting that only a config file can carry.
fn needs_file(setting: &Setting, is_file_named: bool) -> Diagnostic {
    let mut diagnostic = cannot_express(setting, RUNTIME.title);
    let help = match (is_file_named, setting.layer()) {
        (true, Layer::File) => {
            diagnostic.severity = Severity::Note;
            format!(
                "it arrives through the file, wherever `{CONFIG_VARIABLE}` is set as it is here"
            )
        }
        (true, _) => format!("put it in the file that `{CONFIG_VARIABLE}` names"),
        (false, _) => format!(
            "keep it in a config file, and name that in `{CONFIG_VARIABLE}`, as `allocconf run` does"
        ),
    };
    diagnostic.with_help(help)
}

/// The export replaces the legacy variables, and has nothing to say of defaults and other readers' tables.
fn outlasts_export(diagnostic: &Diagnostic) -> bool {
    match diagnostic.code {
        Code::DeprecatedVariable | Code::EmptyVariable | Code::SkippedTable => false,
        _ => diagnostic.severity > Severity::Note || diagnostic.location().is_some(),
    }
}

fn overridden_in_file(setting: &Setting) -> Option<Diagnostic> {
    let is_in_file =
        |lower: &&Setting| lower.layer() == Layer::File && lower.value != setting.value;
    let lower = setting.overrode().iter().find(is_in_file)?;
    let winner = setting.location().filter(|at| at.source.is_variable)?;
    Some(overridden(
        &quoted(setting.flag.key()),
        lower.location()?,
        winner,
    ))
}

/// A path by which another process finds the same file, whatever its folder. A pipe has none.
fn stable_path(path: &Path) -> Option<String> {
    let file = path.canonicalize().ok().filter(|file| file.is_file())?;
    file.into_os_string().into_string().ok()
}

/// Whether the program would read a file that `--config` has replaced.
fn names_another_file(environment: &Environment, sources: &Sources) -> bool {
    named_file(environment)
        .zip(sources.path())
        .is_some_and(|(named, read)| {
            named != read && stable_path(named).is_none_or(|named| Some(named) != stable_path(read))
        })
}

//! The variables of a program that embeds this library.

use std::path::Path;

use super::{Destination, Export};
use crate::allocators::config::{self};
use crate::allocators::device::DeviceInfo;
use crate::diagnostic::text::{listed, quoted};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Severity};
use crate::runtimes::Assessment;
use crate::runtimes::{self, Variables, cannot_express};
use crate::settings::flag::{Layer, Setting, Spelling};
use crate::settings::source::{CONFIG_VARIABLE, Environment, Sources, named_file};

const READER: &str = "a program that embeds allocconf";
/// For whoever gets our conf string without having named a target.
pub(crate) const NOT_FOR_STOCK_PYTORCH: &str =
    "stock PyTorch does not read `PYTORCH_MPS_ALLOC_CONF`, and needs `--target pytorch-mps`";

pub(super) fn export(sources: &Sources, device: &DeviceInfo, destination: Destination) -> Export {
    let (environment, _) = sources.split_environment();
    let own_sources = runtimes::without_foreign_tables(sources);
    let assessment = Assessment::new(runtimes::registry(), &own_sources, device);
    let findings = assessment.diagnostics.iter();
    let mut diagnostics: Diagnostics = findings.filter(|it| outlasts_export(it)).cloned().collect();
    let file = (sources.path())
        .filter(|_| destination == Destination::Process)
        .and_then(lasting_name);

    let is_file_named =
        named_file(&environment).is_some() && !names_another_file(&environment, sources);

    let mut set = Vec::new();
    for group in config::registry().groups() {
        let mut pairs = Vec::new();
        let is_given = |setting: &&Setting| {
            setting.flag.table() == group.table() && setting.location().is_some()
        };
        for setting in assessment.settings().filter(is_given) {
            let Setting { flag, value, .. } = setting;
            let text = Spelling::Assignment.value(flag, value);
            // An empty variable counts as unset, so it cannot override the file.
            let is_lost = text.is_empty()
                && setting
                    .overrode()
                    .iter()
                    .any(|lower| lower.layer() == Layer::File);
            match (flag.variable(), group.conf_variable()) {
                (Some(name), _) if !is_lost => {
                    set.extend((!text.is_empty()).then_some((name, text)))
                }
                (None, Some(_)) => pairs.push(format!(
                    "{}:{}",
                    flag.name(),
                    Spelling::ConfString.value(flag, value)
                )),
                _ if file.is_some() && setting.layer() == Layer::File => {}
                _ => diagnostics.push(needs_file(setting, is_file_named)),
            }
            diagnostics.extend(overridden_in_file(setting));
        }
        let name = group.conf_variable().filter(|_| !pairs.is_empty());
        set.extend(name.map(|name| (name, pairs.join(","))));
    }
    let strays = assessment
        .settings_for_others()
        .filter(|setting| setting.layer() != Layer::File);
    diagnostics.extend(strays.map(|setting| {
        cannot_express(setting, READER).with_help("name its runtime with `--target`")
    }));

    let mut replaced: Vec<_> = config::registry().variables().collect();
    replaced.extend(names_another_file(&environment, sources).then_some(CONFIG_VARIABLE));
    set.extend(file.map(|path| (CONFIG_VARIABLE, path)));
    Export {
        variables: Variables::replacing(set, replaced, &environment),
        diagnostics,
        has_settings: assessment.settings().any(|it| it.location().is_some()),
    }
}

/// For an export whose target is ours only by default: the program may well be another runtime.
pub(super) fn mind_other_runtimes(
    export: &mut Export,
    sources: &Sources,
    destination: Destination,
) {
    let Variables { set, unset, .. } = &mut export.variables;
    // Lines can be read before they are used, but nobody sees what a process is not given.
    if destination == Destination::Process {
        unset.retain(|name| !runtimes::is_read_by_another(name));
    }
    let snapshot = config::registry().resolve_leniently(sources);
    let tables = snapshot
        .warnings()
        .iter()
        .filter(|it| it.code == Code::SkippedTable);
    for at in tables.filter_map(Diagnostic::location) {
        let name = at.text().trim_matches(['"', '\'']);
        let mut owners = runtimes::foreign_tables().into_iter();
        if let Some((table, owner)) = owners.find(|&(table, _)| table == name) {
            let message = format!("the table `{table}` needs `--target {owner}`");
            let warning = Diagnostic::warning(Code::CannotExpress, message)
                .at(at, "left out")
                .with_help(format!("for {READER}, pass `--target allocconf`"));
            export.diagnostics.push(warning);
        }
    }
    let conf_variable = config::mps::GROUP.conf_variable();
    if set.iter().any(|&(name, _)| Some(name) == conf_variable) {
        let mut note = Diagnostic::note(Code::NoEffect, NOT_FOR_STOCK_PYTORCH);
        let lost = unset
            .iter()
            .filter(|name| runtimes::is_read_by_another(name));
        let lost = listed(lost, "and");
        if !lost.is_empty() {
            note = note.with_note(format!("these lines unset {lost}, which it does read"));
        }
        export.diagnostics.push(note);
    }
}

/// The finding for a setting that only a config file can carry.
fn needs_file(setting: &Setting, is_file_named: bool) -> Diagnostic {
    let mut finding = cannot_express(setting, READER);
    let help = match (is_file_named, setting.layer()) {
        (true, Layer::File) => {
            finding.severity = Severity::Note;
            format!(
                "it arrives through the file, wherever `{CONFIG_VARIABLE}` is set as it is here"
            )
        }
        (true, _) => format!("put it in the file that `{CONFIG_VARIABLE}` names"),
        (false, _) => format!(
            "keep it in a config file, and name that in `{CONFIG_VARIABLE}`, as `allocconf run` does"
        ),
    };
    finding.with_help(help)
}

/// The export replaces the legacy variables, and has nothing to say of defaults and other readers' tables.
fn outlasts_export(finding: &Diagnostic) -> bool {
    match finding.code {
        Code::DeprecatedVariable | Code::EmptyVariable | Code::SkippedTable => false,
        _ => finding.severity > Severity::Note || finding.location().is_some(),
    }
}

fn overridden_in_file(setting: &Setting) -> Option<Diagnostic> {
    let is_in_file =
        |lower: &&Setting| lower.layer() == Layer::File && lower.value != setting.value;
    let lower = setting.overrode().iter().find(is_in_file)?;
    let winner = setting.location().filter(|at| at.source.is_variable)?;
    Some(runtimes::overridden(
        &quoted(setting.flag.key()),
        lower.location()?,
        winner,
    ))
}

/// A name by which another process finds the same file, whatever its folder. A pipe has none.
fn lasting_name(path: &Path) -> Option<String> {
    let file = path.canonicalize().ok().filter(|file| file.is_file())?;
    file.into_os_string().into_string().ok()
}

/// Whether the program would read a file that `--config` has passed over.
fn names_another_file(environment: &Environment, sources: &Sources) -> bool {
    named_file(environment)
        .zip(sources.path())
        .is_some_and(|(named, read)| {
            named != read
                && lasting_name(named).is_none_or(|named| Some(named) != lasting_name(read))
        })
}

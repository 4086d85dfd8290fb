//! The variables of a program that embeds this library.

use std::path::Path;

use super::Destination;
use crate::config::{self, Assessment};
use crate::device::DeviceInfo;
use crate::diagnostic::text::quoted;
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Severity};
use crate::flag::{Layer, Setting, Spelling};
use crate::source::{CONFIG_VARIABLE, Environment, Sources, named_file};
use crate::target::{self, Variables, cannot_express};

const READER: &str = "a program that embeds allocconf";

pub(super) fn export(
    sources: &Sources,
    device: &DeviceInfo,
    destination: Destination,
) -> (Variables, Diagnostics) {
    let (environment, _) = sources.split_environment();
    let assessment = Assessment::new(target::registry(), sources, device);
    let findings = assessment.diagnostics.iter();
    let mut diagnostics: Diagnostics = findings.filter(|it| outlasts_export(it)).cloned().collect();
    let file = (sources.path())
        .filter(|_| destination == Destination::Process)
        .and_then(lasting_name);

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
                (Some(name), _) if !is_lost => set.extend((!text.is_empty()).then_some((name, text))),
                (None, Some(_)) => pairs.push(format!("{}:{}", flag.name(), Spelling::ConfString.value(flag, value))),
                _ if file.is_some() && setting.layer() == Layer::File => {}
                _ => diagnostics.push(cannot_express(setting, READER).with_help(format!(
                    "keep it in a config file, and name that in `{CONFIG_VARIABLE}`, as `allocconf run` does"
                ))),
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
    (
        Variables::replacing(set, replaced, &environment),
        diagnostics,
    )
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
    Some(target::overridden(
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

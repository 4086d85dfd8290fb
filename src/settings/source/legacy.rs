//! Former variables: they still work, and each warning shows the exact replacement.

use std::sync::Arc;

use super::Environment;
use super::entry::{Collector, Entry};
use crate::diagnostic::text::{is_space, listed, quoted, shell_word};
use crate::diagnostic::{Code, Diagnostic, Fix, Location, SourceText};
use crate::settings::flag::{Group, Layer, NumberSyntax, Setting, Spelling};

impl Collector<'_> {
    /// Reads the legacy variables of `group`. Its current variables must have been read already.
    pub(super) fn read_legacy_variables(
        &mut self,
        group: &Group,
        environment: &Environment,
        conf_string: Option<Arc<SourceText>>,
    ) {
        let first = self.settings.len();
        for flag in group.flags() {
            for &(name, syntax) in &flag.legacy {
                let Some(variable) = self.variable(environment, name) else {
                    continue;
                };
                let mut entry = Entry::of_variable(flag, &variable, Layer::LegacyVariable);
                if entry.text.is_empty() {
                    self.report(empty_variable(&variable));
                    continue;
                }
                if syntax == NumberSyntax::C {
                    read_as_c_integer(&mut entry);
                }
                self.add(flag, entry);
            }
        }

        let (earlier, legacy) = self.settings.split_at(first);
        let uses: Vec<LegacyUse<'_>> = (0..legacy.len())
            .filter_map(|index| LegacyUse::new(earlier, &legacy[index..]))
            .collect();
        for used in &uses {
            let conf_string = conf_string
                .clone()
                .or_else(|| Some(SourceText::variable(group.conf_variable()?, None)));
            let mut warning = used.warning(&uses, conf_string.as_ref());
            if let (Some(help), Some(advice)) = (&mut warning.help, group.spec.legacy_advice) {
                *help = format!("{advice}, {help}");
            }
            self.diagnostics.push(warning);
        }
    }
}

fn empty_variable(variable: &Arc<SourceText>) -> Diagnostic {
    Diagnostic::warning(
        Code::EmptyVariable,
        format!("{} is empty, and counts as unset", quoted(&variable.name)),
    )
    .at(&variable.head(), "deprecated, and has no value")
    .with_note("other programs that read this name may take an empty value for 0")
    .with_fix("unset it", Fix::remove(&variable.whole()))
}

/// Rewrites hexadecimal and octal as decimal.
fn read_as_c_integer(entry: &mut Entry) {
    let unsigned = entry.text.strip_prefix(['+', '-']).unwrap_or(&entry.text);
    let sign = &entry.text[..entry.text.len() - unsigned.len()];
    let (digits, radix) = match unsigned.strip_prefix('0') {
        Some(rest) if rest.starts_with(['x', 'X']) => (&rest[1..], 16),
        Some(rest) if !rest.is_empty() => (rest, 8),
        _ => return,
    };
    match u128::from_str_radix(digits, radix) {
        Ok(number) if !digits.starts_with('+') => entry.text = format!("{sign}{number}"),
        _ => entry.source_error = Some("a leading 0 means octal here".to_owned()),
    }
}

/// A legacy variable with a valid value.
struct LegacyUse<'a> {
    setting: &'a Setting,
    variable: &'a Arc<SourceText>,
    /// The other variable that sets the same flag, and wins.
    overridden_by: Option<&'a Location>,
}

impl<'a> LegacyUse<'a> {
    fn new(earlier: &'a [Setting], this_and_later: &'a [Setting]) -> Option<Self> {
        let (setting, later) = this_and_later.split_first()?;
        let current = earlier
            .iter()
            .filter(|other| other.layer() == Layer::Variable);
        let winner = later
            .iter()
            .chain(current)
            .rfind(|other| std::ptr::eq(other.flag, setting.flag));
        Some(Self {
            setting,
            variable: &setting.location()?.source,
            overridden_by: winner.and_then(Setting::location),
        })
    }

    fn moves_to_conf_string(&self) -> bool {
        self.overridden_by.is_none() && self.setting.flag.variable().is_none()
    }

    fn spelt(&self, spelling: Spelling) -> String {
        spelling.value(self.setting.flag, &self.setting.value)
    }

    fn warning(&self, all: &[Self], conf_string: Option<&Arc<SourceText>>) -> Diagnostic {
        let (flag, name) = (self.setting.flag, quoted(&self.variable.name));
        let warning =
            Diagnostic::warning(Code::DeprecatedVariable, format!("{name} is deprecated"));
        if let Some(winner) = self.overridden_by {
            let warning = warning
                .at(&self.variable.head(), "has no effect")
                .with_related(winner, "this value is used");
            return warning.with_fix("unset it", Fix::remove(&self.variable.whole()));
        }
        let warning = warning.at(
            &self.variable.head(),
            format!("the former name of {}", quoted(flag.key())),
        );
        match (flag.variable(), conf_string) {
            (Some(current), _) => {
                let value = self.spelt(Spelling::Assignment);
                let help = format!(
                    "replace it with {}",
                    quoted(&format!("{current}={}", shell_word(&value)))
                );
                warning.with_fix(
                    help,
                    Fix::replace(&self.variable.whole(), format!("{current}={value}")),
                )
            }
            (None, Some(conf_string)) => {
                let (help, fix) = move_to_conf_string(all, conf_string);
                warning.with_fix(help, fix)
            }
            (None, None) => {
                let line = format!("{} = {}", flag.name(), self.spelt(Spelling::Toml));
                warning.with_help(format!(
                    "replace it with {} under `[{}]` in the config file",
                    quoted(&line),
                    flag.table()
                ))
            }
        }
    }
}

/// Moves all the legacy variables into the existing conf string at once, so that one fix cannot undo another.
fn move_to_conf_string(all: &[LegacyUse<'_>], conf_string: &Arc<SourceText>) -> (String, Fix) {
    let moved = || all.iter().filter(|used| used.moves_to_conf_string());
    let body = conf_string.body();
    let present = body
        .text()
        .trim_matches(|c| is_space(c) || c == ',' || c == ';');
    let mut pairs = Vec::from_iter((!present.is_empty()).then(|| present.to_owned()));
    for used in moved() {
        let value = used.spelt(Spelling::ConfString);
        pairs.push(format!("{}:{value}", used.setting.flag.name()));
    }
    let (name, value) = (&conf_string.name, pairs.join(","));
    let fix = Fix::replace(&conf_string.whole(), format!("{name}={value}"));
    let fix = moved().fold(fix, |fix, used| fix.and(&used.variable.whole(), ""));
    let replaced = match moved().count() {
        1 => "it".to_owned(),
        _ => listed(moved().map(|used| &used.variable.name), "and"),
    };
    let help = format!("replace {replaced} with `{name}={}`", shell_word(&value));
    (help, fix)
}

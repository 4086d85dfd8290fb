//! What to say about a key that no flag has.

use super::entry::Collector;
use crate::diagnostic::similar::{help_beyond_renaming, similar};
use crate::diagnostic::text::{listed, quoted};
use crate::diagnostic::{Code, Diagnostic, Location};
use crate::settings::flag::{FlagInfo, Group, Registry};

/// What an unknown key was meant to be. Each source turns this into a fix in its own syntax.
pub(super) enum Verdict {
    /// A flag of the group in which the key stands.
    Misspelt(&'static FlagInfo),
    /// A flag of another group.
    Elsewhere(&'static FlagInfo),
    /// One of several flags, or one whose value means something else. The help says so, and there is no fix.
    Unclear,
    Unknown,
}

/// Looking for what a key meant is slow, and past this many findings nobody will see the answer.
const MOST_FINDINGS_WITH_HINTS: usize = 500;

impl Collector<'_> {
    /// [`unknown_key`], for a source that may hold any number of them.
    pub(super) fn unknown_key(
        &self,
        group: Option<&Group>,
        key: &Location,
        typed: &str,
    ) -> (Diagnostic, Verdict) {
        if self.diagnostics.len() > MOST_FINDINGS_WITH_HINTS {
            return (
                bare_error(typed).at(key, "no such setting"),
                Verdict::Unclear,
            );
        }
        unknown_key(self.registry, group, key, typed)
    }
}

fn bare_error(typed: &str) -> Diagnostic {
    Diagnostic::error(Code::UnknownKey, format!("unknown key {}", quoted(typed)))
}

/// The error for `typed`, which stands at `key` in `group`, or outside any group.
pub(super) fn unknown_key(
    registry: &Registry,
    group: Option<&Group>,
    key: &Location,
    typed: &str,
) -> (Diagnostic, Verdict) {
    let error = bare_error(typed);
    if let Some(explanation) = group.and_then(|group| group.spec.explain_key?(typed)) {
        return (
            error.at(key, "not read here").with_note(explanation),
            Verdict::Unknown,
        );
    }
    let named = |names: Vec<&str>| {
        registry
            .flags()
            .filter(|flag| names.contains(&flag.name()))
            .collect::<Vec<_>>()
    };
    let mut meant = named(vec![typed]);
    if let Some(group) = group.filter(|_| meant.is_empty()) {
        meant = similar(typed, group.flags().map(FlagInfo::name))
            .into_iter()
            .filter_map(|name| group.flag(name))
            .collect();
    }
    if meant.is_empty() {
        meant = similar(typed, registry.flags().map(FlagInfo::key))
            .into_iter()
            .filter_map(|key| registry.flag(key))
            .collect();
    }
    if meant.is_empty() {
        meant = named(similar(typed, registry.flags().map(FlagInfo::name)));
    }

    let is_here = |flag: &FlagInfo| group.is_some_and(|group| group.table() == flag.table());
    let plain = |error: Diagnostic| error.at(key, "no such setting");
    if let [flag] = meant[..]
        && let Some(help) = help_beyond_renaming(
            typed,
            if is_here(flag) {
                flag.name()
            } else {
                flag.key()
            },
        )
    {
        return (plain(error).with_help(help), Verdict::Unclear);
    }
    match meant[..] {
        [flag] if is_here(flag) => (plain(error), Verdict::Misspelt(flag)),
        [flag] if flag.name() == typed => (
            error.at(key, format!("this is a key of `[{}]`", flag.table())),
            Verdict::Elsewhere(flag),
        ),
        [flag] => (plain(error), Verdict::Elsewhere(flag)),
        [] => {
            let known = match group {
                Some(group) => format!(
                    "the keys are {}",
                    listed(group.flags().map(FlagInfo::name), "and")
                ),
                None => format!(
                    "keys belong to the tables {}",
                    listed(registry.groups().iter().map(|group| group.table()), "and")
                ),
            };
            (plain(error).with_note(known), Verdict::Unknown)
        }
        _ => {
            let names = meant.iter().map(|flag| {
                if is_here(flag) {
                    flag.name()
                } else {
                    flag.key()
                }
            });
            (
                plain(error).with_help(format!("did you mean {}?", listed(names, "or"))),
                Verdict::Unclear,
            )
        }
    }
}

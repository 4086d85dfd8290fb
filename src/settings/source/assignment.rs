//! `KEY=VALUE`, as `--set` takes it.

use super::entry::{Collector, Entry};
use super::keys::{KeyMatch, with_rename};
use crate::diagnostic::text::{quoted, trimmed_range};
use crate::diagnostic::{Code, Diagnostic, Fix, Location};
use crate::settings::flag::Layer;

impl Collector<'_> {
    pub(super) fn read_assignment(&mut self, assignment: &Location, layer: Layer) {
        let text = assignment.text();
        let Some(at) = text.find('=').or_else(|| text.find(':')) else {
            let message = format!("expected `KEY=VALUE`, found {}", quoted(text));
            let error = Diagnostic::error(Code::Syntax, message).at(assignment, "has no `=`");
            return self.report(error.with_help("add `=` and a value"));
        };
        let separator = assignment.part(at..at + 1);
        if separator.text() != "=" {
            let fix = Fix::replace(&separator, "=");
            let help = format!("write {}", quoted(&fix.applied_to(assignment)));
            let error = Diagnostic::error(Code::Syntax, "expected `=` after the key, found `:`");
            self.report(error.at(&separator, "expected `=`").with_fix(help, fix));
        }
        self.read_keyed_value(
            assignment.part(trimmed_range(&text[..at])),
            assignment.part(at + 1..text.len()),
            layer,
        );
    }

    /// A value under its full, dotted key.
    pub(super) fn read_keyed_value(&mut self, key: Location, value: Location, layer: Layer) {
        if let Some(flag) = self.registry.flag(key.text()) {
            return self.add(flag, Entry::of_assignment(flag, key, value, layer));
        }
        let in_group = key
            .text()
            .rsplit_once('.')
            .and_then(|(table, name)| Some((self.registry.group(table)?, name)));
        let typed = in_group.map_or(key.text(), |(_, name)| name);
        let error = match self.unknown_key(in_group.map(|(group, _)| group), &key, typed) {
            (error, KeyMatch::Misspelt(flag) | KeyMatch::OtherGroup(flag)) => {
                with_rename(error, &key, flag.key(), &key.through(&value))
            }
            (error, KeyMatch::Ambiguous) => error,
            (error, KeyMatch::Unknown) => error.with_help("remove it"),
        };
        self.report(error);
    }
}

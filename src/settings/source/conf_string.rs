//! A conf string's pairs as settings of one group.

use super::conf_syntax::{Pair, split};
use super::entry::{Collector, Entry, missing_value};
use super::keys::{KeyMatch, with_rename};
use super::tables::past_nesting_limit;
use crate::diagnostic::text::quoted;
use crate::diagnostic::{Code, Diagnostic, Fix, Location};
use crate::settings::MAX_NESTING;
use crate::settings::flag::{FlagInfo, Group, Layer, Origin, Spelling, unquote};

/// The error for a conf string whose brackets nest past the limit.
pub(crate) fn lists_too_deep(string: &Location) -> Option<Diagnostic> {
    let mut depth = 0_usize;
    let at = string.text().bytes().position(|byte| {
        depth = (depth + usize::from(byte == b'[')).saturating_sub(usize::from(byte == b']'));
        depth > MAX_NESTING
    })?;
    Some(past_nesting_limit().at(&string.part(at..at + 1), "too deep"))
}

impl Collector<'_> {
    pub(crate) fn read_conf_string(
        &mut self,
        group: &'static Group,
        string: &Location,
        layer: Layer,
    ) {
        if let Some(error) = lists_too_deep(string) {
            return self.report(error);
        }
        let (pairs, syntax_errors) = split(string, &|key| group.flag(key).map(FlagInfo::kind));
        self.diagnostics.extend(syntax_errors);
        for pair in pairs {
            match group.flag(pair.key.text()) {
                None => self.report(self.unknown_pair(group, &pair, string)),
                Some(flag) if layer == Layer::Update && !flag.is_live() => {
                    let error = flag.fixed_error().at(&pair.key, "fixed after start-up");
                    self.report(error.with_fix(
                        "remove it here, and set it before the program starts",
                        pair.removal(string),
                    ));
                }
                Some(flag) if pair.value.text().is_empty() => {
                    let colon = pair.key.until(&pair.value);
                    self.report(missing_value(flag, &pair.key, &colon, Spelling::ConfString));
                    self.refused.push(flag);
                }
                Some(flag) => {
                    let mut entry = Entry::new(Origin::new(
                        layer,
                        Spelling::ConfString,
                        pair.key,
                        pair.value,
                    ));
                    if flag.kind().is_text() {
                        entry.text = unquote(&entry.text).into_owned();
                    }
                    self.add(flag, entry);
                }
            }
        }
    }

    fn unknown_pair(&self, group: &Group, pair: &Pair, string: &Location) -> Diagnostic {
        let whole = pair.key.through(&pair.value);
        if !pair.key.text().contains(char::is_alphabetic) {
            let message = format!("expected `key:value`, found {}", quoted(whole.text()));
            let error = Diagnostic::error(Code::Syntax, message).at(&whole, "has no key");
            return error.with_fix("give it a key, or remove it", pair.removal(string));
        }
        let joined_value = |flag: &FlagInfo| pair.key.text().strip_prefix(flag.name());
        let is_joined =
            |flag: &&FlagInfo| joined_value(flag).is_some_and(|it| flag.parse(it).is_ok());
        if let Some(flag) = group.flags().find(is_joined).filter(|_| !pair.has_colon()) {
            let end = flag.name().len();
            let fix = Fix::replace(&pair.key.part(end..end), ":");
            let help = format!("write {}", quoted(&fix.applied_to(&whole)));
            let error = Diagnostic::error(
                Code::Syntax,
                format!("expected `:` after {}", quoted(flag.name())),
            );
            return error
                .at(&pair.key, "the key runs into its value")
                .with_fix(help, fix);
        }
        match self.unknown_key(Some(group), &pair.key, pair.key.text()) {
            (error, KeyMatch::Misspelt(flag)) => with_rename(error, &pair.key, flag.name(), &whole),
            (error, KeyMatch::OtherGroup(flag)) => {
                let help = format!(
                    "remove it here, and set {} in the config file",
                    quoted(flag.key())
                );
                error.with_fix(help, pair.removal(string))
            }
            (error, KeyMatch::Ambiguous) => error,
            (error, KeyMatch::Unknown) => error.with_fix("remove it", pair.removal(string)),
        }
    }
}

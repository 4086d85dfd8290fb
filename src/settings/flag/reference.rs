//! The flag reference, written from the declarations.

use super::{FlagInfo, Registry, Spelling};
use crate::diagnostic::text::listed;

impl Registry {
    /// The reference of every flag, as Markdown that starts at the second level of headings.
    pub fn reference(&self) -> String {
        self.reference_of(|flag| self.facts(flag))
    }

    /// As [`Self::reference`], with these named lines under each flag.
    pub(crate) fn reference_of(
        &self,
        facts: impl Fn(&FlagInfo) -> Vec<(&'static str, String)>,
    ) -> String {
        let mut sections = Vec::new();
        for group in self.groups() {
            sections.push(format!("## `[{}]`\n\n{}\n", group.table(), group.doc()));
            for flag in group.flags() {
                let facts = facts(flag)
                    .into_iter()
                    .map(|(name, fact)| format!("- {name}: {fact}\n"));
                sections.push(format!(
                    "### `{}`\n\n{}\n\n{}",
                    flag.key(),
                    flag.doc(),
                    facts.collect::<String>()
                ));
            }
        }
        sections.join("\n")
    }

    /// Every flag's argument, summary and values, as plain text for a program's `--help`.
    pub fn help(&self) -> String {
        let mut sections = Vec::new();
        for group in self.groups() {
            let mut section = format!("Settings of [{}]:\n", group.table());
            for flag in group.flags() {
                let (name, value) = (self.argument_name(flag), flag.kind().value_name());
                section += &format!("  {name}={value}\n      {}\n", flag.summary());
                for (name, fact) in self.facts(flag) {
                    if !["Argument", "At run time"].contains(&name) {
                        section += &format!("      {name}: {fact}\n");
                    }
                }
            }
            sections.push(section);
        }
        sections.join("\n")
    }

    /// The name of `flag`'s argument, if its group declares a prefix and so expects arguments.
    pub(crate) fn declared_argument(&self, flag: &FlagInfo) -> Option<String> {
        let prefix = self.group(flag.table())?.spec.argument_prefix;
        prefix.map(|_| self.argument_name(flag))
    }

    /// What there is to know about `flag` beside its doc comment, as named lines.
    pub(crate) fn facts(&self, flag: &FlagInfo) -> Vec<(&'static str, String)> {
        let conf_variable = self
            .group(flag.table())
            .and_then(|group| group.conf_variable());
        let in_conf_string = conf_variable.map(|name| format!("{name}={}:VALUE", flag.name()));
        let variables: Vec<String> = flag
            .variable()
            .map(|name| format!("{name}=VALUE"))
            .into_iter()
            .chain(in_conf_string)
            .collect();
        let argument = self
            .declared_argument(flag)
            .map(|name| format!("{name}=VALUE"));
        let changes = if flag.is_live() {
            "can change"
        } else {
            "fixed after start-up"
        };
        let facts = [
            ("Takes", flag.expected()),
            ("Bits", flag.bit_legend().unwrap_or_default()),
            (
                "Default",
                format!("`{}`", Spelling::Toml.value(flag, flag.default())),
            ),
            ("Variable", listed(variables, "or")),
            ("Argument", listed(argument, "or")),
            ("Deprecated", listed(flag.legacy_variables(), "and")),
            ("At run time", changes.to_owned()),
        ];
        facts
            .into_iter()
            .filter(|(_, fact)| !fact.is_empty())
            .collect()
    }
}

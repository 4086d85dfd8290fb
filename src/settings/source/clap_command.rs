//! A registry's flags as options of a runtime's own `clap::Command`.

use std::ffi::OsString;

use clap::{Arg, ArgAction, ArgMatches, Command, builder::ValueParser};

use super::Arguments;
use super::arguments::{declared_twice, may_be_value, with_dashes};
use crate::diagnostic::Diagnostics;
use crate::settings::flag::{FlagInfo, Registry, Spelling};

impl Registry {
    /// Gives `command` an option for each flag, with its help. Needs the `clap` feature.
    ///
    /// A boolean with no value is true, and `--kv-cache` stands for `--kv_cache`.
    ///
    /// Clap only collects the text. Pass its matches to [`arguments_in`](Self::arguments_in), and
    /// the values are checked and layered as any others are. It fails if `command` already has
    /// an option of the same name.
    ///
    /// ```
    /// use allocconf::{Config, Registry, Sources, flags::lazy};
    ///
    /// let registry = Registry::new(&[&lazy::GROUP])?;
    /// let command = registry.augment_command(clap::Command::new("engine"))?;
    /// let matches = command.get_matches_from(["engine", "--torch_lazy_reuse_ir", "true"]);
    /// let config = Config::load(&Sources::new().arguments(registry.arguments_in(&matches)))?;
    /// assert!(config.get(&lazy::REUSE_IR));
    /// # Ok::<(), allocconf::Diagnostics>(())
    /// ```
    pub fn augment_command(&self, mut command: Command) -> Result<Command, Diagnostics> {
        let mut clashes = Diagnostics::default();
        let arguments: Vec<_> = self.arguments().collect();
        for (name, flag) in &arguments {
            let long = name.trim_start_matches('-');
            if is_taken(&command, long)
                || command
                    .get_arguments()
                    .any(|own| own.get_id() == flag.key())
            {
                clashes.push(declared_twice(name));
            }
            let alias = with_dashes(long);
            let is_free = !is_taken(&command, &alias)
                && arguments.iter().all(|(other, _)| other[2..] != alias);
            let option = self.option(flag).long(long.to_owned());
            command = command.arg(option.aliases(is_free.then_some(alias)));
        }
        clashes.into_result(command)
    }

    /// A command line in which each boolean with no value has become `--name=true`. Needs the `clap` feature.
    ///
    /// Clap takes the word after `--verbose` for its value, even if that is a file or a subcommand.
    /// A command that has those should parse the result of this method.
    pub fn expand_switches(
        &self,
        command_line: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Vec<OsString> {
        let switches: Vec<_> = self
            .arguments()
            .filter(|(_, flag)| flag.kind().is_bool())
            .collect();
        let mut words = command_line.into_iter().map(Into::into).peekable();
        let mut expanded = Vec::new();
        while let Some(mut word) = words.next_if(|word| word != "--") {
            let switch = switches
                .iter()
                .find(|(name, _)| word == **name || word == *with_dashes(name));
            if switch
                .is_some_and(|(_, flag)| words.peek().is_none_or(|next| !may_be_value(flag, next)))
            {
                word.push("=true");
            }
            expanded.push(word);
        }
        expanded.extend(words);
        expanded
    }

    /// What clap found for the options of [`augment_command`](Self::augment_command), in `matches`
    /// and then in its subcommands. Needs the `clap` feature.
    pub fn arguments_in(&self, matches: &ArgMatches) -> Arguments {
        let mut arguments = Arguments::default();
        for (name, flag) in self.arguments() {
            let levels = std::iter::successors(Some(matches), |outer| Some(outer.subcommand()?.1));
            let values = levels.filter_map(|level| level.try_get_raw(flag.key()).ok()?);
            for value in values.flatten() {
                arguments.add(flag, &name, &format!("={}", value.to_string_lossy()), value);
            }
        }
        arguments
    }

    /// Clap is given no default, which would hide the file and the variables.
    fn option(&self, flag: &'static FlagInfo) -> Arg {
        let default = Spelling::Toml.value(flag, flag.default());
        let summary = flag.summary();
        let facts = self.facts(flag).into_iter();
        let facts: Vec<String> = facts
            .filter(|(name, _)| *name != "Argument")
            .map(|(name, fact)| format!("{name}: {fact}"))
            .collect();
        let option = match flag.kind().is_bool() {
            true => Arg::new(flag.key())
                .num_args(0..=1)
                .default_missing_value("true"),
            false => Arg::new(flag.key()),
        };
        option
            .action(ArgAction::Append)
            .value_parser(ValueParser::os_string())
            .value_name(flag.kind().value_name())
            .allow_negative_numbers(true)
            .help_heading(format!("Settings of [{}]", flag.table()))
            .help(format!(
                "{} [default: {default}]",
                summary.trim_end_matches('.')
            ))
            .long_help(format!("{}\n\n{}", flag.doc(), facts.join("\n")))
    }
}

/// Whether `command` already has a meaning for `--long`.
fn is_taken(command: &Command, long: &str) -> bool {
    let options = command.get_arguments().flat_map(|own| {
        own.get_all_aliases()
            .into_iter()
            .flatten()
            .chain(own.get_long())
    });
    let subcommands = command
        .get_subcommands()
        .flat_map(|sub| sub.get_all_long_flag_aliases().chain(sub.get_long_flag()));
    let is_built_in = match long {
        "help" => !command.is_disable_help_flag_set(),
        "version" => !command.is_disable_version_flag_set(),
        _ => false,
    };
    is_built_in || options.chain(subcommands).any(|own| own == long)
}

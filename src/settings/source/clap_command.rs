//! A registry's flags as options of a runtime's own `clap::Command`.

use clap::{Arg, ArgAction, ArgMatches, Command, builder::ValueParser};

use super::Arguments;
use crate::diagnostic::text::quoted;
use crate::diagnostic::{Code, Diagnostic, Diagnostics};
use crate::settings::flag::{FlagInfo, Kind, Registry, Spelling};

impl Registry {
    /// Gives `command` an option for each flag, with its help. Needs the `clap` feature.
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
        for (name, flag) in self.arguments() {
            let long = name.trim_start_matches('-');
            let is_taken = command.get_arguments().any(|own| {
                let mut longs = own.get_all_aliases().into_iter().flatten();
                own.get_id() == flag.key()
                    || own.get_long() == Some(long)
                    || longs.any(|alias| alias == long)
            });
            let is_built_in = match long {
                "help" => !command.is_disable_help_flag_set(),
                "version" => !command.is_disable_version_flag_set(),
                _ => false,
            };
            let names_a_subcommand = command.get_subcommands().any(|sub| {
                let mut longs = sub
                    .get_long_flag()
                    .into_iter()
                    .chain(sub.get_all_long_flag_aliases());
                longs.any(|own| own == long)
            });
            if is_taken || is_built_in || names_a_subcommand {
                let message = format!("the argument {} is declared twice", quoted(&name));
                clashes.push(Diagnostic::error(Code::InvalidDeclaration, message));
            }
            command = command.arg(self.option(flag).long(long.to_owned()));
        }
        clashes.into_result(command)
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
        Arg::new(flag.key())
            .action(ArgAction::Append)
            .value_parser(ValueParser::os_string())
            .value_name(value_name(flag.kind()))
            .allow_negative_numbers(true)
            .help_heading(format!("Settings of [{}]", flag.table()))
            .help(format!(
                "{} [default: {default}]",
                summary.trim_end_matches('.')
            ))
            .long_help(format!("{}\n\n{}", flag.doc(), facts.join("\n")))
    }
}

fn value_name(kind: &Kind) -> &'static str {
    match kind {
        Kind::Bool => "BOOL",
        Kind::Integer { .. } | Kind::Float => "NUMBER",
        Kind::Text => "TEXT",
        Kind::Bytes => "SIZE",
        Kind::Mask => "MASK",
        Kind::Choice(_) => "CHOICE",
        Kind::List(_) => "LIST",
        Kind::Optional(inner) => value_name(inner),
    }
}

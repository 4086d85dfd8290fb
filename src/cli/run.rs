//! `allocconf run`.

use std::ffi::OsString;
use std::process::Command;

use super::console::Console;
use super::exec::exec;
use super::options::{SettingsOptions, TargetOption};
use super::outcome::{Failure, Outcome};
use crate::diagnostic::text::quoted;
use crate::runtimes::export::{Destination, Export};
use crate::settings::source::Environment;

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: the command's; 125 if the settings are refused, 126 if the command cannot run, 127 if it is not found."
)]
pub(super) struct Run {
    #[command(flatten)]
    target: TargetOption,

    /// The program and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,

    #[command(flatten)]
    settings: SettingsOptions,
}

impl Run {
    pub(super) fn run(self, environment: Environment, console: &mut Console) -> Outcome {
        let device = self.settings.open_device()?;
        let (target, detected) = self.target.detect(&self.settings, &environment);
        detected.inspect(|it| console.stderr_line(format!("Detected {it}.")));
        let sources = self.settings.sources(environment)?;
        let export = Export::new(
            &sources,
            target.as_ref(),
            device.info(),
            Destination::Process,
        );
        console.diagnostics_to_stderr(&export.diagnostics);
        let program = &self.command[0];
        if export.diagnostics.has_errors() {
            let program = quoted(&program.to_string_lossy());
            return Err(Failure::Message(format!(
                "{program} was not started, because of the errors above"
            )));
        }
        let mut command = Command::new(program);
        command.args(&self.command[1..]).envs(export.changes.set);
        for name in export.changes.unset {
            command.env_remove(name);
        }
        Err(exec(&mut command, console))
    }
}

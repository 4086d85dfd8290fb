//! `allocconf record`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::console::Console;
use super::exec::exec;
use super::outcome::{Failure, Outcome};
use super::output_file::OutputFile;
use crate::diagnostic::text::quoted;
use crate::settings::source::Environment;
use crate::tuning::record::{self, Interpreter, Recording};

#[derive(clap::Args)]
#[command(after_help = "\
Example: allocconf record -o trace.csv -- python train.py --epochs 1

Exit status: the command's; 125 if recording cannot begin, 126 if the command cannot run, \
127 if it is not found.")]
pub(super) struct Record {
    /// The CSV file to write, row by row as the command runs
    #[arg(short, long, value_name = "TRACE")]
    output: PathBuf,

    /// The PyTorch device to record, such as cpu or cuda:1. With meta, it records fake and meta
    /// tensors, which take no memory [default: mps if there is one, or cpu]
    #[arg(long, value_name = "DEVICE", value_parser = record::parse_device)]
    tensors_on: Option<String>,

    /// Python and its arguments, or a program that starts Python
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Record {
    pub(super) fn run(self, environment: &Environment, console: &mut Console) -> Outcome {
        let Some((program, arguments)) = self.command.split_first() else {
            return Err(Failure::message("there is no command to record"));
        };
        let program_file = record::locate_program(program, environment);
        self.check_output(&program_file, arguments)?;

        let name = quoted(&program.to_string_lossy());
        match Interpreter::of(&program_file, arguments) {
            Interpreter::Isolated(option) => {
                return Err(Failure::Message(format!(
                    "Python's option -{option} keeps it from loading the recorder; \
                     run the script with Python, without that option"
                )));
            }
            Interpreter::Wrapper if program_file.is_file() => {
                let old_trace = match self.output.exists() {
                    true => format!(
                        "; until then {} is from an earlier run",
                        quoted(&self.output.to_string_lossy())
                    ),
                    false => String::new(),
                };
                console.stderr_line(format_args!(
                    "allocconf: {name} is not Python; nothing is recorded unless it starts Python \
                     and passes PYTHONPATH on{old_trace}"
                ));
            }
            _ => {}
        }
        let device = self.tensors_on.as_deref();
        let mut recording =
            Recording::prepare(program, arguments, &self.output, device, environment).map_err(
                |error| Failure::Message(format!("cannot set up the recorder: {error}")),
            )?;
        Err(exec(&mut recording.command, console))
    }

    /// Fails early if the trace cannot be written. It does not change the file.
    fn check_output(&self, program: &Path, arguments: &[OsString]) -> Result<(), Failure> {
        if let Some(reason) = record::unusable_output(&self.output) {
            let path = self.output.display();
            return Err(Failure::Message(format!(
                "cannot record to {path}: {reason}"
            )));
        }
        let named: Vec<_> = record::named_paths(arguments).collect();
        let streams = ["/dev/stdin", "/dev/stdout", "/dev/stderr"].map(Path::new);
        let inputs = (named.iter().map(PathBuf::as_path)).chain(streams);
        OutputFile::create(&self.output, &inputs.chain([program]).collect::<Vec<_>>()).map(drop)
    }
}

//! `allocconf man`.

use std::fs;
use std::path::{Path, PathBuf};

use super::console::Console;
use super::outcome::{Failure, Outcome, Status};
use super::output_file::OutputFile;
use crate::diagnostic::text::{listed, printable, quoted};

#[derive(clap::Args)]
pub(super) struct Man {
    /// The command whose page to print [default: the page of allocconf itself]
    command: Option<String>,

    /// Write all the pages into this folder instead, such as ~/.local/share/man/man1
    #[arg(short, long, value_name = "FOLDER", conflicts_with = "command")]
    output: Option<PathBuf>,
}

impl Man {
    pub(super) fn run(self, definition: clap::Command, console: &mut Console) -> Outcome {
        let mut program = definition.disable_help_subcommand(true);
        // This gives each command its full name and the global options.
        program.build();
        if let Some(folder) = &self.output {
            return write_all(&program, folder, console);
        }
        let command = match &self.command {
            None => &program,
            Some(name) => program.find_subcommand(name).ok_or_else(|| {
                let names = program.get_subcommands().map(clap::Command::get_name);
                let names = listed(names, "and");
                Failure::Message(format!("no command {}; there are {names}", quoted(name)))
            })?,
        };
        console.line(page(command)?.1.trim_end());
        Ok(Status::Fine)
    }
}

fn write_all(program: &clap::Command, folder: &Path, console: &mut Console) -> Outcome {
    fs::create_dir_all(folder)
        .map_err(|error| Failure::Message(format!("cannot make {}: {error}", folder.display())))?;
    for command in [program].into_iter().chain(program.get_subcommands()) {
        let (name, text) = page(command)?;
        let path = folder.join(name);
        OutputFile::create(&path, &[])?.commit_text(&text)?;
        console.line(printable(&path.to_string_lossy()));
    }
    Ok(Status::Fine)
}

/// The file name and the roff source of a command's page.
fn page(command: &clap::Command) -> Result<(String, String), Failure> {
    let source = concat!("allocconf ", env!("CARGO_PKG_VERSION"));
    // An empty date would shift the later fields of the title line.
    let page = (clap_mangen::Man::new(command.clone()).date(" ")).source(source);
    let mut text = Vec::new();
    page.render(&mut text).map_err(Failure::message)?;
    let text = String::from_utf8_lossy(&text).into_owned();
    Ok((page.get_filename(), text))
}

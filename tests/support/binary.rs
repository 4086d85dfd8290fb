//! Runs the `allocconf` binary in a folder of its own, with an empty environment.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};

pub struct Sandbox {
    folder: tempfile::TempDir,
    variables: Vec<(String, std::ffi::OsString)>,
}

#[derive(Debug)]
pub struct Run {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            variables: Vec::new(),
        }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables
            .push((name.to_owned(), value.as_ref().to_owned()));
        self
    }

    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
        self
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_allocconf"));
        command
            .args(with_fixed_device(arguments))
            .current_dir(self.path())
            .env_clear()
            .envs(self.variables.clone())
            .stdin(Stdio::null());
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Run {
        Run::of(&mut self.command(arguments))
    }
}

/// On a Mac the default device is the real GPU, whose figures no test can know.
fn with_fixed_device<'a>(arguments: &[&'a str]) -> Vec<&'a str> {
    let mut arguments = arguments.to_vec();
    if cfg!(target_os = "macos")
        && let [
            "check" | "show" | "export" | "run" | "replay" | "tune",
            rest @ ..,
        ] = &arguments[..]
        && !rest.iter().any(|word| word.starts_with("--device"))
    {
        arguments.insert(1, "--device=mac-32gb");
    }
    arguments
}

impl Run {
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        let Some(status) = output.status.code() else {
            panic!("{}: {stderr}", output.status);
        };
        Self {
            status,
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr,
        }
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

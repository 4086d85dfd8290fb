//! Records the allocations of a PyTorch program.
//!
//! The recorder is Python. It is injected as a `sitecustomize` module on `PYTHONPATH`, so Python
//! runs the script exactly as it normally would, under any wrapper.

mod interpreter;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io, process};

use tempfile::TempDir;

pub(crate) use self::interpreter::{Interpreter, locate_program};
use crate::diagnostic::text::{listed, quoted};
use crate::settings::source::Environment;

/// The names and sources of the modules of the recorder, a Python package.
pub const RECORDER_MODULES: [(&str, &str); 9] = [
    ("__init__", include_str!("python/recorder/__init__.py")),
    ("call_sites", include_str!("python/recorder/call_sites.py")),
    ("compiled", include_str!("python/recorder/compiled.py")),
    (
        "dispatch_keys",
        include_str!("python/recorder/dispatch_keys.py"),
    ),
    ("in_place", include_str!("python/recorder/in_place.py")),
    ("mode", include_str!("python/recorder/mode.py")),
    ("scratch", include_str!("python/recorder/scratch.py")),
    ("storages", include_str!("python/recorder/storages.py")),
    ("trace_file", include_str!("python/recorder/trace_file.py")),
];

const PACKAGE: &str = "_allocconf_record";

/// A command that is set up to be recorded.
pub(crate) struct Recording {
    pub(crate) command: Command,
    /// The recorder's modules. Once the command has started, the recorder removes this folder.
    _folder: TempDir,
}

impl Recording {
    pub(crate) fn prepare(
        program: &OsStr,
        arguments: &[OsString],
        trace: &Path,
        device: Option<&str>,
        environment: &Environment,
    ) -> io::Result<Self> {
        let folder = python_folder()?;
        let mut command = Command::new(program);
        let mut is_wrapper = !interpreter::is_python(program);
        for argument in arguments {
            is_wrapper &= !interpreter::is_python(argument);
            // `env PYTHONPATH=src python` would remove the recorder from the path.
            match (argument.to_str()).and_then(|word| word.strip_prefix("PYTHONPATH=")) {
                Some(own) if is_wrapper => {
                    let mut assignment = OsString::from("PYTHONPATH=");
                    assignment.push(search_path(folder.path(), Some(own.as_ref()))?);
                    command.arg(assignment)
                }
                _ => command.arg(argument),
            };
        }
        let search_path = search_path(folder.path(), environment.get("PYTHONPATH"))?;
        command
            .env("PYTHONPATH", search_path)
            .env("_ALLOCCONF_RECORD_TRACE", std::path::absolute(trace)?)
            .env("_ALLOCCONF_RECORD_TRACE_AS_TYPED", trace)
            .env("_ALLOCCONF_RECORD_PID", process::id().to_string())
            .env_remove("_ALLOCCONF_RECORD_PARENTS");
        match device {
            Some(device) => command.env("_ALLOCCONF_RECORD_DEVICE", device),
            None => command.env_remove("_ALLOCCONF_RECORD_DEVICE"),
        };
        Ok(Self {
            command,
            _folder: folder,
        })
    }
}

fn python_folder() -> io::Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let folder = builder.prefix("allocconf-record-").tempdir()?;
    let package = folder.path().join(PACKAGE);
    let recorder = package.join("recorder");
    fs::create_dir_all(&recorder)?;
    fs::write(package.join("__init__.py"), "")?;
    for (name, source) in RECORDER_MODULES {
        fs::write(recorder.join(name).with_extension("py"), source)?;
    }
    fs::write(
        package.join("launcher.py"),
        include_str!("python/launcher.py"),
    )?;
    fs::write(
        package.join("election.py"),
        include_str!("python/election.py"),
    )?;
    let hook = folder.path().join("sitecustomize.py");
    fs::write(hook, include_str!("python/sitecustomize.py"))?;
    Ok(folder)
}

fn search_path(folder: &Path, own: Option<&OsStr>) -> io::Result<OsString> {
    // An empty entry would put the current folder on the path.
    let own = own.filter(|paths| !paths.is_empty());
    let own = own.into_iter().flat_map(env::split_paths);
    env::join_paths([folder.to_owned()].into_iter().chain(own)).map_err(io::Error::other)
}

/// The paths that `arguments` may name, alone or as in `--data=FILE`.
pub(crate) fn named_paths(arguments: &[OsString]) -> impl Iterator<Item = PathBuf> {
    let values = (arguments.iter()).filter_map(|word| Some(word.to_str()?.split_once('=')?.1));
    (arguments.iter().map(PathBuf::from)).chain(values.map(PathBuf::from))
}

/// The reason why a recording cannot be written to `trace`, if there is one.
pub(crate) fn unusable_output(trace: &Path) -> Option<&'static str> {
    let ends_in = |wanted| (trace.extension()).is_some_and(|end| end.eq_ignore_ascii_case(wanted));
    let is_special = fs::metadata(trace).is_ok_and(|file| !file.is_file());
    if trace == Path::new("-") || is_special || trace.to_string_lossy().ends_with('/') {
        Some("a recording needs a regular file, such as trace.csv")
    } else if ends_in("gz") {
        Some("a compressed file that is cut short cannot be read; compress the trace afterwards")
    } else if ends_in("py") {
        Some("that is the name of a Python file; give the trace one of its own, such as trace.csv")
    } else {
        None
    }
}

/// Validates the name of a PyTorch device, and spells it as PyTorch does.
pub(crate) fn parse_device(text: &str) -> Result<String, String> {
    const KINDS: [&str; 7] = ["cpu", "mps", "cuda", "xpu", "mtia", "hpu", "npu"];
    let text = text.to_ascii_lowercase();
    // The storage of a fake tensor is on the meta device.
    if text == "meta" || text == "fake" {
        return Ok("meta".to_owned());
    }
    let (kind, index) = text.split_once(':').unwrap_or((&text, "0"));
    match index.parse::<u8>() {
        Ok(index) if KINDS.contains(&kind) && text.contains(':') => Ok(format!("{kind}:{index}")),
        Ok(_) if KINDS.contains(&kind) => Ok(text),
        _ => Err(format!(
            "expected {}, with or without an index as in `cuda:1`, or `meta` for fake and meta tensors",
            listed(KINDS, "or")
        )),
    }
}

/// Checks the arguments of a recording, and gives the device's name as PyTorch prints it.
pub fn recorded_device(trace: PathBuf, device: Option<&str>) -> Result<Option<String>, String> {
    if let Some(reason) = unusable_output(&trace) {
        let trace = quoted(&trace.to_string_lossy());
        return Err(format!("cannot record to {trace}: {reason}"));
    }
    let parse = |name| {
        parse_device(name).map_err(|reason| format!("invalid device {}: {reason}", quoted(name)))
    };
    device.map(parse).transpose()
}

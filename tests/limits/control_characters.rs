//! Control characters and bytes that are not UTF-8, in every input of every command.
//!
//! A stream that is no terminal strips escapes, so the commands run on a pseudo-terminal.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::fd::FromRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr;

use crate::support::binary::Sandbox;
use crate::{CSV, CUDA_CONF, MEMORY_EVENT, MPS_CONF};

/// The sequences in the inputs below that must never be printed raw.
#[rustfmt::skip]
const RAW: [&str; 10] = ["\x1b[5m", "\x1b]", "\x07", "\x08", "\x0c", "\x7f", "\u{9b}", "\u{202e}", "\rZ", "\nZ"];
const CONTROLS: &str = "q\x1b[5m\x1b]0\x07\x08\x0c\x7f\u{9b}\u{202e}q";
const TEXTS: [&[u8]; 3] = [
    CONTROLS.as_bytes(),
    b"q\rZ\nZ\x07",
    b"q\xff\xc3\x1b[5m\x9b\xed\xa0\x80",
];

/// `pattern` with `text` in place of each `§`.
fn filled(pattern: &str, text: &[u8]) -> OsString {
    let parts: Vec<_> = pattern.split('§').map(str::as_bytes).collect();
    OsString::from_vec(parts.join(text))
}

/// Opens a pseudo-terminal, and returns the test's end and the command's.
#[allow(unsafe_code, reason = "the standard library has no terminals")]
fn terminal() -> (File, File) {
    let (mut ours, mut theirs) = (0, 0);
    // SAFETY: the pointers are live or null, and the two descriptors are new, so the files own them.
    let ends = unsafe {
        let (name, modes, size) = (ptr::null_mut(), ptr::null(), ptr::null());
        assert_eq!(libc::openpty(&mut ours, &mut theirs, name, modes, size), 0);
        (File::from_raw_fd(ours), File::from_raw_fd(theirs))
    };
    // Copies are closed on exec, so the commands of other tests do not keep the terminal open.
    (ends.0.try_clone().unwrap(), ends.1.try_clone().unwrap())
}

/// Asserts that no raw control character reaches the terminal, and returns the output.
fn assert_escaped(mut command: Command) -> String {
    let (mut ours, theirs) = terminal();
    command.env("TERM", "xterm").env("CLICOLOR_FORCE", "1");
    command.stdout(theirs.try_clone().unwrap()).stderr(theirs);
    let (mut child, described) = (command.spawn().unwrap(), format!("{command:?}"));
    drop(command);
    let mut shown = Vec::new();
    // A terminal ends with an error, once its other end is closed.
    let _ = ours.read_to_end(&mut shown);
    let status = child.wait().unwrap().code();
    let shown = String::from_utf8(shown).unwrap_or_else(|error| panic!("{described}: {error}"));
    assert!(
        matches!(status, Some(0..=2 | 125..=127))
            && !shown.is_empty()
            && !RAW.iter().any(|raw| shown.contains(raw)),
        "{described} ended with {status:?}: {shown:?}"
    );
    shown
}

fn command(sandbox: &Sandbox, line: &str, text: &[u8]) -> Command {
    let mut command = sandbox.command(&[]);
    command.args(line.split(' ').map(|word| filled(word, text)));
    command
}

fn write(sandbox: &Sandbox, name: impl AsRef<OsStr>, content: impl AsRef<OsStr>) {
    let path = sandbox.path().join(name.as_ref());
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content.as_ref().as_bytes()).unwrap();
}

#[rustfmt::skip]
const READERS_OF_SETTINGS: [&str; 11] = [
    "check", "check --format json", "check --format github", "show", "show --target pytorch-cuda", "show --target jax",
    "export", "export --target pytorch-cuda --shell cmd", "export --target tensorflow --format json", "run absent", "replay t.csv",
];

#[test]
fn in_arguments() {
    #[rustfmt::skip]
    let lines = [
        "§", "--§", "-\x07", "help §", "check §", "check §.py --format json", "check §.py --format github", "check --§", "check --strict=§",
        "check --target §", "check --target jax@§", "check --allow §", "check --device §", "check --device sim:§", "check --format §",
        "check --color=§", "check --config §", "check --set §", "check --set §=1", "check --set mps.debug_verbosity=§",
        "show --set lazy.force_fallback=§", "export --set lazy.force_fallback=§", "export --shell §", "show §", "flags §", "schema §",
        "completions §", "man §", "man -o §", "man -o t.csv/§", "explain §", "run §", "run -- ./§ §", "run --set x=1 §", "record -o §/a python",
        "record -o a.csv §", "record -o a.csv --tensors-on § python", "replay §", "replay t.csv --trace-device §", "replay t.csv --allocator §",
        "replay t.csv --gpu-lag §", "replay t.csv --events §/a", "replay t.csv --plot §.png", "tune §", "tune t.csv --limit §", "tune t.csv --pick §",
    ];
    for text in TEXTS {
        for line in lines {
            assert_escaped(command(&Sandbox::new().file("t.csv", CSV), line, text));
        }
        let mut renamed = Sandbox::new().command(&["check", "--absent"]);
        renamed.arg0(filled("§", text)).current_dir("/");
        assert_escaped(renamed);
    }
}

#[test]
fn a_rejected_argument_is_shown_with_escapes() {
    let shown = assert_escaped(command(&Sandbox::new(), "check --format §", b"a\x1bb"));
    assert!(
        shown.contains(r"a\u{1b}b") && shown.contains('\x1b'),
        "{shown}"
    );
}

#[test]
fn in_variables() {
    let variables = [
        (MPS_CONF, "§:1,debug_verbosity:§"),
        (CUDA_CONF, "backend:§,§:[§]"),
        ("PYTORCH_MPS_HIGH_WATERMARK_RATIO", "§"),
        ("PYTORCH_MPS_ALLOC_§", "1"),
        ("LTC_FORCE_FALLBACK", "§"),
        ("TF_GPU_ALLOCATOR", "§"),
        ("XLA_PYTHON_CLIENT_PREALLOCATE", "§"),
        ("ALLOCCONF_CONFIG", "§"),
    ];
    let sandbox = Sandbox::new().file("t.csv", CSV);
    for (text, (name, value)) in TEXTS.iter().flat_map(|it| variables.map(|one| (it, one))) {
        for line in READERS_OF_SETTINGS {
            let mut command = command(&sandbox, line, text);
            command.env(filled(name, text), filled(value, text));
            assert_escaped(command);
        }
    }
}

#[test]
fn in_a_config_file() {
    let escaped: String = (CONTROLS.chars().chain("\rZ\u{7}".chars()))
        .map(|c| format!("\\u{:04x}", c as u32))
        .collect();
    let sandbox = Sandbox::new().file("t.csv", CSV);
    for text in [CONTROLS.as_bytes(), TEXTS[2], escaped.as_bytes()] {
        for file in [
            "\"§\" = 1\n[\"§§\"]\n[mps]\n\"§\" = 1\ndebug_verbosity = \"§\" # §",
            "[lazy]\nforce_fallback = \"§\"\n[runtime.\"§\"]\na = 1",
            "[pytorch_cuda]\nbackend = \"§\"\n[jax]\nallocator = \"§\"",
        ] {
            write(&sandbox, "allocconf.toml", filled(file, text));
            for line in READERS_OF_SETTINGS {
                assert_escaped(command(&sandbox, line, text));
            }
        }
    }
}

#[test]
fn in_the_names_of_files() {
    for text in TEXTS {
        let sandbox = Sandbox::new();
        for (name, content) in [
            ("§/§.sh", "export PYTORCH_CUDA_ALLOC_CONF=x"),
            ("§/§.yaml", "PYTORCH_CUDA_ALLOC_CONF: ["),
            ("§/§.toml", "[mps]\nhigh_watermark_ratio = 0"),
            ("§/§.csv", CSV),
            ("§/§.log", "Invalid buffer size: 20.00 GiB"),
        ] {
            write(&sandbox, filled(name, text), content);
        }
        #[rustfmt::skip]
        let lines = [
            "check .", "check . --format json", "check § --format github", "check §/§.csv", "check --config §/§.toml", "show --config §/§.toml",
            "show --config §/§.toml --format json", "export --config §/§.toml", "run --config §/§.toml §/§.sh", "explain §/§.log", "explain §/§.csv",
            "replay §/§.csv --plot §.svg --events §.csv", "replay §/§.csv --events §/§.csv", "replay §/§.log", "tune §/§.csv --config §/§.toml",
            "record -o §/§.sh §/§.sh", "record -o a.csv §/§.sh",
        ];
        for line in lines {
            assert_escaped(command(&sandbox, line, text));
        }
    }
}

#[test]
fn in_scanned_files() {
    for text in [CONTROLS.as_bytes(), TEXTS[2]] {
        let sandbox = Sandbox::new();
        #[rustfmt::skip]
        let files = [
            ("a.sh", "export NAME='§' NAME§=1 # §\nNAME=$'\\e[5m' a"), ("a.py", "import torch # §\nos.environ['NAME'] = '§\\x1b[5m'"),
            ("a.env", "NAME=§\nNAME = \"§\""), ("Dockerfile", "ENV NAME=§\nRUN export NAME=§"), ("a.bat", "set NAME=§\nset NAME =§"),
            ("a.ps1", "$env:NAME = \"§\""), ("a.yaml", "env: {NAME: \"\\e[5m\"}\n§: ["), ("a.toml", "NAME = \"\\u001b[5m\"\n§"),
            ("a.ipynb", r#"{"cells": [{"cell_type": "code", "source": "%env NAME=\u001b[5m"}]}"#),
        ];
        for (name, content) in files {
            write(
                &sandbox,
                name,
                filled(&content.replace("NAME", CUDA_CONF), text),
            );
        }
        for format in ["text", "json", "github"] {
            let shown = assert_escaped(command(
                &sandbox,
                &format!("check . --format {format}"),
                text,
            ));
            assert!(
                files.iter().all(|(name, _)| shown.contains(name)),
                "{shown}"
            );
        }
    }
}

#[test]
fn in_traces_and_logs() {
    let event = |from: &str, to: &str| format!("[{}]", MEMORY_EVENT.replace(from, to));
    let files = [
        ("replay", "§,§\n".to_owned()),
        ("replay", format!("{CSV}§,2,1\n")),
        ("tune", format!("{CSV}alloc,§,1\n")),
        ("replay", format!("{CSV}alloc,2,\"§\"\n")),
        (
            "replay",
            "op,id,bytes,site\nalloc,1,8,\"§\"\nalloc,2,9000000000000,\"§:1\"\n".to_owned(),
        ),
        (
            "replay",
            format!("{CSV}# out of memory: a request for 8 bytes failed at §:1\n"),
        ),
        ("replay", format!("{CSV}# out of memory: §\nalloc,2,§")),
        (
            "replay",
            event("\"Device Type\": 0", "\"Device Type\": \"§\""),
        ),
        (
            "replay",
            event("\"Bytes\": 512", r#""Bytes": "\u001b[5m\u009b""#),
        ),
        (
            "explain",
            "CUDA out of memory. Tried to allocate 2.00 GiB. GPU § has §".to_owned(),
        ),
        (
            "explain",
            "Allocator (§) ran out of memory trying to allocate 2.00GiB".to_owned(),
        ),
        (
            "explain",
            "{'§': {'bytes_in_use': 1}, '§§': {'bytes_in_use': 2}}".to_owned(),
        ),
        ("explain", "{'bytes_in_use': '§', '§': §}".to_owned()),
    ];
    let sandbox = Sandbox::new();
    for (text, (reader, content)) in TEXTS
        .iter()
        .flat_map(|it| files.iter().map(move |one| (it, one)))
    {
        write(&sandbox, "input", filled(content, text));
        for format in ["text", "json"] {
            assert_escaped(command(
                &sandbox,
                &format!("{reader} input --format {format}"),
                text,
            ));
        }
    }
}

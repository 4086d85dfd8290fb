//! The `record` command, as far as it goes without Python. `.ci/python` tests the recording itself.
#![cfg(feature = "cli")]

#[path = "../support/mod.rs"]
mod support;

use std::fs;

use support::binary::Sandbox;

fn project() -> Sandbox {
    let sandbox = (Sandbox::new().file("train.py", "script"))
        .file("data.csv", "data")
        .file("trace.csv", "old");
    let temporary = sandbox.path().to_owned();
    sandbox.env("TMPDIR", temporary)
}

#[track_caller]
fn assert_fails(sandbox: &Sandbox, line: &str, status: i32, cause: &str) {
    let files = || fs::read_dir(sandbox.path()).unwrap().count();
    let before = files();
    let run = sandbox.run(&line.split(' ').collect::<Vec<_>>());
    assert_eq!(run.status, status, "{line}: {run:?}");
    assert!(run.stderr.contains(cause), "{line}: {run:?}");
    assert_eq!(files(), before, "{line} left a file behind");
    for (name, text) in [
        ("train.py", "script"),
        ("data.csv", "data"),
        ("trace.csv", "old"),
    ] {
        assert_eq!(fs::read_to_string(sandbox.path().join(name)).unwrap(), text);
    }
}

#[test]
fn wrong_usage_is_125() {
    for (line, cause) in [
        ("record -- python train.py", "--output"),
        ("record -o trace.csv", "<COMMAND>"),
        ("--format xml record -o trace.csv python", "xml"),
        ("record -o trace.csv --tensors-on gpu python", "`mps`"),
        ("record -o trace.csv --tensors-on cuda:x python", "`cuda:1`"),
    ] {
        assert_fails(&project(), line, 125, cause);
    }
    assert_eq!(project().run(&["record", "--help"]).status, 0);
    assert_eq!(project().run(&["replay", "record", "--wrong"]).status, 2);
}

#[test]
fn an_unusable_output_is_refused_before_the_command_starts() {
    for (rest, cause) in [
        ("train.py -- python -m train", "Python file"),
        ("./data.csv -- python train.py data.csv", "over the input"),
        (
            "data.csv -- python train.py --data=data.csv",
            "over the input",
        ),
        ("data.csv -- ./data.csv", "over the input"),
        (
            "trace.csv.gz -- python train.py",
            "compress the trace afterwards",
        ),
        ("- -- python train.py", "regular file"),
        (". -- python train.py", "regular file"),
        ("missing/trace.csv -- python train.py", "cannot write"),
    ] {
        assert_fails(&project(), &format!("record -o {rest}"), 125, cause);
    }
}

#[test]
fn options_that_keep_the_recorder_out_are_refused() {
    let sandbox = project().file("tool", "#!/usr/bin/python3 -sE\n");
    for (command, option) in [
        ("python -I train.py", "-I"),
        ("python3.12 -X dev -uS train.py", "-S"),
        ("uv run python -Werror -E train.py", "-E"),
        ("./tool", "-E"),
    ] {
        let line = format!("record -o trace.csv -- {command}");
        assert_fails(&sandbox, &line, 125, &format!("option {option} keeps"));
    }
}

#[test]
fn a_command_that_is_not_found_is_127() {
    for options in ["train.py -I", "-m train -S", "-W Ignore -XS -c -E"] {
        let line = format!("record -o trace.csv -- missing/python {options}");
        assert_fails(
            &project(),
            &line,
            127,
            "`missing/python`: command not found",
        );
    }
}

#[cfg(unix)]
mod unix {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use super::*;

    #[test]
    fn a_command_that_cannot_run_is_126() {
        let line = "record -o trace.csv -- ./train.py";
        assert_fails(&project(), line, 126, "cannot run `./train.py`");
    }

    #[test]
    fn a_wrapper_keeps_its_status_and_draws_a_note() {
        let run = project().run(&[
            "record",
            "-o",
            "trace.csv",
            "/bin/sh",
            "-c",
            "echo hi; exit 2",
        ]);
        assert_eq!((run.status, &*run.stdout), (2, "hi\n"));
        assert!(run.stderr.contains("`/bin/sh` is not Python"), "{run:?}");
    }

    #[test]
    fn sigpipe_is_as_the_caller_had_it() {
        let signal_after = |setup: &str| {
            let sandbox = project();
            let line = format!("{setup}; exec \"$0\" record -o t.csv /bin/sh -c 'kill -PIPE $$'");
            let mut shell = Command::new("/bin/sh");
            shell.args(["-c", &line, env!("CARGO_BIN_EXE_allocconf")]);
            shell
                .current_dir(sandbox.path())
                .env("TMPDIR", sandbox.path());
            let status = shell.output().unwrap().status;
            (status.code(), status.signal())
        };
        assert_eq!(signal_after(":"), (None, Some(libc::SIGPIPE)));
        assert_eq!(signal_after("trap '' PIPE"), (Some(0), None));
    }
}

//! Paths that are not plain files.

use std::os::unix::fs::symlink;
use std::process::Command;

use crate::support::binary::Sandbox;
use crate::{CSV, CUDA_CONF};

const READERS: [&str; 5] = ["check --config", "check", "explain", "replay", "tune"];

fn link(sandbox: &Sandbox, name: &str, to: &str) {
    symlink(to, sandbox.path().join(name)).unwrap();
}

fn make_fifo(sandbox: &Sandbox, name: &str) {
    let made = Command::new("mkfifo")
        .arg(sandbox.path().join(name))
        .status();
    assert!(made.unwrap().success());
}

#[test]
fn an_endless_input_ends_at_its_limit() {
    let sandbox = Sandbox::new();
    link(&sandbox, "zero.sh", "/dev/zero");
    let limits = ["1 MiB", "64 MiB", "64 MiB", "64 KiB", "64 KiB"];
    for (reader, limit) in READERS.into_iter().zip(limits) {
        let run = sandbox.run_limited(512, &format!("{reader} zero.sh"));
        run.assert_exit(2, &format!("limit of {limit}"));
    }
}

#[test]
fn a_loop_of_links_is_an_error_where_it_is_named() {
    let sandbox = Sandbox::new().file("trace.csv", CSV);
    link(&sandbox, "a.sh", "b.sh");
    link(&sandbox, "b.sh", "a.sh");
    for reader in READERS {
        (sandbox.run_limited(256, &format!("{reader} a.sh"))).assert_exit(2, "cannot read");
    }
    link(&sandbox, "allocconf.toml", "allocconf.toml");
    sandbox
        .run_limited(256, "show")
        .assert_exit(2, "cannot read");
}

#[test]
fn a_walk_skips_links_and_pipes() {
    let sandbox = Sandbox::new().file("in/a.sh", format!("export {CUDA_CONF}=x"));
    link(&sandbox, "in/up", "..");
    link(&sandbox, "in/self.sh", "self.sh");
    link(&sandbox, "in/zero.sh", "/dev/zero");
    make_fifo(&sandbox, "in/pipe.sh");
    sandbox
        .run_limited(256, "check .")
        .assert_exit(1, "Read 1 file,");
}

#[test]
fn an_endless_ignore_file_is_not_read() {
    let sandbox = Sandbox::new()
        .file("a/b/c.sh", "")
        .file("d/e.sh", "")
        .file("f.sh", "");
    link(&sandbox, "a/.gitignore", "/dev/zero");
    link(&sandbox, "d/.ignore", "/dev/zero");
    let run = sandbox.run_limited(256, "check .");
    for words in [
        "`a/.gitignore` is a pipe",
        "`d/.ignore` is a pipe",
        "Read 1 file,",
    ] {
        run.assert_exit(0, words);
    }
    for line in ["check a", "check a/b"] {
        sandbox
            .run_limited(256, line)
            .assert_exit(2, "is a pipe or a device");
    }
}

#[test]
fn a_named_pipe_is_read_like_a_file() {
    let script = format!("export {CUDA_CONF}=x");
    let cases = [
        ("[mps]\nhigh_watermark_ratio = 7", 1, "out-of-range"),
        (&script, 1, "unknown-key"),
        ("Invalid buffer size: 20.00 GiB", 0, "20.00 GiB"),
        (CSV, 0, "completed"),
        (CSV, 0, "reserved"),
    ];
    let sandbox = Sandbox::new();
    make_fifo(&sandbox, "pipe.sh");
    for (reader, (content, status, words)) in READERS.into_iter().zip(cases) {
        let (path, content) = (sandbox.path().join("pipe.sh"), content.to_owned());
        let writer = std::thread::spawn(|| std::fs::write(path, content));
        (sandbox.run_limited(256, &format!("{reader} pipe.sh"))).assert_exit(status, words);
        writer.join().unwrap().unwrap();
    }
}

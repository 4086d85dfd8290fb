//! Exactly the limit is read to its end, and one byte more is refused by name.

use crate::support::binary::Sandbox;
use crate::{CUDA_CONF, MIB, MPS_CONF};

/// `filler` repeated, then `end`, in exactly `size` bytes.
fn padded(filler: &str, end: &str, size: usize) -> String {
    let room = size - end.len();
    " ".repeat(room % filler.len()) + &filler.repeat(room / filler.len()) + end
}

#[test]
fn a_config_file_may_have_1_mib() {
    let end = "[mps]\nhigh_watermark_ratio = 7\n";
    let file = |size| Sandbox::new().file("allocconf.toml", padded("# note\n", end, size));
    let (at, past) = (file(MIB), file(MIB + 1));
    for line in ["check", "show", "export", "check allocconf.toml"] {
        at.run_limited(256, line).assert_exit(1, "out-of-range");
        past.run_limited(256, line).assert_exit(2, "limit of 1 MiB");
    }
}

#[test]
fn a_variable_may_have_64_kib() {
    for (name, filler, end) in [
        (MPS_CONF, "debug_verbosity:0,", "debug_verbosity:77"),
        (CUDA_CONF, "max_split_size_mb:64,", "max_split_size_mb:7"),
        ("XLA_PYTHON_CLIENT_MEM_FRACTION", "0", "77"),
        ("TF_CPU_BFC_MEM_LIMIT_IN_MB", "0", ".5"),
    ] {
        let check = |size| {
            let sandbox = Sandbox::new().env(name, padded(filler, end, size));
            sandbox.run_limited(256, "check")
        };
        let at = check(64 << 10);
        at.assert_exit(1, name);
        assert!(!at.stdout.contains("past-limit"), "{name}");
        check((64 << 10) + 1).assert_exit(1, "64 KiB");
    }
}

#[test]
fn a_scanned_file_may_have_64_mib() {
    let file = |size| Sandbox::new().file("a.py", padded("x = 1\n", "", size));
    file(64 * MIB)
        .run_limited(512, "check .")
        .assert_exit(0, "Read 1 file");
    let past = file(64 * MIB + 1);
    past.run_limited(64, "check a.py")
        .assert_exit(2, "limit of 64 MiB");
    past.run_limited(256, "check .")
        .assert_exit(0, "limit of 64 MiB");
}

#[test]
#[ignore = "it reads 64 MiB of each kind of file"]
fn the_last_line_of_the_largest_file_is_checked() {
    let comment = "# a note that is here only to fill the file\n";
    for (name, filler, line) in [
        ("a.py", "x = f(1)\n", "os.environ['NAME'] = 'no'"),
        ("a.sh", "echo a b\n", "export NAME=no"),
        ("a.fish", "echo a b\n", "set -x NAME no"),
        ("a.env", comment, "NAME=no"),
        ("a.yaml", comment, "- NAME: no"),
        ("a.toml", comment, "NAME = 'no'"),
        ("Dockerfile", comment, "ENV NAME=no"),
        ("a.bat", "echo a b\n", "set NAME=no"),
        ("a.ps1", "echo a b\n", "$env:NAME = 'no'"),
    ] {
        let end = line.replace("NAME", "XLA_PYTHON_CLIENT_PREALLOCATE");
        let text = padded(filler, &end, 64 * MIB - 1);
        let spaces = text.len() - text.trim_start().len();
        let sandbox = Sandbox::new().file(name, "\n".repeat(spaces + 1) + text.trim_start());
        (sandbox.run_limited(64, &format!("check {name}"))).assert_exit(1, &end);
    }
}

#[test]
#[ignore = "it parses the costliest files that are known"]
fn any_file_is_checked_in_512_mib() {
    let setting = "XLA_PYTHON_CLIENT_PREALLOCATE";
    let notebook = r#"{"cells": [{"cell_type": "code", "source": "%env NAME=no"}"#;
    let long = "x".repeat(MIB / 4);
    let aliased = format!("env: {{NAME: no}}\na: &a {{A: {long}}}\nb:\n");
    let exported = format!("export NAME=no XLA_FLAGS=--{long}\n");
    let doubled = "export NAME=no\nA=a_b:1\n".to_owned() + &"A=$A$A\n".repeat(9);
    for (name, head, filler, tail, size) in [
        ("a.yaml", &*aliased, "- env: *a\n", "", MIB),
        ("a.sh", &*exported, "TF_GPU_ALLOCATOR= python\n", "", MIB),
        ("a.sh", &*doubled, "XLA_FLAGS=$A python\n", "", MIB),
        ("a.sh", "export NAME=no\n", "a|", "a", MIB),
        ("a.sh", "export NAME=no\n", "a;", "", MIB),
        ("a.sh", "export NAME=no\n", "a ", "", MIB),
        ("a.py", "os.environ['NAME'] = 'no'\n", "a=", "1", MIB),
        ("a.bat", "set NAME=no\n", "a ", "", MIB),
        ("a.yaml", "env: {NAME: no}\na: [", "a,", "]", MIB),
        ("Dockerfile", "ENV NAME=no\n", "RUN a\n", "", MIB),
        ("a.sh", "", "NAME=no python a.py --seed 1\n", "", 8 * MIB),
        (
            "a.ipynb",
            notebook,
            ",\r\n{\"cell_type\": \"\"}",
            "]}",
            64 * MIB,
        ),
    ] {
        let head = head.replace("NAME", setting);
        let filler = filler.replace("NAME", setting);
        let count = (size - head.len() - tail.len()) / filler.len();
        let sandbox = Sandbox::new().file(name, head + &filler.repeat(count) + tail);
        (sandbox.run_limited(512, &format!("check {name}"))).assert_exit(1, "error[misread]");
    }
}

#[test]
#[ignore = "it searches 64 MiB"]
fn a_log_may_have_64_mib() {
    let end = "Invalid buffer size: 20.00 GiB";
    let file = |size| Sandbox::new().file("log", padded("step 1 loss 0.5\n", end, size));
    (file(64 * MIB).run_limited(1024, "explain log")).assert_exit(0, "20.00 GiB");
    (file(64 * MIB + 1).run_limited(1024, "explain log")).assert_exit(2, "limit of 64 MiB");
}

//! `tune --write`.

use std::fs;

use serde_json::json;

use crate::support::binary::Sandbox;
use crate::support::traces::csv_trace;
use crate::{MIB, holding, random_trace, report, reserved, tune};

fn config(sandbox: &Sandbox) -> String {
    fs::read_to_string(sandbox.path().join("allocconf.toml")).unwrap()
}

fn fragmenting(file: impl AsRef<[u8]>) -> Sandbox {
    let trace = csv_trace("100 100 100 -1 -2 -3 300 -4 410 -5 700");
    Sandbox::new()
        .file("trace.csv", trace)
        .file("allocconf.toml", file)
}

#[test]
fn the_file_reproduces_the_result_and_a_second_run_changes_nothing() {
    for target in [
        "allocconf",
        "pytorch-mps",
        "pytorch-mps@2.8",
        "pytorch-cuda",
        "pytorch-cuda@2.0",
    ] {
        let sandbox = Sandbox::new().file("trace.csv", random_trace(5));
        let (status, found) = report(&sandbox, target, &["--write", "--device=sim:20GiB"]);
        assert_eq!(
            (status, &found["written"]["path"]),
            (0, &json!("allocconf.toml")),
            "{found}"
        );
        let with_file = [
            "--target",
            target,
            "--config=allocconf.toml",
            "--device=sim:20GiB",
        ];
        assert_eq!(
            sandbox
                .run(&[&["check", "--strict"], &with_file[..]].concat())
                .status,
            0
        );
        let again =
            sandbox.run(&[&["replay", "trace.csv", "--format=json"], &with_file[..]].concat());
        assert_eq!(reserved(&again.json()), reserved(&found["after"]));

        let first = config(&sandbox);
        let text = tune(&sandbox, target, &["--write", "--device=sim:20GiB"]).stdout;
        assert!(
            config(&sandbox) == first && text.contains("nothing to write"),
            "{text}"
        );
    }
}

#[test]
fn comments_other_keys_and_line_endings_stay() {
    for (before, after) in [
        (
            "# Ours.\n[pytorch_cuda]\n# Off for now.\nexpandable_segments = false  # See the wiki.\n\n[cpu]\nuse_bfc = true\n",
            "# Ours.\n[pytorch_cuda]\n# Off for now.\nexpandable_segments = true  # See the wiki.\n\n[cpu]\nuse_bfc = true\n",
        ),
        (
            "\u{feff}# Only a comment.\r\n",
            "\u{feff}# Only a comment.\r\n\r\n[pytorch_cuda]\r\nexpandable_segments = true\r\n",
        ),
        (
            "[pytorch_cuda]\n# From a forum.\nmax_split_size_mb = 512 # Why?\n",
            "[pytorch_cuda]\nexpandable_segments = true\n# From a forum.\n# Why?\n",
        ),
        (
            "pytorch_cuda.pinned_num_register_threads = 4",
            "pytorch_cuda.pinned_num_register_threads = 4\npytorch_cuda.expandable_segments = true\n",
        ),
    ] {
        let sandbox = fragmenting(before);
        let run = tune(&sandbox, "pytorch-cuda", &["--write", "--device=cuda:8GiB"]);
        assert_eq!((run.status, &*config(&sandbox)), (0, after), "{run:?}");
    }
}

#[test]
fn a_variable_that_would_override_the_file_is_named() {
    let sandbox = fragmenting("").env("PYTORCH_CUDA_ALLOC_CONF", "max_split_size_mb:512");
    let text = tune(&sandbox, "pytorch-cuda", &["--write", "--device=cuda:8GiB"]).stdout;
    assert!(text.contains("unset `PYTORCH_CUDA_ALLOC_CONF`"), "{text}");
}

#[test]
fn the_file_is_left_alone_on_any_failure() {
    let too_large = holding(&[9216 * MIB]);
    assert_eq!(
        tune(
            &too_large,
            "pytorch-cuda",
            &["--write", "--device=cuda:8GiB"]
        )
        .status,
        1
    );
    assert!(!too_large.path().join("allocconf.toml").exists());
    for (file, status) in [(&b"[pytorch_cuda"[..], 1), (b"# caf\xe9\n", 2)] {
        let sandbox = fragmenting(file);
        assert_eq!(
            tune(&sandbox, "pytorch-cuda", &["--write", "--device=cuda:8GiB"]).status,
            status
        );
        assert_eq!(
            fs::read(sandbox.path().join("allocconf.toml")).unwrap(),
            file
        );
    }
}

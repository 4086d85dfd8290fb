//! What `check`, `show` and the library make of the other runtimes' tables.

use allocconf::{Code, Config, Sources};
use serde_json::json;

use crate::{diagnostics, report, setup};

#[test]
fn mistakes_are_located_and_their_fixes_clear_them() {
    for (target, config, diagnostic) in [
        (
            "pytorch-cuda",
            "[pytorch_cuda]\nexpandable_segment = true",
            "error unknown-key",
        ),
        (
            "pytorch-cuda",
            "[pytorch_cuda]\nexpandable_segments = \"True\"",
            "error invalid-value",
        ),
        (
            "pytorch-cuda",
            "[pytorch_cuda]\nmax_split_size_mb = 10",
            "error out-of-range",
        ),
        (
            "pytorch-cuda",
            "[pytorch_cuda]\nroundup_power2_divisions = 3",
            "error invalid-value",
        ),
        (
            "pytorch-cuda",
            "[pytorch_cuda]\nroundup_power2_divisions = \"[>:4]\"",
            "warning misread",
        ),
        (
            "pytorch-cuda",
            "\npytorch_cuda.garbage_collection_threshold = 1",
            "error out-of-range",
        ),
        (
            "pytorch-cuda",
            "[pytorch_cuda]\nmax_split_size_mb = 64\nbackend = 'cudaMallocAsync'",
            "warning no-effect",
        ),
        (
            "pytorch-mps",
            "[pytorch_mps]\nhigh_watermark_ratio = 1.5\n",
            "error unknown-key",
        ),
        (
            "tensorflow",
            "[tensorflow]\nallow_growth = true\ngpu_allocator = 'cuda_malloc'",
            "warning no-effect",
        ),
        (
            "jax",
            "[jax]\nmemory_fraction = 75\npreallocate = false",
            "error misread",
        ),
    ] {
        let sandbox = setup(config, &[]);
        let named = format!("check --target {target} --config allocconf.toml");
        let mut lines = vec![
            "check".to_owned(),
            format!("check --target {target}"),
            named.clone(),
        ];
        lines.extend(cfg!(feature = "scan").then(|| "check allocconf.toml".to_owned()));
        for line in lines {
            let mut found = diagnostics(&report(&sandbox, &line));
            found.retain(|diagnostic| !diagnostic.starts_with("note"));
            assert_eq!(
                found,
                [format!("{diagnostic} allocconf.toml:2")],
                "{line}: {config}"
            );
        }
        let checked = report(&sandbox, &named);
        let fixed = with_edits(
            config,
            checked["diagnostics"][0]["fix"]["edits"]
                .as_array()
                .unwrap(),
        );
        assert_eq!(
            diagnostics(&report(&setup(&fixed, &[]), &named)),
            [""; 0],
            "{fixed}"
        );
    }
}

fn with_edits(text: &str, edits: &[serde_json::Value]) -> String {
    let offset = |line: &serde_json::Value, column: &serde_json::Value| {
        let before = text
            .split_inclusive('\n')
            .take(line.as_u64().unwrap() as usize - 1);
        before.map(str::len).sum::<usize>() + column.as_u64().unwrap() as usize - 1
    };
    edits.iter().rev().fold(text.to_owned(), |mut text, edit| {
        let start = offset(&edit["line"], &edit["column"]);
        let end = start + edit["text"].as_str().unwrap().len();
        text.replace_range(start..end, edit["replacement"].as_str().unwrap());
        text
    })
}

#[test]
fn show_counts_the_file_only_where_the_command_names_it() {
    let sandbox = setup("[jax]\npreallocate = false", &[]);
    let shown = report(&sandbox, "show --target jax");
    assert_eq!(shown["settings"]["preallocate"]["value"], true);
    assert_eq!(diagnostics(&shown), ["note no-effect allocconf.toml:2"]);

    let shown = report(&sandbox, "show --target jax --set jax.memory_fraction=0.5");
    let origin = |name: &str| {
        ["value", "source", "layer"].map(|field| shown["settings"][name][field].clone())
    };
    assert_eq!(
        origin("preallocate"),
        [json!(false), json!("allocconf.toml"), json!("file")]
    );
    assert_eq!(
        origin("memory_fraction"),
        [json!(0.5), json!("--set"), json!("argument")]
    );

    let exported = sandbox.env("XLA_PYTHON_CLIENT_PREALLOCATE", "false");
    assert_eq!(
        diagnostics(&report(&exported, "show --target jax")),
        [""; 0]
    );
}

#[test]
fn a_file_that_was_not_named_does_not_excuse_the_variables() {
    let sandbox = setup(
        "mps.low_watermark_ratio = 0.5",
        &[("PYTORCH_MPS_HIGH_WATERMARK_RATIO", "0.8")],
    );
    let check = [
        "check",
        "--target",
        "pytorch-mps",
        "--config",
        "allocconf.toml",
    ];
    assert_eq!(sandbox.run(&check[..3]).status, 1);
    assert_eq!(sandbox.run(&check).status, 0);
}

#[test]
fn a_runtime_is_not_troubled_by_another_ones_table() {
    let config =
        "[mps]\nhigh_watermark_ratio = 9\n[jax]\npreallocate = false\n[pytorch_cuda]\nnope = 1";
    let exported = report(
        &setup(config, &[("PYTORCH_MPS_ALLOC_CONF", "nope")]),
        "export --target jax",
    );
    assert_eq!(
        exported["env"],
        json!({"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})
    );
    assert_eq!(diagnostics(&exported), [""; 0]);
}

#[test]
fn our_own_target_is_not_troubled_by_them_either() {
    for config in [
        "[jax]\nprealocate = false",
        "[pytorch_cuda]\nmax_split_size_mb = 5",
    ] {
        let sandbox = setup(config, &[]).file("t.csv", "op,id,bytes\nalloc,0,1\n");
        for line in [
            "check --target allocconf",
            "show",
            "export --target allocconf",
            "replay t.csv",
            "tune t.csv",
        ] {
            let mut found = diagnostics(&report(&sandbox, line));
            found.retain(|diagnostic| diagnostic.contains("allocconf.toml"));
            // The simulated allocator does not read a real key of PyTorch's, and a note says so.
            let is_noted = line.ends_with("t.csv") && config.contains("pytorch_cuda");
            let note = is_noted.then_some("note no-effect allocconf.toml:2");
            assert_eq!(found, note.as_slice(), "{line}");
        }
        assert_eq!(sandbox.run(&["export"]).status, 0);
        assert_eq!(sandbox.run(&["check"]).status, 1);
    }
}

#[test]
fn a_key_that_our_allocator_reads_is_not_called_useless() {
    let sandbox = setup(
        "mps.max_split_size_mb = 64\npytorch_mps.fast_math = true",
        &[],
    );
    assert_eq!(sandbox.run(&["check", "--strict"]).status, 0);
}

#[test]
fn the_library_skips_the_tables() {
    let config = Config::load(&Sources::new().toml_text("file", "[jax]\nnope = 1")).unwrap();
    let codes: Vec<_> = config.warnings().iter().map(|note| note.code()).collect();
    assert_eq!(codes, [Code::SkippedTable]);
}

#[test]
fn a_quoted_full_key_beside_the_same_key_is_an_error() {
    let config = "\"mps.high_watermark_ratio\" = 1.2\n[mps]\nhigh_watermark_ratio = 1.5";
    let errors = Config::load(&Sources::new().toml_text("file", config)).unwrap_err();
    assert_eq!(
        errors.iter().map(|error| error.code()).collect::<Vec<_>>(),
        [Code::Conflict]
    );
}

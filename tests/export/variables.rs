//! Which variables `export` sets and unsets.

use serde_json::{Value, json};

use crate::{diagnostics, report, setup};

const HIGH: &str = "PYTORCH_MPS_HIGH_WATERMARK_RATIO";
const LOW: &str = "PYTORCH_MPS_LOW_WATERMARK_RATIO";
const OWN: &str = "PYTORCH_MPS_ALLOC_CONF";
const CUDA: &str = "PYTORCH_CUDA_ALLOC_CONF";
const GENERIC: &str = "PYTORCH_ALLOC_CONF";

fn export(config: &str, variables: &[(&str, &str)], options: &str) -> Value {
    report(
        &setup(config, variables),
        &format!("export --target {options}"),
    )
}

#[test]
fn nothing_set_is_nothing_printed() {
    for target in [
        "allocconf",
        "pytorch-mps",
        "pytorch-cuda",
        "tensorflow",
        "jax",
    ] {
        let run = setup("", &[]).run(&["export", "--target", target]);
        assert!(
            run.status == 0 && run.stdout.is_empty() && run.stderr.contains("Nothing is set"),
            "{run:?}"
        );
    }
}

#[test]
fn a_default_that_needs_no_variable_is_still_something_set() {
    let set = "--set=pytorch_mps.prefer_metal=false";
    let run = setup("", &[]).run(&["export", "--target=pytorch-mps", set]);
    assert!(run.stderr.starts_with("No variable is needed"), "{run:?}");
}

#[test]
fn a_file_that_is_named_already_is_not_asked_for() {
    let exported = export(
        "cpu.numa = true",
        &[("ALLOCCONF_CONFIG", "allocconf.toml")],
        "allocconf",
    );
    assert_eq!(
        diagnostics(&exported),
        ["note cannot-express allocconf.toml:1"]
    );
    assert!(exported.to_string().contains("it arrives through the file"));
}

#[test]
fn without_a_target_stock_pytorch_users_are_told() {
    let run = setup("", &[(HIGH, "0.9")]).run(&["export"]);
    let told = ["needs `--target pytorch-mps`", &format!("unset `{HIGH}`")];
    assert!(
        told.iter().all(|words| run.stderr.contains(words)),
        "{run:?}"
    );
}

#[test]
fn layers_merge_key_by_key() {
    let exported = export(
        "[pytorch_cuda]\nmax_split_size_mb = 64\nexpandable_segments = false\npinned_num_register_threads = 2",
        &[(
            GENERIC,
            "max_split_size_mb:128,pinned_num_register_threads:4",
        )],
        "pytorch-cuda --set pytorch_cuda.pinned_num_register_threads=8",
    );
    assert_eq!(
        exported["env"],
        json!({CUDA: "max_split_size_mb:128,expandable_segments:False,pinned_num_register_threads:8"})
    );
    assert_eq!(exported["unset"], json!([GENERIC]));
    assert_eq!(
        diagnostics(&exported),
        ["note hidden-variable allocconf.toml:2"]
    );
}

#[test]
fn a_hidden_conf_string_is_merged_under_the_one_that_hides_it() {
    let variables = [
        (CUDA, "max_split_size_mb:64"),
        (GENERIC, "max_split_size_mb:128,backend:native"),
    ];
    let exported = export("", &variables, "pytorch-cuda@2.6");
    assert_eq!(
        exported["env"],
        json!({CUDA: "max_split_size_mb:64,backend:native"})
    );
    assert_eq!(exported["unset"], json!([GENERIC]));
    assert_eq!(diagnostics(&exported).len(), 2);
}

#[test]
fn a_value_that_pytorch_reads_only_by_luck_is_written_properly() {
    for text in [
        "max_split _size_mb:128",
        "max_split_size_mb,128",
        "max_split_size_mb:128MB",
    ] {
        let exported = export("", &[(CUDA, text)], "pytorch-cuda");
        assert_eq!(
            exported["env"],
            json!({CUDA: "max_split_size_mb:128"}),
            "{text}"
        );
    }
}

#[test]
fn a_value_that_is_read_by_luck_meets_the_rules_too() {
    let (high, low) = (
        "PYTORCH_MPS_HIGH_WATERMARK_RATIO",
        "PYTORCH_MPS_LOW_WATERMARK_RATIO",
    );
    let alone = export("", &[(high, "0.5x")], "pytorch-mps");
    assert_eq!(alone["env"], json!({high: "0.5", low: "0.4"}));
    for pair in [["0.5x", "0.9"], ["0.5", "0.9x"]] {
        let clashing = export("", &[(high, pair[0]), (low, pair[1])], "pytorch-mps");
        assert_eq!(clashing["env"], json!({}), "{pair:?}");
    }
}

#[test]
fn a_default_with_no_spelling_removes_the_variable() {
    let exported = export(
        "",
        &[(CUDA, "max_split_size_mb:64")],
        "pytorch-cuda --set pytorch_cuda.max_split_size_mb=none",
    );
    assert_eq!(
        (&exported["env"], &exported["unset"]),
        (&json!({}), &json!([CUDA]))
    );
    let name = "PYTORCH_MPS_PREFER_METAL";
    let exported = export(
        "",
        &[(name, "1")],
        "pytorch-mps --set pytorch_mps.prefer_metal=false",
    );
    assert_eq!(
        (&exported["env"], &exported["unset"]),
        (&json!({}), &json!([name]))
    );
}

#[test]
fn a_low_watermark_is_added_only_where_pytorch_needs_one() {
    let env = |config: &str, variables: &[(&str, &str)]| {
        export(config, variables, "pytorch-mps")["env"].clone()
    };
    assert_eq!(env("", &[(HIGH, "1.2")]), json!({HIGH: "1.2", LOW: "0.96"}));
    assert_eq!(
        env("mps.high_watermark_ratio = 1.4", &[]),
        json!({HIGH: "1.4"})
    );
    assert_eq!(
        env("mps.high_watermark_ratio = 0", &[]),
        json!({HIGH: "0.0"})
    );
    assert_eq!(
        env("mps.low_watermark_ratio = 0.1", &[(HIGH, "0.5")]),
        json!({HIGH: "0.5", LOW: "0.1"})
    );
    // The rules see the final values, not the file's alone.
    assert_eq!(
        env("mps.low_watermark_ratio = 1.9", &[(HIGH, "2")]),
        json!({HIGH: "2.0", LOW: "1.9"})
    );
}

#[test]
fn our_conf_string_is_translated_for_stock_pytorch() {
    let exported = export(
        "",
        &[
            (OWN, "high_watermark_ratio:1.6,low_watermark_ratio:1.1"),
            (HIGH, "1.5"),
        ],
        "pytorch-mps",
    );
    assert_eq!(
        (&exported["env"], &exported["unset"]),
        (&json!({HIGH: "1.5", LOW: "1.1"}), &json!([OWN]))
    );
    assert_eq!(
        diagnostics(&exported),
        [format!("note hidden-variable {OWN}:1")]
    );

    let exported = export(
        "",
        &[(OWN, "high_watermark_ratio:1.5,small_heap_divisor:64")],
        "pytorch-mps",
    );
    assert_eq!(
        (&exported["env"], &exported["unset"]),
        (&json!({HIGH: "1.5"}), &json!([]))
    );
    assert_eq!(
        diagnostics(&exported),
        [format!("warning cannot-express {OWN}:1")]
    );
}

#[test]
fn keys_for_cuda_stay_in_the_string_that_a_mac_reads() {
    let exported = export(
        "pytorch_mps.mps_large_alloc_threshold_mb = 64",
        &[(GENERIC, "expandable_segments:True")],
        "pytorch-mps",
    );
    assert_eq!(
        exported["env"],
        json!({GENERIC: "mps_large_alloc_threshold_mb:64,expandable_segments:True"})
    );
}

#[test]
fn what_cannot_be_expressed_is_left_out_with_a_warning() {
    for (config, target, env) in [
        (
            "[mps]\nmax_split_size_mb = 64\ndebug_verbosity = 3",
            "pytorch-mps",
            json!({"PYTORCH_DEBUG_MPS_ALLOCATOR": "3"}),
        ),
        (
            "[pytorch_mps]\nmps_large_alloc_threshold_mb = 64",
            "pytorch-mps@2.15",
            json!({}),
        ),
        (
            "[pytorch_cuda]\nlarge_segment_size_mb = 64\nmax_split_size_mb = 32",
            "pytorch-cuda@2.6",
            json!({CUDA: "max_split_size_mb:32"}),
        ),
        (
            "[cpu]\nnuma = true\nuse_bfc = true",
            "tensorflow",
            json!({"TF_CPU_ALLOCATOR_USE_BFC": "true"}),
        ),
        (
            "[lazy]\nreuse_ir = true\nforce_fallback = 'aten::add'",
            "allocconf",
            json!({"LTC_FORCE_FALLBACK": "aten::add"}),
        ),
    ] {
        let exported = export(config, &[], target);
        assert_eq!(exported["env"], env, "{target}");
        assert_eq!(
            diagnostics(&exported),
            ["warning cannot-express allocconf.toml:2"],
            "{target}"
        );
    }
    for (target, set) in [
        ("jax", "cpu.numa=true"),
        ("allocconf", "jax.preallocate=false"),
    ] {
        let exported = export("", &[], &format!("{target} --set {set}"));
        assert_eq!(diagnostics(&exported), ["warning cannot-express --set:1"]);
    }
}

#[test]
fn jax_gets_one_name_for_its_fraction() {
    let (current, former) = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION");
    for (target, given, wanted) in [("jax", former, current), ("jax@0.4", current, former)] {
        let exported = export("", &[(given, "0.30000000000000004")], target);
        assert_eq!(exported["env"], json!({wanted: "0.30000000000000004"}));
        assert_eq!(exported["unset"], json!([given]));
    }
}

#[test]
fn a_value_that_xla_flags_force_is_not_exported() {
    let flags = [("XLA_FLAGS", "--xla_gpu_memory_fraction_policy=0.9")];
    let exported = export("jax.memory_fraction = 0.5", &flags, "jax");
    assert_eq!(exported["env"], json!({"XLA_CLIENT_MEM_FRACTION": "0.5"}));
    assert_eq!(
        diagnostics(&exported),
        ["warning hidden-variable allocconf.toml:1"]
    );
}

#[test]
fn legacy_variables_become_the_conf_string() {
    let debug = "PYTORCH_DEBUG_MPS_ALLOCATOR";
    let exported = export(
        "",
        &[(HIGH, "0.9"), (debug, "0x3"), (OWN, "hazard_tracking:0")],
        "allocconf",
    );
    assert_eq!(
        exported["env"],
        json!({OWN: "high_watermark_ratio:0.9,debug_verbosity:3,hazard_tracking:false"})
    );
    assert_eq!(exported["unset"], json!([debug, HIGH]));
    assert_eq!(diagnostics(&exported), [""; 0]);
}

#[test]
fn an_error_leaves_standard_output_empty() {
    for (config, variables, options) in [
        ("mps.high_watermark_ratio = 3", &[][..], "allocconf"),
        (
            "mps.high_watermark_ratio = 0.5",
            &[(LOW, "0.9")],
            "pytorch-mps",
        ),
        // A bad value is an error even where a higher layer overrides it.
        (
            "",
            &[(HIGH, "0,8")],
            "pytorch-mps --set mps.high_watermark_ratio=0.8",
        ),
        (
            "pytorch_cuda.pinned_num_register_threads = 3",
            &[(CUDA, "pinned_num_register_threads:4")],
            "pytorch-cuda",
        ),
        (
            "pytorch_cuda.large_segment_size_mb = 64",
            &[(CUDA, "max_split_size_mb:32")],
            "pytorch-cuda",
        ),
        (
            "pytorch_cuda.expandable_segments_reserve_by_class = '[a b:1]'",
            &[],
            "pytorch-cuda",
        ),
    ] {
        let line = format!("export --target {options}");
        let run = setup(config, variables).run(&line.split(' ').collect::<Vec<_>>());
        assert!(
            run.status == 1 && run.stdout.is_empty() && run.stderr.contains("error["),
            "{config}: {run:?}"
        );
        assert_eq!(export(config, variables, options)["env"], json!({}));
    }
}

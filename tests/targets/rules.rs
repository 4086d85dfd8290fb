//! The rules that the case files leave out, or hold only loosely.

use serde_json::{Value, json};

use crate::support::binary::Sandbox;

/// Runs a command on variables written as `A=1 B=2`. An empty target is none.
pub(crate) fn report(command: &str, target: &str, variables: &str) -> Value {
    let assignments = variables
        .split_whitespace()
        .map(|text| text.split_once('=').unwrap());
    let sandbox = assignments.fold(Sandbox::new(), |sandbox, (name, value)| {
        sandbox.env(name, value)
    });
    let mut arguments = vec![command, "--format", "json", "--device", "sim:1000"];
    arguments.extend(
        ["--target", target]
            .into_iter()
            .filter(|_| !target.is_empty()),
    );
    sandbox.run(&arguments).json()
}

/// A target, variables, every diagnostic as `target severity code token`, and words of the first message.
type Expectation<'a> = (&'a str, &'a str, &'a str, &'a str);

pub(crate) fn assert_diagnostics(expectations: &[Expectation<'_>]) {
    for &(target, variables, expected, words) in expectations {
        let report = report("check", target, variables);
        let diagnostics = report["diagnostics"].as_array().unwrap();
        let brief = |diagnostic: &Value| {
            ["target", "severity", "code", "text"]
                .map(|field| diagnostic[field].as_str().unwrap_or("-"))
                .join(" ")
        };
        assert_eq!(
            diagnostics.iter().map(brief).collect::<Vec<_>>().join("; "),
            expected,
            "{target} {variables}"
        );
        let message = diagnostics
            .first()
            .map_or("", |first| first["message"].as_str().unwrap());
        assert!(message.contains(words), "{variables}: {message}");
    }
}

#[test]
#[rustfmt::skip]
fn a_diagnostic_says_what_will_happen() {
    assert_diagnostics(&[
        ("pytorch-cuda", "PYTORCH_ALLOC_CONF=max_split_size_mb=128", "pytorch-cuda error syntax =", "`import torch` aborts"),
        ("pytorch-cuda", "PYTORCH_ALLOC_CONF=expandable_segments:true", "pytorch-cuda error invalid-value true", "the first CUDA call fails"),
        ("pytorch-cuda", "PYTORCH_ALLOC_CONF=max_split_size_mb:512G", "pytorch-cuda error misread 512G", "read as 512 MiB"),
        ("pytorch-cuda", "PYTORCH_ALLOC_CONF=max_split_size_mb:512MB", "pytorch-cuda warning misread 512MB", "by luck"),
        ("pytorch-cuda", "PYTORCH_ALLOC_CONF=max_split_size_mb:1G", "pytorch-cuda error out-of-range 1G", "segment size of 20 MiB"),
        ("pytorch-cuda", "PYTORCH_ALLOC_CONF=max_split_size_mb,128", "pytorch-cuda warning syntax ,", "expected `:`"),
        ("pytorch-cuda", "PYTORCH_ALLOC_CONF=max_split_size_mb:64;expandable_segments=True", "pytorch-cuda error syntax ;; pytorch-cuda error syntax =", "`expandable_segments` is ignored"),
        ("pytorch-cuda", "PYTORCH_ALLOC_CONF=max_split_size_mb:64|backend:native|expandable_segments:False", "pytorch-cuda error syntax |; pytorch-cuda error syntax |", "expected `,`"),
        ("pytorch-cuda", "PYTORCH_ALLOC_CONF=roundup_power2_divisions:[1G:4]", "pytorch-cuda error invalid-value 1G", "so it is read as `[1:4,>:0]`"),
        ("pytorch-cuda", "PYTORCH_ALLOC_CONF=roundup_power2_divisions:[4MB:4],backend:x", "pytorch-cuda warning invalid-value 4MB; pytorch-cuda error invalid-value x", ""),
        ("pytorch-mps", "PYTORCH_MPS_HIGH_WATERMARK_RATIO=0,8", "pytorch-mps error misread 0,8", "read as 0, which removes the memory limit"),
        ("pytorch-mps", "PYTORCH_MPS_HIGH_WATERMARK_RATIO=80%", "pytorch-mps error invalid-value 80%", "the first MPS allocation fails"),
        ("pytorch-mps", "PYTORCH_MPS_PREFER_METAL=0", "pytorch-mps error misread 0", "read as on"),
        ("pytorch-mps", "PYTORCH_MPS_TRACE_SIGNPOSTS=64", "pytorch-mps error out-of-range 64", "profiler"),
        ("pytorch-mps", "PYTORCH_DEBUG_MPS_ALLOCATOR=0x1f PYTORCH_ENABLE_MPS_FALLBACK=True PYTORCH_MPS_TRACE_SIGNPOSTS=0x10001", "", ""),
        ("tensorflow", "TF_FORCE_GPU_ALLOW_GROWTH=True", "tensorflow warning invalid-value True", "ignored and stays off"),
        ("tensorflow", "TF_PER_DEVICE_MEMORY_LIMIT_MB=4G", "tensorflow error invalid-value 4G", "TensorFlow aborts"),
        ("jax", "XLA_PYTHON_CLIENT_PREALLOCATE=FALSE", "jax error misread FALSE", "read as on"),
        ("jax", "XLA_PYTHON_CLIENT_ALLOCATOR=", "jax error invalid-value XLA_PYTHON_CLIENT_ALLOCATOR", "without the GPU"),
        ("jax", "XLA_PYTHON_CLIENT_USE_TFRT_GPU_CLIENT=true", "jax error invalid-value true", "jaxlib raises"),
    ]);
}

#[test]
#[rustfmt::skip]
fn settings_are_checked_against_each_other() {
    assert_diagnostics(&[
        ("pytorch-mps", "PYTORCH_MPS_LOW_WATERMARK_RATIO=1.8", "pytorch-mps error conflict 1.8", "defaults to 1.7"),
        ("pytorch-mps", "PYTORCH_MPS_HIGH_WATERMARK_RATIO=1.4", "", ""),
        ("pytorch-mps", "PYTORCH_MPS_HIGH_WATERMARK_RATIO=0.7x", "pytorch-mps error misread 0.7x", "the first MPS allocation fails"),
        ("pytorch-mps", "PYTORCH_MPS_LOW_WATERMARK_RATIO=1.8x", "pytorch-mps warning misread 1.8x; pytorch-mps error conflict 1.8x", ""),
        ("pytorch-cuda", "PYTORCH_NO_CUDA_MEMORY_CACHING=1 PYTORCH_ALLOC_CONF=expandable_segments:True", "pytorch-cuda warning no-effect expandable_segments", "caching is off"),
        ("tensorflow", "TF_CPU_BFC_MEM_LIMIT_IN_MB=1024", "tensorflow warning no-effect TF_CPU_BFC_MEM_LIMIT_IN_MB", "TF_CPU_ALLOCATOR_USE_BFC"),
        ("tensorflow", "TF_GPU_ALLOCATOR=cuda_malloc_async TF_FORCE_GPU_ALLOW_GROWTH=true", "tensorflow warning no-effect TF_FORCE_GPU_ALLOW_GROWTH", ""),
        ("tensorflow", "TF_DETERMINISTIC_ALLOCATOR=maybe", "tensorflow warning no-effect TF_DETERMINISTIC_ALLOCATOR", "cuda_malloc_async"),
        ("jax", "XLA_CLIENT_MEM_FRACTION=4", "jax warning risky-value 4", "unified memory is off"),
        ("jax", "XLA_CLIENT_MEM_FRACTION=4 TF_FORCE_UNIFIED_MEMORY=1", "", ""),
        ("jax", "XLA_CLIENT_MEM_FRACTION=0.5 TF_FORCE_UNIFIED_MEMORY=1", "jax warning no-effect 0.5", ""),
        ("jax", "XLA_CLIENT_MEM_FRACTION=0.5 XLA_FLAGS=--xla_gpu_memory_fraction_policy=0.6+", "jax warning hidden-variable XLA_CLIENT_MEM_FRACTION", "XLA_FLAGS"),
        ("jax", "XLA_PYTHON_CLIENT_ALLOCATOR=bfc XLA_FLAGS=--xla_gpu_command_buffer_update_mode=SKIP_TEMP", "jax warning hidden-variable XLA_PYTHON_CLIENT_ALLOCATOR", ""),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_release_has_only_its_own_settings_and_doubt_is_stated() {
    assert_diagnostics(&[
        ("pytorch-cuda@2.9.1", "PYTORCH_ALLOC_CONF=expandable_segments:True", "pytorch-cuda warning no-effect PYTORCH_ALLOC_CONF", "2.9"),
        ("pytorch-cuda@2.10", "PYTORCH_ALLOC_CONF=per_process_memory_fraction:0.5", "", ""),
        ("pytorch-cuda@2.8", "PYTORCH_ALLOC_CONF=backend:native PYTORCH_CUDA_ALLOC_CONF=backend:native", "", ""),
        ("pytorch-cuda@1.12", "PYTORCH_CUDA_ALLOC_CONF=roundup_power2_divisions:4", "pytorch-cuda note unexamined-release roundup_power2_divisions", "not known"),
        ("pytorch-cuda@2.6", "PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb=128", "pytorch-cuda error syntax =", "first CUDA call fails"),
        ("pytorch-cuda@3.0", "", "pytorch-cuda note unexamined-release -", "checked as 2.16"),
        ("pytorch-mps@2.4", "PYTORCH_MPS_FAST_MATH=1", "pytorch-mps warning no-effect PYTORCH_MPS_FAST_MATH", "2.4"),
        ("pytorch-mps", "PYTORCH_MPS_DISABLE_PREFILL_ATTENTION=1", "pytorch-mps warning no-effect PYTORCH_MPS_DISABLE_PREFILL_ATTENTION", "2.16"),
        ("jax@0.10.2", "XLA_PYTHON_CLIENT_ALLOCATOR=address", "jax error invalid-value address", "raises"),
    ]);
}

#[test]
#[rustfmt::skip]
fn without_a_target_each_mistake_is_reported_once_and_nothing_in_use_is_blamed() {
    assert_diagnostics(&[
        ("", "PYTORCH_MPS_HIGH_WATERMARK_RATIO=0,8", "pytorch-mps error misread 0,8", ""),
        ("", "TF_CPU_ALLOCATOR_USE_BFC=1 TF_CPU_BFC_MEM_LIMIT_IN_MB=4G", "tensorflow error misread 4G", "4 MiB"),
        ("", "PYTORCH_ALLOC_CONF=mps_large_alloc_threshold_mb:64,expandable_segments:True", "", ""),
        ("", "PYTORCH_ALLOC_CONF=mps_large_alloc_threshold_mb:64 PYTORCH_CUDA_ALLOC_CONF=backend:native", "", ""),
        ("", "PYTORCH_ALLOC_CONF=mps_large_alloc_threshold:64,backend:native", "pytorch-mps error unknown-key mps_large_alloc_threshold", ""),
        ("", "PYTORCH_HIP_ALLOC_CONF=backend:hipMallocAsync,pinned_num_register_threads:8", "", ""),
        ("", "TF_FORCE_GPU_ALLOW_GROWTH=true XLA_PYTHON_CLIENT_PREALLOCATE=false", "", ""),
        ("", "TF_ENABLE_GPU_GARBAGE_COLLECTION=0 XLA_PYTHON_CLIENT_PREALLOCATE=false", "", ""),
        ("", "TF_GPU_ALLOCATOR=cuda_malloc_async TF_DETERMINISTIC_ALLOCATOR=1 XLA_CLIENT_MEM_FRACTION=.5", "", ""),
        ("", "PYTORCH_CUDA_ALOC_CONF=x", "pytorch-cuda warning unknown-variable PYTORCH_CUDA_ALOC_CONF", ""),
        ("", "PYTORCH_MPS_ALOC_CONF=x", "allocconf warning unknown-variable PYTORCH_MPS_ALOC_CONF", ""),
        ("", "PYTORCH_MPS_MEMORY_LIMIT=1 TF_GPU_MEMORY_FRACTION=1", "pytorch-mps warning unknown-variable PYTORCH_MPS_MEMORY_LIMIT; tensorflow warning unknown-variable TF_GPU_MEMORY_FRACTION", ""),
        ("jax", "PYTORCH_CUDA_ALOC_CONF=x PYTORCH_ALLOC_CONF=backend:native", "", ""),
    ]);
}

#[test]
fn stock_pytorch_is_never_told_to_use_our_conf_string() {
    for variables in [
        "PYTORCH_MPS_ALOC_CONF=x",
        "PYTORCH_MPS_ALLOCATOR_CONF=x",
        "PYTORCH_ALLOC_CONF=high_watermark_ratio:1",
        "PYTORCH_MPS_HIGH_WATERMARK_RATIO=0.7",
    ] {
        for target in ["pytorch-mps", "pytorch-cuda"] {
            let diagnostics = report("check", target, variables)["diagnostics"].to_string();
            assert!(
                diagnostics != "[]" && !diagnostics.contains("PYTORCH_MPS_ALLOC_CONF"),
                "{diagnostics}"
            );
        }
    }
    let ours = report(
        "check",
        "pytorch-mps",
        "PYTORCH_MPS_ALLOC_CONF=high_watermark_ratio:0.5",
    );
    assert_eq!(
        ours["diagnostics"][0]["fix"]["env"],
        json!({"PYTORCH_MPS_ALLOC_CONF": null, "PYTORCH_MPS_HIGH_WATERMARK_RATIO": "0.5", "PYTORCH_MPS_LOW_WATERMARK_RATIO": "0.4"})
    );
}

#[test]
fn a_fix_writes_what_was_meant() {
    for (variable, meant) in [
        ("PYTORCH_ALLOC_CONF=backend:cudaMalloc", "backend:native"),
        (
            "PYTORCH_ALLOC_CONF=max_split_size_mb:1G",
            "max_split_size_mb:1024",
        ),
        (
            "PYTORCH_ALLOC_CONF=roundup_power2_divisions:{1G=4}",
            "roundup_power2_divisions:[1024:4]",
        ),
        (
            "PYTORCH_ALLOC_CONF=expandable_segments_reserve:50%",
            "expandable_segments_reserve:0.5",
        ),
        ("TF_MKL_ALLOC_MAX_BYTES=4G", "4294967296"),
        ("XLA_CLIENT_MEM_FRACTION=0_5", "0.5"),
        ("XLA_CLIENT_MEM_FRACTION=90", "0.9"),
        (
            "XLA_PYTHON_CLIENT_ALLOCATOR=cuda_malloc_async",
            "cuda_async",
        ),
    ] {
        let (name, _) = variable.split_once('=').unwrap();
        assert_eq!(
            report("check", "", variable)["diagnostics"][0]["fix"]["env"][name],
            meant,
            "{variable}"
        );
    }
}

#[test]
fn show_gives_values_exactly_when_the_runtime_starts() {
    let misread = report(
        "show",
        "pytorch-mps",
        "PYTORCH_MPS_HIGH_WATERMARK_RATIO=0,8",
    );
    assert_eq!(misread["starts"], true);
    assert_eq!(
        misread["derived"]["high_watermark_limit_bytes"],
        Value::Null
    );
    assert_eq!(misread["derived"]["low_watermark_limit_bytes"], 1400);

    let failing = report(
        "show",
        "pytorch-mps",
        "PYTORCH_MPS_HIGH_WATERMARK_RATIO=1,5",
    );
    assert_eq!(
        (&failing["starts"], &failing["settings"]),
        (&json!(false), &json!({}))
    );

    let old = report(
        "show",
        "pytorch-cuda@2.6",
        "PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:64",
    );
    assert_eq!(
        old["settings"]["max_split_size_mb"]["source"],
        "PYTORCH_CUDA_ALLOC_CONF"
    );
    assert!(old["settings"].get("per_process_memory_fraction").is_none());
    assert_eq!(
        report("show", "jax@0.10", "")["settings"]["memory_fraction"]["value"],
        0.75
    );
}

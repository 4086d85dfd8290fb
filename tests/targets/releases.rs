//! What differs between releases and builds, beyond the case files.

use crate::rules::{assert_diagnostics, report};
use crate::support::binary::Sandbox;

#[test]
#[rustfmt::skip]
fn each_release_is_checked_as_it_behaves() {
    assert_diagnostics(&[
        ("pytorch-cuda@2.8", "PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:16", "pytorch-cuda error out-of-range 16", "21 MiB"),
        ("pytorch-cuda@2.6", "PYTORCH_CUDA_ALLOC_CONF=roundup_power2_divisions:[256:1,512:2,>:4]", "pytorch-cuda note misread [256:1,512:2,>:4]", "also replaces"),
        ("pytorch-cuda@2.6", "PYTORCH_CUDA_ALLOC_CONF=roundup_power2_divisions:[>:4]", "", ""),
        ("pytorch-cuda@2.6", "PYTORCH_ALOC_CONF=max_split_size_mb:64", "pytorch-cuda warning unknown-variable PYTORCH_ALOC_CONF", ""),
        ("pytorch-cuda@2.5", "PYTORCH_NO_HIP_MEMORY_CACHING=1", "pytorch-cuda warning no-effect PYTORCH_NO_HIP_MEMORY_CACHING", "NVIDIA"),
        ("pytorch-cuda@2.12+rocm7.0", "PYTORCH_HIP_ALLOC_CONF=expandable_segments:True", "", ""),
        ("pytorch-cuda@2.4+rocm", "PYTORCH_HIP_ALLOC_CONF=max_split_size_mb:64 PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:64", "", ""),
        ("pytorch-cuda", "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True,max_split_size_mb:64", "pytorch-cuda warning risky-value max_split_size_mb", "keep growing"),
        ("pytorch-cuda@2.4", "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True,max_split_size_mb:64", "pytorch-cuda warning risky-value max_split_size_mb", "assertion"),
        ("pytorch-mps@2.7", "PYTORCH_ENABLE_MPS_FALLBACK=", "pytorch-mps error invalid-value PYTORCH_ENABLE_MPS_FALLBACK", "aborts"),
        ("jax@0.4.31", "XLA_CLIENT_MEM_FRACTION=0.5", "jax warning no-effect XLA_CLIENT_MEM_FRACTION", "JAX 0.4.31"),
        ("jax@0.4.33", "XLA_CLIENT_MEM_FRACTION=0.5", "", ""),
        ("jax@0.6", "XLA_PYTHON_CLIENT_ABORT_COLLECTIVES_ON_FAILURE=1", "jax warning no-effect XLA_PYTHON_CLIENT_ABORT_COLLECTIVES_ON_FAILURE", "JAX 0.6"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_key_under_the_wrong_name_gets_the_right_one() {
    for (target, variable, right) in [
        ("pytorch-cuda@2.6", "PYTORCH_ALOC_CONF=max_split_size_mb:64", "PYTORCH_CUDA_ALLOC_CONF"),
        ("pytorch-cuda@2.6+rocm", "PYTORCH_ALLOC_CONF=max_split_size_mb:64", "PYTORCH_HIP_ALLOC_CONF"),
        ("pytorch-cuda@2.6+rocm", "PYTORCH_MPS_ALLOC_CONF=backend:native", "PYTORCH_HIP_ALLOC_CONF"),
        ("pytorch-cuda", "PYTORCH_MEMORY_OPTIONS=expandable_segments:True", "PYTORCH_CUDA_ALLOC_CONF"),
        ("pytorch-mps", "PYTORCH_CUDA_ALLOC_CONF=mps_large_alloc_threshold_mb:64", "PYTORCH_ALLOC_CONF"),
        ("pytorch-mps", "PYTORCH_MPS_ALLOC_CONF=mps_large_alloc_threshold_mb:64", "PYTORCH_ALLOC_CONF"),
    ] {
        let help = report("check", target, variable)["diagnostics"][0]["help"].to_string();
        assert!(help.contains(&format!("`{right}`")), "{variable}: {help}");
    }
}

#[test]
fn an_old_release_gets_values_that_it_reads_as_meant() {
    let export = |target: &str, setting: &str| {
        let (target, setting) = (
            format!("--target={target}"),
            format!("--set=pytorch_cuda.{setting}"),
        );
        let sandbox = Sandbox::new().env("PYTORCH_NO_CUDA_MEMORY_CACHING", "1");
        sandbox.run(&["export", &target, &setting]).stdout
    };
    assert_eq!(
        export("pytorch-cuda@2.5", "no_cuda_memory_caching=false"),
        "unset PYTORCH_NO_CUDA_MEMORY_CACHING\n"
    );
    assert_eq!(
        export("pytorch-cuda@2.7", "no_cuda_memory_caching=false"),
        "export PYTORCH_NO_CUDA_MEMORY_CACHING=0\n"
    );
    let list = export(
        "pytorch-cuda@2.3",
        "roundup_power2_divisions=[64:1,512:2,>:4]",
    );
    assert!(list.contains("[64:1,512:2,1024:4,>:4]"), "{list}");
    assert_eq!(export("pytorch-cuda@2.9", "max_split_size_mb=20"), "");
}

#[test]
fn white_space_that_an_old_parser_keeps_is_an_error() {
    for (release, text, fixed) in [
        ("1.13", "max_split_size_mb: 64", "max_split_size_mb:64"),
        (
            "2.6",
            "expandable_segments:True\n",
            "expandable_segments:True",
        ),
        ("2.8", "backend: cudaMallocAsync", "backend:cudaMallocAsync"),
    ] {
        let sandbox = Sandbox::new().env("PYTORCH_CUDA_ALLOC_CONF", text);
        let run = sandbox.run(&["check", &format!("--target=pytorch-cuda@{release}")]);
        assert!(
            run.status == 1 && run.stdout.contains(&format!("write `{fixed}`")),
            "{run:?}"
        );
        assert_eq!(sandbox.run(&["check", "--target=pytorch-cuda"]).status, 0);
    }
}

#[test]
fn an_export_keeps_the_hip_name_that_an_old_build_may_need() {
    let sandbox = Sandbox::new().env("PYTORCH_HIP_ALLOC_CONF", "backend:native");
    for (release, lines) in [("2.6", 2), ("2.6+rocm", 1), ("2.6+cu124", 1), ("2.8", 1)] {
        let run = sandbox.run(&["export", &format!("--target=pytorch-cuda@{release}")]);
        assert_eq!(
            run.stdout.matches("=backend:native").count(),
            lines,
            "{run:?}"
        );
    }
}

//! The `cpu` group's variables and rules.

use allocconf::{Code, Environment, flags};

use crate::*;

fn diagnostics(variables: &[(&str, &str)]) -> Diagnostics {
    let config = Config::from_environment(Environment::from_iter(variables.iter().copied()));
    config.map_or_else(|errors| errors, |config| config.warnings().clone())
}

#[test]
fn a_limit_with_a_unit_is_an_error_whose_help_converts_it() {
    let errors = diagnostics(&[("TF_CPU_BFC_MEM_LIMIT_IN_MB", "4G")]);
    assert!(errors.has_errors() && errors.len() == 1);
    assert_eq!(
        errors[0].help(),
        Some("write `TF_CPU_BFC_MEM_LIMIT_IN_MB=4096`")
    );
}

#[test]
fn a_setting_of_the_allocator_that_is_off_gets_a_warning() {
    let warnings = diagnostics(&[("TF_CPU_BFC_MEM_LIMIT_IN_MB", "4096")]);
    assert!(
        warnings[0]
            .help()
            .unwrap()
            .contains("TF_CPU_ALLOCATOR_USE_BFC=true")
    );
    for (table, count) in [
        ("bfc_mem_limit_mb = 8", 1),
        ("use_bfc = false\nbfc_mem_limit_mb = 8", 1),
        ("use_bfc = true\nbfc_mem_limit_mb = 8", 0),
        (
            "use_bfc = true\npool_cached_blocks = 0\npool_rounding = 'exact'",
            2,
        ),
        ("use_bfc = true\npool_cached_mb = 8", 1),
        ("pool_cached_blocks = 8", 0),
    ] {
        let codes: Vec<_> = config(table)
            .warnings()
            .iter()
            .map(|warning| warning.code())
            .collect();
        assert_eq!(codes, vec![Code::NoEffect; count], "{table}");
    }
}

#[test]
fn a_pool_that_keeps_nothing_cannot_resize() {
    assert!(!config("pool_cached_blocks = 0").get(&flags::cpu::POOL_AUTO_RESIZE));
    let errors = try_config("pool_cached_blocks = 0\npool_auto_resize = true").unwrap_err();
    assert_eq!(errors[0].code(), Code::Conflict);
}

#[test]
fn a_misspelt_variable_gets_the_real_name() {
    for (typed, meant) in [
        ("TF_CPU_ALLOCATOR_USE_BCF", "TF_CPU_ALLOCATOR_USE_BFC"),
        ("TF_CPU_USE_BFC", "TF_CPU_ALLOCATOR_USE_BFC"),
        ("TF_CPU_BFC_MEM_LIMIT_MB", "TF_CPU_BFC_MEM_LIMIT_IN_MB"),
        ("LTC_FORCE_FALBACK", "LTC_FORCE_FALLBACK"),
    ] {
        let warnings = diagnostics(&[(typed, "1")]);
        assert_eq!(
            warnings[0].help().unwrap(),
            format!("did you mean `{meant}`?")
        );
    }
}

#[test]
fn real_variables_of_other_programs_get_no_diagnostic() {
    let names = "TF_GPU_HOST_MEM_LIMIT_IN_MB TF_CUDA_HOST_MEM_LIMIT_IN_MB TF_GPU_ALLOCATOR TF_BFC_MEMORY_DUMP \
        TF_DEVICE_MIN_SYS_MEMORY_IN_MB TF_PER_DEVICE_MEMORY_LIMIT_MB TF_CUDNN_WORKSPACE_LIMIT_IN_MB \
        TF_MKL_ALLOC_MAX_BYTES TF_ONEDNN_USE_SYSTEM_ALLOCATOR TF_DETERMINISTIC_ALLOCATOR TF_CPP_MIN_LOG_LEVEL \
        TF_FORCE_GPU_ALLOW_GROWTH TF_FORCE_UNIFIED_MEMORY XLA_PJRT_GPU_HOST_MEMORY_LIMIT_GB \
        PYTORCH_ENABLE_MPS_FALLBACK LTC_TS_CUDA LTC_IR_DEBUG LTC_ENABLE_SYMBOLIC_SHAPES";
    let variables: Vec<_> = names.split(' ').map(|name| (name, "1")).collect();
    assert_eq!(diagnostics(&variables), Diagnostics::default());
}

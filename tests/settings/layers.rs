//! Precedence, origins, legacy variables and run-time updates.

use allocconf::flags::mps::{DEBUG_VERBOSITY, HIGH_WATERMARK_RATIO, LOW_WATERMARK_RATIO};
use allocconf::{Code, Config, Environment, Layer, Mask, Registry, Setting, Severity, Sources};

use crate::engine::{self, MPS_CONF, codes, diagnostics, resolve, toml, variables};

const LEGACY_HIGH: &str = "PYTORCH_MPS_HIGH_WATERMARK_RATIO";
const LEGACY_LOW: &str = "PYTORCH_MPS_LOW_WATERMARK_RATIO";

#[test]
fn each_value_keeps_its_origin_and_what_it_overrode() {
    let sources = Sources::new()
        .set("mps.high_watermark_ratio=1.5")
        .environment(Environment::from_iter([
            (LEGACY_HIGH, "1.2"),
            (
                MPS_CONF,
                "high_watermark_ratio:1.3, high_watermark_ratio:1.4",
            ),
        ]))
        .toml_text("a.toml", "[mps]\nhigh_watermark_ratio = 1.1");
    let config = Config::load(&sources)
        .unwrap()
        .with_mps_settings("high_watermark_ratio:1.6")
        .unwrap();
    let setting = config.snapshot().setting(&HIGH_WATERMARK_RATIO).unwrap();
    let describe = |setting: &Setting| {
        format!(
            "{} {:?} {}",
            setting.value(),
            setting.layer(),
            setting.location().unwrap()
        )
    };
    assert_eq!(
        setting
            .overrode()
            .iter()
            .chain([setting])
            .map(describe)
            .collect::<Vec<_>>(),
        [
            "1.1 File a.toml:2:24",
            "1.2 LegacyVariable PYTORCH_MPS_HIGH_WATERMARK_RATIO:1:1",
            "1.3 Variable PYTORCH_MPS_ALLOC_CONF:1:22",
            "1.4 Variable PYTORCH_MPS_ALLOC_CONF:1:48",
            "1.5 Argument --set:1:26",
            "1.6 Update run-time update:1:22",
        ]
    );
    assert_eq!(
        config
            .snapshot()
            .setting(&LOW_WATERMARK_RATIO)
            .unwrap()
            .layer(),
        Layer::Default
    );
}

#[test]
fn a_conflict_points_at_both_places() {
    let errors = diagnostics(
        &variables(&[(MPS_CONF, "high_watermark_ratio:0.5")])
            .toml_text("allocconf.toml", "[mps]\nlow_watermark_ratio = 0.9"),
    );
    let expected = "\
error[conflict]: `low_watermark_ratio` is 0.9, which is above `high_watermark_ratio` of 0.5
 --> allocconf.toml:2:23
  |
2 | low_watermark_ratio = 0.9
  |                       ^^^ above the high watermark
  |
 ::: PYTORCH_MPS_ALLOC_CONF:1:22
  |
1 | PYTORCH_MPS_ALLOC_CONF=high_watermark_ratio:0.5
  |                                             --- the high watermark is set here
  |
help: raise the high watermark, or lower this one: `low_watermark_ratio = 0.5`
  |
2 - low_watermark_ratio = 0.9
2 + low_watermark_ratio = 0.5
  |";
    assert_eq!(errors.to_string(), expected);
}

#[test]
fn a_refused_value_causes_no_conflict() {
    let errors = diagnostics(&variables(&[(
        MPS_CONF,
        "high_watermark_ratio:1,9,low_watermark_ratio:1.8",
    )]));
    assert_eq!(codes(&errors), [Code::InvalidValue]);
}

#[test]
fn legacy_variables_move_together_into_the_conf_string() {
    let before = resolve(&variables(&[
        (LEGACY_HIGH, "0.9"),
        (LEGACY_LOW, ".8"),
        ("PYTORCH_DEBUG_MPS_ALLOCATOR", "010"),
        (MPS_CONF, "max_split_size_mb:64,"),
    ]))
    .unwrap();
    let replacement =
        "max_split_size_mb:64,high_watermark_ratio:0.9,low_watermark_ratio:0.8,debug_verbosity:8";
    assert_eq!(codes(before.warnings()), [Code::DeprecatedVariable; 3]);
    for warning in before.warnings() {
        assert!(
            warning
                .help()
                .unwrap()
                .contains(&format!("`{MPS_CONF}={replacement}`")),
            "{warning}"
        );
    }
    let after = resolve(&variables(&[(MPS_CONF, replacement)])).unwrap();
    assert!(
        before
            .settings()
            .iter()
            .map(Setting::value)
            .eq(after.settings().iter().map(Setting::value))
    );
    assert_eq!(after.get(&DEBUG_VERBOSITY), Mask(8));
}

#[test]
fn a_replacement_is_quoted_for_the_shell() {
    let warnings = diagnostics(&variables(&[
        ("ENGINE_THREADS", "8"),
        ("ENGINE_OLD_LABEL", "$(rm x), 'y'"),
    ]));
    assert_eq!(
        warnings[0].help(),
        Some("replace it with `ENGINE_WORKERS=8`")
    );
    assert_eq!(
        warnings[1].help(),
        Some(r#"replace it with `ENGINE_CONF='label:"$(rm x), '\''y'\''"'`"#)
    );
}

#[test]
fn an_empty_variable_is_unset() {
    let snapshot = resolve(&variables(&[
        (MPS_CONF, ""),
        ("ENGINE_WORKERS", " "),
        ("ALLOCCONF_CONFIG", ""),
    ]))
    .unwrap();
    assert_eq!(
        (snapshot.get(&engine::WORKERS), snapshot.warnings().len()),
        (4, 0)
    );
}

#[test]
fn misspelt_variables_are_reported_and_unrelated_ones_are_not() {
    for (typed, meant) in [
        ("PYTORCH_MPS_HIGH_WATERMARK", LEGACY_HIGH),
        ("PYTORCH_MPS_LO_WATERMARK_RATIO", LEGACY_LOW),
        ("TORCH_MPS_HIGH_WATERMARK_RATIO", LEGACY_HIGH),
        ("PYTORCH_MPS_ALLOC_CONFIG", MPS_CONF),
        ("PYTORCH_MSP_ALLOC_CONF", MPS_CONF),
        ("ENGINE_WORKER", "ENGINE_WORKERS"),
        ("ALLOC_CONF_CONFIG", "ALLOCCONF_CONFIG"),
    ] {
        assert_eq!(
            diagnostics(&variables(&[(typed, "1")]))[0].help().unwrap(),
            format!("did you mean `{meant}`?")
        );
    }
    for typed in [
        "PYTORCH_MPS_MAX_WATERMARK_RATIO",
        "PYTORCH_MPS_MEMORY_LIMIT",
    ] {
        let warning = &diagnostics(&variables(&[(typed, "hunter2")]))[0];
        assert!(
            warning.help().unwrap().starts_with("unset it")
                && !warning.to_string().contains("hunter2"),
            "{warning}"
        );
    }
    let real = [
        "PYTORCH_CUDA_ALLOC_CONF",
        "PYTORCH_ALLOC_CONF",
        "PYTORCH_HIP_ALLOC_CONF",
        "PYTORCH_NPU_ALLOC_CONF",
        "PYTORCH_MLU_ALLOC_CONF",
        "PYTORCH_MUSA_ALLOC_CONF",
        "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT",
        "MALLOC_CONF",
        "PATH",
    ];
    assert_eq!(
        codes(&diagnostics(&variables(&real.map(|name| (name, "1"))))),
        []
    );
}

#[test]
fn one_file_serves_several_readers() {
    let file = toml(
        "[mps]\ndebug_verbosity = 1\n[runtime.engine]\nworkers = 2\n[runtime.other]\nanything = [1]\n",
    );
    let shipped = Config::load(&file).unwrap();
    let own = Registry::new(&[&engine::ENGINE])
        .unwrap()
        .resolve(&file)
        .unwrap();
    for warnings in [shipped.warnings(), own.warnings()] {
        assert_eq!(
            (codes(warnings), warnings.count(Severity::Note)),
            (vec![Code::SkippedTable; 2], 2)
        );
    }
    assert_eq!(
        (shipped.get(&DEBUG_VERBOSITY), own.get(&engine::WORKERS)),
        (Mask(1), 2)
    );
    assert_eq!(
        diagnostics(&toml("[runtime.engin]\nworkers = 2"))[0].severity(),
        Severity::Warning
    );
}

#[test]
fn an_update_is_all_or_nothing_and_keeps_the_other_keys() {
    let config = Config::load(&variables(&[("PYTORCH_DEBUG_MPS_ALLOCATOR", "2")])).unwrap();
    let lowered = config
        .with_mps_settings("high_watermark_ratio:0.5")
        .unwrap();
    assert_eq!(
        (
            lowered.get(&LOW_WATERMARK_RATIO),
            lowered.get(&DEBUG_VERBOSITY),
            lowered.warnings().len()
        ),
        (0.5, Mask(2), 0)
    );

    let unlimited = lowered.with_mps_settings("high_watermark_ratio:0").unwrap();
    assert_eq!(
        (
            unlimited.get(&LOW_WATERMARK_RATIO),
            codes(unlimited.warnings())
        ),
        (1.0, vec![Code::NoLimit])
    );
    assert!(
        unlimited
            .with_mps_settings("debug_verbosity:1")
            .unwrap()
            .warnings()
            .is_empty()
    );
    assert!(
        unlimited
            .snapshot()
            .setting(&HIGH_WATERMARK_RATIO)
            .unwrap()
            .overrode()
            .is_empty()
    );

    for (update, code) in [
        ("low_watermark_ratio:0.6", Code::Conflict),
        (
            "debug_verbosity:1,hazard_tracking:false",
            Code::FixedSetting,
        ),
        ("x:1", Code::UnknownKey),
    ] {
        assert_eq!(
            codes(&lowered.with_mps_settings(update).unwrap_err()),
            [code]
        );
    }
}

#[test]
fn assignments_need_a_full_key() {
    for (assignment, help) in [
        (
            "high_watermark_ratio=1",
            "did you mean `mps.high_watermark_ratio=1`?",
        ),
        (
            "mps.low_watermak_ratio=1",
            "did you mean `mps.low_watermark_ratio=1`?",
        ),
        ("mps.debug_verbosity:1", "write `mps.debug_verbosity=1`"),
        ("mps.debug_verbosity", "add `=` and a value"),
    ] {
        assert_eq!(
            resolve(&Sources::new().set(assignment)).unwrap_err()[0].help(),
            Some(help)
        );
    }
}

#[test]
fn a_value_too_large_for_the_device_is_an_error_even_when_overridden() {
    let config =
        Config::load(&toml("mps.small_heap_divisor = 1000").set("mps.small_heap_divisor=2"))
            .unwrap();
    assert_eq!(
        codes(&config.heap_limits(1000).unwrap_err())[..1],
        [Code::ExceedsDevice]
    );
    assert_eq!(
        config.heap_limits(1 << 30).unwrap().small_heap_bytes,
        Some(1 << 29)
    );
}

#[test]
fn an_allocator_reports_device_dependent_diagnostics() {
    let device = std::sync::Arc::new(allocconf::device::SimulatedDevice::new(1 << 30));
    let environment = Environment::from_iter([(MPS_CONF, "small_heap_divisor:1000")]);
    let (allocator, warnings) =
        allocconf::HeapAllocator::from_environment(environment, device).unwrap();
    assert_eq!(codes(&warnings), [Code::AdjustedSize]);
    let update = |settings| codes(&allocator.set_allocator_settings(settings).unwrap());
    assert_eq!(update("max_split_size_mb:536870912"), [Code::NoEffect]);
    assert_eq!(
        update("small_heap_divisor:0,high_watermark_ratio:1e-30"),
        [Code::OutOfRange]
    );
}

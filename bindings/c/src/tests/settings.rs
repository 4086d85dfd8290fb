//! Loading, reading and changing settings.

use super::*;

fn setting<'a>(config: ConfigHandle, key: &CStr) -> &'a Setting {
    unsafe { &*get(|out| allocconf_config_get(config, key.into(), out)) }
}

fn list_items<'a>(list: DiagnosticsHandle) -> Vec<&'a Diagnostic> {
    (0..get(|out| allocconf_diagnostics_count(list, out)))
        .map(|index| unsafe { &*get(|out| allocconf_diagnostics_at(list, index, out)) })
        .collect()
}

fn place(location: &Option<Box<Location>>) -> String {
    let Location {
        source,
        line,
        column,
    } = location.as_deref().unwrap();
    format!("{}:{line}:{column}", string(source.0))
}

fn in_environment(variables: &[&CStr]) -> SourcesHandle {
    let sources = get(|out| allocconf_sources_create(out));
    let texts = variables.iter().map(|&variable| variable.into());
    let array: Vec<_> = texts.chain([InStr::NULL]).collect();
    ok(unsafe { allocconf_sources_set_environment(sources, array.as_ptr()) });
    sources
}

fn load(sources: SourcesHandle) -> (Status, ConfigHandle, DiagnosticsHandle) {
    let mut config = MaybeUninit::uninit();
    let (status, list) = try_call(|out| allocconf_config_load(sources, Some(&mut config), out));
    (status, unsafe { config.assume_init() }, list)
}

#[test]
fn each_source_has_its_layer_and_its_place() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, text: &str| {
        std::fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name).display().to_string()
    };
    let named = file(
        "named.toml",
        "[mps]\nfence_timeout_ms = 1\nmax_cached_buffers = 50",
    );
    let added = file("added.toml", "mps.fence_timeout_ms = 2");
    let sources = in_environment(&[
        &CString::new(format!("ALLOCCONF_CONFIG={named}")).unwrap(),
        c"PYTORCH_MPS_ALLOC_CONF=high_watermark_ratio:0.9,debug_verbosity:1",
        c"PYTORCH_MPS_LOW_WATERMARK_RATIO=0.5",
    ]);
    ok(allocconf_sources_add_override(
        sources,
        c"mps.debug_verbosity=0".into(),
    ));
    ok(allocconf_sources_add_file(
        sources,
        CString::new(&*added).unwrap().as_c_str().into(),
    ));
    let toml = c"cpu.numa = true\nmps.high_watermark_ratio = 1.5";
    ok(allocconf_sources_add_toml(
        sources,
        c"built in".into(),
        toml.into(),
    ));
    let (status, config, warnings) = load(sources);
    ok(status);

    for (key, text, layer, at) in [
        (
            c"mps.max_cached_buffers",
            "50",
            Layer::File,
            &*format!("{named}:3:22"),
        ),
        (
            c"mps.fence_timeout_ms",
            "2",
            Layer::File,
            &format!("{added}:1:24"),
        ),
        (c"cpu.numa", "true", Layer::File, "built in:1:12"),
        (
            c"mps.low_watermark_ratio",
            "0.5",
            Layer::LegacyVariable,
            "PYTORCH_MPS_LOW_WATERMARK_RATIO:1:1",
        ),
        (
            c"mps.high_watermark_ratio",
            "0.9",
            Layer::Variable,
            "PYTORCH_MPS_ALLOC_CONF:1:22",
        ),
        (c"mps.debug_verbosity", "0", Layer::Override, "--set:1:21"),
    ] {
        let found = setting(config, key);
        let found = (string(found.text.0), found.layer, place(&found.location));
        assert_eq!(found, (text.into(), layer, at.into()));
    }
    let default = setting(config, c"mps.hazard_tracking");
    assert!(default.layer == Layer::Default && default.location.is_none());
    let is_deprecation = |diagnostic: &&Diagnostic| {
        diagnostic.severity == Severity::Warning
            && string(diagnostic.message.0).contains("deprecated")
    };
    assert!(list_items(warnings).iter().any(is_deprecation));
}

#[test]
fn values_are_read_by_type_and_never_converted() {
    let config = config_with(&[
        c"lazy.metrics_percentiles=0.25:0.5:0.75",
        c"mps.fence_timeout_ms=7",
    ]);
    let (timeout, ratio) = (
        c"mps.fence_timeout_ms".into(),
        c"mps.high_watermark_ratio".into(),
    );
    assert_eq!(
        get(|out| allocconf_config_get_int64(config, timeout, out)),
        7
    );
    assert_eq!(
        get(|out| allocconf_config_get_uint64(config, timeout, out)),
        7
    );
    assert_eq!(
        get(|out| allocconf_config_get_double(config, ratio, out)),
        1.7
    );
    assert!(get(|out| allocconf_config_get_bool(
        config,
        c"mps.hazard_tracking".into(),
        out
    )));

    let (key, mut values) = (c"lazy.metrics_percentiles".into(), [9.0; 3]);
    let count = get(|out| unsafe {
        allocconf_config_get_doubles(config, key, values.as_mut_ptr(), 2, out)
    });
    assert_eq!((count, values), (3, [0.25, 0.5, 9.0]));

    for (key, status, words) in [
        (
            c"mps.high_watermark_ratio",
            Status::WrongType,
            "not a uint64_t",
        ),
        (c"mps.max_split_size_mb", Status::NoValue, "`none`"),
        (
            c"fence_timeout_ms",
            Status::UnknownKey,
            "starts with its table",
        ),
        (c"\x1b[2J", Status::UnknownKey, r"\u{1b}[2J"),
    ] {
        let (found, value) = try_call(|out| allocconf_config_get_uint64(config, key.into(), out));
        fails(found, status, words);
        assert_eq!(value, 0);
    }
}

#[test]
fn every_setting_has_a_reader_and_its_text_reads_back() {
    let config = config_with(&[]);
    let count = get(|out| allocconf_config_count(config, out));
    assert_eq!(
        count,
        allocconf::Config::default().snapshot().settings().len()
    );
    for index in 0..count {
        let found = unsafe { &*get(|out| allocconf_config_at(config, index, out)) };
        let (key, text) = (unsafe { CStr::from_ptr(found.key.0) }, string(found.text.0));
        ok(match found.value_type {
            Type::Bool => try_call(|out| allocconf_config_get_bool(config, key.into(), out)).0,
            Type::Integer => try_call(|out| allocconf_config_get_int64(config, key.into(), out)).0,
            Type::Double => try_call(|out| allocconf_config_get_double(config, key.into(), out)).0,
            Type::List => {
                let none = std::ptr::null_mut();
                try_call(|out| unsafe {
                    allocconf_config_get_doubles(config, key.into(), none, 0, out)
                })
                .0
            }
            Type::None | Type::Text => Status::Ok,
        });
        let assignment = CString::new(format!("{}={text}", string(found.key.0))).unwrap();
        assert_eq!(
            string(setting(config_with(&[&assignment]), key).text.0),
            text
        );
    }
    let (status, past) = try_call(|out| allocconf_config_at(config, count, out));
    fails(status, Status::OutOfBounds, "no index");
    assert!(past.is_null());
}

#[test]
fn a_failed_load_lists_every_error() {
    let sources = in_environment(&[]);
    let toml = c"[mps]\nhazard_traking = true\nhigh_watermark_ratio = 3";
    ok(allocconf_sources_add_toml(
        sources,
        c"a.toml".into(),
        toml.into(),
    ));
    let (status, config, list) = load(sources);
    fails(status, Status::InvalidSettings, "a.toml:3:24");
    assert_eq!(config.id, 0);

    let [typo, bound] = list_items(list)[..] else {
        panic!()
    };
    assert_eq!(
        (typo.severity, string(typo.code.0)),
        (Severity::Error, "unknown-key".into())
    );
    assert_eq!(place(&typo.location), "a.toml:2:1");
    assert!(string(typo.help.0).contains("hazard_tracking"));
    let render = |color| string(get(|out| allocconf_diagnostics_render(list, color, out)));
    assert_eq!(
        render(false),
        [string(typo.rendered.0), string(bound.rendered.0)].join("\n\n")
    );
    assert!(render(true).contains('\x1b') && !render(false).contains('\x1b'));
}

#[test]
#[cfg(unix)]
fn only_a_variable_that_is_read_must_be_text() {
    ok(load(in_environment(&[c"OTHER=\xff", c"\xff=1"])).0);
    let status = load(in_environment(&[c"PYTORCH_MPS_ALLOC_CONF=\xff"])).0;
    fails(status, Status::InvalidSettings, "not valid UTF-8");

    let sources = in_environment(&[]);
    ok(allocconf_sources_add_file(
        sources,
        c"missing-\xff.toml".into(),
    ));
    fails(load(sources).0, Status::InvalidSettings, "missing-");
}

#[test]
fn an_environment_is_read_as_getenv_reads_it() {
    let (status, config, _) = load(in_environment(&[
        c"PYTORCH_MPS_ALLOC_CONF",
        c"PYTORCH_MPS_ALLOC_CONF=fence_timeout_ms:1",
        c"",
        c"PYTORCH_MPS_ALLOC_CONF=fence_timeout_ms:2",
    ]));
    ok(status);
    assert_eq!(string(setting(config, c"mps.fence_timeout_ms").text.0), "1");
}

#[test]
fn a_device_has_diagnostics_of_its_own() {
    let on_small_device = |assignment| {
        let (config, mut allocator) = (config_with(&[assignment]), MaybeUninit::uninit());
        let device = c"sim:1GiB".into();
        let (status, list) =
            try_call(|out| allocconf_allocator_create(config, device, Some(&mut allocator), out));
        (status, list_items(list).len())
    };
    assert_eq!(
        on_small_device(c"mps.large_heap_divisor=4"),
        (Status::Ok, 0)
    );
    assert_eq!(
        on_small_device(c"mps.large_heap_divisor=1000"),
        (Status::Ok, 1)
    );
    assert_eq!(
        on_small_device(c"mps.max_pow2_roundup_size_mb=600"),
        (Status::InvalidSettings, 1)
    );
}

#[test]
fn a_change_is_all_or_nothing() {
    let allocator = allocator(c"sim:1GiB");
    let change =
        |text: &CStr| try_call(|out| allocconf_allocator_set_settings(allocator, text.into(), out));
    ok(change(c"high_watermark_ratio:0.5").0);
    let (status, list) = change(c"high_watermark_ratio:0.25,hazard_tracking:false");
    fails(status, Status::InvalidSettings, "hazard_tracking");
    assert_eq!(list_items(list).len(), 1);
    fails(
        allocconf_allocator_set_memory_fraction(allocator, f64::NAN, None),
        Status::InvalidSettings,
        "NaN",
    );
    assert_eq!(stat(allocator, Stat::LimitBytes), 512 * MIB);
    assert_eq!(
        get(|out| allocconf_allocator_headroom(allocator, out)),
        512 * MIB
    );
    let config = get(|out| allocconf_allocator_copy_config(allocator, out));
    assert_eq!(
        setting(config, c"mps.high_watermark_ratio").layer,
        Layer::Update
    );

    let list = get(|out| allocconf_allocator_set_memory_fraction(allocator, 0.0, out));
    assert_eq!(list_items(list)[0].severity, Severity::Warning);
    assert_eq!(stat(allocator, Stat::LimitBytes), u64::MAX);
}

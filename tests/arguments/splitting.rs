use allocconf::flags::{cpu, lazy};
use allocconf::{Code, Config, Environment, Layer, Registry, Sources, define_flags};

use crate::{load, only_error, registry};

define_flags! {
    /// A runtime whose arguments have no prefix.
    static BARE = group("runtime.bare").argument_prefix("");

    /// A number that may be negative.
    static OFFSET: i32 = flag("offset", 0);
}

define_flags! {
    /// A group that clashes with the other.
    static RIVAL = group("runtime.rival").argument_prefix("off");

    /// Its argument is `--offset` too.
    static SET: i32 = flag("set", 0);
}

#[test]
fn both_forms_are_read_and_the_other_words_come_back_in_order() {
    let (config, others) = load(
        "-v --torch_lazy_reuse_ir=true in.bin --torch_lazy_trim_graph_size 7 --out=x --cpu.numa 1 --help",
    );
    let config = config.unwrap();
    assert!(config.get(&lazy::REUSE_IR) && config.get(&cpu::NUMA));
    assert_eq!(config.get(&lazy::TRIM_GRAPH_SIZE), 7);
    assert_eq!(others, ["-v", "in.bin", "--out=x", "--help"]);
    assert!(config.warnings().is_empty());
}

#[test]
fn nothing_after_a_bare_double_dash_is_read() {
    let (config, others) = load("-- --torch_lazy_reuse_ir=true --torch_lazy_nonsense");
    assert!(!config.unwrap().get(&lazy::REUSE_IR));
    assert_eq!(others.len(), 3);
}

#[test]
fn every_boolean_spelling_of_c10_is_read() {
    for (spellings, meant) in [("true True TRUE 1", true), ("false False FALSE 0", false)] {
        for spelling in spellings.split(' ') {
            let line =
                format!("--torch_lazy_ir_debug={spelling} --torch_lazy_param_aliasing {spelling}");
            let config = load(&line).0.unwrap();
            assert_eq!(config.get(&lazy::IR_DEBUG), meant);
            assert_eq!(config.get(&lazy::PARAM_ALIASING), meant);
        }
    }
    let error = only_error("--torch_lazy_reuse_ir yes");
    assert_eq!(error.help(), Some("write `--torch_lazy_reuse_ir=true`"));
}

#[test]
fn a_number_that_c10_would_misread_is_an_error_at_the_value() {
    for value in [
        "abc",
        "0x10",
        "12x",
        "4294967297",
        "2147483648",
        "-1",
        "1.5",
    ] {
        for separator in ["=", " "] {
            let error = only_error(&format!("--torch_lazy_shape_cache_size{separator}{value}"));
            let at = error.location().unwrap();
            assert_eq!(at.to_string(), "--torch_lazy_shape_cache_size:1:31");
            assert_eq!(at.text(), value);
        }
    }
}

#[test]
fn a_missing_value_is_an_error_and_eats_nothing() {
    for (line, handed_back) in [
        ("--torch_lazy_reuse_ir", &[][..]),
        ("--torch_lazy_reuse_ir model.bin", &["model.bin"]),
        ("--torch_lazy_reuse_ir 1.bin", &["1.bin"]),
        ("--torch_lazy_metrics_samples --verbose", &["--verbose"]),
        ("--torch_lazy_metrics_samples= 5", &["5"]),
    ] {
        assert!(only_error(line).message().ends_with("has no value"));
        assert_eq!(load(line).1, handed_back);
    }
    let error = only_error("--torch_lazy_reuse_ir");
    assert!(error.help().unwrap().contains("--torch_lazy_reuse_ir=true"));
}

#[test]
fn the_last_duplicate_wins_but_does_not_hide_a_bad_one() {
    let config = load("--torch_lazy_metrics_samples=1 --torch_lazy_metrics_samples=2").0;
    assert_eq!(config.unwrap().get(&lazy::METRICS_SAMPLES), 2);
    only_error("--torch_lazy_metrics_samples=x --torch_lazy_metrics_samples=2");
}

#[test]
fn arguments_override_variables_whatever_the_order_of_the_calls() {
    let (arguments, _) = registry().split_arguments(["--torch_lazy_force_fallback=aten::mul"]);
    let environment = Environment::from_iter([("LTC_FORCE_FALLBACK", "aten::add")]);
    let sources = Sources::new().arguments(arguments).environment(environment);
    let config = Config::load(&sources).unwrap();
    let setting = config.snapshot().setting(&lazy::FORCE_FALLBACK).unwrap();
    assert_eq!(config.get(&lazy::FORCE_FALLBACK), "aten::mul");
    assert_eq!(setting.layer(), Layer::Argument);
    assert_eq!(setting.overrode()[0].layer(), Layer::Variable);
}

#[test]
fn an_unknown_argument_with_the_prefix_is_an_error_with_a_hint() {
    for (typed, meant) in [
        ("--torch_lazy_resue_ir=true", "--torch_lazy_reuse_ir"),
        ("--torch_lazy_reuse-ir", "--torch_lazy_reuse_ir"),
        ("--torch_lazy_use_bfc=1", "--cpu.use_bfc"),
    ] {
        let error = only_error(typed);
        assert_eq!(error.code(), Code::UnknownKey);
        assert_eq!(error.help().unwrap(), format!("did you mean `{meant}`?"));
        let edit = error.fix().unwrap().edits().next().unwrap();
        assert_eq!(edit.replacement(), meant);
    }
    assert_eq!(only_error("--torch_lazy_zzz=1").help(), Some("remove it"));
}

#[test]
fn a_slip_in_the_prefix_draws_a_warning_and_is_handed_back() {
    for (typed, meant) in [
        ("--torch-lazy-reuse-ir=true", "`--torch_lazy_reuse_ir`"),
        ("-torch_lazy_reuse_ir=true", "`--torch_lazy_reuse_ir`"),
        ("--torch_lzy_reuse_ir", "`--torch_lazy_reuse_ir`"),
        ("--notorch_lazy_reuse_ir", "`--torch_lazy_reuse_ir=false`"),
        ("--no-torch_lazy_reuse_ir", "`--torch_lazy_reuse_ir=false`"),
    ] {
        let (config, others) = load(typed);
        let config = config.unwrap();
        assert!(
            config.warnings()[0].help().unwrap().contains(meant),
            "{typed}"
        );
        assert_eq!(others, [typed]);
    }
}

#[test]
fn every_mistake_is_reported_and_no_other_argument_is_shown() {
    let line = "--token=hunter2 --torch_lazy_ir_debug=2 --torch_lazy_x\x1b[31m --torch_lazy_reuse_ir hunter2";
    let errors = load(line).0.unwrap_err();
    assert_eq!(errors.len(), 3);
    let text = errors.to_string();
    assert!(
        !text.contains("hunter2") && !text.contains('\x1b'),
        "{text}"
    );
}

#[test]
fn an_empty_prefix_claims_only_its_own_names() {
    let registry = Registry::new(&[&BARE]).unwrap();
    let (arguments, others) = registry.split_arguments(["--offset", "-3", "--offsets", "--x"]);
    let snapshot = registry
        .resolve(&Sources::new().arguments(arguments))
        .unwrap();
    assert_eq!(snapshot.get(&OFFSET), -3);
    assert!(snapshot.warnings().is_empty());
    assert_eq!(others, ["--offsets", "--x"]);
}

#[test]
fn an_authors_mistakes_are_errors() {
    let clash = Registry::new(&[&BARE, &RIVAL]).unwrap_err();
    assert_eq!(
        clash[0].message(),
        "the argument `--offset` is declared twice"
    );

    let (arguments, _) = Registry::new(&[&BARE])
        .unwrap()
        .split_arguments(["--offset=1"]);
    let unregistered = Config::load(&Sources::new().arguments(arguments)).unwrap_err();
    assert_eq!(unregistered[0].code(), Code::InvalidDeclaration);
}

#[cfg(unix)]
#[test]
fn bytes_that_are_not_text_are_refused_in_a_value_and_kept_elsewhere() {
    use std::ffi::OsString;
    use std::os::unix::ffi::OsStringExt;

    let word = |bytes: &[u8]| OsString::from_vec(bytes.to_vec());
    let (arguments, others) = registry().split_arguments([
        word(b"caf\xe9.bin"),
        word(b"--torch_lazy_force_fallback=aten::\xff"),
    ]);
    assert_eq!(others, [word(b"caf\xe9.bin")]);
    let errors = Config::load(&Sources::new().arguments(arguments)).unwrap_err();
    assert_eq!((errors.len(), errors[0].code()), (1, Code::InvalidEncoding));
}

#[test]
fn an_optional_switch_does_not_take_a_file_name_for_its_value() {
    allocconf::define_flags! {
        /// An engine.
        static ENGINE = group("runtime.engine").argument_prefix("");

        /// On, off, or as the engine sees fit.
        static FUSE: Option<bool> = flag("fuse", None);
    }
    let registry = allocconf::Registry::new(&[&ENGINE]).unwrap();
    assert_eq!(
        registry.split_arguments(["--fuse", "model.bin"]).1,
        ["model.bin"]
    );
    assert!(registry.split_arguments(["--fuse", "none"]).1.is_empty());
}

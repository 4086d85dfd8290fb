use allocconf::flags::lazy;
use allocconf::{Code, Config, Diagnostics, Environment, Sources};
use clap::{Arg, Command};

use crate::{load, registry};

fn command() -> Command {
    let own = Command::new("engine").arg(Arg::new("model"));
    registry().augment_command(own).unwrap()
}

fn through_clap(command_line: &str, sources: Sources) -> Result<Config, Diagnostics> {
    let words = ["engine"].into_iter().chain(command_line.split(' '));
    let matches = command().try_get_matches_from(words).unwrap();
    Config::load(&sources.arguments(registry().arguments_in(&matches)))
}

#[test]
fn an_option_that_is_not_given_hides_no_lower_layer() {
    let sources = Sources::new()
        .toml_text(
            "a.toml",
            "[lazy]\nmetrics_samples = 5\nshape_cache_size = 6",
        )
        .environment(Environment::from_iter([(
            "LTC_FORCE_FALLBACK",
            "aten::add",
        )]));
    let config = through_clap("model.bin --torch_lazy_metrics_samples 9", sources).unwrap();
    assert_eq!(config.get(&lazy::METRICS_SAMPLES), 9);
    assert_eq!(config.get(&lazy::SHAPE_CACHE_SIZE), 6);
    assert_eq!(config.get(&lazy::FORCE_FALLBACK), "aten::add");
}

#[test]
fn bad_values_get_the_diagnostics_that_they_get_without_clap() {
    let line =
        "--torch_lazy_reuse_ir=yes --torch_lazy_metrics_samples=-1 --torch_lazy_metrics_samples=2";
    let errors = through_clap(line, Sources::new()).unwrap_err();
    assert_eq!(errors.len(), 2);
    assert_eq!(errors, load(line).0.unwrap_err());
}

#[test]
fn the_help_describes_every_flag() {
    let squeezed = |text: String| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let short = squeezed(command().render_help().to_string());
    let long = squeezed(command().render_long_help().to_string());
    assert!(short.contains(
        "--torch_lazy_shape_cache_size <NUMBER> How many inferred shapes are kept [default: 4096]"
    ));
    for flag in registry().flags() {
        assert!(long.contains(&squeezed(flag.doc())), "{}", flag.key());
    }
    assert!(long.contains("Variable: `TF_CPU_ALLOCATOR_USE_BFC=VALUE`"));
}

#[test]
fn a_name_that_the_command_already_has_is_an_error() {
    let own = Command::new("engine").arg(Arg::new("ir").long("torch_lazy_reuse_ir"));
    let errors = registry().augment_command(own).unwrap_err();
    assert_eq!(
        (errors.len(), errors[0].code()),
        (1, Code::InvalidDeclaration)
    );
}

#[test]
fn the_options_of_a_subcommand_are_found() {
    let serve = registry().augment_command(Command::new("serve")).unwrap();
    let command_line = ["engine", "serve", "--torch_lazy_metrics_samples=7"];
    let matches = Command::new("engine")
        .subcommand(serve)
        .get_matches_from(command_line);
    let config = Config::load(&Sources::new().arguments(registry().arguments_in(&matches)));
    assert_eq!(config.unwrap().get(&lazy::METRICS_SAMPLES), 7);
}

#[test]
fn a_name_that_selects_a_subcommand_is_an_error() {
    let subcommand = Command::new("reuse").long_flag("torch_lazy_reuse_ir");
    let errors = registry().augment_command(Command::new("engine").subcommand(subcommand));
    assert_eq!(errors.unwrap_err()[0].code(), Code::InvalidDeclaration);
}

#[test]
fn a_bare_boolean_is_true_and_dashes_stand_for_underscores() {
    for (line, reuse_ir) in [
        ("model.bin --torch_lazy_reuse_ir", true),
        ("--torch-lazy-reuse-ir --cpu.numa", true),
        (
            "--torch_lazy_reuse_ir --torch-lazy-reuse-ir false model.bin",
            false,
        ),
    ] {
        let config = through_clap(line, Sources::new()).unwrap();
        assert_eq!(config.get(&lazy::REUSE_IR), reuse_ir, "{line}");
    }
}

#[test]
fn an_option_of_the_command_keeps_its_dashed_name() {
    let own = Command::new("engine").arg(Arg::new("ir").long("torch-lazy-reuse-ir"));
    let command = registry().augment_command(own).unwrap();
    let matches = command.get_matches_from(["engine", "--torch-lazy-reuse-ir=mine"]);
    assert_eq!(matches.get_one::<String>("ir").unwrap(), "mine");
}

#[test]
fn an_expanded_switch_leaves_the_next_word_alone() {
    let line = "engine --cpu.numa false --torch-lazy-reuse-ir model.bin";
    let matches = command().get_matches_from(registry().expand_switches(line.split(' ')));
    assert_eq!(matches.get_one::<String>("model").unwrap(), "model.bin");
    let config =
        Config::load(&Sources::new().arguments(registry().arguments_in(&matches))).unwrap();
    assert!(config.get(&lazy::REUSE_IR) && !config.get(&allocconf::flags::cpu::NUMA));
    assert_eq!(
        registry().expand_switches(["--", "--cpu.numa"]),
        ["--", "--cpu.numa"]
    );
}

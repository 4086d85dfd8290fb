//! `parse_arguments`, for a program that has no other parser of options.

use allocconf::{Code, Config, Diagnostics, Registry, Sources, define_flags};

define_flags! {
    /// An engine.
    static ENGINE = group("runtime.engine").argument_prefix("");
    /// A count.
    static KV_CACHE: i32 = flag("kv_cache", 1);
    /// A switch.
    static VERBOSE: bool = flag("verbose", false);
}

fn parse(line: &str, own_options: &[&str]) -> Result<(i32, bool, String), Diagnostics> {
    let registry = Registry::new(&[&ENGINE])?;
    let (arguments, others) = registry.parse_arguments(line.split(' '), own_options);
    let config = Config::load_from(&registry, &Sources::new().arguments(arguments))?;
    let others = others.join(" ".as_ref()).into_string().unwrap();
    Ok((config.get(&KV_CACHE), config.get(&VERBOSE), others))
}

#[test]
fn flags_are_taken_and_the_rest_is_handed_back() {
    for (line, cache, verbose, others) in [
        ("--verbose model.bin --kv-cache -2", -2, true, "model.bin"),
        ("--verbose false --kv_cache=3 -v", 3, false, "-v"),
        ("--out=a --verbose --out b", 1, true, "--out=a --out b"),
        ("- -- --anything", 1, false, "- -- --anything"),
    ] {
        assert_eq!(parse(line, &["--out"]), Ok((cache, verbose, others.into())));
    }
}

#[test]
fn an_unknown_option_is_an_error_that_hides_its_value() {
    for (line, help) in [
        ("--kv_cahce=secret", "`--kv_cache`"),
        ("-verbose", "`--verbose`"),
        ("--no-verbose", "`--verbose=false`"),
        ("--otu=secret", "`--out`"),
        ("--token=secret", "remove it"),
    ] {
        let errors = parse(line, &["--out"]).unwrap_err();
        assert!(errors[0].help().unwrap().contains(help), "{errors}");
        assert!(errors.len() == 1 && !errors.to_string().contains("secret"));
    }
}

#[test]
fn an_own_option_cannot_be_a_flag_too() {
    let errors = parse("model.bin", &["--verbose"]).unwrap_err();
    assert_eq!(errors[0].code(), Code::InvalidDeclaration);
}

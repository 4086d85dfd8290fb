//! A bad declarations file gets errors that point at the cause.

use allocconf::Declarations;

use crate::read;

const GROUP: &str = "format = 1\n[[group]]\ntable = 'runtime.e'\ndoc = 'E.'\n";

/// `marked` has one error, whose text is between « and ».
#[track_caller]
fn assert_error(marked: &str, mention: &str) {
    let (before, rest) = marked.split_once('«').unwrap();
    let errors = read(&marked.replace(['«', '»'], "")).expect_err(marked);
    let at = errors[0].location().unwrap();
    let wanted = (
        rest.split_once('»').unwrap().0,
        before.split('\n').count(),
        1,
    );
    assert_eq!((at.text(), at.line(), errors.len()), wanted, "{errors}");
    assert!(errors.to_string().contains(mention), "{errors}");
}

#[test]
fn errors_of_a_file_or_a_group() {
    for (text, mention) in [
        ("«»[mps]\nhigh_watermark_ratio = 1", "no `format`"),
        ("format = «2»\nfuture = true", "upgrade"),
        ("format = 1\n«groups» = []", "`group`"),
        ("format = 1\nshipped = [«'msp'»]", "`mps`"),
        ("format = 1\n«[group]»", "[[group]]"),
        ("format = 1\n«[[group]]»\ndoc = 'E.'", "no `table`"),
        (
            "format = 1\n[[group]]\ntable = «'jax'»\ndoc = 'E.'",
            "reserved",
        ),
        (
            "format = 1\n[[group]]\ntable = «'a b'»\ndoc = 'E.'",
            "joined by dots",
        ),
        (
            "format = 1\n[[group]]\ntable = 'e'\ndoc = «' '»",
            "empty doc",
        ),
        (
            "format = 1\n[[group]]\ntable = 'e'\nrenames = «'heap'»",
            "`mps`",
        ),
        (
            "format = 1\n[[group]]\ntable = 'e'\nrenames = 'mps'\n«doc» = 'E.'",
            "unknown field",
        ),
        (
            &format!("{GROUP}conf_variable = «'A;B'»"),
            "no name for a variable",
        ),
        (
            &format!("{GROUP}conf_variable = «'ALLOCCONF_CONFIG'»"),
            "config file",
        ),
        (
            &format!("{GROUP}conf_variable = «'LTC_FORCE_FALLBACK'»"),
            "shipped = ",
        ),
        (
            &format!("{GROUP}[[group]]\ntable = «'runtime.e'»\ndoc = 'E.'"),
            "first declared",
        ),
    ] {
        assert_error(text, mention);
    }
    assert!(
        read("format = 1\n[[group]")
            .unwrap_err()
            .to_string()
            .contains("flags.toml:2:")
    );
}

#[test]
fn errors_of_a_flag() {
    for (fields, mention) in [
        ("type = «'int'»; default = 1", "\"integer\""),
        ("type = «'list'»; default = []", "list of float"),
        ("type = «'optional optional bool'»", "twice over"),
        ("type = 'integer'; «defualt» = 1", "`default`"),
        ("type = 'integer'; default = «0»; min = 1", "1 or more"),
        ("type = 'integer'; default = «'4'»", "default = 4"),
        (
            "type = 'integer'; default = «9223372036854775808»",
            "too large",
        ),
        ("type = 'integer'; default = 1; min = «0.5»", "whole number"),
        (
            "type = 'integer'; default = 1; min = «2»; max = 1",
            "above `max`",
        ),
        (
            "type = 'integer'; default = «4»; bits = ['a', 'b']",
            "above 3",
        ),
        (
            "type = 'integer'; unit = 'MiB'; default = «'1G'»",
            "default = 1024",
        ),
        ("type = 'float'; default = «nan»", "not a number"),
        ("type = 'size'; default = «'lots'»", "512MiB"),
        (
            "type = 'string'; default = 'a'; max = «3»",
            "takes no `max`",
        ),
        (
            "type = 'string'; default = 'a'; choices = «['a']»",
            "takes no `choices`",
        ),
        (
            "type = 'choice'; default = «'fp61'»; choices = ['fp16']",
            "\"fp16\"",
        ),
        (
            "type = 'choice'; default = 'a'; choices = «[]»",
            "no choices",
        ),
        (
            "type = 'choice'; default = 'a'; choices = «['a', 'a']»",
            "two choices",
        ),
        (
            "type = 'choice'; default = 'a'; choices = ['a', «'b,c'»]",
            "conf string",
        ),
        ("type = 'list of bool'; default = «[1.5]»", "each item"),
        (
            "type = 'bool'; default = true; live = «'yes'»",
            "`true` or `false`",
        ),
        ("type = 'bool'; default = true; legacy = [«3»]", "a string"),
        (
            "type = 'bool'; default = true; variable = 'A'; legacy = «'A'»",
            "twice",
        ),
        (
            "type = 'bool'; default = true; unit = «\"\\u001b[31m\"»",
            "U+001B",
        ),
    ] {
        let fields = fields.replace("; ", "\n");
        assert_error(
            &format!("{GROUP}[[group.flag]]\nkey = 'k'\ndoc = 'K.'\n{fields}"),
            mention,
        );
    }
    let flag = "«[[group.flag]]»\nkey = 'k'\ndoc = 'K.'\ntype = 'bool'";
    assert_error(&format!("{GROUP}{flag}"), "no `default`");
}

#[test]
fn two_files_that_clash_are_both_pointed_at() {
    let twice = Declarations::new().toml_text("a.toml", GROUP);
    assert!(twice.toml_text("a.toml", GROUP).registry().is_ok());
    let files = Declarations::new()
        .toml_text("a.toml", GROUP)
        .toml_text("b.toml", GROUP);
    let errors = files.registry().unwrap_err();
    let places = errors[0].location().into_iter().chain(errors[0].related());
    assert!(places.map(|at| at.source()).eq(["b.toml", "a.toml"]));
}

#[test]
fn a_type_cannot_nest_without_limit() {
    let kind = "list of ".repeat(10_000);
    let flag = format!("[[group.flag]]\nkey = 'k'\ndoc = 'K.'\ntype = '{kind}bool'\ndefault = []");
    assert!(read(&format!("{GROUP}{flag}")).is_err());
}

#[test]
fn a_changed_file_is_refused_with_a_place_or_reads_back_as_written() {
    let values = [
        "0",
        "-1",
        "1.5",
        "1e400",
        "nan",
        "true",
        "''",
        "' '",
        "'a b'",
        "'none'",
        "'é'",
        "[]",
        "[[1]]",
        "['a', 'b']",
        "{}",
        "[{}]",
        "1979-05-27",
        "18446744073709551615",
        "'optional size'",
        "'list of optional choice'",
        "'float'",
        "'mps'",
        "'''a\n```\n b\n```\n- c'''",
    ];
    let names = [
        "bits",
        "unit",
        "min",
        "max",
        "renames",
        "shipped",
        "argument_prefix",
        "legacy",
        "flag",
    ];
    let lines: Vec<_> = include_str!("../../examples/engine.flags.toml")
        .lines()
        .collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..1500 {
        let mut lines: Vec<_> = lines.iter().map(|line| line.to_string()).collect();
        for _ in 0..random.usize(1..3) {
            let (index, value) = (random.usize(..lines.len()), random.choice(values).unwrap());
            match lines[index].split_once('=').filter(|_| random.bool()) {
                Some((name, _)) => lines[index] = format!("{name}= {value}"),
                None => lines.insert(
                    index,
                    format!("{} = {value}", random.choice(names).unwrap()),
                ),
            }
        }
        match read(&lines.join("\n")) {
            Ok(registry) => {
                let written = registry.to_declarations();
                assert_eq!(read(&written).map(|it| it.to_declarations()), Ok(written));
                accepted += 1;
            }
            Err(errors) => assert!(errors.iter().all(|it| it.location().is_some()), "{errors}"),
        }
    }
    assert!(accepted > 20, "{accepted}");
}

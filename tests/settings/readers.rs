//! The one-off readers.

use allocconf::{ByteSize, Environment};

fn environment_with(value: &str) -> Environment {
    Environment::from_iter([("KNOB", value)])
}

#[test]
fn unset_and_empty_give_the_default() {
    for environment in [Environment::default(), environment_with("")] {
        assert_eq!(environment.read_bool("KNOB", true), Ok(true));
        assert_eq!(environment.read_i64("KNOB", -7), Ok(-7));
        assert_eq!(environment.read_f64("KNOB", 0.5), Ok(0.5));
        assert_eq!(environment.read_string("KNOB", "x").unwrap(), "x");
    }
}

#[test]
fn numbers_are_trimmed_and_text_is_not() {
    assert_eq!(environment_with("tRuE").read_bool("KNOB", false), Ok(true));
    assert_eq!(
        environment_with("\x0b-010\r\n").read_i64("KNOB", 0),
        Ok(-10)
    );
    assert_eq!(environment_with(" .5").read_f64("KNOB", 0.0), Ok(0.5));
    assert_eq!(
        environment_with(" a ").read_string("KNOB", "").unwrap(),
        " a "
    );
    assert_eq!(
        environment_with("4G").read("KNOB", ByteSize(0)),
        Ok(ByteSize(4 << 30))
    );
}

#[test]
fn a_bad_value_is_named_with_its_variable_and_never_read_in_part() {
    for (value, errors) in [
        (
            "yes",
            environment_with("yes")
                .read_bool("KNOB", false)
                .unwrap_err(),
        ),
        (
            "4G",
            environment_with("4G").read_i64("KNOB", 0).unwrap_err(),
        ),
        (
            "1e3",
            environment_with("1e3").read_i64("KNOB", 0).unwrap_err(),
        ),
        (
            "9223372036854775808",
            environment_with("9223372036854775808")
                .read_i64("KNOB", 0)
                .unwrap_err(),
        ),
        (
            "75%",
            environment_with("75%").read_f64("KNOB", 0.0).unwrap_err(),
        ),
        (
            "nan",
            environment_with("nan").read_f64("KNOB", 0.0).unwrap_err(),
        ),
    ] {
        let message = errors[0].message();
        assert!(
            message.contains("`KNOB`") && message.contains(&format!("`{value}`")),
            "{message}"
        );
    }
}

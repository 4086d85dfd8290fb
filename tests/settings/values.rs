//! Every value prints and parses back to itself, and nothing is read in part.

use std::fmt::Debug;

use allocconf::{ByteSize, FlagValue, Mask};
use fastrand::Rng;

use crate::engine::{self, Precision};

fn assert_round_trips<T: FlagValue + PartialEq + Debug>(mut make: impl FnMut(&mut Rng) -> T) {
    let mut rng = Rng::with_seed(7);
    for _ in 0..2000 {
        let value = make(&mut rng);
        assert_eq!(
            T::parse(&value.print()).as_ref(),
            Ok(&value),
            "printed as {}",
            value.print()
        );
        assert_eq!(T::from_value(&value.to_value()), Some(value));
    }
}

fn awkward_text(rng: &mut Rng) -> String {
    let pieces = [
        "", "none", "NONE", "\"", "\"none\"", ",", ":", ";", "[", "]", " ", "\n", "\\", "é", "a",
        "0", "'", "fuse:1",
    ];
    (0..rng.usize(..4))
        .map(|_| rng.choice(pieces).unwrap())
        .collect()
}

fn list<T>(rng: &mut Rng, item: impl Fn(&mut Rng) -> T) -> Vec<T> {
    (0..rng.usize(..4)).map(|_| item(rng)).collect()
}

fn finite(rng: &mut Rng) -> f64 {
    Some(f64::from_bits(rng.u64(..)))
        .filter(|number| number.is_finite())
        .unwrap_or(0.0)
}

#[test]
fn scalars_round_trip() {
    assert_round_trips(Rng::bool);
    assert_round_trips(|rng| rng.i8(..));
    assert_round_trips(|rng| rng.i64(..));
    assert_round_trips(|rng| rng.u64(..));
    assert_round_trips(finite);
    assert_round_trips(|rng| {
        Some(f32::from_bits(rng.u32(..)))
            .filter(|number| number.is_finite())
            .unwrap_or(0.0)
    });
    assert_round_trips(|rng| Mask(rng.u64(..)));
    assert_round_trips(|rng| ByteSize(rng.u64(..) << rng.u32(..64) >> rng.u32(..64)));
    assert_round_trips(|rng| {
        rng.choice([Precision::Half, Precision::Single, Precision::Brain])
            .unwrap()
    });
    assert_round_trips(awkward_text);
}

#[test]
fn containers_round_trip() {
    assert_round_trips(|rng| list(rng, finite));
    assert_round_trips(|rng| list(rng, awkward_text));
    assert_round_trips(|rng| rng.bool().then(|| rng.u64(..)));
    assert_round_trips(|rng| rng.bool().then(|| awkward_text(rng)));
    assert_round_trips(|rng| rng.bool().then(|| list(rng, awkward_text)));
    assert_round_trips(|rng| list(rng, |rng| rng.bool().then(|| awkward_text(rng))));
    assert_round_trips(|rng| list(rng, |rng| list(rng, |rng| rng.u8(..))));
}

#[test]
fn any_text_can_stand_in_a_conf_string() {
    let mut rng = Rng::with_seed(8);
    for _ in 0..500 {
        let (label, plugins) = (awkward_text(&mut rng), list(&mut rng, awkward_text));
        let conf = format!(
            "label:{},plugins:{},shift:1",
            serde_json::json!(label),
            plugins.print()
        );
        let snapshot = engine::resolve(&engine::variables(&[("ENGINE_CONF", &conf)])).unwrap();
        assert_eq!(
            (
                snapshot.get(&engine::LABEL),
                snapshot.get(&engine::PLUGINS),
                snapshot.get(&engine::SHIFT)
            ),
            (label, plugins, 1),
            "{conf}"
        );
    }
}

#[test]
fn floats_are_finite_and_never_silently_zero() {
    for text in [
        "nan",
        "NaN",
        "inf",
        "-infinity",
        "1e400",
        "1e-400",
        "0x1p3",
        "1_0",
        "1.5f",
        "",
        ".",
        "e5",
    ] {
        assert!(f64::parse(text).is_err(), "{text}");
    }
    assert!(f32::parse("1e39").is_err() && f32::parse("1e-50").is_err());
    assert_eq!(f64::parse("0e-400"), Ok(0.0));
    assert_eq!(f64::parse("-0").unwrap().print(), "0.0");
}

#[test]
fn sizes_are_binary_and_do_not_overflow() {
    for (text, bytes) in [
        ("4096", 4096),
        ("12 B", 12),
        ("4k", 4 << 10),
        ("512MB", 512 << 20),
        ("1.5 GiB", 3 << 29),
        ("2Gi", 2 << 30),
        (".5t", 1 << 39),
        ("18446744073709551615", u64::MAX),
    ] {
        assert_eq!(ByteSize::parse(text), Ok(ByteSize(bytes)), "{text}");
    }
    for text in [
        "16EiB",
        "18446744073709551616",
        "-1",
        "1.5",
        "1 0G",
        "1,024",
        "G",
        "4 XB",
        "1.2.3G",
        "0.0001KiB",
        "",
    ] {
        assert!(ByteSize::parse(text).is_err(), "{text}");
    }
    assert_eq!(ByteSize(3 << 29).to_string(), "1536MiB");
}

#[test]
fn lists_of_numbers_have_three_spellings() {
    for text in ["[1, 2, 3]", "1,2,3,", "1:2:3"] {
        assert_eq!(Vec::<u8>::parse(text), Ok(vec![1, 2, 3]));
    }
    assert_eq!(Vec::<String>::parse("aten::add").unwrap(), ["aten::add"]);
    assert!(Vec::<u8>::parse("1,,3").is_err() && Vec::<u8>::parse("[1,2").is_err());
}

#[test]
fn brackets_belong_to_a_list_only_as_a_pair_around_it() {
    for (text, items) in [
        ("[a-z]*,*.[ch]", ["[a-z]*", "*.[ch]"]),
        ("[::1]:80,[::2]", ["[::1]:80", "[::2]"]),
        (" [ x[0,1] , y ] ", ["x[0,1]", "y"]),
        (r#"["[a", "'b'"]"#, ["[a", "'b'"]),
    ] {
        assert_eq!(Vec::<String>::parse(text).unwrap(), items, "{text}");
    }
    for text in ["[a,b", "a,b]", "a],[b", "['a','b']"] {
        assert!(Vec::<String>::parse(text).is_err(), "{text}");
    }
    assert_eq!(
        FlagValue::parse("[[1,2],[3]]"),
        Ok(vec![vec![1_u8, 2], vec![3]])
    );
}

#[test]
fn a_list_as_python_prints_it_is_corrected() {
    let errors = engine::diagnostics(&engine::toml("runtime.engine.plugins = \"['a', 'b']\""));
    assert!(
        errors.to_string().contains(r#"plugins = ["a", "b"]"#),
        "{errors}"
    );
}

//! A faulty declaration fails at registration.

use allocconf::{
    Bound, ByteSize, Code, FlagValue, Registry, Value, ValueError, define_choice, define_flags,
    flags,
};

use crate::engine::ENGINE;

/// Prints something that it reads back as another value.
#[derive(Clone)]
struct Drifting(u8);

impl FlagValue for Drifting {
    fn parse(text: &str) -> Result<Self, ValueError> {
        Ok(Self(u8::parse(text)? / 2))
    }

    fn print(&self) -> String {
        self.0.print()
    }
}

impl Bound<Drifting> for u8 {}

define_choice! {
    enum Twins {
        Elder = "twin",
        Younger = "twin",
    }
}

define_flags! {
    #[doc = ""]
    static FAULTY = group("runtime.faulty").conf_variable("ENGINE_CONF");

    /// Out of bounds.
    static LOW: u8 = flag("low", 0).min(1);
    /// Declared twice.
    static LOW_AGAIN: u8 = flag("low", 1);
    /// Not a number.
    static RATIO: f64 = flag("ratio", f64::NAN);
    /// An item out of bounds.
    static ITEMS: Vec<u8> = flag("items", vec![1, 9]).max(5);
    /// Bounds on text.
    static NAME: Drifting = flag("name", Drifting(0)).max(3);
    /// A choice that cannot be made.
    static TWIN: Twins = flag("twin", Twins::Elder);
    /// No round trip.
    static DRIFT: Drifting = flag("drift", Drifting(8));
    /// A key that no conf string could hold.
    static SPACED: bool = flag("a b", false);
    #[doc = " "]
    static MUTE: bool = flag("mute", false);
}

#[test]
fn every_fault_is_reported_at_once() {
    let errors = Registry::new(&[&ENGINE, &FAULTY]).unwrap_err();
    let expected = [
        "the key `runtime.faulty.low` is declared twice",
        "`runtime.faulty.a b` must be names",
        "the variable `ENGINE_CONF` is declared twice",
        "the group `runtime.faulty` has an empty doc comment",
        "`runtime.faulty.low` refuses its own default `0`: below 1",
        "`runtime.faulty.ratio` refuses its own default `NaN`",
        "`runtime.faulty.items` refuses its own default `[1,9]`: above 5",
        "`runtime.faulty.name` has bounds",
        "`runtime.faulty.twin` has two choices of one name",
        "`runtime.faulty.drift` does not read its default",
        "`runtime.faulty.mute` has an empty doc comment",
    ];
    assert_eq!(errors.len(), expected.len(), "{errors}");
    for (error, expected) in errors.iter().zip(expected) {
        assert!(
            error.code() == Code::InvalidDeclaration && error.message().contains(expected),
            "{error}"
        );
    }
}

#[test]
fn a_literal_bound_is_worked_out_in_the_type_of_the_flag() {
    define_flags! {
        /// Bounds past 32 bits.
        static WIDE = group("runtime.wide");

        /// A size.
        static SIZE: ByteSize = flag("size", ByteSize(0)).max(5 << 30);
        /// Perhaps a size.
        static PERHAPS: Option<ByteSize> = flag("perhaps", None).max(5 << 30);
        /// Counts.
        static COUNTS: Vec<u64> = flag("counts", Vec::new()).max(5 << 30);
        #[doc = concat!("A ", "number.")]
        static NUMBER: f64 = flag("number", 1.0).min(0.5).max(5 << 30);
    }
    let registry = Registry::new(&[&WIDE]).unwrap();
    let bounds: Vec<_> = registry.flags().map(|flag| flag.max()).collect();
    assert_eq!(bounds, [Some(&Value::Integer(5 << 30)); 4]);
}

#[test]
fn a_group_cannot_be_registered_twice() {
    assert!(Registry::new(&[&flags::mps::GROUP, &ENGINE]).is_ok());
    assert!(Registry::new(&[&ENGINE, &ENGINE]).is_err());
}

#[test]
fn the_reference_and_the_schema_follow_from_the_declarations() {
    let registry = Registry::new(&[&ENGINE]).unwrap();
    let workers = "### `runtime.engine.workers`\n\nThreads.\n\n- Takes: a whole number from 1 to 64\n- Default: `4`\n\
        - Variable: `ENGINE_WORKERS=VALUE` or `ENGINE_CONF=workers:VALUE`\n- Deprecated: `ENGINE_THREADS`\n- At run time: fixed after start-up\n";
    assert!(
        registry.reference().contains(workers),
        "{}",
        registry.reference()
    );

    let schema = jsonschema::validator_for(&registry.json_schema()).unwrap();
    // Each line is TOML and, with `:` for ` =`, JSON. The schema and the reader must agree on it.
    for (key, value, is_valid) in [
        ("workers", "64", true),
        ("workers", "65", false),
        ("workers", "\"4\"", false),
        ("wokers", "4", false),
        ("shift", "-129", false),
        ("cache", "\"1.5 GiB\"", true),
        ("cache", "\"lots\"", false),
        ("precision", "\"half\"", true),
        ("precision", "\"double\"", false),
        ("quantiles", "[0, 0.5]", true),
        ("quantiles", "[2]", false),
        ("seed", "\"none\"", true),
        ("trace", "4", false),
        ("fuse", "1", false),
    ] {
        let json = serde_json::from_str(&format!(
            r#"{{"mps": {{}}, "runtime": {{"other": {{"x": 1}}, "engine": {{"{key}": {value}}}}}}}"#
        ))
        .unwrap();
        let file = crate::engine::toml(&format!(
            "[mps]\n[runtime.other]\nx = 1\n[runtime.engine]\n{key} = {value}"
        ));
        assert_eq!(
            (schema.is_valid(&json), registry.resolve(&file).is_ok()),
            (is_valid, is_valid),
            "{key} = {value}"
        );
    }
}

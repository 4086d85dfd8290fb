//! The file that a Rust registry writes declares flags that behave as the Rust ones do.

use allocconf::{
    ByteSize, Config, Declarations, Mask, Registry, Sources, define_choice, define_flags, flags,
};

use crate::read;

define_choice! {
    enum Precision {
        Half = "fp16",
        Single = "fp32",
    }
}

define_flags! {
    /// An "engine" for a 👩‍🔬.
    ///
    /// ```text
    /// code
    ///   indented
    /// ```
    static ENGINE = group("runtime.engine").conf_variable("ENGINE_CONF").argument_prefix("");
    /// A narrow integer.
    static NARROW: u8 = flag("narrow", 4).min(1).variable("NARROW").legacy("OLD").legacy("OLDER");
    /// A wide one.
    static WIDE: u64 = flag("wide", u64::MAX).unit("MiB").live();
    /// A signed one.
    static SIGNED: i64 = flag("signed", -1);
    /// A ratio.
    static RATIO: f64 = flag("ratio", 1e-7).min(0).max(1);
    /// A switch.
    static SWITCH: Option<bool> = flag("switch", None);
    /// Sizes.
    static SIZES: Vec<ByteSize> = flag("sizes", vec![ByteSize(1 << 30)]).max(ByteSize(1 << 40));
    /// A size.
    static SIZE: Option<ByteSize> = flag("size", Some(ByteSize(4096))).min(1);
    /// A choice.
    static PRECISION: Precision = flag("precision", Precision::Single);
    /// Named bits.
    static TRACE: Mask = flag("trace", Mask(1)).bits(&["kernels", "copies"]);
    /// Text.
    static LABEL: String = flag("label", "a \"b\"\\\n\u{7f}\u{9b}é".to_owned());
    /// Text that looks absent.
    static NAME: Option<String> = flag("name", Some("none".to_owned()));
    /// Words.
    static WORDS: Option<Vec<String>> = flag("words", Some(vec!["a,b".to_owned(), String::new()]));
    /// A table of numbers.
    static GRID: Vec<Vec<Option<i32>>> = flag("grid", vec![vec![Some(1), None], vec![]]);
}

#[test]
fn the_written_file_reads_back_as_the_same_flags() {
    let heap = flags::mps::GROUP.renamed("runtime.engine.heap", Some("ENGINE_ALLOC_CONF"));
    let original = Registry::new(&[&flags::cpu::GROUP, &ENGINE, heap]).unwrap();
    let text = original.to_declarations();
    let copy = read(&text).unwrap_or_else(|errors| panic!("{errors}"));
    assert_eq!(copy.to_declarations(), text);
    assert_eq!(copy.reference(), original.reference());
    assert_eq!(copy.help(), original.help());
    assert!(!copy.help().contains(['\u{7f}', '\u{9b}']));

    let texts = "0|1|3|4|-1|256|0.5|1e99|true|none|\"none\"|fp16|4G|2T|[1,2]|[[1,none],[]]|a,b|'a'||18446744073709551615";
    for (ours, theirs) in original.flags().zip(copy.flags()) {
        assert_eq!(ours.default(), theirs.default());
        for text in texts.split('|') {
            let read =
                |flag: &allocconf::FlagInfo| flag.parse(text).ok().map(|it| (flag.print(&it), it));
            assert_eq!(read(ours), read(theirs), "{} = {text}", ours.key());
        }
    }
}

#[test]
fn the_shipped_groups_are_loaded_unless_a_file_chooses() {
    let tables = |texts: &[&str]| {
        let add =
            |files: Declarations, text| files.toml_text("a.toml", format!("format = 1\n{text}"));
        let registry = texts
            .iter()
            .fold(Declarations::new(), add)
            .registry()
            .unwrap();
        let tables: Vec<_> = registry
            .groups()
            .iter()
            .map(|group| group.table())
            .collect();
        tables.join(" ")
    };
    assert_eq!(tables(&[""]), "mps cpu lazy");
    assert_eq!(tables(&["shipped = []"]), "");
    assert_eq!(
        tables(&["shipped = ['lazy']", "", "shipped = ['mps']"]),
        "mps lazy"
    );
    assert_eq!(
        tables(&["[[group]]\ntable = 'heap'\nrenames = 'mps'"]),
        "cpu lazy heap"
    );
}

#[test]
fn equal_declarations_share_their_groups() {
    let text = Registry::new(&[&ENGINE]).unwrap().to_declarations();
    let (first, second) = (read(&text).unwrap(), read(&text).unwrap());
    assert!(std::ptr::eq(first.groups()[0], second.groups()[0]));
    let (arguments, _) = first.split_arguments(["--narrow=9"]);
    let config = Config::load_from(&second, &Sources::new().arguments(arguments)).unwrap();
    assert_eq!(
        config
            .snapshot()
            .find("runtime.engine.narrow")
            .unwrap()
            .value()
            .to_string(),
        "9"
    );
}

//! Files as people save them, and input that cannot be read.

use allocconf::{Code, Environment, Sources};

use crate::engine::{LABEL, MPS_CONF, WORKERS, codes, diagnostics, resolve, toml, variables};

const CLEAN: &str = "# réglages\n[runtime.engine]\nworkers = 8\nlabel = \"café\"\n";

fn saved(bytes: impl AsRef<[u8]>) -> Sources {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Sources::new().file(&file)
}

fn ways_to_save(text: &str) -> Vec<Vec<u8>> {
    let mut ways = Vec::new();
    for ending in ["\n", "\r\n", "\r", "\r\r\n"] {
        for mark in ["", "\u{feff}"] {
            let text = format!("{mark}{}", text.replace('\n', ending));
            ways.push(text.encode_utf16().flat_map(u16::to_le_bytes).collect());
            ways.push(text.encode_utf16().flat_map(u16::to_be_bytes).collect());
            ways.push(text.into_bytes());
        }
    }
    ways
}

#[test]
fn every_encoding_and_line_ending_reads_the_same() {
    for bytes in ways_to_save(CLEAN) {
        let snapshot = resolve(&saved(bytes)).unwrap();
        assert_eq!(
            (snapshot.get(&WORKERS), snapshot.get(&LABEL).as_str()),
            (8, "café")
        );
    }
    for bytes in ways_to_save("runtime.engine = { label = \"é\", workers = 0 }\nx = 1\n") {
        let errors = diagnostics(&saved(bytes));
        let places: Vec<_> = errors
            .iter()
            .filter_map(|error| error.location())
            .map(|at| (at.line(), at.column()))
            .collect();
        assert_eq!(places, [(1, 43), (2, 1)]);
    }
}

#[test]
fn an_empty_file_sets_nothing_in_any_encoding() {
    for bytes in ways_to_save("") {
        assert!(resolve(&saved(bytes)).unwrap().warnings().is_empty());
    }
}

#[test]
fn half_a_character_at_the_end_is_an_error() {
    let text = "runtime.engine.workers = 12".encode_utf16();
    let mut bytes: Vec<u8> = text.flat_map(u16::to_le_bytes).collect();
    bytes.pop();
    assert_eq!(codes(&diagnostics(&saved(bytes))), [Code::InvalidValue]);
}

#[test]
fn an_old_encoding_passes_in_a_comment_but_not_in_a_value() {
    let latin1 = |text: &str| text.chars().map(|c| c as u8).collect::<Vec<u8>>();
    assert_eq!(
        resolve(&saved(latin1(&CLEAN.replace("café", "cafe"))))
            .unwrap()
            .get(&WORKERS),
        8
    );
    assert_eq!(
        codes(&diagnostics(&saved(latin1(CLEAN)))),
        [Code::InvalidEncoding]
    );
}

#[test]
fn unreadable_files_name_their_cause() {
    let folder = tempfile::tempdir().unwrap();
    let missing = folder.path().join("missing.toml");
    for (sources, cause) in [
        (Sources::new().file(&missing), "no such file"),
        (
            Sources::from_environment(Environment::from_iter([("ALLOCCONF_CONFIG", &missing)])),
            "ALLOCCONF_CONFIG",
        ),
        (Sources::new().file(folder.path()), "cannot read"),
        (saved(b"PK\x03\x04\0\0"), "not text"),
        (saved(b"\xff\xfe\0\0[\0\0\0"), "UTF-32"),
        (saved(br"{\rtf1\ansi [mps]}"), "rich text"),
    ] {
        let errors = diagnostics(&sources);
        assert!(
            codes(&errors) == [Code::UnreadableFile] && errors.to_string().contains(cause),
            "{errors}"
        );
    }
}

#[cfg(unix)]
#[test]
fn a_variable_that_is_not_utf8_is_named() {
    use std::os::unix::ffi::OsStrExt;
    let bytes = |bytes| std::ffi::OsStr::from_bytes(bytes);
    let environment = Environment::from_iter([
        (bytes(b"PYTORCH_MPS_ALLOC_CONF"), bytes(b"ab\xff")),
        (bytes(b"OTHER\xff"), bytes(b"\xff")),
    ]);
    let errors = diagnostics(&Sources::new().environment(environment));
    assert_eq!(codes(&errors), [Code::InvalidEncoding]);
    assert_eq!(
        errors[0].location().unwrap().to_string(),
        "PYTORCH_MPS_ALLOC_CONF:1:3"
    );
}

#[test]
fn each_limit_is_exact() {
    let nested = |depth: usize| {
        toml(&format!(
            "[runtime.other]\nx = {}{}",
            "[".repeat(depth - 2),
            "]".repeat(depth - 2)
        ))
    };
    let dotted = |depth: usize| toml(&format!("runtime.other.{}x = 1", "a.".repeat(depth - 2)));
    let file = |size: usize| saved("#".repeat(size));
    let text = |size: usize| toml(&"#".repeat(size));
    let variable = |size: usize| variables(&[(MPS_CONF, &" ".repeat(size))]);
    let limits: [(&dyn Fn(usize) -> _, _, _); 5] = [
        (&nested, 64, "64"),
        (&dotted, 64, "64"),
        (&file, 1 << 20, "1 MiB"),
        (&text, 1 << 20, "1 MiB"),
        (&variable, 64 << 10, "64 KiB"),
    ];
    for (make, limit, name) in limits {
        resolve(&make(limit)).unwrap();
        for past in [limit + 1, limit + 100_000] {
            let errors = resolve(&make(past)).unwrap_err();
            assert!(
                errors
                    .iter()
                    .any(|error| error.code() == Code::PastLimit && error.message().contains(name)),
                "{errors}"
            );
        }
    }
}

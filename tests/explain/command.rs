use std::fs::File;

use crate::support::binary::Sandbox;

#[test]
fn standard_input_reads_like_a_file() {
    let text = crate::cuda::message(2.0, 1.0, "", 18.0, 4.0);
    let utf16: Vec<u8> = format!("\u{feff}{text}\r\n")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let sandbox = Sandbox::new().file("plain", text).file("powershell", utf16);
    let expected = sandbox.run(&["explain", "plain"]).stdout;
    assert!(expected.contains("Cause: fragmentation"));
    for arguments in [&["explain"][..], &["explain", "-"]] {
        let input = File::open(sandbox.path().join("powershell")).unwrap();
        let output = sandbox.command(arguments).stdin(input).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), expected);
        assert_eq!(output.stderr, b"");
    }
}

#[test]
fn nul_bytes_in_a_log_hide_nothing() {
    crate::explain("step 7\n\0\0\0\0Invalid buffer size: 20.00 GiB").cause("buffer-too-large");
}

#[test]
fn text_that_cannot_be_read_ends_with_status_2() {
    for (content, cause) in [
        (&b""[..], "is empty"),
        (
            b"KeyError: 'label'\n{'loss': 0.5}",
            "found no out-of-memory error",
        ),
        (
            b"We tried to allocate 5 bananas. 3.00 GiB is free.",
            "found no out-of-memory error",
        ),
        (
            b"{'bytes_in_use': 'a\x1b]0;x\x07 lot'}",
            "must be a whole number",
        ),
        (b"\x89PNG\0\0", "not text"),
    ] {
        let run = Sandbox::new().file("log", content).run(&["explain", "log"]);
        assert_eq!((run.status, run.stdout.as_str()), (2, ""), "{run:?}");
        assert!(
            run.stderr.contains(cause) && !run.stderr.contains('\x07'),
            "{run:?}"
        );
    }
    assert!(
        Sandbox::new()
            .run(&["explain", "absent"])
            .stderr
            .contains("no such file")
    );
}

#[test]
fn the_report_matches_its_schema() {
    let schema =
        jsonschema::validator_for(&Sandbox::new().run(&["schema", "explain"]).json()).unwrap();
    let mut report = crate::explain("Invalid buffer size: 20.00 GiB").0;
    assert!(schema.is_valid(&report));
    report["cause"] = "bad-luck".into();
    assert!(!schema.is_valid(&report));
}

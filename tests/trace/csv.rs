//! Traces as people save them, and traces that are wrong.

use super::*;

const CLEAN: &str = "op,id,bytes\nalloc,7,1048576\nfree,7,\n";

#[test]
fn every_way_to_save_a_trace_reads_alike() {
    let expected = [
        Operation::Alloc {
            id: 7,
            bytes: 1 << 20,
        },
        Operation::Free { id: 7 },
    ];
    for text in [
        CLEAN,
        "\u{feff}op,id,bytes\r\nalloc,7,1048576\r\nfree,7,",
        "op\tid\tbytes\ralloc\t7\t1048576\rfree\t7\r",
        "sep=;\nOp;ID;Bytes;\nALLOC;7;1.048.576,00;\n;;;\nFree;7;;\n\n",
        "\"op\", \"id\", \"bytes\"\n\"alloc\", \"7\", \"1,048,576\"\n\"free\",\"7\",\"\"\n",
        "# op,id,bytes\nalloc,7,1048576\n# alloc,8,1\n#free,7,\nfree,7,\n",
        "# op;id;bytes\nid,op,bytes\n7,alloc,1048576\n7,free,\n",
        "#,op,id,bytes,note\n#1,alloc,7,1048576,5\" disk\n# a note\n#2,free,7,,\n",
        "[run 1]\nop,id,bytes,note\nalloc,7,1048576,\"a\r\n\r\n# b \"\"\nfree,7,\n\"\nfree,7,,\n",
        "op;\"my\nnote\";id;bytes;\"x\ny\"\nalloc;\"a;\nb\";7;1048576\nfree;;7;\n",
        "\"My run\nop,id,bytes,\"my\nnote\"\nalloc,7,1048576\nfree,7,\n",
        "op|id|bytes\nalloc|7|1.0485760e+06\nfree|7|\n",
        "My run,,\n\n# a note\nop,id,bytes\n alloc , 7 , 1048576 \nfree,7,1048576\n",
        ",bytes,note,id,op\n0,1048576.0,\"a \"\"b\"\", c\",7,alloc\n1,NaN,é,7,free\n",
    ] {
        for bytes in encodings(text) {
            assert_eq!(read(&bytes).unwrap(), expected, "{text:?}");
        }
    }
}

#[test]
fn a_point_groups_thousands_once_another_number_has_shown_it() {
    assert_eq!(
        changes_in("op;id;bytes\nalloc;1;4.096\nalloc;2;4.000\n"),
        [4096, 4000]
    );
    assert_refused(
        "op;id;bytes\nalloc;1;4096.0\nalloc;2;4.000\n",
        "units or thousands",
    );
}

#[test]
fn gzip_members_are_joined_and_a_freed_id_may_return() {
    let joined = [gzip(CLEAN.as_bytes()), gzip(b"alloc,7,1\n")].concat();
    assert_eq!(read(joined).unwrap().len(), 3);
}

#[test]
fn a_bad_row_is_an_error_with_its_line() {
    for (row, problem) in [
        ("malloc,2,8", "unknown op \"malloc\""),
        ("\x1b[2J,2,8", "unknown op \"\\u{1b}[2J\""),
        ("alloc,1,8", "id 1 is already live; line 2 allocated it"),
        ("free,2,", "cannot free id 2"),
        ("free,1,4", "line 2 allocated 8"),
        ("alloc,2,", "`bytes` is missing"),
        ("alloc", "`id` is missing"),
        ("alloc,x,8", "`id` \"x\" is not a whole number"),
        ("alloc,2,-8", "not a whole number"),
        ("alloc,2,4k", "not a whole number"),
        ("alloc,2,4.096", "not a whole number"),
        ("alloc,2,4.000", "may mean units or thousands"),
        ("alloc,2,4,096", "beyond the header's columns"),
        ("alloc,2,1.07E+09", "scientific notation"),
        ("alloc,2,18446744073709551616", "does not fit in 64 bits"),
        ("alloc,2,\"8", "quote is not closed"),
        ("alloc,2,8,\"a\nalloc,3,8,\"b\"", "quote is not closed"),
        (&"9".repeat(70_000), "limit of 64 KiB"),
    ] {
        let error = read(format!("op,id,bytes\r\nalloc,1,8\r\n\r\n{row}\r\n")).unwrap_err();
        assert_eq!(error.line(), Some(4), "{error}");
        assert!(error.message().contains(problem), "{error}");
    }
}

#[test]
fn a_file_that_is_no_trace_says_why() {
    for (bytes, problem) in [
        (&b""[..], "the trace is empty"),
        (b"alloc,1,8\nop,id,bytes\n", "line 1: expected the header"),
        (b"op,id,size\n", "found \"op,id,size\""),
        (b"op,id,bytes,id\n", "two columns named `id`"),
        (b"PK\x03\x04", "save the trace as CSV"),
        (b"\xff\xfeo\0p", "found \"o\u{fffd}\""),
    ] {
        let error = read(bytes).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
}

#[test]
fn gzip_cut_anywhere_or_damaged_is_never_taken_for_whole() {
    let mut whole = gzip(CLEAN.as_bytes());
    for length in 2..whole.len() {
        let error = read(&whole[..length]).unwrap_err();
        assert!(
            error.line().is_some() && error.message().contains("gzip"),
            "{length}: {error}"
        );
    }
    let checksum = whole.len() - 8;
    whole[checksum] ^= 1;
    assert!(read(whole).unwrap_err().message().contains("damaged"));
}

#[test]
fn rows_after_a_cell_of_several_lines_keep_their_line() {
    let error = read("op,id,bytes,note\nalloc,1,8,\"a\nb\"\nfree,2,,\"c\nd\"\n").unwrap_err();
    assert_eq!(error.line(), Some(4));
}

#[test]
fn a_recording_cut_anywhere_is_read_right_or_says_so() {
    let start = "op,id,bytes\nalloc,7,8\nalloc,1,8\nfree,1,\n";
    let whole = format!("{start}alloc,71,4096\nfree,71,\nalloc,8,512\n");
    let operations = read(&whole).unwrap();
    for length in start.len()..whole.len() {
        let text = &whole[..length];
        let (found, summary) = import(text, None).unwrap();
        let is_cut = !text.ends_with('\n') && !whole[length..].starts_with('\n');
        let last = found.len() - 1;
        assert_eq!(found[..last], operations[..last], "{text:?}");
        assert!(!is_cut || summary.notes.len() == 1, "{text:?}");
        if found[last] != operations[last] {
            assert!(matches!(found[last], Operation::Alloc { .. }), "{text:?}");
            assert_noted(&summary, "its last number lacks digits");
        }
    }
}

#[test]
fn a_whole_last_row_needs_no_line_end() {
    for (rows, count, notes) in [
        ("alloc,7,8\nfree,7,", 2, 0),
        ("alloc,7,\"8\"", 1, 0),
        ("alloc,7,8", 1, 1),
        ("alloc,7,8\nalloc,1,8\nfree,1\nfree,7", 4, 1),
    ] {
        let (found, summary) = import(format!("op,id,bytes\n{rows}"), None).unwrap();
        assert_eq!((found.len(), summary.notes.len()), (count, notes), "{rows}");
    }
    assert_refused("op,id,bytes\nalloc,7,8\nmalloc,8", "unknown op");
}

#[test]
fn a_request_that_failed_in_the_recording_is_reported() {
    let failure = |bytes| format!("# out of memory: a request for {bytes} bytes failed");
    let (first, second) = (failure(4096), failure(1024));
    for text in [
        format!("op,id,bytes\nalloc,1,8\n{first}\n{second}\n"),
        format!("\"op\";\"id\";\"bytes\"\r\n\"alloc\";1;8\r\n\"{first}\";;\r\n\"{second}\"\r\n"),
        format!(
            "id,op,bytes\n1,alloc,8\n,{},\n,{second},",
            first.to_uppercase()
        ),
    ] {
        let (operations, summary) = import(&text, None).unwrap();
        assert_eq!(changes(&operations), [8]);
        assert_eq!(summary.failed_request_bytes, Some(4096), "{text}");
        assert_noted(&summary, "not replayed: 2 (the largest for 4.00 KiB)");
    }
    let (_, summary) = import("op,id,bytes\n# a remark\n", None).unwrap();
    assert_eq!(summary.failed_request_bytes, None);
}

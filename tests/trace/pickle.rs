//! Pickles as Python writes them, and pickles that are not data.

use super::*;

fn written_by_python(protocol: u8) -> Vec<u8> {
    fixture(&format!("snapshots/protocol-{protocol}.pickle"))
}

/// A snapshot with one allocation, and with `other` under a key that is not read.
fn beside(other: &[u8]) -> Vec<u8> {
    let history = b"U\x0ddevice_traces]]}(U\x06actionU\x05allocU\x04addrK\x01U\x04sizeK\x08uaa";
    [&b"\x80\x04}(U\x01x"[..], other, history, b"u."].concat()
}

#[test]
fn every_protocol_reads_alike() {
    for bytes in (0..=5).map(written_by_python) {
        for bytes in [gzip(&bytes), bytes] {
            assert_eq!(changes_in(bytes), [300, 100, 5 << 30, -300, -(5 << 30)]);
        }
    }
}

#[test]
fn whatever_names_or_calls_anything_is_refused() {
    let problem = "names or calls a class or function";
    for opcode in b"c\x93\x82\x83\x84Rbio\x81\x92PQ" {
        assert_refused(beside(&[*opcode]), problem);
    }
    assert_refused(fixture("snapshots/class.pickle"), problem);
    assert_refused("cbuiltins\nprint\n(S'hello'\ntR.", problem);
}

#[test]
fn cycles_and_sharing_are_not_followed() {
    let cycle = b"]\x94h\x00a";
    // Each of 60 tuples holds the one before it twice.
    let doubling = [&b"]"[..], &b"2\x86".repeat(60)].concat();
    for other in [cycle, &doubling[..]] {
        assert_eq!(changes_in(beside(other)), [8]);
    }
    let many = b"2".repeat(5000);
    let segments = [
        &b"\x80\x04](}U\x06blocks](}(U\x05stateNU\x04sizeK\x01U\x07addressK\x01u"[..],
        &many,
        b"es",
        &many,
        b"e.",
    ];
    assert_refused(segments.concat(), "repeats one shared list");
}

#[test]
fn limits_are_named() {
    let nested = |depth| [b"]".repeat(depth), b"a".repeat(depth - 1)].concat();
    assert_eq!(changes_in(beside(&nested(63))), [8]);
    for (other, problem) in [
        (nested(64), "nesting limit of 64"),
        (b"(".repeat(100), "nesting limit of 64"),
        (
            b"\x8e\xff\xff\xff\xff\xff\xff\xff\xff".into(),
            "limit of 2 GiB",
        ),
        (b"X\xff\xff\xff\x70".into(), "truncated"),
        (b"]".repeat(2 << 20), "limit on values"),
        (b"Nr\xff\xff\xff\xff".into(), "out of sequence"),
        (b"h\x05".into(), "memo 5 is not set"),
        (b"\x80\x06".into(), "protocol 6"),
    ] {
        assert_refused(beside(&other), problem);
    }
}

#[test]
fn gzip_that_unpacks_past_the_limit_is_refused() {
    let filler = gzip(&b"]".repeat(8 << 20));
    assert_refused(
        [gzip(b"\x80\x04"), filler.repeat(256)].concat(),
        "limit of 2 GiB unpacked",
    );
}

#[test]
fn a_pickle_is_whole_and_alone() {
    let whole = written_by_python(4);
    for length in 2..whole.len() {
        assert_refused(&whole[..length], "truncated");
    }
    assert_refused(whole.repeat(2), "more after its end");
}

#[test]
fn files_passed_by_mistake_are_named() {
    assert_refused(
        [&b"PK\x03\x04"[..], &[0; 26], b"model/data.pkl"].concat(),
        "torch.save",
    );
    assert_refused(
        b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.",
        "torch.save",
    );
    assert_refused(gzip(&gzip(b"op,id,bytes\n")), "gzip twice");
    assert_refused(b"\x28\xb5\x2f\xfd", "not with gzip");
}

#[test]
fn damage_is_survived() {
    assert_damage_is_survived(&written_by_python(0));
    assert_damage_is_survived(&written_by_python(4));
}

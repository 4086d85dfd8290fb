//! Small gzip files that unpack to a great deal.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::support::binary::Sandbox;
use crate::{CSV, MEMORY_EVENT, MIB, OPEN_SNAPSHOT};

const GIB: usize = 1 << 30;

fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

/// The file `bomb`, which unpacks to `head`, `count` times `unit`, and `tail`.
fn bomb(head: &[u8], unit: &[u8], count: usize, tail: &[u8]) -> Sandbox {
    // Members can be joined, so one is packed and then copied.
    let per_member = MIB.div_ceil(unit.len());
    let members = gzip(&unit.repeat(per_member)).repeat(count / per_member);
    let rest = [&unit.repeat(count % per_member), tail].concat();
    Sandbox::new().file("bomb", [gzip(head), members, gzip(&rest)].concat())
}

#[test]
fn an_endless_line_is_refused_at_once() {
    let sandbox = bomb(CSV.as_bytes(), b"0", 8 * GIB, b"");
    for command in ["replay bomb", "tune bomb"] {
        sandbox
            .run_limited(128, command)
            .assert_exit(2, "limit of 64 KiB");
    }
}

#[test]
fn only_one_layer_of_gzip_is_unpacked() {
    let sandbox = Sandbox::new().file("bomb", gzip(&gzip(&gzip(CSV.as_bytes()))));
    sandbox
        .run_limited(128, "replay bomb")
        .assert_exit(2, "gzip twice");
}

#[test]
fn tune_says_when_a_trace_does_not_fit_in_memory() {
    let sandbox = bomb(CSV.as_bytes(), b"alloc,2,1\nfree,2,\n", 100_000_000, b"");
    (sandbox.run_limited(96, "tune bomb")).assert_exit(2, "do not fit in memory");
}

#[test]
fn an_event_that_is_shared_counts_each_time() {
    let head = b"\x80\x02}Vdevice_traces\n(](Vaction\nValloc\nVaddr\nK\x01Vsize\nK\x01dq\x00a";
    let thousand = [&b"(h\x00"[..], &b"2".repeat(999), b"e"].concat();
    let sandbox = bomb(head, &thousand, 4000, b"ls.");
    (sandbox.run_limited(128, "replay bomb")).assert_exit(2, "limit on values");
}

#[test]
#[ignore = "it replays 20 million operations"]
fn replay_streams_csv() {
    let sandbox = bomb(CSV.as_bytes(), b"alloc,2,1\nfree,2,\n", 10_000_000, b"");
    (sandbox.run_limited(64, "replay bomb")).assert_exit(0, "20000001 operations");
}

#[test]
#[ignore = "it reads 8 GiB"]
fn an_import_may_unpack_to_2_gib() {
    let profile = format!(r#"{{"traceEvents": [{MEMORY_EVENT}]"#);
    // A string of all the bytes that are left, which is then dropped.
    let length = (2 * GIB - OPEN_SNAPSHOT.len() - 7) as u32;
    let snapshot = [OPEN_SNAPSHOT, b"X", &length.to_le_bytes()].concat();
    for (head, tail) in [(profile.as_bytes(), &b"}"[..]), (&snapshot, b"0.")] {
        let count = 2 * GIB - head.len() - tail.len();
        (bomb(head, b" ", count, tail).run_limited(128, "replay bomb"))
            .assert_exit(0, "1 operation");
        let past = bomb(head, b" ", count, &[tail, b"\n"].concat());
        past.run_limited(128, "replay bomb")
            .assert_exit(2, "limit of 2 GiB");
    }
}

#[test]
#[ignore = "it takes 4 GiB"]
fn a_pickle_of_nothing_but_values_stops_at_4_gib() {
    let sandbox = bomb(b"\x80\x02", b"N\x850N0N0N0", 2 * GIB / 9 - 1, b"N.");
    // A table that doubles has addresses for more than it uses.
    (sandbox.run_limited(7 << 10, "replay bomb")).assert_exit(2, "limit on values");
}

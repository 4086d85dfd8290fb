//! Reading traces: CSV, profiles and snapshots.
#![cfg(feature = "replay")]

#[path = "../support/mod.rs"]
mod support;

#[cfg(feature = "cli")]
mod command;
mod csv;
mod pickle;
mod profile;
#[cfg(feature = "cli")]
mod sites;
mod snapshot;

use std::collections::HashMap;
use std::io::Write;

use allocconf::trace::{Operation, TraceError, TraceReader, TraceSummary};

type Imported = Result<(Vec<Operation>, TraceSummary), TraceError>;

fn import(bytes: impl AsRef<[u8]>, device: Option<&str>) -> Imported {
    let mut reader = match device {
        Some(device) => TraceReader::for_device(bytes.as_ref(), device.parse()?),
        None => TraceReader::new(bytes.as_ref()),
    }?;
    let operations = reader.by_ref().collect::<Result<_, _>>()?;
    Ok((operations, reader.summary().clone()))
}

fn read(bytes: impl AsRef<[u8]>) -> Result<Vec<Operation>, TraceError> {
    import(bytes, None).map(|(operations, _)| operations)
}

/// How each operation changes the live bytes. It panics unless the ids pair up.
fn changes(operations: &[Operation]) -> Vec<i128> {
    let mut live = HashMap::new();
    let change = |operation: &Operation| match *operation {
        Operation::Alloc { id, bytes } => {
            assert_eq!(live.insert(id, bytes), None);
            bytes.into()
        }
        Operation::Free { id } => -i128::from(live.remove(&id).unwrap()),
    };
    operations.iter().map(change).collect()
}

fn changes_in(bytes: impl AsRef<[u8]>) -> Vec<i128> {
    changes(&read(bytes).unwrap())
}

#[track_caller]
fn assert_refused(bytes: impl AsRef<[u8]>, problem: &str) {
    let error = read(bytes).unwrap_err().to_string();
    assert!(error.contains(problem), "{error}\nlacks: {problem}");
}

#[track_caller]
fn assert_noted(summary: &TraceSummary, text: &str) {
    assert!(
        summary.notes.iter().any(|note| note.contains(text)),
        "{summary:?}"
    );
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// UTF-8 and both orders of UTF-16, each plain and gzipped.
fn encodings(text: &str) -> Vec<Vec<u8>> {
    let utf16 = |order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
    let plain: [Vec<u8>; 3] = [
        text.into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    plain
        .into_iter()
        .flat_map(|bytes| [gzip(&bytes), bytes])
        .collect()
}

fn fixture(path: &str) -> Vec<u8> {
    std::fs::read(support::project_file(&format!("tests/data/{path}"))).unwrap()
}

/// Whatever is made of a damaged file, it is an error or a trace whose ids pair up.
fn assert_damage_is_survived(whole: &[u8]) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for _ in 0..3000 {
        let mut bytes = whole.to_vec();
        for _ in 0..random.usize(1..4) {
            bytes[random.usize(..whole.len())] = match random.bool() {
                true => random.u8(..),
                false => whole[random.usize(..whole.len())],
            };
        }
        refused += usize::from(read(bytes).map(|found| changes(&found)).is_err());
    }
    assert!((1..3000).contains(&refused), "{refused}");
}

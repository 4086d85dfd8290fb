//! A CSV trace, a profile or a snapshot.
#![no_main]

use std::sync::{Arc, LazyLock};

use allocconf::device::SimulatedDevice;
use allocconf::replay::{AllocatorKind, Replay};
use allocconf::trace::TraceReader;
use allocconf::{Config, Sources};
use allocconf_fuzz::assert_printable;

static CONFIG: LazyLock<Config> = LazyLock::new(|| Config::load(&Sources::new()).unwrap());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut trace = match TraceReader::new(input) {
        Ok(trace) => trace,
        Err(error) => return assert_printable(error.message()),
    };
    let mut operations = Vec::new();
    for operation in &mut trace {
        match operation {
            Ok(operation) => operations.push(operation),
            Err(error) => assert_printable(error.message()),
        }
    }
    assert_printable(&trace.summary().notes.concat());
    // What a reader lets through is a valid history, up to its first error.
    let allocator = AllocatorKind::ALL[input.len() % AllocatorKind::ALL.len()];
    let replay = Replay::new(&CONFIG, Arc::new(SimulatedDevice::new(16 << 30)));
    let report = replay.allocator(allocator);
    let report = report.run(operations.iter().copied().map(Ok)).unwrap();
    assert_eq!(
        report.completed,
        report.operations == operations.len() as u64
    );
});

//! A log with an out-of-memory error, or a dump of statistics.
#![no_main]

use allocconf::{MemoryStats, internals};
use allocconf_fuzz::assert_printable;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = String::from_utf8_lossy(input);
    for sentence in internals::explain(&text) {
        assert_printable(&sentence);
        let is_no_number = |word: &str| word.ends_with("NaN") || word.ends_with("=inf");
        let mut own_words = sentence
            .split('`')
            .step_by(2)
            .flat_map(|part| part.split(' '));
        assert!(!own_words.any(is_no_number), "{sentence}");
    }
    if let Err(error) = MemoryStats::from_dump(&text) {
        assert_printable(&error.to_string());
    }
});

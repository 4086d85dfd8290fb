//! A file's name on one line, then its content.
#![no_main]

use allocconf::fuzzing;
use allocconf_fuzz::{assert_sound, split_heading};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((name, file)) = split_heading(input)
        && let Some(text) = fuzzing::decode(file)
        && let Some(findings) = fuzzing::scan(name, &text)
    {
        assert_sound(&findings);
    }
});

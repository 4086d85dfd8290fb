//! A file's name on one line, then its content.
#![no_main]

use allocconf::internals;
use allocconf_fuzz::{assert_sound, device, split_heading};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((name, file)) = split_heading(input)
        && let Some(text) = internals::decode(file)
        && let Some(findings) = internals::scan(name, &text, device().info())
    {
        assert_sound(&findings);
    }
});

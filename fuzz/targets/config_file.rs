//! A target's name on one line, then `allocconf.toml`.
#![no_main]

use allocconf::{Sources, fuzzing};
use allocconf_fuzz::{check_and_export, split_heading};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((target, file)) = split_heading(input)
        && let Some(text) = fuzzing::decode(file)
    {
        check_and_export(target, &Sources::new().toml_text("allocconf.toml", text));
    }
});

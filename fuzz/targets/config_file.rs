//! A target's name on one line, then `allocconf.toml`.
#![no_main]

use allocconf::{Sources, internals};
use allocconf_fuzz::{check_and_export, split_heading};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((target, file)) = split_heading(input)
        && let Some(text) = internals::decode(file)
    {
        check_and_export(
            target,
            Default::default(),
            Sources::new().toml_text("allocconf.toml", text),
        );
    }
});

//! A target's name on one line, then `NAME=value` pairs.
#![no_main]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use allocconf::{Environment, Sources};
use allocconf_fuzz::{check_and_export, split_heading, words};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((target, pairs)) = split_heading(input) else {
        return;
    };
    let environment: Environment = words(pairs)
        .filter_map(|pair| {
            let mut parts = pair.as_bytes().splitn(2, |&byte| byte == b'=');
            let (name, value) = (parts.next()?, parts.next()?);
            Some((OsStr::from_bytes(name), OsStr::from_bytes(value)))
        })
        .collect();
    check_and_export(target, environment, Sources::new());
});

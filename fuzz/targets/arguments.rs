//! A target's name on one line, then arguments. Those that no flag claims go to `--set`.
#![no_main]

use allocconf::{Registry, Sources, flags};
use allocconf_fuzz::{check_and_export, split_heading, words};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((target, command_line)) = split_heading(input) else {
        return;
    };
    let registry = Registry::new(&[&flags::lazy::GROUP]).unwrap();
    let (arguments, others) = registry.split_arguments(words(command_line));
    let sources = (others.iter().filter_map(|word| word.to_str()))
        .fold(Sources::new().arguments(arguments), Sources::set);
    check_and_export(target, Default::default(), sources);
});

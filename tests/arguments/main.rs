//! Flags given on a runtime's command line.

#[cfg(feature = "clap")]
mod clap_command;
mod lazy_flags;
mod parsing;
mod splitting;

use std::ffi::OsString;

use allocconf::{Config, Diagnostic, Diagnostics, Registry, Sources, flags};

fn registry() -> Registry {
    Registry::new(&[&flags::lazy::GROUP, &flags::cpu::GROUP]).unwrap()
}

/// What a command line resolves to, and the words that are handed back.
fn load(command_line: &str) -> (Result<Config, Diagnostics>, Vec<OsString>) {
    let (arguments, others) = registry().split_arguments(command_line.split(' '));
    (Config::load(&Sources::new().arguments(arguments)), others)
}

#[track_caller]
fn only_error(command_line: &str) -> Diagnostic {
    let errors = load(command_line).0.expect_err(command_line);
    assert_eq!(errors.len(), 1, "{errors}");
    errors[0].clone()
}

//! Prints clap's help and usage errors.

use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue};

use super::console::{Console, FormatChoice};
use super::outcome::Status;
use crate::diagnostic::text::printable;
use crate::diagnostic::{Code, Diagnostic};

/// Escapes control characters in the arguments that `error` quotes. Clap prints them as typed.
fn with_escapes(mut error: clap::Error) -> clap::Error {
    let escaped: Vec<_> = (error.context())
        .filter_map(|(kind, value)| match value {
            ContextValue::String(text) if printable(text) != *text => {
                Some((kind, printable(text).into_owned()))
            }
            _ => None,
        })
        .collect();
    for (kind, text) in escaped {
        error.insert(kind, ContextValue::String(text));
        // A tip quotes the argument again, among colour codes.
        error.remove(ContextKind::Suggested);
    }
    error
}

/// The cause of a usage error, without clap's tips and usage line.
pub(super) fn message(error: clap::Error) -> String {
    let text = with_escapes(error).to_string();
    let cause = text.split("\n\n").next().unwrap_or_default();
    cause.trim_start_matches("error: ").to_owned()
}

/// Prints the help, the version or the usage error. A wrapper such as `run` never prints JSON.
pub(super) fn print(usage: clap::Error, arguments: &[OsString], is_wrapper: bool) -> Status {
    let usage = with_escapes(usage);
    // If the stream is closed, the failure cannot be reported.
    let _ = usage.print();
    if !usage.use_stderr() {
        return Status::Fine;
    }
    let options = (arguments.split(|word| word == "--").next()).unwrap_or_default();
    let wants_json = options.iter().any(|word| word == "--format=json")
        || options.windows(2).any(|pair| pair == ["--format", "json"]);
    if !wants_json || is_wrapper {
        return Status::Unusable;
    }
    let error = Diagnostic::error(Code::CommandFailed, message(usage));
    let mut console = Console::new(FormatChoice::Json, clap::ColorChoice::Never);
    console.failure_as_json(&[error]);
    console.finish(Ok(Status::Unusable))
}

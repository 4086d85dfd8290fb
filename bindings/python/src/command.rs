//! Runs the `allocconf` command in this process.

use std::ffi::OsString;
use std::panic::catch_unwind;

use allocconf::{Environment, cli, internals};
use pyo3::prelude::*;

use crate::settings::{Inputs, diagnostics_json};
use crate::{catch_panic, value_error};

/// The status of a Rust program that panicked.
const PANICKED: u8 = 101;

#[pyfunction]
pub(crate) fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    cli::assume_default_sigpipe();
    let run = || cli::run(arguments, Environment::from_process());
    py.detach(|| catch_unwind(run).unwrap_or(PANICKED))
}

/// Runs a subcommand with `input` as its standard input. Returns its JSON report, its text and
/// its diagnostics.
#[pyfunction]
pub(crate) fn capture_command(
    py: Python<'_>,
    mut arguments: Vec<OsString>,
    inputs: Inputs,
    input: &[u8],
) -> PyResult<(String, String, String)> {
    let inputs = internals::Inputs::from(inputs);
    let file = (inputs.file).map(|file| {
        [OsString::from("--config="), file.into()]
            .into_iter()
            .collect()
    });
    let settings =
        (inputs.settings.iter()).map(|(key, value)| format!("--set={key}={value}").into());
    arguments.splice(1..1, file.into_iter().chain(settings));
    py.detach(|| {
        catch_panic(|| {
            let output = cli::capture(arguments, inputs.environment, input.to_vec());
            let output = output.map_err(value_error)?;
            Ok((
                output.json,
                output.text,
                diagnostics_json(&output.diagnostics),
            ))
        })
    })
}

//! One file for every runtime: the tables, `export` and `run`.
#![cfg(feature = "cli")]

mod property;
#[cfg(unix)]
mod run;
mod shells;
#[path = "../support/mod.rs"]
mod support;
mod tables;
mod variables;

use serde_json::Value;
use support::binary::Sandbox;

/// A folder with this config file, and these variables.
fn setup(config: &str, variables: &[(&str, &str)]) -> Sandbox {
    let sandbox = Sandbox::new().file("allocconf.toml", config);
    (variables.iter()).fold(sandbox, |sandbox, (name, value)| sandbox.env(name, value))
}

/// The JSON report of a command line whose words hold no space.
fn report(sandbox: &Sandbox, line: &str) -> Value {
    let words: Vec<_> = line.split(' ').chain(["--format", "json"]).collect();
    sandbox.run(&words).json()
}

/// Each diagnostic as `severity code source:line`.
fn diagnostics(report: &Value) -> Vec<String> {
    let describe = |diagnostic: &Value| {
        let [severity, code, source] =
            ["severity", "code", "source"].map(|field| diagnostic[field].as_str().unwrap_or("-"));
        format!("{severity} {code} {source}:{}", diagnostic["line"])
    };
    report["diagnostics"]
        .as_array()
        .unwrap()
        .iter()
        .map(describe)
        .collect()
}

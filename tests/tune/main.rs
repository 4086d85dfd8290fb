//! The `tune` command.
#![cfg(feature = "cli")]

#[path = "../support/mod.rs"]
mod support;

mod answer;
mod cuda;
mod outcomes;
mod output;
mod pasting;
mod write;

use std::fmt::Write;

use serde_json::Value;
use support::binary::{Run, Sandbox};

const MIB: u64 = 1 << 20;
const TARGETS: [&str; 2] = ["allocconf", "pytorch-mps"];
const RECORDED: [&str; 6] = [
    "cnn-train",
    "finetune",
    "llm-decode",
    "diffusion",
    "serve",
    "checkpoint-train",
];

/// A few dozen requests of up to 400 MiB, of which about a dozen are live at once.
fn random_trace(seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut csv, mut live) = (String::from("op,id,bytes\n"), Vec::new());
    for id in 0..60 {
        let most = [4096, 8 * MIB, 100 * MIB, 400 * MIB][random.usize(..4)];
        writeln!(csv, "alloc,{id},{}", random.u64(..most)).unwrap();
        live.push(id);
        while live.len() > random.usize(8..20) {
            writeln!(
                csv,
                "free,{},",
                live.swap_remove(random.usize(..live.len()))
            )
            .unwrap();
        }
    }
    csv
}

/// A sandbox whose trace keeps requests of these sizes to its end.
fn holding(sizes: &[u64]) -> Sandbox {
    let rows = (sizes.iter().enumerate()).map(|(id, bytes)| format!("alloc,{id},{bytes}\n"));
    Sandbox::new().file(
        "trace.csv",
        format!("op,id,bytes\n{}", rows.collect::<String>()),
    )
}

/// The test traces are small beside any device, so this asks for less memory unless there is a limit.
fn tune(sandbox: &Sandbox, target: &str, arguments: &[&str]) -> Run {
    let mut line = [&["tune", "trace.csv", "--target", target], arguments].concat();
    if !arguments.iter().any(|it| it.starts_with("--limit")) {
        line.push("--save-memory");
    }
    sandbox.run(&line)
}

/// The exit status and the report.
fn report(sandbox: &Sandbox, target: &str, arguments: &[&str]) -> (i32, Value) {
    let run = tune(sandbox, target, &[arguments, &["--format=json"]].concat());
    (run.status, run.json())
}

fn reserved(figures: &Value) -> u64 {
    figures["peak_reserved_bytes"].as_u64().unwrap()
}

fn heaps(figures: &Value) -> u64 {
    figures["heaps_created"].as_u64().unwrap()
}

fn pasted(sandbox: Sandbox, report: &Value) -> Sandbox {
    let variables = report["env"].as_object().unwrap().iter();
    variables.fold(sandbox, |sandbox, (name, value)| {
        sandbox.env(name, value.as_str().unwrap())
    })
}

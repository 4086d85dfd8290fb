//! Replays and the `replay` command.
#![cfg(feature = "replay")]

#[path = "../support/mod.rs"]
mod support;

#[cfg(feature = "cli")]
mod answer;
mod audit;
#[cfg(feature = "cli")]
mod command;
#[cfg(feature = "cli")]
mod cuda;
mod figures;
#[cfg(feature = "cli")]
mod plot;

use allocconf::Config;
use allocconf::device::DeviceSpec;
use allocconf::replay::Replay;
use allocconf::trace::{Operation, TraceReader};

const RECORDED: [&str; 6] = [
    "cnn-train-a",
    "finetune-a",
    "llm-decode-a",
    "diffusion-a",
    "serve-a",
    "checkpoint-train-a",
];
const GROWING: &str = "growing-cache-a";

fn load(name: &str) -> Vec<Operation> {
    let path = support::project_file(&format!("tests/data/traces/{name}.csv.gz"));
    (TraceReader::open(path).unwrap())
        .map(Result::unwrap)
        .collect()
}

fn on_a_mac(config: &Config) -> Replay<'_> {
    Replay::new(config, DeviceSpec::Mac { ram_gb: 32 }.open().unwrap())
}

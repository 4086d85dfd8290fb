//! `allocconf explain`, as a user runs it. The figures in these messages are invented.
#![cfg(feature = "cli")]

#[path = "../support/mod.rs"]
mod support;

mod cases;
mod command;
mod cuda;
mod dumps;
mod heap;
mod mps;
mod runtimes;
mod settings;
mod situation;

use serde_json::Value;
use support::binary::Sandbox;

const GIB: u64 = 1 << 30;

struct Report(Value);

fn explain(text: &str) -> Report {
    explain_in(Sandbox::new(), text, &[])
}

fn explain_in(sandbox: Sandbox, text: &str, options: &[&str]) -> Report {
    let run = sandbox
        .file("log", text)
        .run(&[&["explain", "log", "--format", "json"], options].concat());
    assert_eq!(run.status, 0, "{text}: {run:?}");
    Report(run.json())
}

impl Report {
    #[track_caller]
    fn cause(&self, cause: &str) -> &Self {
        assert_eq!(self.0["cause"], cause, "{:#}", self.0);
        self
    }

    #[track_caller]
    fn figure(&self, key: &str, bytes: u64) -> &Self {
        assert_eq!(self.0["figures"][key], bytes, "{:#}", self.0);
        self
    }

    #[track_caller]
    fn says(&self, words: &str) -> &Self {
        assert!(self.0.to_string().contains(words), "{:#}", self.0);
        self
    }

    #[track_caller]
    fn never_says(&self, words: &str) -> &Self {
        assert!(!self.0.to_string().contains(words), "{:#}", self.0);
        self
    }
}

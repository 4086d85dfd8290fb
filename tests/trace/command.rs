//! What the command says of an imported trace.

use super::profile::{CPU, memory, operator, profile};
use crate::support::binary::Sandbox;

#[test]
fn the_device_that_was_read_is_named_in_text_and_in_json() {
    let events = [memory(CPU, "1", 16, 900), memory((1, 0), "2", 16, 10)];
    let sandbox = Sandbox::new().file("run", profile(&events));
    assert_eq!(
        sandbox.run(&["replay", "run"]).stderr,
        "note: read `cuda:0` from a torch.profiler trace; it also has `cpu`, which \
         `--trace-device` can choose\n"
    );
    let run = sandbox.run(&["replay", "run", "--trace-device=cpu", "--format=json"]);
    let report = run.json();
    assert_eq!((run.status, &*run.stderr), (0, ""));
    assert_eq!(report["peak_live_bytes"], 900);
    assert_eq!(report["trace"]["format"], "torch-profiler");
    assert_eq!(report["trace"]["other_devices"][0], "cuda:0");
}

#[test]
fn a_refusal_names_the_option_that_lifts_it() {
    let events = [operator("aten::_lstm_mps"), memory(CPU, "1", 16, 8)];
    let run = (Sandbox::new().file("run", profile(&events))).run(&["replay", "run"]);
    assert_eq!((run.status, &*run.stdout), (2, ""));
    assert!(run.stderr.contains("pass `--trace-device cpu`"), "{run:?}");
}

#[cfg(unix)]
#[test]
fn a_file_over_the_limit_is_refused_unread() {
    let sandbox = Sandbox::new().file("run", "{}");
    let sparse = std::fs::File::options()
        .write(true)
        .open(sandbox.path().join("run"));
    sparse.unwrap().set_len((2 << 30) + 1).unwrap();
    let run = sandbox.run(&["replay", "run"]);
    assert!(
        run.status == 2 && run.stderr.contains("limit of 2 GiB"),
        "{run:?}"
    );
}

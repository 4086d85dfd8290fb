//! `allocconf replay`, as a user runs it.

use std::fs;

use crate::support::binary::Sandbox;

const TRACE: &str = "op,id,bytes\nalloc,7,4000\nalloc,8,0\nfree,7,\nalloc,9,629145600\n";

fn sandbox() -> Sandbox {
    Sandbox::new().file("trace.csv", TRACE)
}

fn contents(sandbox: &Sandbox, name: &str) -> String {
    fs::read_to_string(sandbox.path().join(name)).unwrap()
}

#[test]
fn a_replay_reports_its_figures_and_writes_its_events() {
    let sandbox = sandbox();
    let run = sandbox.run(&[
        "replay",
        "trace.csv",
        "--events",
        "events.csv",
        "--format",
        "json",
    ]);
    let report = run.json();
    assert_eq!((run.status, &report["completed"]), (0, &true.into()));
    assert_eq!(report["operations"], 4);
    assert_eq!(report["peak_live_bytes"], 629_145_600);
    assert_eq!(
        contents(&sandbox, "events.csv"),
        "event,id,heap,offset,bytes\nheap_create,,0,,8388608\nbuffer_create,,0,0,4096\n\
         alloc,7,0,0,4096\nalloc,8,,,0\nfree,7,,,\nheap_create,,1,,637534208\n\
         buffer_create,,1,0,637534208\nalloc,9,1,0,637534208\n"
    );
}

#[test]
fn running_out_of_memory_exits_with_1_and_a_report() {
    let sandbox = sandbox().env("PYTORCH_MPS_ALLOC_CONF", "high_watermark_ratio:0.5");
    let arguments = ["replay", "trace.csv", "--device", "sim:1GiB"];
    let text = sandbox.run(&arguments);
    assert_eq!(text.status, 1);
    assert!(
        text.stdout
            .contains("failed at operation 4 (id 9): out of memory"),
        "{text:?}"
    );
    let report = sandbox
        .run(&[&arguments[..], &["--format", "json"]].concat())
        .json();
    assert_eq!(report["completed"], false);
    assert_eq!(report["failure"]["requested_bytes"], 629_145_600);
}

#[test]
fn bad_settings_stop_the_replay() {
    for setting in [
        "mps.high_watermark_ratio=3",
        "mps.max_pow2_roundup_size_mb=99999",
    ] {
        let run = sandbox().run(&["replay", "trace.csv", "--set", setting, "--format", "json"]);
        assert_eq!(run.status, 1);
        assert_eq!(run.json()["diagnostics"][0]["severity"], "error");
    }
}

#[test]
fn a_bad_row_names_its_line_and_leaves_the_old_events() {
    let sandbox =
        (Sandbox::new().file("events.csv", "old")).file("bad.csv", format!("{TRACE}free,7,\n"));
    let run = sandbox.run(&["replay", "bad.csv", "--events", "events.csv"]);
    assert_eq!((run.status, &*run.stdout), (2, ""));
    assert!(
        run.stderr.contains("bad.csv: line 6: cannot free id 7"),
        "{run:?}"
    );
    assert_eq!(contents(&sandbox, "events.csv"), "old");
    assert_eq!(fs::read_dir(sandbox.path()).unwrap().count(), 2);
}

#[test]
fn events_never_go_over_an_input() {
    let sandbox = sandbox().file("allocconf.toml", "[mps]");
    #[cfg(unix)]
    std::os::unix::fs::symlink("trace.csv", sandbox.path().join("link.csv")).unwrap();
    let link = cfg!(unix).then_some("link.csv");
    for name in ["./trace.csv", "allocconf.toml"].into_iter().chain(link) {
        let run = sandbox.run(&["replay", "trace.csv", "--events", name]);
        assert!(
            run.status == 2 && run.stderr.contains("over the input"),
            "{run:?}"
        );
    }
    assert_eq!(contents(&sandbox, "trace.csv"), TRACE);
    assert_eq!(contents(&sandbox, "allocconf.toml"), "[mps]");
}

#[test]
fn what_cannot_be_done_is_named() {
    for (arguments, problem) in [
        (&["missing.csv"][..], "cannot read missing.csv"),
        (&["-"], "the trace is empty"),
        (
            &["trace.csv", "--events", "no/such/folder.csv"],
            "cannot write no/such/folder.csv",
        ),
        (
            &[
                "trace.csv",
                "--events",
                "e.csv",
                "--allocator",
                "pytorch-2022",
            ],
            "need the `heap` allocator",
        ),
    ] {
        let run = sandbox().run(&[&["replay"], arguments].concat());
        assert!(run.status == 2 && run.stderr.contains(problem), "{run:?}");
    }
}

#[test]
fn a_model_is_called_a_model() {
    let run = sandbox().run(&["replay", "trace.csv", "--allocator", "pytorch-2.16"]);
    assert!(run.stdout.contains("The pytorch-2.16 model"), "{run:?}");
    let run = sandbox().run(&[
        "replay",
        "trace.csv",
        "--allocator=pytorch-2.16",
        "--device=sim:1MiB",
    ]);
    assert!(
        run.stdout.contains("): the pytorch-2.16 model re"),
        "{run:?}"
    );
}

#[test]
fn the_allocators_messages_go_to_standard_error() {
    let run = sandbox().run(&["replay", "trace.csv", "--set", "mps.debug_verbosity=2"]);
    assert!(
        run.stderr
            .starts_with("created small private heap 0 of 8.00 MiB"),
        "{run:?}"
    );
}

#[cfg(target_os = "linux")]
#[test]
fn events_on_a_redirected_stream_keep_what_the_file_holds() {
    let sandbox = sandbox().file("log.txt", "earlier\n");
    let log = fs::File::options()
        .append(true)
        .open(sandbox.path().join("log.txt"))
        .unwrap();
    let mut command = sandbox.command(&["replay", "trace.csv", "--events", "/dev/stdout"]);
    assert!(command.stdout(log).status().unwrap().success());
    let log = contents(&sandbox, "log.txt");
    assert!(
        log.starts_with("earlier\nevent,id,") && log.ends_with("completed: 4 operations\n"),
        "{log}"
    );
}

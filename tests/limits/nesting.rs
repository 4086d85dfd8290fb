//! 64 levels are read, and 65 are refused by name, as are very many more.

use crate::support::binary::Sandbox;
use crate::{CUDA_CONF, MEMORY_EVENT, MPS_CONF, OPEN_SNAPSHOT};

fn nested(open: &str, middle: &str, close: &str, depth: usize) -> String {
    [&open.repeat(depth), middle, &close.repeat(depth)].concat()
}

fn lists(depth: usize) -> String {
    nested("[", "1", "]", depth)
}

#[track_caller]
fn assert_depth_limit(line: &str, status_at_limit: i32, input: impl Fn(usize) -> Sandbox) {
    let at = input(64).run_limited(256, line);
    let is_refused = [&at.stdout, &at.stderr].map(|text| text.contains("limit of 64"));
    assert!(
        at.status == status_at_limit && is_refused == [false; 2],
        "{line}: {at:?}"
    );
    for depth in [65, 20_000] {
        let past = input(depth).run_limited(256, line);
        assert_ne!(past.status, 0, "{line} at {depth}: {past:?}");
        past.assert_exit(past.status, "limit of 64");
    }
}

#[test]
fn in_a_config_file() {
    let file = |text: String| Sandbox::new().file("allocconf.toml", text);
    assert_depth_limit("check", 1, |depth| file(format!("a = {}", lists(depth))));
    assert_depth_limit("check", 1, |depth| {
        file(format!("a = {}", nested("{a = ", "1", "}", depth)))
    });
    assert_depth_limit("check", 1, |depth| {
        file(format!("[{}a]", "a.".repeat(depth - 1)))
    });
}

#[test]
fn in_a_conf_string() {
    for (name, key) in [
        (MPS_CONF, "debug_verbosity"),
        (CUDA_CONF, "roundup_power2_divisions"),
    ] {
        assert_depth_limit("check", 1, |depth| {
            Sandbox::new().env(name, format!("{key}:{}", lists(depth)))
        });
    }
}

#[test]
fn in_scanned_data() {
    let file = |name, text: String| Sandbox::new().file(name, text);
    assert_depth_limit("check --strict a.yaml", 0, |depth| {
        file("a.yaml", nested("[", CUDA_CONF, "]", depth))
    });
    assert_depth_limit("check --strict a.yml", 0, |depth| {
        file("a.yml", nested("- ", CUDA_CONF, "", depth))
    });
    assert_depth_limit("check --strict a.toml", 0, |depth| {
        file("a.toml", format!("b = '{CUDA_CONF}'\na = {}", lists(depth)))
    });
    assert_depth_limit("check --strict a.ipynb", 0, |depth| {
        let metadata = lists(depth - 1);
        let text = format!(r#"{{"cells": [], "{CUDA_CONF}": {metadata}}}"#);
        file("a.ipynb", text)
    });
}

#[test]
fn in_scripts() {
    let (sh, bat, ps1) = ("export NAME=V", "set NAME=V\n", "$env:NAME = 'V'");
    for (name, open, middle, close) in [
        ("a.sh", "if a; then\n", sh, "\nfi"),
        ("a.bat", "if a==b (\n", bat, ")\n"),
        ("a.ps1", "if ($a) {", ps1, "}"),
    ] {
        let middle = (middle.replace('V', "max_split_size_mb:64")).replace("NAME", CUDA_CONF);
        assert_depth_limit(&format!("check --strict {name}"), 0, |depth| {
            Sandbox::new().file(name, nested(open, &middle, close, depth))
        });
    }
    assert_depth_limit("check --strict a.py", 0, |depth| {
        let depth = depth.min(200);
        let line = |indent, code: &str| format!("{}{code}\n", " ".repeat(indent));
        let blocks: String = (0..depth).map(|indent| line(indent, "if a:")).collect();
        let last = format!("os.environ['{CUDA_CONF}'] = 'max_split_size_mb:64'");
        Sandbox::new().file("a.py", blocks + &line(depth, &last))
    });
}

#[test]
fn in_traces() {
    assert_depth_limit("replay a.json", 0, |depth| {
        let other = lists(depth - 1);
        let text = format!(r#"{{"a": {other}, "traceEvents": [{MEMORY_EVENT}]}}"#);
        Sandbox::new().file("a.json", text)
    });
    // Python fills a list after the lists inside it, and other writers may do so before.
    for (open, close) in [("(", "l"), ("]", "a")] {
        assert_depth_limit("replay a.pickle", 0, |depth| {
            let other = nested(open, "N", close, depth - 1);
            let pickle = [OPEN_SNAPSHOT, b"Vsize\n", other.as_bytes(), b"s."].concat();
            Sandbox::new().file("a.pickle", pickle)
        });
    }
}

#[test]
fn in_a_dump() {
    assert_depth_limit("explain dump", 0, |depth| {
        let text = format!("{{'bytes_in_use': 1, 'a': {}}}", lists(depth - 1));
        Sandbox::new().file("dump", text)
    });
}

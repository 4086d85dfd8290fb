//! The manual's `console` blocks show real output. `SNAPSHOTS=overwrite cargo test` rewrites them.
//!
//! The commands of `docs/PAGE.md` run in `docs/PAGE.in/` if it exists, and otherwise in the
//! project's root. `test_pages.py` checks the pages that run Python.
#![cfg(all(unix, feature = "scan"))]

use std::path::Path;
use std::{env, fs};

const ALLOCCONF: &str = env!("CARGO_BIN_EXE_allocconf");

fn runs_python(page: &str) -> bool {
    (page.lines()).any(|line| line.starts_with("$ ") && line.contains(" python "))
}

/// The commands inherit the process's variables, so this must stay the only test in its binary.
#[test]
#[allow(unsafe_code)]
fn transcripts_are_real() {
    let mode = env::var_os("SNAPSHOTS").unwrap_or_default();
    // SAFETY: no other thread reads or writes the environment.
    unsafe {
        env::vars_os().for_each(|(name, _)| env::remove_var(name));
        env::set_var("TRYCMD", mode);
    }
    let cases = trycmd::TestCases::new();
    cases.register_bin("cat", Path::new("/bin/cat"));
    cases.register_bin("allocconf", Path::new(ALLOCCONF));
    let docs = fs::read_dir("docs").unwrap().map(|e| e.unwrap().path());
    for path in docs.chain(["README.md".into()]) {
        let page = fs::read_to_string(&path).unwrap_or_default();
        if page.contains("```console") && !runs_python(&page) {
            cases.case(path);
        }
    }
    cases.run();

    let readme = fs::read_to_string("README.md").unwrap();
    let first = readme.split_once("\ncargo run -- ").unwrap().1;
    let arguments = first.split(['#', '\n']).next().unwrap().split_whitespace();
    snapbox::cmd::Command::new(ALLOCCONF)
        .args(arguments)
        .assert()
        .success()
        .stdout_eq("...\nok: no errors or warnings\n");
}

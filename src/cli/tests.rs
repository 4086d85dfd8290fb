//! The commands know the toy runtime, which only `runtimes/toy.rs` and its line in `RUNTIMES` describe.

use std::process::Command;

use crate::settings::source::Environment;

const ARGUMENTS: &str = "ALLOCCONF_TEST_ARGUMENTS";

/// Runs the command line in a copy of this test program, since only that has the toy.
fn allocconf(arguments: &str, variables: &[(&str, &str)]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let write = |name, text| std::fs::write(folder.path().join(name), text).unwrap();
    write("toy.toml", "[toybox]\npool_mb = 32\nscrub = true\n");
    write(
        "run.sh",
        "export TOYBOX_POOL_MB=2G TOYBOX_SCRUBB=yes\n./toy\n",
    );
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "cli::tests::every_command_knows_a_new_runtime"])
        .current_dir(folder.path())
        .env_clear()
        .envs(variables.iter().copied())
        .env(ARGUMENTS, arguments)
        .arg("--nocapture")
        .output()
        .unwrap();
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn every_command_knows_a_new_runtime() {
    if let Ok(arguments) = std::env::var(ARGUMENTS) {
        let words = ["allocconf"].into_iter().chain(arguments.split(' '));
        super::run(words.map(Into::into), Environment::from_process());
        return;
    }
    let bad_size = "the toy aborts: `TOYBOX_POOL_MB` must be";
    let pool = |size| [("TOYBOX_POOL_MB", size)];
    for (arguments, variables, expected) in [
        ("check", &pool("2G")[..], bad_size),
        ("check", &pool("128"), "Checked for `toybox`."),
        ("check --help", &[], "or toybox"),
        (
            "show --target toybox --config toy.toml",
            &pool("128"),
            "over 32 from toy.toml:2:11",
        ),
        (
            "export --target toybox --config toy.toml",
            &[],
            "export TOYBOX_SCRUB=yes",
        ),
        ("check run.sh", &[], bad_size),
        ("check run.sh", &[], "did you mean `TOYBOX_SCRUB`?"),
    ] {
        let output = allocconf(arguments, variables);
        assert!(output.contains(expected), "{arguments}:\n{output}");
    }
}

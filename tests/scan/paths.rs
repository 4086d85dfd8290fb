use crate::expand_names;
use crate::support::binary::{Run, Sandbox};

fn sources(run: &Run) -> Vec<String> {
    let report = run.json();
    let diagnostics = report["diagnostics"].as_array().unwrap();
    diagnostics
        .iter()
        .map(|diagnostic| diagnostic["source"].as_str().unwrap().replace('\\', "/"))
        .collect()
}

#[test]
fn a_folder_is_walked_as_git_would() {
    let bad = expand_names("export CONF=BAD\n");
    let sandbox = Sandbox::new()
        .file(".gitignore", "build/\n")
        .file("build/a.sh", &bad)
        .file(".git/hooks/a.sh", &bad)
        .file("venv/pyvenv.cfg", "")
        .file("venv/a.sh", &bad)
        .file("README.md", &bad)
        .file("z/b.sh", &bad)
        .file("bin/train", format!("#!/usr/bin/env bash\n{bad}"))
        .file(".env", &bad)
        .file("allocconf.toml", "[mps]\nhigh_watermark = 1\n");
    let run = sandbox.run(&["check", ".", "z/b.sh", "--format", "json"]);
    assert_eq!(
        sources(&run),
        [".env", "allocconf.toml", "bin/train", "z/b.sh"]
    );
    assert_eq!((run.status, run.json()["files"].as_u64()), (1, Some(4)));
    let named = sandbox.run(&["check", "build/a.sh", "venv", "--format", "json"]);
    assert_eq!(sources(&named), ["build/a.sh", "venv/a.sh"]);
}

#[test]
fn excluded_paths_are_skipped_unless_they_are_named() {
    let names = ["a.sh", "old/b.sh", "src/old/c.sh", "src/d.sh"];
    let bad = expand_names("export CONF=BAD\n");
    let sandbox = (names.iter()).fold(Sandbox::new(), |sandbox, name| sandbox.file(name, &bad));
    for (arguments, wanted) in [
        (". --exclude old", "a.sh src/d.sh"),
        (". --exclude old/**", "a.sh src/d.sh src/old/c.sh"),
        (". --exclude ./old/ --exclude d.*", "a.sh src/old/c.sh"),
        ("src --exclude src/old", "src/d.sh"),
        ("old/b.sh --exclude old", "old/b.sh"),
        (
            "old/b.sh a.sh src/old --exclude old --force-exclude",
            "a.sh",
        ),
    ] {
        let words: Vec<&str> = ["check", "--format=json"]
            .into_iter()
            .chain(arguments.split(' '))
            .collect();
        assert_eq!(
            sources(&sandbox.run(&words)).join(" "),
            wanted,
            "{arguments}"
        );
    }
    let run = sandbox.run(&["check", ".", "--exclude", "a[b"]);
    assert!(
        run.status == 2 && run.stderr.contains("cannot exclude `a[b`"),
        "{run:?}"
    );
}

#[test]
fn each_file_follows_the_settings_of_its_own_project() {
    let [bad, risky] = ["export CONF=BAD", "export HIGH=0"].map(expand_names);
    let sandbox = Sandbox::new()
        .file(
            "allocconf.toml",
            "[check]\nexclude = ['old/**']\nallow = ['no-limit']",
        )
        .file("old/a.sh", &bad)
        .file("mac.sh", &risky)
        .file(
            "inner/pyproject.toml",
            "[tool.allocconf.check]\nexclude = ['vendor']\nstrict = true",
        )
        .file("inner/vendor/a.sh", &bad)
        .file("inner/mac.sh", &risky);
    for (arguments, status, wanted) in [
        (".", 1, "inner/mac.sh"),
        (". --exclude inner", 0, ""),
        ("old/a.sh", 1, "old/a.sh"),
        ("inner/vendor", 1, "inner/vendor/a.sh"),
        ("old/a.sh inner/vendor/a.sh mac.sh --force-exclude", 0, ""),
    ] {
        let words = ["check", "--format=json"]
            .into_iter()
            .chain(arguments.split(' '));
        let run = sandbox.run(&Vec::from_iter(words));
        assert_eq!(
            (run.status, &*sources(&run).join(" ")),
            (status, wanted),
            "{arguments}"
        );
    }
}

#[test]
fn what_a_target_leaves_unchecked_is_listed() {
    let sandbox = Sandbox::new().file("a.sh", expand_names("export CONF=BAD"));
    let run = sandbox.run(&["check", ".", "--target", "jax"]);
    assert!(
        run.stdout
            .contains(&expand_names("no target reads it: `CONF`")),
        "{run:?}"
    );
}

#[test]
fn names_in_the_wrong_case_are_found_in_a_folder() {
    let sandbox = Sandbox::new()
        .file(
            "a.sh",
            "export pytorch_cuda_alloc_conf=max_split_size_mb:128",
        )
        .file("b.bat", "set Xla_Python_Client_Preallocate=no");
    assert_eq!(
        sources(&sandbox.run(&["check", ".", "--format", "json"])),
        ["a.sh", "b.bat"]
    );
}

#[test]
fn the_environment_is_left_out() {
    let sandbox = Sandbox::new()
        .env(&expand_names("CONF"), "nonsense")
        .file("a.sh", "ls");
    assert_eq!(sandbox.run(&["check", "a.sh"]).status, 0);
    assert_eq!(sandbox.run(&["check", "a.sh", "--set", "a=1"]).status, 2);
}

#[test]
fn a_named_file_that_cannot_be_checked_says_why() {
    let sandbox = Sandbox::new()
        .file("a.sh", expand_names("export CONF=BAD"))
        .file("notes.txt", "")
        .file("binary.py", "print\0\0")
        .file("cut.ipynb", expand_names("{\"cells\": [\"CONF"));
    let huge = std::fs::File::create(sandbox.path().join("huge.py")).unwrap();
    huge.set_len((64 << 20) + 1).unwrap();
    for (name, cause) in [
        ("missing.py", "no such file"),
        ("missing", "no such file"),
        ("notes.txt", "a document"),
        ("binary.py", "NUL"),
        ("cut.ipynb", "not valid notebook JSON"),
        ("huge.py", "64 MiB"),
    ] {
        let run = sandbox.run(&["check", name]);
        assert!(run.status == 2 && run.stderr.contains(cause), "{run:?}");
    }
    let run = sandbox.run(&["check", "missing.py", "a.sh", "--format", "json"]);
    assert_eq!((run.status, sources(&run).len()), (2, 2), "{run:?}");
    let run = sandbox.run(&["check", "notes.txt", "a.sh", "--allow", "syntax"]);
    assert!(
        run.status == 0 && run.stdout.contains("warning[unknown-file-kind]"),
        "{run:?}"
    );
    let run = sandbox.run(&["check", ".", "--allow", "syntax", "--format", "json"]);
    assert_eq!(
        (run.status, sources(&run)),
        (0, vec!["cut.ipynb".to_owned(), "huge.py".to_owned()])
    );
}

#[test]
fn files_read_the_same_however_they_are_saved() {
    let text = expand_names("# é\n$env:PREALLOC = 'no'\n");
    let wide = |text: &str| {
        text.encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>()
    };
    let windows = text.replace('\n', "\r\n");
    let latin1 = text.chars().map(|c| c as u8).collect();
    for bytes in [
        windows.clone().into_bytes(),
        format!("\u{feff}{text}").into_bytes(),
        wide(&format!("\u{feff}{windows}")),
        latin1,
    ] {
        let report = Sandbox::new()
            .file("a.ps1", bytes)
            .run(&["check", ".", "--format", "json"])
            .json();
        let diagnostic = &report["diagnostics"][0];
        assert_eq!(
            (diagnostic["line"].as_u64(), diagnostic["column"].as_u64()),
            (Some(2), Some(39))
        );
    }
}

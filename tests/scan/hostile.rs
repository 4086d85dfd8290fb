//! Files that are far deeper, wider or more broken than anyone writes.

use crate::support::binary::Sandbox;
use crate::support::cases;
use crate::{assert_cases, check, diagnostics, expand_names};

#[test]
fn deep_nesting_is_reported_by_name() {
    let nested = |open: &str, middle: &str, close: &str| {
        [open.repeat(3000), expand_names(middle), close.repeat(3000)].concat()
    };
    let python: String = (0..100)
        .map(|depth| format!("{}if a:\n", " ".repeat(depth)))
        .collect();
    let files = [
        ("a.sh", nested("if a; then\n", "export CONF=GOOD\n", "fi\n")),
        ("a.sh", nested("( ", "export CONF=GOOD", " )")),
        (
            "a.py",
            format!("{python}{}{}", " ".repeat(100), expand_names("CONF = 1")),
        ),
        (
            "a.sh",
            expand_names("export CONF=") + &nested("${A:-", "GOOD", "}"),
        ),
        ("a.yaml", nested("[", "CONF", "]")),
        ("a.yaml", nested("- ", "CONF", "")),
        ("a.toml", format!("a = {}", nested("[", "'CONF'", "]"))),
        ("a.bat", nested("if a==b (\n", "set CONF=GOOD\n", ")\n")),
        ("a.bat", nested("if a==b ", "set CONF=GOOD\n", "")),
        ("a.ps1", nested("{", "$env:CONF = 'GOOD'", "}")),
    ];
    for (name, text) in files {
        let run = check(name, &text, &[]);
        assert!(
            run.status == 0
                && run.stdout.contains("warning[past-limit]")
                && run.stdout.contains("limit of 64"),
            "{name}: {run:?}"
        );
    }
}

#[test]
fn long_chains_are_followed_to_their_end() {
    let numbered = |line: &dyn Fn(usize) -> String| (0..2000).map(line).collect::<String>();
    let files = [
        (
            "a.sh",
            numbered(&|n| {
                format!(
                    "if a; then export CONF=max_split_size_mb:{}; fi\n",
                    n % 9 + 30
                )
            }) + "if b; then export PREALLOC=no; fi",
        ),
        ("a.sh", "a && ".repeat(5000) + "export PREALLOC=no"),
        (
            "a.sh",
            "A=1\n".to_owned() + &"A=$A$A\n".repeat(100) + "export CONF=$A PREALLOC=no",
        ),
        (
            "a.sh",
            format!(
                "export PREALLOC=no CONF={}GOOD{}",
                "${A:-".repeat(64),
                "}".repeat(64)
            ),
        ),
        (
            "a.py",
            format!(
                "os.environ['CONF'] = {}'GOOD'\nos.environ['PREALLOC'] = 'no'",
                "'' + ".repeat(5000)
            ),
        ),
        (
            "a.py",
            format!("a{}\nos.environ['PREALLOC'] = 'no'", ".b()".repeat(5000)),
        ),
        (
            "Dockerfile",
            numbered(&|n| format!("FROM s{n} AS s{}\n", n + 1)) + "ENV PREALLOC=no",
        ),
        (
            "a.yaml",
            "a0: &a0 {PREALLOC: no}\n".to_owned()
                + &numbered(&|n| format!("a{0}: &a{0} {{<<: [*a{n}, *a{n}]}}\n", n + 1))
                + "env: *a2000",
        ),
    ];
    for (name, text) in files {
        let found = diagnostics(name, &expand_names(&text));
        assert!(
            matches!(&found[..], [only] if only["text"] == "no"),
            "{}: {found:?}",
            &text[..60]
        );
    }
}

#[test]
fn a_huge_script_keeps_its_places_and_its_quoting() {
    let filler = "x = f(1, 'a')\n".repeat(50_000);
    let python = format!(
        "'''\n{filler}os.environ['CONF'] = 'BAD'\n'''\n{filler}os.environ['PREALLOC'] = 'no'\n"
    );
    let shell = format!("cat <<E\n{filler}export CONF=BAD\n{filler}E\nexport PREALLOC=no\n");
    for (name, text) in [("a.py", python), ("a.sh", shell)] {
        let found = diagnostics(name, &expand_names(&text));
        assert!(
            matches!(&found[..], [only] if only["line"] == 100_004),
            "{found:?}"
        );
    }
}

#[test]
fn damaged_files_never_crash_the_scan() {
    let scraps = [
        "\"", "'", "\\", "$", "${", "{{", "}}", "(", ")", "\n", "é", "=", "%", "`", "#", "&", ":",
        "^", "<<", "!", " ", "@", "/",
    ];
    let files: Vec<_> = ["field", "field-2"]
        .into_iter()
        .flat_map(cases::load)
        .filter_map(|case| case.file)
        .collect();
    let mut random = fastrand::Rng::with_seed(5);
    let mut sandbox = Sandbox::new();
    for round in 0..2000 {
        let file = &files[round % files.len()];
        let mut text = file.text.clone();
        for _ in 0..random.usize(1..6) {
            let start = text.floor_char_boundary(random.usize(..=text.len()));
            let end = text.floor_char_boundary(start + random.usize(..4));
            text.replace_range(start..end, scraps[random.usize(..scraps.len())]);
        }
        sandbox = sandbox.file(&format!("{round}/{}", file.name), text);
    }
    let run = sandbox.run(&["check", ".", "--fix"]);
    assert!(
        run.status == 1 && run.stdout.contains("Read 2000 files") && run.stderr.is_empty(),
        "{}",
        run.stderr
    );
}

#[test]
fn a_no_break_space_does_not_pass_for_a_space() {
    assert_cases(
        "a.sh",
        &[
            ("export\u{a0}‸CONF=GOOD\npython a.py", "never-arrives"),
            ("export \u{a0}‸CONF=GOOD\npython a.py", "never-arrives"),
            ("\u{2003} export ‸CONF=GOOD\npython a.py", "never-arrives"),
            ("export CONF=GOOD # a\u{a0}b\npython a.py", ""),
            ("export\u{a0}OTHER=1 # CONF\npython a.py", ""),
        ],
    );
}

#[test]
fn a_broken_workflow_is_no_template() {
    let workflow = expand_names("env:\n  CONF: ${{ matrix.conf }}\n\tA: 1\n");
    let run = check("a.yaml", &workflow, &[]);
    assert!(
        run.status == 2 && run.stderr.contains("not valid YAML") && !run.stderr.contains("......"),
        "{run:?}"
    );
}

use serde_json::json;

use crate::support::binary::Sandbox;
use crate::{assert_cases, check, diagnostics, expand_names};

#[test]
fn no_other_variables_value_is_shown() {
    let files = [
        (
            "a.sh",
            "A=hunter2 CONF=BAD B=hunter2 python a.py --key hunter2 # hunter2",
        ),
        ("a.sh", "export A=hunter2 HIGH=0.7 B='hunter2' LOW=0.9"),
        ("a.sh", "A=hunter2\nexport CONF=$A PREALLOC=no"),
        ("a.sh", "export TF_MEMORY_SERVER_KEY=hunter2"),
        (
            "a.sh",
            "export PYTORCH_CUDA_ALOC_KEY = hunter2 ; export CONF = GOOD A=hunter2",
        ),
        (
            "a.py",
            "os.environ.update({'A': 'hunter2', 'CONF': 'BAD', 'B': 'hunter2'})",
        ),
        (
            "a.py",
            "load('hunter2').cuda(); os.environ['CONF'] = conf('hunter2')",
        ),
        (
            "a.py",
            "os.environ['CONF'] = ('GOOD,'  # hunter2\n 'max_split' # hunter2\n '_size:1')",
        ),
        (
            "a.ipynb",
            r#"{"cells":[{"cell_type":"code","source":"%env A=hunter2\n%env CONF=BAD\n%env B=hunter2"}]}"#,
        ),
        ("Dockerfile", "FROM a\nENV A=hunter2 CONF=BAD B=hunter2"),
        (
            "a.yaml",
            "env: [{name: A, value: hunter2}, {name: CONF, value: BAD}, {value: hunter2, name: B}]",
        ),
        ("a.yaml", "env: {A: hunter2, CONF: BAD, B: [hunter2}"),
        (
            "a.toml",
            "env = { A = 'hunter2', CONF = 'BAD', B = 'hunter2' }",
        ),
        (".env", "CONF=GOOD KEY=hunter2\nPREALLOC=no"),
        ("a.bat", "set A=hunter2&& set CONF=BAD&& set B=hunter2"),
        (
            "a.ps1",
            "$env:A='hunter2'; $env:CONF='BAD'; $env:B='hunter2'",
        ),
    ];
    for (name, text) in files {
        assert!(!diagnostics(name, &expand_names(text)).is_empty(), "{text}");
        for format in ["text", "json", "github", "sarif"] {
            let run = check(name, &expand_names(text), &["--format", format]);
            assert!(
                !format!("{run:?}").contains("hunter"),
                "{text}\n{}{}",
                run.stdout,
                run.stderr
            );
        }
    }
}

#[test]
fn an_excerpt_keeps_its_real_column() {
    let run = check(
        "a.sh",
        &expand_names("KEY=secret PREALLOC=no python a.py\n"),
        &[],
    );
    assert!(run.stdout.contains("--> a.sh:1:42\n"), "{}", run.stdout);
    assert!(
        run.stdout
            .contains(&expand_names("1 | ... PREALLOC=no ...\n")),
        "{}",
        run.stdout
    );
}

#[test]
fn help_is_in_the_files_own_syntax() {
    let files = [
        ("a.sh", "export HIGH=0.5", "`export LOW=0.4`"),
        ("a.sh", "HIGH=0.5 python a.py", "`LOW=0.4`"),
        (
            "a.py",
            "os.environ['HIGH'] = '0.5'",
            "`os.environ[\"LOW\"] = \"0.4\"`",
        ),
        ("Dockerfile", "ENV HIGH=0.5", "`ENV LOW=0.4`"),
        ("a.yml", "env:\n  HIGH: 0.5", "`LOW: \"0.4\"`"),
        ("a.toml", "[env]\nHIGH = '0.5'", "`LOW = \"0.4\"`"),
        ("a.bat", "set HIGH=0.5", "`set \"LOW=0.4\"`"),
        ("a.ps1", "$env:HIGH = '0.5'", "`$env:LOW = '0.4'`"),
    ];
    for (name, text, wanted) in files {
        let diagnostic = &diagnostics(name, &expand_names(text))[0];
        assert!(
            diagnostic["help"]
                .as_str()
                .unwrap()
                .ends_with(&expand_names(wanted)),
            "{diagnostic}"
        );
        assert!(diagnostic["fix"].is_object(), "{diagnostic}");
    }
}

#[test]
fn a_comment_silences_one_code_on_one_line() {
    assert_cases(
        "a.sh",
        &[
            (
                "export PREALLOC=no # allocconf: allow(no-limit, misread)",
                "",
            ),
            ("# allocconf: allow(misread)\nexport PREALLOC=no", ""),
            (
                "export PREALLOC=‸no # allocconf: allow(no-limit)",
                "misread",
            ),
            (
                "a # allocconf: allow(misread)\nexport PREALLOC=‸no",
                "misread",
            ),
        ],
    );
    assert_cases(
        "a.bat",
        &[("REM allocconf: allow(misread)\nset PREALLOC=no", "")],
    );
    assert_cases(
        "a.ipynb",
        &[(
            "{\"cells\": [{\"cell_type\": \"code\", \"source\": [\n \"# allocconf: allow(misread)\\n\",\n \"%env PREALLOC=no\"\n]}]}",
            "",
        )],
    );
}

#[test]
fn a_suppression_that_does_nothing_is_reported() {
    let invalid = "invalid-suppression";
    assert_cases(
        "a.sh",
        &[
            ("ls # allocconf: allow(no-limit, ‸misred)", invalid),
            ("# allocconf: ‸alow(no-limit)", invalid),
            ("# allocconf: ‸allow no-limit", invalid),
            ("# allocconf: ‸ignore", invalid),
            ("# allocconf: allow(‸)", invalid),
            (
                "# allocconf: checks these\necho '# allocconf: allow(x)'",
                "",
            ),
        ],
    );
    assert_cases(
        "allocconf.toml",
        &[(
            "[mps]\nhigh_watermark_ratio = 0 # allocconf: allow(no-limit)",
            "",
        )],
    );
    assert_cases(
        "a.js",
        &[("// allocconf: allow(syntax)\nenv.CONF = 'BAD';", "")],
    );

    let text = expand_names("export PREALLOC=no # allocconf: allow(misread, no-limit)");
    let run = Sandbox::new()
        .file("a.sh", &text)
        .run(&["check", ".", "--strict", "--format", "json"]);
    let found = &run.json()["diagnostics"];
    let [note] = &found.as_array().unwrap()[..] else {
        panic!("{found}")
    };
    assert_eq!(run.status, 0);
    assert_eq!(
        [&note["code"], &note["text"]],
        ["unused-suppression", "no-limit"]
    );
}

#[test]
fn sarif_has_rules_places_and_fixes() {
    let sandbox = Sandbox::new().file("my jobs/é.sh", expand_names("ls\nA=é PREALLOC=no a\n"));
    let run = sandbox.run(&["check", ".", "--format", "sarif"]);
    let log = &run.json()["runs"][0];
    let result = &log["results"][0];
    assert_eq!((run.status, &result["level"]), (1, &json!("error")));
    assert_eq!(
        [&result["ruleId"], &log["tool"]["driver"]["rules"][0]["id"]],
        ["misread"; 2]
    );
    let region = json!({"startLine": 2, "startColumn": 35, "endLine": 2, "endColumn": 37});
    let place = json!({"artifactLocation": {"uri": "my%20jobs/%C3%A9.sh"}, "region": region});
    assert_eq!(result["locations"][0]["physicalLocation"], place);
    let replacement = json!({"deletedRegion": region, "insertedContent": {"text": "false"}});
    assert_eq!(
        result["fixes"][0]["artifactChanges"][0]["replacements"][0],
        replacement
    );

    for arguments in [["check", "missing.sh"], ["check", "--config=missing.toml"]] {
        let run = sandbox.run(&[&arguments[..], &["--format", "sarif"]].concat());
        assert_eq!(
            (
                run.status,
                &run.json()["runs"][0]["invocations"][0]["executionSuccessful"]
            ),
            (2, &json!(false))
        );
    }
    assert_eq!(sandbox.run(&["show", "--format", "sarif"]).status, 2);
}

#[test]
fn allow_silences_a_code_for_a_run() {
    let text = expand_names("export PREALLOC=no");
    assert_eq!(check("a.sh", &text, &["--strict"]).status, 1);
    assert_eq!(
        check("a.sh", &text, &["--strict", "--allow", "misread"]).status,
        0
    );
    let sandbox = Sandbox::new().env(&expand_names("PREALLOC"), "no");
    assert_eq!(sandbox.run(&["check", "--strict"]).status, 1);
    assert_eq!(
        sandbox
            .run(&["check", "--strict", "--allow", "misread"])
            .status,
        0
    );
    let typo = sandbox.run(&["check", "--allow", "misred"]);
    assert_eq!(typo.status, 2);
    assert!(typo.stderr.contains("did you mean `misread`?"), "{typo:?}");
}

#[test]
fn a_target_is_told_only_about_its_own_variables() {
    let text = expand_names("CONF = 'GOOD'");
    assert_eq!(
        check("a.py", &text, &["--strict", "--target", "pytorch-cuda"]).status,
        1
    );
    assert_eq!(
        check("a.py", &text, &["--strict", "--target", "jax"]).status,
        0
    );
}

#[test]
fn annotations_are_one_line_each_and_hold_no_command() {
    let run = check(
        "a,b.py",
        &expand_names(r"os.environ['XLA_CLIENT_MEM_FRACTION'] = '5%\r::stop-commands::x\x1b'"),
        &["--format", "github"],
    );
    let commands: Vec<&str> = run
        .stdout
        .split(['\n', '\r'])
        .filter(|line| line.starts_with("::"))
        .collect();
    let [command] = commands[..] else {
        panic!("{run:?}")
    };
    assert!(
        command.contains(" file=a%2Cb.py,line=1,col=42,endColumn=67,title=invalid-value (jax)::"),
        "{command}"
    );
    assert!(
        command.contains("5%25") && !command.contains('\x1b'),
        "{command}"
    );
}

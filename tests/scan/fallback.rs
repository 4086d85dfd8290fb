//! Formats that have no parser, and text that a parser cannot reach.

use crate::support::binary::Sandbox;
use crate::{assert_cases, check, diagnostics, expand_names};

#[test]
fn a_literal_is_checked_in_any_text_file() {
    for (name, marked, code) in [
        ("Makefile", "export SHARE = ‸80\n", "misread"),
        ("Makefile", "export SHARE ?= ‸80 # percent\n", "misread"),
        ("Makefile", "fit: export CONF := MARKED\n", "syntax"),
        (
            "Makefile",
            "fit:\n\t@A=1 CONF=MARKED python fit.py\n",
            "syntax",
        ),
        (
            "Makefile",
            "fit:\n\tdocker run -e CONF=MARKED image\n",
            "syntax",
        ),
        (
            "Makefile",
            "export CONF = max_split_size_mb‸=$(SIZE)\n",
            "syntax",
        ),
        (
            "a.mk",
            "export XLA_PYTHON_CLIENT_ALLOCATOR = ‸platfrom\n",
            "invalid-value",
        ),
        (
            "Makefile",
            "fit:\n\t$(RUN) CONF=MARKED python fit.py\n",
            "syntax",
        ),
        ("crontab", "0 * * * * CONF=MARKED python a.py\n", "syntax"),
        (
            "spark-defaults.conf",
            "spark.executorEnv.CONF MARKED\n",
            "syntax",
        ),
        (
            "a.properties",
            "spark.executorEnv.CONF = MARKED\n",
            "syntax",
        ),
        ("a.json", "{\"CONF\":\n  \"MARKED\"}", "syntax"),
        ("a.js", "env.CONF = `max_split_size_mb‸=${n}`", "syntax"),
        ("justfile", "export CONF := \"MARKED\"\n", "syntax"),
        ("a.service", "Environment=A=1 CONF=MARKED B=2\n", "syntax"),
        (
            "a.service",
            "Environment=\"A=1\" \"CONF=MARKED\"\n",
            "syntax",
        ),
        (
            "a.service",
            "ExecStart=/usr/bin/env CONF=MARKED python a.py\n",
            "syntax",
        ),
        (
            "supervisord.conf",
            "environment=A=\"1\",CONF=\"MARKED\",B=\"2\"\n",
            "syntax",
        ),
        ("Procfile", "web: CONF=MARKED python a.py\n", "syntax"),
        ("tox.ini", "setenv =\n    PREALLOC = ‸no\n", "misread"),
        (
            "a.json",
            r#"{"env": {"A": "1", "CONF": "MARKED"}}"#,
            "syntax",
        ),
        ("a.json", r#"{"env": {"SHARE": ‸80}}"#, "misread"),
        (
            "a.json",
            "{\"name\": \"CONF\",\n \"value\": \"MARKED\"}",
            "syntax",
        ),
        (
            "package.json",
            r#"{"scripts": {"a": "cross-env CONF=MARKED python a.py"}}"#,
            "syntax",
        ),
        (
            "devcontainer.json",
            r#"{"runArgs": ["-e", "CONF=MARKED"]}"#,
            "syntax",
        ),
        (
            "a.tf",
            "env {\n  name  = \"CONF\"\n  value = \"MARKED\"\n}",
            "syntax",
        ),
        ("a.xml", r#"<env name="CONF" value="MARKED" />"#, "syntax"),
        (
            "a.plist",
            "<key>CONF</key>\n<string>MARKED</string>",
            "syntax",
        ),
        ("a.js", "process.env.CONF = 'MARKED';", "syntax"),
        (
            "a.ts",
            "process.env[\"CONF\"] = \"max_split_size_mb‸=\" + size;",
            "syntax",
        ),
        ("a.rb", "ENV['CONF'] = 'MARKED'", "syntax"),
        ("a.pl", "$ENV{CONF} = 'MARKED';", "syntax"),
        ("a.jl", "ENV[\"SHARE\"] = \"‸80\"", "misread"),
        ("a.go", "os.Setenv(\"CONF\", \"MARKED\")", "syntax"),
        ("a.cpp", "setenv(\"CONF\", \"MARKED\", 1);", "syntax"),
        ("a.rs", "command.env(\"CONF\", \"MARKED\");", "syntax"),
        ("a.lua", "setenv(\"PREALLOC\", \"‸no\")", "misread"),
        ("a.nix", "env.CONF = \"MARKED\";", "syntax"),
        ("modulefile", "setenv CONF MARKED\n", "syntax"),
        ("CMakeLists.txt", "set(ENV{CONF} \"MARKED\")", "syntax"),
        ("a.def", "%environment\n    export CONF=MARKED\n", "syntax"),
        (
            "a.sub",
            "environment = \"APPTAINERENV_CONF=MARKED\"\n",
            "syntax",
        ),
    ] {
        assert_cases(name, &[(marked, code)]);
    }
}

#[test]
fn text_that_sets_nothing_is_not_reported() {
    for (name, text) in [
        ("Makefile", "# export CONF = BAD\nA = 1 # CONF=BAD"),
        ("Makefile", "help:\n\t@echo \"CONF=BAD\"\n\t$(info HIGH=0)"),
        ("Makefile", "export CONF = $(OTHER)\nA = ${SHARE:-80}"),
        ("Makefile", "a:\n\tgrep -e CONF=BAD x; sed s/CONF=BAD/x/"),
        ("a.ini", "; CONF = BAD"),
        ("a.js", "/*\n  CONF=BAD\n*/\nf(); // CONF=BAD"),
        ("a.js", "const env = {\n  CONF: conf,\n  SHARE: share\n};"),
        ("a.js", "env.SHARE = 80 / 100; env.CONF = make('BAD');"),
        ("a.js", "if (env.CONF === 'BAD' || env.SHARE == 80) {}"),
        ("a.js", "const envName = rocm ? 'GENERIC' : 'CONF';"),
        (
            "a.js",
            "env.SHARE = '0.' + percent; env.CONF = 'max_split_size_mb:' + n;",
        ),
        (
            "a.js",
            "const tip = 'Use HIGH=0.0 to disable the limit, or set CONF=BAD';",
        ),
        (
            "a.js",
            "console.log('CONF=BAD'); throw new Error('CONF=BAD');",
        ),
        ("a.rs", "let cases = [(\"CONF=BAD\", 1)];"),
        ("a.ts", "interface Env { CONF: string; SHARE?: number }"),
        (
            "a.go",
            "var envKeys = map[string]bool{\"CONF\": true}\nv := getenv(\"CONF\", \"BAD\")",
        ),
        ("a.rs", "const CONF: &str = \"CONF\"; // see `CONF=BAD`"),
        (
            "a.json",
            r#"{"env": {"CONF": "Options of the allocator", "SHARE": "string"}}"#,
        ),
        (
            "a.json",
            r#"{"CONF": 12, "MY_CONF": "BAD", "CONF_OLD": "BAD"}"#,
        ),
        ("a.tf", "CONF = var.conf\nSHARE = \"${var.share}\""),
        ("a.xml", "<!--\n<env name=\"CONF\" value=\"BAD\"/>\n-->"),
        // Each value is checked alone, so the low watermark may be set anywhere.
        ("Makefile", "export HIGH = 0.5"),
        (
            "a.sh",
            "cat <<E\nexport CONF=BAD\nE\ncat > README.md <<E\nexport CONF=BAD\nE",
        ),
        ("a.yaml", "description: |\n  export CONF=BAD\n"),
        ("a.py", "'''{\"CONF\": \"BAD\"}'''\nlines = ['CONF=BAD']"),
    ] {
        assert_cases(name, &[(text, "")]);
    }
}

#[test]
fn it_reads_what_a_parser_cannot_reach() {
    for (name, marked) in [
        (
            "a.sh",
            r#"ray job submit --runtime-env-json='{"env_vars": {"CONF": "MARKED"}}'"#,
        ),
        ("a.sh", r#"J="{\"A\": \"$B\", \"CONF\": \"MARKED\"}""#),
        (
            "a.sh",
            "ARGS=(\n  -e CONF=MARKED\n)\ndocker run \"${ARGS[@]}\" a",
        ),
        ("a.sh", "OPTIONS=\"--gpus all -e CONF=MARKED\""),
        (
            "a.sh",
            "gcloud run deploy --set-env-vars=A=1,CONF=MARKED,B=2",
        ),
        (
            "a.sh",
            "cat <<E | kubectl apply -f -\nenv:\n- name: CONF\n  value: MARKED\nE",
        ),
        (
            "a.sh",
            "sudo tee a.service <<'E'\nEnvironment=CONF=MARKED\nE",
        ),
        (
            "a.sh",
            "python - <<E\nimport os\nos.environ['CONF'] = 'MARKED'\nE",
        ),
        (
            "a.yaml",
            "runtimeEnvYAML: |\n  env_vars:\n    CONF: \"MARKED\"\n",
        ),
        (
            "Dockerfile",
            "FROM a\nCOPY <<E /a.service\nEnvironment=CONF=MARKED\nE\n",
        ),
        ("a.yaml", "run_options:\n- --env CONF=MARKED\n"),
        (
            "a.yaml.j2",
            "a: [\n{% for x in y %}\n{{ x }}: {{ x }}:\n{% endfor %}\nenv:\n  CONF: MARKED\n",
        ),
        ("a.yaml-template", "a: 1\n${MORE}\nenv:\n  CONF: MARKED\n"),
        ("a.toml", "a = {{ b }}\n[env]\nCONF = \"MARKED\"\n"),
        ("a.py", "run(['docker', 'run', '-e', 'CONF=MARKED'])"),
        ("a.py", r#"submit('{"env_vars": {"CONF": "MARKED"}}')"#),
    ] {
        assert_cases(name, &[(marked, "syntax")]);
    }
}

#[test]
fn help_copies_the_form_of_the_assignment() {
    for (name, text, wanted) in [
        (
            "a.json",
            r#"{"env": {"PREALLOC": "no"}}"#,
            r#"`"PREALLOC": "false"`"#,
        ),
        ("Makefile", "export PREALLOC := no", "`PREALLOC := false`"),
        (
            "a.sh",
            "export APPTAINERENV_PREALLOC=no",
            "`export APPTAINERENV_PREALLOC=false`",
        ),
    ] {
        let help = &diagnostics(name, &expand_names(text))[0]["help"];
        assert!(
            help.as_str().unwrap().ends_with(&expand_names(wanted)),
            "{help}"
        );
    }
}

#[test]
fn documents_logs_and_binary_files_are_skipped() {
    let bad = expand_names("export CONF=BAD\n");
    let names = [
        "README",
        "a.md",
        "a.txt",
        "a.log",
        "a.log.1",
        "slurm-1.out",
        "job.o12",
        "a.jsonl",
    ];
    let sandbox = (names.iter()).fold(Sandbox::new(), |sandbox, name| sandbox.file(name, &bad));
    let sandbox = sandbox.file("weights.bin", format!("\x7fELF\0\0\n{bad}"));
    let report = sandbox.run(&["check", ".", "--format", "json"]).json();
    assert_eq!(report, serde_json::json!({"diagnostics": [], "files": 0}));
}

#[test]
fn places_are_right_wherever_a_block_ends() {
    let pair = expand_names("- name: CONF\n  value: BAD\n");
    let filler = "# é filler\n";
    let mut text = filler.repeat(90_000);
    let mut lines = Vec::new();
    for gap in 0..90 {
        text += &filler.repeat(gap * 7);
        lines.push(text.matches('\n').count() + 2);
        text += &pair;
    }
    let found = diagnostics("a.yaml", &text.replace('\n', "\r\n"));
    assert_eq!(
        Vec::from_iter(found.iter().map(|it| it["line"].clone())),
        lines
    );

    let lead = format!("[{}", "\"é\", ".repeat(200_000));
    let found = diagnostics(
        "a.json",
        &(lead.clone() + &expand_names(r#"{"CONF": "BAD"}]"#)),
    );
    let column = lead.chars().count() + expand_names(r#"{"CONF": "max_split_size_mb="#).len();
    assert!(
        matches!(&found[..], [only] if only["column"] == column),
        "{found:?}"
    );
}

#[test]
fn a_flood_in_a_large_file_is_capped_once() {
    let line = expand_names(&format!("CONF=BAD python a.py {}\n", "x".repeat(4000)));
    let run = check("jobs.sh", &line.repeat(300), &[]);
    assert_eq!(run.stdout.matches("error[syntax]").count(), 100);
    assert!(run.stdout.contains("200 more") && run.stdout.contains("note[past-limit]"));
}

#[test]
fn a_notebook_that_is_too_large_to_parse_has_its_magics_checked() {
    let padding = r#",{"cell_type": ""}"#.repeat(100_001);
    for magic in ["%env", "%set_env", "!export"] {
        let cell = format!(r#"{{"cell_type": "code", "source": "{magic} PREALLOC=no"}}"#);
        let text = crate::expand_names(&format!("{{\"cells\": [{cell}\n{padding}]}}"));
        assert_eq!(crate::diagnostics("a.ipynb", &text)[0]["code"], "misread");
    }
}

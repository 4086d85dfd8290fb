//! What people do in shells, and in the files that hold shell scripts.

use crate::{assert_cases, check, diagnostics, expand_names};

#[track_caller]
fn assert_advice(name: &str, text: &str, advice: &str) {
    let found = diagnostics(name, &expand_names(text));
    let help = format!("write `{}`", expand_names(advice));
    assert!(
        matches!(&found[..], [only] if only["help"] == *help),
        "{found:?}"
    );
}

/// `line` counts as a use of the value before it, in every host.
#[track_caller]
fn assert_uses_the_value(line: &str) {
    let between = format!("export CONF=GOOD\n{line}\nexport CONF=expandable_segments:True");
    assert_cases("a.sh", &[(&between, "")]);
    let step = format!(
        "steps:\n- run: |\n    export CONF=GOOD\n    {}",
        line.replace('\n', "\n    ")
    );
    assert_cases("ci.yml", &[(&step, "")]);
    let run = format!("FROM a\nRUN <<END\nexport CONF=GOOD\n{line}\nEND");
    assert_cases("Dockerfile", &[(&run, "")]);
}

#[test]
fn a_sourced_file_may_start_the_program() {
    assert_uses_the_value("source ci/test.sh");
    assert_uses_the_value(". ./test.sh");
    assert_cases(
        "a.ps1",
        &[(
            "$env:CONF = 'GOOD'\n. .\\run.ps1\n$env:CONF = 'backend:native'",
            "",
        )],
    );
    assert_cases(
        "Dockerfile",
        &[(
            "FROM a\nRUN export ‸CONF=GOOD && . venv/bin/activate",
            "never-arrives",
        )],
    );
}

#[test]
fn a_substitution_may_start_the_program() {
    for line in [
        "out=$(python a.py)",
        "echo \"got `./bench`\"",
        "read -r a < <(python a.py)",
        "while read a; do echo $a; done < <(python a.py)",
        "for a in $(python a.py); do echo $a; done",
        "case $(python a.py) in a) ;; esac",
        "cat <<E\n`python a.py`\nE",
        "[[ $(python a.py) == ok ]]",
        "cat <<E\nresult $(python a.py)\nE",
    ] {
        assert_uses_the_value(line);
    }
    assert_cases(
        "a.sh",
        &[
            (
                "export HIGH=0.7\nport=$(python port.py)\nexport LOW=0.5\npython a.py",
                "",
            ),
            ("CONF=GOOD\nrevision=$(git describe)", ""),
            (
                "‸CONF=GOOD\nrevision=$(git describe)\npython a.py",
                "never-arrives",
            ),
            (
                "export ‸CONF=GOOD\nd=$(date)\nexport CONF=backend:native",
                "replaced-value",
            ),
        ],
    );
}

#[test]
fn a_value_that_is_written_down_may_arrive() {
    for line in [
        "echo \"CONF=$CONF\" >> $GITHUB_ENV",
        "echo \"export CONF=${CONF}\" >> ~/.bashrc",
        "printf 'CONF=%s' $CONF | tee -a $GITHUB_ENV",
        "cat >> $GITHUB_ENV <<E\nCONF=$CONF\nE",
        "printenv > saved",
        "echo \"##vso[task.setvariable variable=CONF]$CONF\"",
    ] {
        assert_uses_the_value(line);
    }
    let low = "env:\n  HIGH: 0.7\nsteps:\n- run: echo LOW=0.5 >> $GITHUB_ENV\n- run: python a.py";
    assert_cases(
        "ci.yml",
        &[
            (
                "steps:\n- run: export ‸CONF=GOOD; echo $CONF",
                "never-arrives",
            ),
            (low, ""),
            (&low.replace("echo LOW=0.5", "cat settings"), ""),
            (
                &low.replace("LOW=", "OTHER=").replace("0.7", "‸0.7"),
                "conflict",
            ),
            (
                "steps:\n- run: echo 'CONF=‸\"GOOD\"' >> $GITHUB_ENV",
                "syntax",
            ),
        ],
    );
    assert_cases("a.sh", &[("echo 'export CONF=\"GOOD\"' >> ~/.bashrc", "")]);
}

#[test]
fn other_shells_run_commands_and_write_values_down_too() {
    for line in [
        "Write-Host \"got $(python a.py)\"",
        "$r = $(python a.py)",
        "if (python a.py) { }",
        "foreach ($a in python a.py) { }",
        "echo \"CONF=$env:CONF\" >> $env:GITHUB_ENV",
    ] {
        let script = format!("$env:CONF = 'GOOD'\n{line}\n$env:CONF = 'backend:native'");
        assert_cases("a.ps1", &[(&script, "")]);
    }
    for line in [
        "for /f %%i in ('python a.py') do echo %%i",
        "echo CONF=%CONF%>> %GITHUB_ENV%",
    ] {
        let script = format!("set CONF=GOOD\n{line}\nset CONF=backend:native");
        assert_cases("a.bat", &[(&script, "")]);
    }
    assert_cases(
        "a.fish",
        &[(
            "set -x CONF GOOD\nset r (python a.py)\nset -x CONF backend:native",
            "",
        )],
    );
    assert_cases(
        "a.csh",
        &[(
            "setenv CONF GOOD\nset r=`python a.py`\nsetenv CONF backend:native",
            "",
        )],
    );
}

#[test]
fn set_is_right_where_the_shell_may_be_cmd() {
    assert_cases(
        "ci.yml",
        &[
            (
                "defaults: {run: {shell: cmd}}\njobs:\n  a:\n    runs-on: windows-latest\n    steps:\n    - run: set CONF=GOOD && python a.py",
                "",
            ),
            ("steps:\n- script: set CONF=GOOD && python a.py", ""),
            ("steps:\n- script: set CONF=$(conf)&& python a.py", ""),
            (
                "steps:\n- shell: cmd\n  run: set CONF=${{ matrix.conf }}&& python a.py",
                "",
            ),
            (
                "steps:\n- script: set PREALLOC=‸no&& python a.py",
                "misread",
            ),
            (
                "pool: {vmImage: ubuntu-latest}\nsteps:\n- script: set ‸CONF=GOOD && python a.py",
                "never-arrives",
            ),
            (
                "runs-on: windows-latest\nsteps:\n- run: set ‸CONF=GOOD; python a.py",
                "never-arrives",
            ),
            (
                "steps:\n- bash: set ‸CONF=GOOD && python a.py",
                "never-arrives",
            ),
        ],
    );
    assert_cases(
        "pixi.toml",
        &[(
            "[target.win-64.tasks]\na = 'set CONF=GOOD && python a.py'",
            "",
        )],
    );
    assert_cases(
        "Dockerfile",
        &[
            (
                "FROM windows/servercore\nRUN set CONF=GOOD && python a.py",
                "",
            ),
            (
                "FROM cuda AS a\nSHELL [\"cmd\", \"/C\"]\nFROM a\nCMD set CONF=GOOD && python a.py",
                "",
            ),
            (
                "FROM ubuntu\nRUN set ‸CONF=GOOD && python a.py",
                "never-arrives",
            ),
        ],
    );
    assert_cases(
        "a.py",
        &[
            ("import os\nos.system('set CONF=GOOD && python a.py')", ""),
            (
                "import os\nos.system(f'set CONF={conf} && python a.py')",
                "",
            ),
        ],
    );
}

#[test]
fn a_local_that_may_have_changed_is_unknown() {
    let script = |line: &str, mark: &str| {
        format!("grow() {{ S=512; }}\nS={mark}8\n{line}\nexport CONF=max_split_size_mb:$S")
    };
    for line in [
        "let S=S*64",
        "let 'S <<= 6'",
        "((S*=64))",
        "(( ++S ))",
        ": $((S += 64))",
        "for ((S=64; S<99; S++)); do :; done",
        "printf -v S %d 512",
        "declare -i S=512",
        "S[0]=512",
        "source conf.sh",
        "eval \"$1\"",
        "grow",
    ] {
        assert_cases("a.sh", &[(&script(line, ""), "")]);
    }
    for line in ["((S == 8))", "let T=S*64"] {
        assert_eq!(
            diagnostics("a.sh", &expand_names(&script(line, ""))).len(),
            1,
            "{line}"
        );
    }
    for line in ["$s *= 64", "$s++", ". .\\conf.ps1"] {
        assert_cases(
            "a.ps1",
            &[(
                &format!("$s = 8\n{line}\n$env:CONF = \"max_split_size_mb:$s\""),
                "",
            )],
        );
    }
    assert_cases(
        "a.bat",
        &[("set S=8\ncall conf.bat\nset CONF=max_split_size_mb:%S%", "")],
    );
}

#[test]
fn harmless_idioms_are_not_reported() {
    assert_cases(
        ".travis.yml",
        &[("env:\n- PREALLOC=true\n- PREALLOC=false\n- secure: abc", "")],
    );
    assert_cases(
        "a.sh",
        &[
            ("#!/bin/bash -ea\nCONF=GOOD\npython a.py", ""),
            ("#!/bin/bash -e\n‸CONF=GOOD\npython a.py", "never-arrives"),
            ("rg -e CONF=foo f", ""),
            ("export CONF_DEFAULT=GOOD OLD_CONF=GOOD", ""),
            ("export ‸CONF_MAX_SPLIT=128", "unknown-variable"),
        ],
    );
}

#[test]
fn the_advice_works_where_it_is_given() {
    let notebook = r#"{"cells": [{"cell_type": "code", "source": "!set CONF=GOOD"}]}"#;
    assert_advice("a.ipynb", notebook, "%env CONF=GOOD");
    assert_advice(
        "Dockerfile",
        "FROM ubuntu\nRUN set CONF=GOOD",
        "ENV CONF=GOOD",
    );
    assert_advice("Dockerfile", "FROM a\nENV CONF = GOOD", "ENV CONF=GOOD");
    let list = "roundup_power2_divisions:[32:256,64:128,>:32]";
    assert_advice(
        "a.sh",
        &format!("export CONF={list}"),
        &format!("export CONF='{list}'"),
    );
    assert_advice(
        "a.sh",
        &format!("CONF={list} python a.py"),
        &format!("CONF='{list}'"),
    );
}

#[test]
fn a_list_that_loses_its_end_is_reported() {
    for line in [
        "export CONF=GOOD backend:native",
        "export CONF=GOOD;backend:native",
        "sbatch --export=ALL,CONF=GOOD,backend:native,A=1 job.sh",
    ] {
        assert_advice("a.sh", line, "export CONF=GOOD,backend:native");
    }
    assert_advice(
        "Dockerfile",
        "FROM a\nENV CONF=GOOD, backend:native",
        "ENV CONF=GOOD,backend:native",
    );
    assert_cases(
        "a.sh",
        &[(
            "export CONF=GOOD OTHER; python a.py\nsbatch --export=CONF=GOOD,HOME a",
            "",
        )],
    );
}

#[test]
fn a_stray_pair_that_is_not_ours_is_never_quoted() {
    for gap in [" ", ", ", ";"] {
        let line = expand_names(&format!("export CONF=GOOD{gap}db_password:hunter"));
        let run = check("a.sh", &line, &[]);
        assert!(!(run.stdout + &run.stderr).contains("hunter"), "{line}");
    }
}

#[test]
fn less_usual_spellings_are_read() {
    assert_cases(
        "a.ps1",
        &[
            ("$env:tf_force_gpu_allow_growth = ‸$true", "invalid-value"),
            ("$env:PREALLOC = $false", ""),
        ],
    );
    assert_cases(
        "config.toml",
        &[(
            "[env]\nPREALLOC = { value = '‸no', force = true }",
            "misread",
        )],
    );
    assert_cases(
        "ci.yml",
        &[(
            "variables:\n  PREALLOC: {value: '‸no', description: why}",
            "misread",
        )],
    );
    assert_cases("a.sh", &[("launchctl setenv PREALLOC ‸no", "misread")]);
}

#[test]
fn parsing_has_a_budget() {
    let script =
        |count| expand_names("export CONF=GOOD\ncat <<E\n") + &"$a ".repeat(count) + "\nE\n";
    let run = check("a.sh", &script(40_000), &[]);
    assert!(
        run.status == 0 && run.stdout.contains("too much work"),
        "{run:?}"
    );
    assert_eq!(check("a.sh", &script(300), &[]).status, 0);
}

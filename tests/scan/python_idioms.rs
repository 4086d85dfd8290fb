use serde_json::json;

use crate::assert_cases;

#[test]
fn a_report_of_the_environment_sets_nothing() {
    assert_cases(
        "a.py",
        &[
            (
                "report = {'env': {'CONF': os.environ.get('CONF', 'unset')}}",
                "",
            ),
            ("log_env({'CONF': os.getenv('CONF', 'not set')})", ""),
            ("env_info = {'HIGH': os.getenv('HIGH', 'N/A')}", ""),
            ("env_info['HIGH'] = os.getenv('HIGH', 'default')", ""),
            ("env_info['CONF'] = 'not set'", ""),
            (
                "log_env({'CONF': os.environ['CONF'] if a else 'nothing'})",
                "",
            ),
            ("run(a, env={'PREALLOC': os.getenv('P', '‸no')})", "misread"),
            (
                "e = {'PREALLOC': os.getenv('P', '‸no')}\nrun(a, env=e)",
                "misread",
            ),
        ],
    );
}

#[test]
fn what_may_read_a_value_before_it_is_replaced() {
    for (between, mark, code) in [
        ("yield", "", ""),
        ("await job", "", ""),
        ("print(f'peak: {bench()}')", "", ""),
        ("print(os.environ['CONF'])", "", ""),
        ("env_info = {'peak': bench()}", "", ""),
        ("print(f'peak: {peak}')", "‸", "replaced-value"),
    ] {
        let text = format!(
            "async def f():\n  os.environ['{mark}CONF'] = 'GOOD'\n  {between}\n  os.environ['CONF'] = ''"
        );
        assert_cases("a.py", &[(&text, code)]);
    }
}

#[test]
fn a_value_is_checked_once_it_is_whole() {
    for (rest, code) in [
        ("os.environ['CONF'] += '128'", ""),
        ("os.environ['CONF'] += size()", ""),
        ("os.environ['CONF'] = f\"{os.getenv('CONF')}128\"", ""),
        (
            "if a:\n  os.environ['CONF'] += '128'\nelse:\n  os.environ['CONF'] += '64'",
            "",
        ),
        ("os.environ['CONF'] += '‸big'", "invalid-value"),
    ] {
        let text = format!("os.environ['CONF'] = 'max_split_size_mb:'\n{rest}");
        assert_cases("a.py", &[(&text, code)]);
    }
    assert_cases(
        "a.py",
        &[(
            "os.environ['CONF'] = 'max_split_size_mb‸=128'\nos.environ['CONF'] += ',' + more",
            "syntax",
        )],
    );
}

#[test]
fn a_child_may_be_given_the_rest_of_the_settings() {
    assert_cases(
        "a.py",
        &[
            (
                "os.environ['HIGH'] = '0.7'\nrun(a, env={**os.environ, 'LOW': '0.5'})",
                "",
            ),
            (
                "def f():\n  os.environ['HIGH'] = '0.7'\n  e = os.environ.copy()\n  e['LOW'] = '0.5'\n  run(a, env=e)",
                "",
            ),
            (
                "os.environ['HIGH'] = '‸0.7'\nrun(a, env={**os.environ, 'LOW': '0.5'})\nnet.to('mps')",
                "conflict",
            ),
        ],
    );
}

#[test]
fn notebooks_that_start_or_write_other_programs() {
    let late = "import torch\nnet.cuda()";
    let cases: &[(&[&str], &str)] = &[
        (
            &[late, "%env CONF=GOOD", "!pip install x && ./train.sh"],
            "",
        ),
        (&[late, "%env CONF=GOOD", "!./install_and_train.sh"], ""),
        (&[late, "%env CONF=GOOD", "%%python\nimport train"], ""),
        (
            &[
                late,
                "%env ‸CONF=GOOD",
                "!cd x && pip install . 2>&1 | tail",
            ],
            "set-too-late",
        ),
        (
            &["%%writefile t.py\nos.environ['PREALLOC'] = '‸no'"],
            "misread",
        ),
        (&["%%writefile t.sh\nexport PREALLOC=‸no"], "misread"),
        (&["%%writefile t.txt\nexport PREALLOC=no"], ""),
        (&[late, "%%writefile t.py\nos.environ['CONF'] = 'GOOD'"], ""),
        (
            &[
                "%%writefile t.py\nimport torch\nnet.cuda()",
                "%env CONF=GOOD",
            ],
            "",
        ),
        (
            &[
                "%env LOW=0.5",
                "%%writefile t.py\nos.environ['HIGH'] = '0.7'",
            ],
            "",
        ),
    ];
    for (cells, codes) in cases {
        let cells = cells
            .iter()
            .map(|cell| json!({"cell_type": "code", "source": cell}));
        let notebook = json!({"cells": cells.collect::<Vec<_>>()}).to_string();
        assert_cases("a.ipynb", &[(&notebook, codes)]);
    }
}

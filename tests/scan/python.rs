use serde_json::json;

use crate::assert_cases;

#[test]
fn ways_to_set_a_variable() {
    assert_cases(
        "a.py",
        &[
            ("os.environ['PREALLOC'] = '‸no'", "misread"),
            (
                "from os import environ as e\ne.setdefault('PREALLOC', '‸no')",
                "misread",
            ),
            ("import os as o\no.putenv('PREALLOC', r'‸no')", "misread"),
            ("os.environ.update({'A': '1', 'HIGH': '‸0.7'})", "conflict"),
            (
                "more = {'HIGH': '‸0.7'}\nos.environ.update(more)",
                "conflict",
            ),
            ("os.environ.update(HIGH='0.7', LOW='0.5')", ""),
            ("os.environ |= {'PREALLOC': '‸no'}", "misread"),
            (
                "os.environ['CONF'] = (\n  'GOOD,'  # é\n  \"pinned_use_cuda_host_register\\x3a‸true\"\n)",
                "invalid-value",
            ),
            (
                "KEY = 'PREALLOC'\nvalue = '‸no'\nos.environ[KEY] = value",
                "misread",
            ),
            ("os.environ['PREALLOC'] = os.getenv('P', '‸no')", "misread"),
            (
                "os.environ['PREALLOC'] = 'false' if a else '‸no'",
                "misread",
            ),
            (
                "os.environ['XLA_CLIENT_MEM_FRACTION'] = ‸0.5",
                "invalid-value",
            ),
            ("os.environ['HIGH'] = str(‸0.7)", "conflict"),
            ("run(cmd, env={**os.environ, 'HIGH': '‸0.7'})", "conflict"),
            ("run(cmd, env=dict(os.environ, PREALLOC='‸no'))", "misread"),
            (
                "subprocess.run('PREALLOC=‸no python b.py', shell=True)",
                "misread",
            ),
            ("DEFAULTS = {'PREALLOC': '‸no'}", "misread"),
        ],
    );
}

#[test]
fn what_is_no_setting_or_cannot_be_known() {
    assert_cases(
        "a.py",
        &[
            (
                "'''\nos.environ['CONF'] = 'BAD'\n'''\n# os.environ['CONF'] = 'BAD'",
                "",
            ),
            ("HELP = {'CONF': 'Tunes the allocator', 'HIGH': float}", ""),
            ("os.environ['CONF'] = 'max_split_size_mb:%d' % n", ""),
            ("os.environ['CONF'] = 'max_split_size_mb:{}'.format(n)", ""),
            ("v = 'no'\ndef f(v):\n  os.environ['PREALLOC'] = v", ""),
            (
                "v = 'max_split_size_mb:'\nv += '128'\nos.environ['CONF'] = v",
                "",
            ),
            (
                "os.environ['CONF'] = os.environ.get('CONF', '') + ',GOOD'",
                "",
            ),
            ("os.environ['HIGH'] = '0.7'\nos.environ['LOW'] = low()", ""),
            ("os.environ['HIGH'] = '0.7'\nos.environ.update(more)", ""),
            (
                "os.environ['TORCH_MEM_LIMIT'] = '4'\nlimit = int(os.getenv('TORCH_MEM_LIMIT'))",
                "",
            ),
        ],
    );
}

#[test]
fn what_takes_effect_together() {
    assert_cases(
        "a.py",
        &[
            (
                "os.environ['HIGH'] = '0.7'\nsetup()\nos.environ['LOW'] = '0.5'",
                "",
            ),
            (
                "if a:\n  os.environ['LOW'] = '0.5'\nelse:\n  os.environ['HIGH'] = '‸0.7'",
                "conflict",
            ),
            (
                "os.environ['HIGH'] = '0.7'\nif 'LOW' not in os.environ:\n  os.environ['LOW'] = '0.5'",
                "",
            ),
            (
                "def f():\n  os.environ['CONF'] = 'GOOD'\ndef g():\n  os.environ['GENERIC'] = 'max_split_size_mb:64'",
                "",
            ),
            (
                "a = os.environ.copy()\na['LOW'] = '0.5'\nb = os.environ.copy()\nb['HIGH'] = '‸0.7'",
                "conflict",
            ),
            (
                "os.environ['LOW'] = '0.5'\nenv = os.environ.copy()\nenv['HIGH'] = '0.7'",
                "",
            ),
            (
                "os.environ['‸CONF'] = 'GOOD'\nos.environ['CONF'] = 'expandable_segments:True'",
                "replaced-value",
            ),
            (
                "os.environ['CONF'] = 'GOOD'\nmeasure()\nos.environ['CONF'] = 'expandable_segments:True'",
                "",
            ),
            (
                "os.environ['CONF'] = 'GOOD'\ndel os.environ['CONF']\nos.environ['GENERIC'] = 'max_split_size_mb:64'",
                "",
            ),
        ],
    );
}

#[test]
fn settings_that_never_arrive() {
    assert_cases(
        "a.py",
        &[
            ("‸CONF = 'GOOD'\nprint(CONF)", "never-arrives"),
            ("CONF = 'GOOD'\nos.environ['CONF'] = CONF", ""),
            ("CONF = 'CONF'", ""),
            ("class Settings:\n  HIGH = 0.7", ""),
            ("os.system('export ‸CONF=GOOD')", "never-arrives"),
            ("os.system('export CONF=GOOD; python b.py')", ""),
        ],
    );
}

#[test]
fn settings_that_come_too_late() {
    assert_cases(
        "a.py",
        &[
            (
                "from torch import nn\ndef main():\n  os.environ['CONF'] = '‸backend:cudaMallocAsync'",
                "set-too-late",
            ),
            ("import torch\nos.environ['CONF'] = 'backend:native'", ""),
            (
                "import torch\nos.environ['CONF'] = 'backend:cudaMallocAsync'\nsubprocess.run(job)",
                "",
            ),
            (
                "def f():\n  import torch\nos.environ['CONF'] = 'backend:cudaMallocAsync'",
                "",
            ),
            (
                "import torch\nos.environ['‸PYTORCH_ENABLE_MPS_FALLBACK'] = '1'",
                "set-too-late",
            ),
            (
                "d = torch.device('cuda' if torch.cuda.is_available() else 'cpu')\nos.environ['CONF'] = 'GOOD'",
                "",
            ),
            (
                "d = torch.device('cuda' if a else 'cpu')\nnet.to(d)\nos.environ['‸CONF'] = 'GOOD'",
                "set-too-late",
            ),
            (
                "try:\n  import torch\nexcept ImportError:\n  os.environ['CONF'] = 'backend:cudaMallocAsync'",
                "",
            ),
            ("net.to('mps')\nos.environ['CONF'] = 'GOOD'", ""),
            (
                "def f():\n  net.cuda()\nos.environ['CONF'] = 'GOOD'\nf()",
                "",
            ),
            (
                "if a:\n  net.cuda()\nelse:\n  os.environ['CONF'] = 'GOOD'",
                "",
            ),
            (
                "import jax.numpy as jnp\nx = jnp.ones(3)\nos.environ['‸PREALLOC'] = 'false'",
                "set-too-late",
            ),
            (
                "import jax.numpy as jnp\nos.environ['PREALLOC'] = 'false'",
                "",
            ),
            (
                "import tensorflow as tf\ntf.constant(1)\nos.environ['‸TF_GPU_ALLOCATOR'] = 'cuda_malloc_async'",
                "set-too-late",
            ),
        ],
    );
}

#[test]
fn notebooks() {
    let cases: &[(&[&str], &str)] = &[
        (
            &["s = \"é\\n\"\nos.environ[\"PREALLOC\"] = \"‸no\""],
            "misread",
        ),
        (&["%env CONF=‸\"GOOD\""], "syntax"),
        (&["%set_env PREALLOC ‸no"], "misread"),
        (&["%env PREALLOC={flag}", "%env CONF=$conf"], ""),
        (
            &[
                "!pip install a \\\n  b\n%env HIGH=0.7",
                "%%time\nos.environ['LOW'] = '0.5'",
            ],
            "",
        ),
        (
            &["if a:\n    %env LOW=0.5\nelse:\n    %env HIGH=‸0.7"],
            "conflict",
        ),
        (&["!‸CONF=GOOD\n!python a.py"], "never-arrives"),
        (&["!PREALLOC=‸no python a.py {arguments}"], "misread"),
        (&["%%bash\nexport ‸CONF=GOOD"], "never-arrives"),
        (&["%%bash\nexport CONF=GOOD\npython a.py"], ""),
        (&["%%markdown\n%env CONF=BAD"], ""),
        (
            &["import torch\nnet.cuda()", "%env ‸CONF=GOOD"],
            "set-too-late",
        ),
        (
            &["import torch\nnet.cuda()", "%env CONF=GOOD\n!python a.py"],
            "",
        ),
        (&["pip install a b", "%env PREALLOC=‸no"], "misread"),
    ];
    for (cells, codes) in cases {
        let notebook = |source: fn(&str) -> serde_json::Value| {
            let cells = cells
                .iter()
                .map(|cell| json!({"cell_type": "code", "source": source(cell)}));
            json!({"cells": cells.collect::<Vec<_>>()})
        };
        let in_lines = format!(
            "{:#}",
            notebook(|cell| cell.split_inclusive('\n').collect())
        );
        let on_one_line = notebook(|cell| cell.into()).to_string();
        assert_cases("a.ipynb", &[(&in_lines, codes), (&on_one_line, codes)]);
    }
}

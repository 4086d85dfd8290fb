//! Values that are built in steps, known only in part, or set somewhere other than the environment.

use crate::support::binary::Sandbox;
use crate::{assert_cases, diagnostics, expand_names};

#[test]
fn a_value_can_be_wrong_whatever_its_unknown_part_is() {
    assert_cases(
        "a.py",
        &[
            (
                "os.environ['CONF'] = f'max_split_size_mb:{n},expandable_segments:‸true'",
                "invalid-value",
            ),
            ("os.environ['CONF'] = f'‸max_split_size:{n}'", "unknown-key"),
            ("os.environ['CONF'] = old + ',MARKED'", "syntax"),
            (
                "os.environ['CONF'] = f'max_split_size_mb:{n}‸MB'",
                "misread",
            ),
            ("os.environ['SHARE'] = f'{percent}‸%'", "invalid-value"),
            ("os.environ['SHARE'] = '%d‸%%' % percent", "invalid-value"),
            (
                "os.environ['CONF'] = f'max_split_size_mb:{n},{key}:{value},{more}'",
                "",
            ),
            (
                "os.environ['CONF'] = f'max_split_size_mb:1{n},backend:cuda{name}'",
                "",
            ),
            (
                "os.environ['CONF'] = f'roundup_power2_divisions:[{a}:1,>:{b}]'",
                "",
            ),
            ("os.environ['CONF'] = f'expandable_segments{sign}True'", ""),
            (
                "os.environ['SHARE'] = f'0.{percent}'\nos.environ['HIGH'] = f'{n}0'",
                "",
            ),
        ],
    );
    assert_cases(
        "a.sh",
        &[
            ("export CONF=${CONF:+$CONF,}MARKED", "syntax"),
            ("export CONF=$OLD,GOOD", ""),
            ("export CONF=$A,expandable_segments:\nCONF+=True", ""),
        ],
    );
}

#[test]
fn constants_are_joined_in_steps() {
    let set = "\nos.environ['CONF'] = c";
    let python = [
        ("c = 'backend:native'\nc += ',MARKED'", "syntax"),
        ("c = ''\nif a:\n    c += 'MARKED'", "syntax"),
        (
            "c = 'MARKED'\nif a:\n    c += ',backend:native'\nif b:\n    c += f(b)",
            "syntax",
        ),
        (
            "c = 'GOOD'\nif a:\n    c = c + ',backend‸=native'\nif b:\n    c += ',expandable_segments:True'",
            "syntax",
        ),
        ("c = ','.join(['backend:native', 'MARKED'])", "syntax"),
        (
            "o = []\nif a:\n    o.append('MARKED')\no.append(b)\nc = ','.join(o)",
            "syntax",
        ),
        ("c = 'max_split_size_mb'\nc += ':'\nc += '128'", ""),
        (
            "c = 'max_split_size_mb:'\nif a:\n    c += '64'\nelse:\n    c += '128'",
            "",
        ),
        ("k = 'max_split_size_mb'\nc = f'{k}‸={n}'", "syntax"),
        ("c = (old + ',MARKED').strip(',')", "syntax"),
        ("c = f'max_split_size_mb:{n}‸;backend:native'", "syntax"),
        ("c = 'BAD'\nc = c.replace('=', ':')", ""),
    ];
    for (steps, code) in python {
        assert_cases("a.py", &[(&[steps, set].concat(), code)]);
    }
    assert_cases(
        "a.py",
        &[
            ("N = ‸80\nos.environ['SHARE'] = str(N)", "misread"),
            ("N = 80\nos.environ['SHARE'] = str(N / 100)", ""),
            ("N = 40\nN += 1\nos.environ['SHARE'] = f'0.{N}'", ""),
            (
                "n = '‸80'\nif len(sys.argv) > 1:\n    n = sys.argv[1]\nos.environ['SHARE'] = n",
                "misread",
            ),
        ],
    );
    assert_cases(
        "a.sh",
        &[
            (
                "C=GOOD\n[ -n \"$A\" ] && C+=,backend‸=native\nexport CONF=$C",
                "syntax",
            ),
            (
                "N=‸80\nwhile getopts n: o; do case $o in n) N=$OPTARG;; esac; done\nexport SHARE=$N",
                "misread",
            ),
            (
                "N=‸80\nfor a; do case $a in --n=*) N=${a#*=};; esac; done\nexport SHARE=$N",
                "misread",
            ),
            (
                "N=80\nif [ $N -gt 1 ]; then N=$(bc <<< $N/100); fi\nexport SHARE=$N",
                "",
            ),
            ("N=80\nN=$1\nexport SHARE=$N", ""),
        ],
    );
}

#[test]
fn a_container_prefix_sets_the_variable_in_the_container() {
    assert_cases(
        "a.sh",
        &[
            (
                "SINGULARITYENV_CONF=MARKED singularity exec a.sif python a.py",
                "syntax",
            ),
            (
                "export APPTAINERENV_‸PYTORCH_CUDA_ALLOC_CNF=GOOD",
                "unknown-variable",
            ),
            (
                "export CONF=GOOD\nexport APPTAINERENV_CONF=backend:native\napptainer run a.sif",
                "",
            ),
            ("export APPTAINERENV_HIGH=0.5 APPTAINERENV_LOW=0.4", ""),
        ],
    );
    assert_cases(
        "a.py",
        &[("os.environ['APPTAINERENV_CONF'] = 'MARKED'", "syntax")],
    );
}

#[test]
fn the_run_time_setter_takes_the_same_text() {
    let call = "torch.cuda.memory._set_allocator_settings";
    assert_cases(
        "a.py",
        &[
            (
                "torch._C._accelerator_setAllocatorSettings('MARKED')",
                "syntax",
            ),
            (
                "from torch.cuda.memory import _set_allocator_settings as s\nc = 'MARKED'\ndef f():\n    s(c)",
                "syntax",
            ),
            (&format!("{call}(f'expandable_segments‸={{on}}')"), "syntax"),
            (
                &format!(
                    "x.cuda()\n{call}('GOOD')\n{call}('expandable_segments:False')\n{call}('')"
                ),
                "",
            ),
            (
                &format!("with self.assertRaises(RuntimeError):\n    {call}('BAD')"),
                "",
            ),
        ],
    );
    let sandbox = Sandbox::new().file("a.py", format!("{call}('backend=native')"));
    let run = sandbox.run(&["check", "."]);
    assert!(
        run.stdout
            .contains("`_set_allocator_settings` raises an error"),
        "{run:?}"
    );
}

#[test]
fn loading_a_model_onto_a_device_starts_it() {
    let set = "\nos.environ['‸CONF'] = 'GOOD'";
    for load in [
        "M.from_pretrained('x', device_map='auto')",
        "M.from_pretrained('x', device_map={'': 0})",
        "from transformers import pipeline\npipeline('x', device=0)",
        "torch.load('x', map_location='cuda:0')",
    ] {
        assert_cases("a.py", &[(&[load, set].concat(), "set-too-late")]);
    }
    let on_cpu = [
        "M.from_pretrained('x', device_map='cpu')\npipeline('x', device=-1)",
        &set.replace('‸', ""),
    ];
    assert_cases("a.py", &[(&on_cpu.concat(), "")]);
}

#[test]
fn a_notebook_may_be_saved_as_a_script() {
    assert_cases(
        "a.py",
        &[
            ("# %%\n%env CONF=MARKED\n", "syntax"),
            ("get_ipython().system('export ‸CONF=GOOD')", "never-arrives"),
            ("# %%\n!pip install a\nos.environ['CONF'] = 'GOOD'\n", ""),
        ],
    );
}

#[test]
fn nesting_past_the_limit_is_never_a_silent_ok() {
    let nested = |value| {
        format!(
            "os.environ['CONF'] = {}'{value}'{}",
            "(".repeat(80),
            ")".repeat(80)
        )
    };
    let codes = |text: String| {
        Vec::from_iter(
            diagnostics("a.py", &expand_names(&text))
                .iter()
                .map(|it| it["code"].clone()),
        )
    };
    assert_eq!(codes(nested("BAD")), ["syntax", "past-limit"]);
    assert_eq!(codes(nested("GOOD")), ["past-limit"]);
}

#[test]
fn a_config_file_may_have_any_name() {
    let sandbox = Sandbox::new()
        .file("a.toml", "mps.high_watermark_ratio = 9")
        .file("b.toml", "  [ \"mps\" ] # limits\nhigh_watermark_ratio = 9")
        .file("c.toml", "[jax]\npreallocate = 'maybe'")
        .file(
            "other.toml",
            "[model]\nlayers = 2\n[jax]\npreallocate = 'maybe'\n[cpu]\ncores = 8",
        )
        .file("pyproject.toml", "[tool.poetry.dependencies]\njax = '0.4'")
        .file("broken.cfg", "[mps\nhigh_watermark_ratio = 1")
        .file("prod.cfg", "[mps]\nhigh_watermark_ratio = 9");
    for (name, status) in [
        ("a.toml", 1),
        ("b.toml", 1),
        ("c.toml", 1),
        ("prod.cfg", 1),
        ("broken.cfg", 1),
        ("other.toml", 0),
        ("pyproject.toml", 0),
    ] {
        assert_eq!(sandbox.run(&["check", name]).status, status, "{name}");
    }
    let report = sandbox.run(&["check", ".", "--format", "json"]).json();
    let sources = report["diagnostics"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["source"].clone());
    assert_eq!(Vec::from_iter(sources), ["a.toml", "b.toml", "c.toml"]);
}

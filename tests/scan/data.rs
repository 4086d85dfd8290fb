use crate::assert_cases;

#[test]
fn yaml_scalars() {
    assert_cases(
        "a.yml",
        &[
            ("é: é\nenv:\n  PREALLOC: ‸no", "misread"),
            (
                "env: {é: \"\\u00e9\", CONF: \"max_split_size\\x5fmb‸=128\"}",
                "syntax",
            ),
            (
                "env:\n  CONF: >-\n    GOOD,\n    pinned_use_cuda_host_register:‸true",
                "invalid-value",
            ),
            ("env:\n  PREALLOC: FALSE\n  CONF:", ""),
            ("env:\n  PREALLOC: '‸FALSE'", "misread"),
            ("env:\n  CONF: ${{ matrix.conf }}\n  PREALLOC: !Ref P", ""),
            ("environment:\n  - PREALLOC=${P:-‸no}", "misread"),
            ("docs:\n  CONF: tunes the allocator", ""),
        ],
    );
}

#[test]
fn compose_and_kubernetes() {
    assert_cases(
        "a.yaml",
        &[
            (
                "services:\n  a:\n    environment: [LOW=0.5]\n  b:\n    environment: [HIGH=‸0.7]",
                "conflict",
            ),
            (
                "services:\n  a:\n    environment:\n      - HIGH=‸0.7",
                "conflict",
            ),
            ("services:\n  a:\n    environment: [LOW, HIGH=0.7]", ""),
            (
                "services:\n  a:\n    env_file: a.env\n    environment: [HIGH=0.7]",
                "",
            ),
            (
                "x-env: &e\n  HIGH: 0.7\n  CONF: GOOD\na:\n  environment:\n    <<: *e\n    LOW: 0.5\n    CONF: max_split_size_mb:64",
                "",
            ),
            (
                "x-env: &e\n  PREALLOC: ‸no\na:\n  environment: *e\nb:\n  environment: *e",
                "misread",
            ),
            (
                "env:\n  - name: HIGH\n    value: '‸0.7'\n---\nenv:\n  - name: LOW\n    value: '0.5'",
                "conflict",
            ),
            (
                "env:\n  - {name: HIGH, value: '0.7'}\n  - name: LOW\n    valueFrom: {configMapKeyRef: {name: a, key: b}}",
                "",
            ),
            (
                "env:\n  PREALLOC: ‸no\nmore: {{ toYaml .a }}\n  b: c",
                "misread",
            ),
            ("kind: ConfigMap\ndata:\n  PREALLOC: '‸no'", "misread"),
            (
                "command: [sh, -c]\nargs:\n  - |\n    export PREALLOC=‸no\n    python a.py",
                "misread",
            ),
            (
                "env:\n{{- if .a }}\n  - name: PREALLOC\n    value: '‸no'\n{{- else }}\n  - name: PREALLOC\n    value: {{ .b }}\n{{- end }}",
                "misread",
            ),
        ],
    );
}

#[test]
fn pipelines() {
    assert_cases(
        "ci.yml",
        &[
            (
                "env:\n  HIGH: 0.7\njobs:\n  a:\n    steps:\n      - run: python a.py\n        env:\n          LOW: 0.5",
                "",
            ),
            (
                "env:\n  CONF: GOOD\njobs:\n  a:\n    env:\n      CONF: max_split_size_mb:64",
                "",
            ),
            ("env:\n  HIGH: ‸0.7", "conflict"),
            ("matrix:\n  env: [CONF=GOOD, CONF=max_split_size_mb:64]", ""),
            (
                "steps:\n  - run: |\n      cd ${{ x }}\n      PREALLOC=‸no python a.py",
                "misread",
            ),
            (
                "steps:\n  - run: export ‸CONF=GOOD\n  - run: python a.py",
                "never-arrives",
            ),
            (
                "steps:\n  - run: echo \"PREALLOC=‸no\" >> $GITHUB_ENV",
                "misread",
            ),
            (
                "steps:\n  - shell: pwsh\n    run: $env:PREALLOC = '‸no'; python a.py",
                "misread",
            ),
            (
                "job:\n  before_script:\n    - export HIGH=0.7\n  script:\n    - export LOW=0.5\n    - python a.py",
                "",
            ),
        ],
    );
}

#[test]
fn toml() {
    assert_cases(
        "pixi.toml",
        &[
            (
                "[env]\n\"é\" = 1\nCONF = \"max\\u005fsplit_size_mb‸=128\"",
                "syntax",
            ),
            ("[env]\nPREALLOC = false\nHIGH = ‸0.7", "conflict"),
            (
                "[activation.env]\nLOW = '0.5'\n[tasks.a]\ncmd = 'python a.py'\nenv.HIGH = '0.7'",
                "",
            ),
            (
                "[tasks]\na = 'LOW=0.5 python a.py'\nb = '''HIGH=‸0.7 python a.py'''",
                "conflict",
            ),
            (
                "[tool.pytest.ini_options]\nenv = ['PREALLOC=‸no']",
                "misread",
            ),
        ],
    );
}

#[test]
fn an_unclosed_quote_in_an_env_file_is_reported() {
    assert!(!crate::diagnostics("a.env", &crate::expand_names("CONF=\"GOOD\nA=b\n")).is_empty());
}

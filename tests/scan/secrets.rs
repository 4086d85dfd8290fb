use crate::{assert_cases, check, expand_names};

#[test]
fn a_swallowed_variable_is_reported_and_not_shown() {
    let files = [
        (".env", "CONF=‸expandable_segments:TrueHF_TOKEN=hunter2"),
        (".env", "CONF=‸backend:nativetoken=hunter2"),
        (".env", "CONF=‸GOOD,db-password=hunter2"),
        (".env", "CONF=‸GOOD,HF_TOKEN:hunter2"),
        (".env", "CONF=‸BAD host=hunter2"),
        (".env", "CONF=‸HF_TOKEN=hunter2"),
        (".env", "HIGH=‸0.5 api_key=hunter2"),
        (".env", "HIGH=‸0.5 clé = hunter2"),
        (".env", "HIGH=‸0.5;k=hunter2"),
        ("Dockerfile", "ENV HIGH=‸0.5\\\nHF_TOKEN=hunter2"),
        ("Dockerfile", "ENV HIGH ‸0.5 HF_TOKEN hunter2"),
        ("Dockerfile", "ENV HIGH ‸0.5 \\\n  token hunter2"),
        ("a.sh", "export HIGH=‸0.5\\\nHF_TOKEN=hunter2"),
        ("a.sh", "export CONF=\"‸GOOD db_password=hunter2\""),
        ("a.sh", "export CONF=\"‸GOOD\ndb_password=hunter2\""),
        ("a.bat", "set HIGH=‸0.5 # key=hunter2"),
        ("a.bat", "set HIGH=‸0.5 python a.py --key hunter2"),
        ("a.yml", "env:\n  - HIGH=‸0.5\n    token=hunter2"),
        ("a.yml", "env:\n  HIGH: '‸0.5 token: hunter2'"),
        (".env", "CONF=‸GOOD,postgres://u:hunter2@db/a"),
        (".env", "CONF=‸GOODhttps://u:hunter2@db/a"),
        (".env", "CONF=‸GOOD,password:hunter2"),
        (".env", "CONF=‸GOODhf_hunter2abc"),
        (".env", "HIGH=‸0.5hf_hunter2abc"),
        (".env", "CONF=‸GOOD/hunter2a3b4c5d6"),
        ("a.sh", "export CONF=\"‸GOOD\nhunter2\n\""),
        (".env", "PREALLOC=‸false hunter2"),
        ("Dockerfile", "ENV CONF ‸GOOD # hunter2"),
        ("a.bat", "set CONF=‸GOOD hunter2"),
        ("a.yml", "env:\n  HIGH: ‸0.5\n    hunter2"),
        ("a.py", "os.environ['CONF'] = ('‸GOOD'\n 'token=hunter2')"),
    ];
    for (name, marked) in files {
        assert_cases(name, &[(marked, "invalid-value")]);
        assert_is_hidden(name, &marked.replace('‸', ""));
    }
}

#[test]
fn other_diagnostics_do_not_quote_a_swallowed_variable() {
    for (name, text) in [
        ("a.py", "CONF = 'GOOD token=hunter2'"),
        ("a.sh", "A='GOOD token=hunter2'\nexport CONF=$A"),
        ("a.sh", "export CONF='GOOD,k=hunter2'\nexport CONF=a:1"),
        ("a.sh", "export PYTORCH_CUDA_ALOC_CONF='GOOD k=hunter2'"),
        (
            ".env",
            "XLA_FLAGS=--xla_gpu_enable_command_buffer=TOKEN=hunter2\nXLA_PYTHON_CLIENT_ALLOCATOR=platform",
        ),
    ] {
        assert_is_hidden(name, text);
    }
}

#[test]
fn our_own_options_are_not_taken_for_other_variables() {
    assert_cases(
        ".env",
        &[
            ("CONF=GOOD, pinned_use_cuda_host_register : True", ""),
            ("CONF=backend: native , GOOD", ""),
            (
                "CONF=backend :native ,GOOD ,pinned_use_cuda_host_register :True",
                "",
            ),
            ("CONF=GOOD,pinned_use_cuda_host_register‸=True", "syntax"),
            ("export PREALLOC=false OTHER=1", ""),
            ("XLA_FLAGS=--a=1 --b=c=d --e f g", ""),
        ],
    );
}

#[track_caller]
fn assert_is_hidden(name: &str, text: &str) {
    for format in ["text", "json", "github"] {
        let run = check(name, &expand_names(text), &["--format", format]);
        assert!(!format!("{run:?}").contains("hunter"), "{text}\n{run:?}");
    }
}

use crate::assert_cases;

#[test]
fn quoting_and_continuations() {
    assert_cases(
        "run.sh",
        &[
            ("export CONF='max_split_size_mb‸=128' # é", "syntax"),
            ("export \"CONF=max_split_size_mb‸=128\"", "syntax"),
            (
                "export CONF=pinned_use_cuda_host_register:True,\\\n\"max_split\"_size_mb‸=128",
                "syntax",
            ),
            ("é=1; export PREALLOC=$'‸FALSE'", "misread"),
            ("declare -x PREALLOC=‸no", "misread"),
            ("export PREALLOC=${PREALLOC:-‸off}", "misread"),
            (
                ": \"${PREALLOC:=‸off}\"\nexport PREALLOC\npython a.py",
                "misread",
            ),
            ("size=128\nexport CONF=max_split_size_mb‸=$size", "syntax"),
            (
                "export CONF=GOOD\nexport CONF=\"$CONF,pinned_use_cuda_host_register:‸true\"",
                "invalid-value",
            ),
            ("export CONF=max_split_size_mb:$1", ""),
            ("export CONF=$(cat conf)\nexport PREALLOC=`x`", ""),
            ("export CONF={{ conf }}", ""),
            (
                "echo export CONF=BAD\ngrep CONF=BAD log\n# export CONF=BAD",
                "",
            ),
            ("cat <<E\nexport CONF=BAD\nE", ""),
            ("python a.py CONF=BAD\nrg -e CONF=BAD", ""),
            (
                "export CONF='GOOD,\npinned_use_cuda_host_register:‸true'",
                "invalid-value",
            ),
        ],
    );
}

#[test]
fn what_takes_effect_together() {
    assert_cases(
        "run.sh",
        &[
            ("export HIGH=‸0.7\npython a.py", "conflict"),
            (
                "export HIGH=0.7\nmkdir x\n./prepare\npip install y\nexport LOW=0.5\npython a.py",
                "",
            ),
            (
                "export HIGH=‸0.7\npython a.py\nexport LOW=0.5\npython b.py",
                "conflict",
            ),
            (
                "export HIGH=0.9 LOW=0.8\n./a\nexport HIGH=0.5\nexport LOW=0.4\n./b",
                "",
            ),
            ("export HIGH=0.7\nLOW=0.5 python a.py", ""),
            ("LOW=0.5 python a.py\nHIGH=‸0.7 python b.py", "conflict"),
            (
                "(export LOW=0.5; python a.py)\nexport HIGH=‸0.7",
                "conflict",
            ),
            (
                "export HIGH=‸0.7 LOW=0.5\nunset LOW\npython a.py",
                "conflict",
            ),
            ("export HIGH=0.7 LOW=$1", ""),
            ("export HIGH=$1 LOW=1.9", ""),
            (
                "export HIGH=0.7\nif a; then export CONF=GOOD; exit; fi\nexport LOW=0.5",
                "",
            ),
            ("export HIGH=0.7\nA=1 apt-get update\nexport LOW=0.5", ""),
            ("export HIGH=‸0.7 CONF=$1", "conflict"),
            ("source site.sh\nexport HIGH=0.7", ""),
            ("source .venv/bin/activate\nexport HIGH=‸0.7", "conflict"),
            ("source site.sh\nexport HIGH=0.7 LOW=‸0.9", "conflict"),
            (
                "export TF_FORCE_UNIFIED_MEMORY=$1 XLA_CLIENT_MEM_FRACTION=4.0",
                "",
            ),
        ],
    );
}

#[test]
fn alternatives_are_not_mixed() {
    assert_cases(
        "run.sh",
        &[
            (
                "if a; then export CONF=GOOD; else export GENERIC=expandable_segments:True; fi",
                "",
            ),
            (
                "if a; then export CONF=GOOD; fi\nif b; then export GENERIC=expandable_segments:True; fi",
                "",
            ),
            (
                "if a; then export HIGH=0.7; fi\nif a; then export LOW=0.5; fi\npython a.py",
                "",
            ),
            (
                "if a; then export LOW=0.5; elif b; then export HIGH=‸0.7; fi\npython a.py",
                "conflict",
            ),
            (
                "case $1 in a) export HIGH=0.5 LOW=0.4;; *) export HIGH=‸0.2;; esac\npython a.py",
                "conflict",
            ),
            (
                "if a; then export HIGH=0.9; else export HIGH=0.3; fi\nexport LOW=‸0.5",
                "conflict",
            ),
            (
                "export CONF=GOOD\n[ -n \"$x\" ] && export CONF=max_split_size_mb:64\npython a.py",
                "",
            ),
            (
                "export PREALLOC=‸no\nif a; then export PREALLOC=false; fi",
                "misread",
            ),
            (
                "if a; then export CONF=GOOD; exec python a.py; fi\nexport GENERIC=expandable_segments:True",
                "",
            ),
            (
                "go() { python a.py; }\nlow() { export LOW=0.5; }\nexport HIGH=0.7\nlow\ngo",
                "",
            ),
            (
                "main() { export HIGH=‸0.7; python a.py; }\nmain",
                "conflict",
            ),
            (
                "export HIGH=0.7\nfor LOW in 0.1 0.2; do python a.py; done",
                "",
            ),
        ],
    );
}

#[test]
fn settings_that_never_arrive() {
    assert_cases(
        "run.sh",
        &[
            ("‸CONF=GOOD\npython a.py", "never-arrives"),
            ("‸CONF=GOOD && echo $CONF && torchrun a.py", "never-arrives"),
            ("CONF=GOOD\nexport CONF\npython a.py", ""),
            ("‸CONF=GOOD\nbash train.sh", "never-arrives"),
            ("CONF=GOOD\nsource launch.sh\npython a.py", ""),
            (
                "export ‸TORCH_MEM_LIMIT=4\necho $TORCH_MEM_LIMIT\npython a.py",
                "unknown-variable",
            ),
            (
                "export TORCH_MEM_LIMIT=4\npython a.py --limit $TORCH_MEM_LIMIT",
                "",
            ),
            ("set -a\nCONF=GOOD\npython a.py", ""),
            ("CONF=GOOD\nssh box \"CONF=$CONF x\"\npython a.py", ""),
            ("CONF=max_split_size_mb‸=128", "syntax"),
            (
                "TORCH_ALLOC=GOOD\nexport CONF=$TORCH_ALLOC\npython a.py",
                "",
            ),
            ("‸CONF = GOOD", "never-arrives"),
            ("export ‸CONF= GOOD", "never-arrives"),
            (
                "export ‸CONF=GOOD, expandable_segments:True",
                "never-arrives",
            ),
            ("set ‸CONF=GOOD", "never-arrives"),
            ("‸CONF=GOOD cd app && python a.py", "never-arrives"),
            (
                "export ‸CONF=GOOD\nexport CONF=expandable_segments:True\npython a.py",
                "replaced-value",
            ),
            (
                "export CONF=GOOD\n./a\nexport CONF=expandable_segments:True\n./a",
                "",
            ),
            ("export CONF=GOOD\nexport CONF=GOOD", ""),
            (
                "export CONF=GOOD\nexport CONF=${CONF:-max_split_size_mb:64}",
                "",
            ),
        ],
    );
}

#[test]
fn other_ways_to_pass_a_variable() {
    assert_cases(
        "job.slurm",
        &[
            (
                "#!/bin/bash\n#SBATCH --export=ALL,PREALLOC=‸no\nsrun python a.py",
                "misread",
            ),
            ("srun --export=ALL,PREALLOC=‸no python a.py", "misread"),
            ("out=\"$(PREALLOC=‸no python a.py)\"", "misread"),
            ("sbatch <<E\nexport CONF=\\$X PREALLOC=‸no\nE", "misread"),
            ("cat > job.sh <<'E'\nexport PREALLOC=‸no\nE", "misread"),
            ("sudo -E env PREALLOC=‸no python a.py", "misread"),
            ("docker run -e A=1 --env HIGH=‸0.7 image", "conflict"),
            (
                "export CONF=GOOD\ndocker run -e GENERIC=expandable_segments:True image",
                "",
            ),
            ("export LOW=0.5\ndocker run -e LOW -e HIGH=0.7 image", ""),
            (
                "srun bash -c \"export PREALLOC=‸no; python $script\"",
                "misread",
            ),
            ("echo 'export PREALLOC=‸no' >> ~/.bashrc", "misread"),
        ],
    );
    assert_cases("job.csh", &[("setenv PREALLOC ‸no", "misread")]);
    assert_cases("config.fish", &[("set -gx PREALLOC ‸no", "misread")]);
}

#[test]
fn dockerfiles() {
    assert_cases(
        "Dockerfile.gpu",
        &[
            (
                "FROM a\nENV A=\"x y\" \\\n# why\n\n  PREALLOC=‸no",
                "misread",
            ),
            ("FROM a\nenv PREALLOC ‸no", "misread"),
            ("# escape=`\nFROM a\nENV A=1 `\n PREALLOC=‸no", "misread"),
            ("FROM a\nENV HIGH=0.7\nRUN pip install b\nENV LOW=0.5", ""),
            ("FROM a AS base\nENV LOW=0.5\nFROM base\nENV HIGH=0.7", ""),
            (
                "FROM a AS base\nENV LOW=0.5\nFROM b\nENV HIGH=‸0.7",
                "conflict",
            ),
            ("FROM a\nARG P=‸no\nENV PREALLOC=$P", "misread"),
            ("FROM a\nARG CONF=GOOD\nENV CONF=max_split_size_mb:64", ""),
            ("FROM a\nARG P\nENV PREALLOC=${P}", ""),
            ("FROM a\nRUN export ‸CONF=GOOD", "never-arrives"),
            (
                "FROM a\nRUN --mount=type=cache,target=/c export CONF=GOOD && python a.py",
                "",
            ),
            (
                "FROM a\nRUN <<EOF\nPREALLOC=‸no python a.py\nEOF",
                "misread",
            ),
            ("FROM a\nCOPY <<EOF /notes\nENV CONF=BAD\nEOF", ""),
            (
                "FROM a\nCMD [\"sh\", \"-c\", \"PREALLOC=\\\"‸no\\\" python a.py\"]",
                "misread",
            ),
            ("FROM a\nCMD HIGH=0.7 python a.py\nENV LOW=0.5", ""),
        ],
    );
}

#[test]
fn dotenv_files() {
    assert_cases(
        ".env.local",
        &[
            ("PREALLOC = false # why\nCONF='GOOD'", ""),
            ("PREALLOC=\"‸no\" # why", "misread"),
            ("NOTE=\"one\nCONF=BAD\n\"", ""),
            ("CONF=${OTHER}\nHIGH=0.7\nLOW=$X", ""),
            (
                "‸CONF=GOOD\nCONF=expandable_segments:True",
                "replaced-value",
            ),
            (
                "‸PYTORCH_CUDA_ALLOC=GOOD\nTF_VAR_memory=4",
                "unknown-variable",
            ),
        ],
    );
}

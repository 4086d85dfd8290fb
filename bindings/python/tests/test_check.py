import json
import os
import pickle
import subprocess
from pathlib import Path

import pytest

import allocconf

ENVIRONMENTS = [
    {},
    {"PYTORCH_CUDA_ALLOC_CONF": "max_split_size_mb=128"},
    {"PYTORCH_MPS_HIGH_WATERMARK_RATIO": "0.5", "XLA_PYTHON_CLIENT_PREALLOCATE": "FALSE"},
    {"PYTORCH_MPS_ALLOC_CONF": "high_watermark_ratio:0.5,low_watermark_ratio:0.9"},
    {"PYTORCH_MPS_ALLOC_CONF": os.fsdecode(b"\xff"), "TF_GPU_ALOCATOR": "x"},
    {"ALLOCCONF_CONFIG": "missing.toml"},
]


@pytest.mark.parametrize("env", ENVIRONMENTS)
@pytest.mark.parametrize("target", [None, "allocconf", "pytorch-mps", "pytorch-cuda@2.6"])
@pytest.mark.parametrize("config", [None, "mine.toml"])
def test_the_diagnostics_are_the_commands(native, env, target, config):
    Path("mine.toml").write_text("[mps]\nhigh_watermark_ratio = 0\n[jax]\nprealocate = false\n")
    command = [native, "check", *(["--target", target] if target else [])]
    command += ["--config", config] if config else []
    text = subprocess.run(command, env=env, capture_output=True, text=True)
    report = subprocess.run([*command, "--format", "json"], env=env, capture_output=True)
    expected = json.loads(report.stdout)["diagnostics"]

    diagnostics = allocconf.check(env, target=target, config=config)

    assert len(diagnostics) == len(expected)
    for diagnostic, fields in zip(diagnostics, expected):
        for name in ("severity", "code", "target", "message", "help"):
            assert getattr(diagnostic, name) == fields[name]
        for name in ("source", "line", "column", "text"):
            assert getattr(diagnostic.place, name, None) == fields[name]
        assert [place.text for place in diagnostic.related] == [
            p["text"] for p in fields["related"]
        ]
        assert list(diagnostic.notes) == fields["notes"]
        assert str(diagnostic) in text.stdout + text.stderr


def test_it_reads_os_environ_unless_given_another(monkeypatch):
    monkeypatch.setattr(os, "environ", {"PYTORCH_CUDA_ALLOC_CONF": "max_split_size_mb=128"})
    [diagnostic] = allocconf.check()
    assert (diagnostic.severity, diagnostic.code) == ("error", "syntax")
    assert str(diagnostic.place) == "PYTORCH_CUDA_ALLOC_CONF:1:18"
    assert pickle.loads(pickle.dumps(diagnostic)) == diagnostic
    assert allocconf.check({}, target="pytorch-cuda") == []


def test_a_file_in_the_current_folder_is_read_only_when_named():
    Path("allocconf.toml").write_text("nonsense")
    assert "syntax" not in [diagnostic.code for diagnostic in allocconf.check()]
    assert "syntax" in [
        diagnostic.code for diagnostic in allocconf.check(config=Path("allocconf.toml"))
    ]


def test_limits_are_checked_against_the_device():
    config = {"mps.max_pow2_roundup_size_mb": 8192}
    for device, is_refused in [("mac-16gb", True), ("mac-64gb", False)]:
        codes = [diagnostic.code for diagnostic in allocconf.check(config=config, device=device)]
        assert ("exceeds-device" in codes) == is_refused


ENDLESS = {}
ENDLESS["mps"] = ENDLESS


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"env": "A=1"}, TypeError, "env must be a mapping"),
        ({"env": {"A": 1}}, TypeError, r"env\['A'\] must be a str, not int"),
        ({"env": {b"A": "1"}}, TypeError, "name must be a str"),
        ({"env": {"A": "\0"}}, ValueError, "null character"),
        ({"env": {"A": "\ud800"}}, UnicodeEncodeError, "surrogates"),
        ({"target": 3}, TypeError, "target must be a str"),
        ({"target": "jaxx"}, ValueError, "did you mean `jax`"),
        ({"target": "\udcff"}, UnicodeEncodeError, "surrogates"),
        ({"device": "gpu"}, ValueError, "unknown device"),
        ({"config": 3}, TypeError, "a path or a mapping"),
        ({"config": "a\0b"}, ValueError, "null character"),
        ({"config": "\ud800"}, UnicodeEncodeError, "surrogates"),
        ({"config": {1: 2}}, TypeError, "a key of config"),
        ({"config": {"mps": {"a": object()}}}, TypeError, "the value of 'mps.a'"),
        ({"config": {"mps": {"a": [[1]]}}}, TypeError, "the value of 'mps.a'"),
        ({"config": {"lazy.force_fallback": "\udcff"}}, UnicodeEncodeError, "surrogates"),
        ({"config": ENDLESS}, ValueError, "limit of 64"),
    ],
)
def test_wrong_arguments_are_ordinary_errors(arguments, error, words):
    with pytest.raises(error, match=words):
        allocconf.check(**arguments)

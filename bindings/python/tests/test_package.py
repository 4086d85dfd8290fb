"""The package as a whole: its imports, `record`, its version and its manual."""

import re
import subprocess
from pathlib import Path

import pytest

import allocconf

MANUAL = Path(__file__).parents[3] / "docs/python.md"


def test_only_record_imports_a_framework(python):
    python("""
        import sys, allocconf
        allocconf.check()
        for target in "allocconf", "pytorch-mps", "pytorch-cuda", "tensorflow", "jax":
            allocconf.apply({}, target)
        allocconf.normalize_stats(allocconf.Allocator().memory_stats())
        assert not {"torch", "numpy", "jax", "tensorflow"} & set(sys.modules)
    """)


def test_its_version_is_the_commands(native):
    printed = subprocess.check_output([native, "--version"], text=True)
    assert printed.split() == ["allocconf", allocconf.__version__]


def test_a_block_is_recorded_even_if_it_raises(python):
    printed = python("""
        import allocconf, contextlib, torch
        weights = torch.empty(100, dtype=torch.uint8)
        with contextlib.suppress(KeyError):
            with allocconf.record("trace.csv", device=torch.device("cpu")) as recording:
                torch.empty(50, dtype=torch.uint8)
                raise KeyError
        torch.empty(70)
        print(recording.rows, recording.peak_live_bytes, recording.device)
        with allocconf.record("empty.csv", device="cuda"):
            pass
    """)
    assert printed.startswith("3 150 cpu\n")
    assert Path("trace.csv").read_text() == (
        "op,id,bytes,site\nalloc,0,100,\nalloc,1,50,script.py:6\nfree,1,,\n"
    )
    assert "script.py:10: RuntimeWarning: no tensor was allocated on cuda" in printed


@pytest.mark.parametrize(
    ("path", "device", "error"),
    [
        ("train.py", None, ValueError),
        ("trace.csv.gz", None, ValueError),
        ("trace\0", None, ValueError),
        ("trace.csv", "gpu", ValueError),
        (3, None, TypeError),
    ],
)
def test_a_recording_that_cannot_work_is_refused_at_once(path, device, error):
    with pytest.raises(error):
        allocconf.record(path, device=device)


@pytest.mark.parametrize(
    ("language", "example"),
    re.findall(r"^```(python|pycon)\n(.*?)^```", MANUAL.read_text(), re.M | re.S),
)
def test_the_manuals_examples_run(python, language, example):
    if language == "pycon":
        Path("example.txt").write_text(example)
        example = "import doctest\nassert not doctest.testfile('example.txt').failed"
    python(example)


def test_the_manual_names_all_that_is_public():
    assert [name for name in allocconf.__all__ if f"`{name}" not in MANUAL.read_text()] == []

"""A clean environment, and ways to start the package and the native command."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import allocconf as package

PREFIXES = ("PYTORCH_", "TF_", "XLA_", "JAX_", "LTC_", "ALLOCCONF_")


@pytest.fixture(autouse=True)
def clean_process(monkeypatch, tmp_path):
    before = os.environ.copy()
    for name in before:
        if name.startswith(PREFIXES):
            del os.environ[name]
    os.environ["PYTHONPATH"] = str(Path(package.__file__).parent.parent)
    monkeypatch.chdir(tmp_path)
    # Other tests may have imported it.
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def native(allocconf):
    """The command as Cargo builds it."""
    return allocconf


@pytest.fixture
def python():
    """Runs a script in a new process, where a warning is an error, and returns what it prints."""

    def run(source, options=("-W", "error::UserWarning")):
        Path("script.py").write_text(textwrap.dedent(source))
        command = [sys.executable, *options, "script.py"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    return run

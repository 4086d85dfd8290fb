"""Reads traces strictly, and runs scripts under `allocconf record`."""

import importlib.util
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest


class Trace:
    def __init__(self, path):
        self.text = path.read_text()
        header, *rows = self.text.splitlines(keepends=True)
        assert header == "op,id,bytes,site\n"
        self.sizes, self.sites, self.live, self.peak = [], [], {}, 0
        rows = [row for row in rows if not row.startswith("#")]
        #: Without the column of sites.
        self.rows = [",".join(row.split(",")[:3]) + "\n" for row in rows]
        for row in rows:
            if alloc := re.fullmatch(r"alloc,(\d+),([1-9]\d*),(.*)\n", row):
                assert alloc[1] not in self.live
                self.sizes.append(int(alloc[2]))
                self.sites.append(alloc[3])
                self.live[alloc[1]] = int(alloc[2])
                self.peak = max(self.peak, sum(self.live.values()))
            else:
                del self.live[re.fullmatch(r"free,(\d+),,\n", row)[1]]


class Project:
    """A folder with `train.py`, and a temporary folder of its own."""

    def __init__(self, folder, allocconf):
        self.folder, self.allocconf = folder, allocconf
        self.temporary = folder / "temporary"
        self.temporary.mkdir()
        self.environment = {**os.environ, "TMPDIR": str(self.temporary)}

    def write(self, source, name="train.py"):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(textwrap.dedent(source).lstrip())

    def recording(self, *command, device="cpu"):
        options = ["-o", "trace.csv", "--tensors-on", device]
        return [
            self.allocconf,
            "record",
            *options,
            "--",
            *(command or [sys.executable, "train.py"]),
        ]

    def run(self, command, **options):
        return subprocess.run(
            command,
            cwd=self.folder,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=300,
            **options,
        )

    def record(self, *command, device="cpu", **options):
        return self.run(self.recording(*command, device=device), **options)

    def trace(self):
        return Trace(self.folder / "trace.csv")

    def leftovers(self):
        return [*self.temporary.glob("allocconf-*"), *self.folder.glob(".allocconf-*")]


@pytest.fixture
def project(tmp_path, allocconf):
    return Project(tmp_path, allocconf)


@pytest.fixture(scope="session")
def recorder():
    path = Path(__file__).parents[2] / "src/tuning/record/python/recorder/__init__.py"
    spec = importlib.util.spec_from_file_location("recorder", path)
    module = sys.modules["recorder"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def traced(recorder, tmp_path):
    """Records a function in this process, without the tensors that were there before."""

    def run(function, device="cpu"):
        recording = recorder.Recorder(tmp_path / "trace.csv", device)
        recording.start()
        try:
            recording.open()
            result = function()
        finally:
            recording.stop()
        trace = Trace(tmp_path / "trace.csv")
        assert (recording.rows, recording.peak_live_bytes) == (len(trace.rows), trace.peak)
        trace.result = result
        return trace

    return run


@pytest.fixture
def read_trace():
    return Trace

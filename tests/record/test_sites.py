"""The line that the recorder gives each allocation, and tensors that have no memory."""

import threading

import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Compiles `source` as the file `name` of the working folder, and returns its function `f`."""
    monkeypatch.chdir(tmp_path)

    def load(name, source):
        names = {"torch": torch}
        exec(compile(source, name if name[0] == "<" else str(tmp_path / name), "exec"), names)
        return names["f"]

    return load


def test_the_site_is_the_innermost_line_of_the_users_code(traced, module):
    package = module("env/site-packages/lib.py", "def f(): return torch.nn.Linear(3, 3, False)")
    inner = module("model.py", "def f(make):\n    make()")
    outer = module("train.py", "def f(inner, make):\n    inner(make)\n    torch.ones(5)")
    assert traced(lambda: outer(inner, package)).sites == ["model.py:2", "train.py:3"]


def test_a_thread_without_the_users_code_gets_a_packages_line(traced, module):
    package = module("site-packages/lib.py", "def f(): torch.nn.Linear(3, 3, False)")

    def work():
        thread = threading.Thread(target=package)
        thread.start()
        thread.join()

    assert traced(work).sites == ["site-packages/lib.py:1"]


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ('a,"b".py', '"a,""b"".py:1"'),
        ("=a\n\x1b.py", r"./=a\n\x1b.py:1"),
        ("é \udcff.py", r"é \udcff.py:1"),
        ("<ipython-input-3-ab>", "<ipython-input-3-ab>:1"),
    ],
)
def test_any_file_name_stays_in_its_cell(name, cell, traced, module):
    assert traced(module(name, "def f(): torch.ones(1)")).sites == [cell]


def test_autograds_own_thread_gets_the_line_that_called_backward(traced, module):
    """On the CPU, only a deeply nested pass moves to such a thread. On a GPU, every pass does."""
    source = """
class Nested(torch.autograd.Function):
    forward = staticmethod(lambda context, x, depth: setattr(context, "depth", depth) or x.clone())
    @staticmethod
    def backward(context, gradient):
        if context.depth:
            with torch.enable_grad():
                leaf = torch.ones(77, requires_grad=True)
                Nested.apply(leaf, context.depth - 1).sin().sum().backward()
        return gradient, None
def f():
    Nested.apply(torch.ones((), requires_grad=True), 64).backward()
"""
    assert "" not in traced(module("train.py", source)).sites


def train():
    model = nn.Sequential(nn.Embedding(500, 64), nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.zeros(128, dtype=torch.long)).square().mean().backward()
        optimizer.step()


@pytest.mark.parametrize("mode", [FakeTensorMode, lambda: torch.device("meta")])
def test_tensors_without_memory_give_the_peak_of_real_ones(mode, traced):
    def work():
        with mode():
            train()

    assert traced(work, "meta").peak == pytest.approx(traced(train).peak, rel=0.01)


def test_a_recording_may_begin_inside_fake_tensor_mode(recorder, read_trace, tmp_path):
    with FakeTensorMode():
        layer = nn.Linear(2**20, 2**20, bias=False)
        recording = recorder.Recorder(tmp_path / "trace.csv", "meta")
        recording.start()
        try:
            recording.open()
            recording.track_existing()
            layer(torch.ones(3, 2**20))
        finally:
            recording.stop()
    assert recording.problems() == []
    sizes = read_trace(tmp_path / "trace.csv").sizes
    assert (sizes.count(2**42), sizes[-2:]) == (1, [12 * 2**20] * 2)

"""`allocconf.record`, in this process."""

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from allocconf import record


def block(size):
    return torch.empty(size, dtype=torch.uint8)


def test_a_block_counts_what_already_exists(read_trace, tmp_path):
    model = nn.Linear(1009, 1, bias=False)
    model(torch.ones(1009)).backward()
    with record(tmp_path / "trace.csv", device="cpu") as recording:
        del model
        block(1013)
    block(1019)
    trace = read_trace(tmp_path / "trace.csv")
    assert trace.sizes.count(4036) == 2
    assert 4036 not in trace.live.values()
    assert trace.sizes[-1] == 1013
    assert recording.peak_live_bytes == trace.peak


def test_a_block_reports_what_went_wrong(tmp_path):
    with (
        pytest.raises(FileNotFoundError, match="missing/trace"),
        record(tmp_path / "missing/trace.csv"),
    ):
        pytest.fail("the block ran")
    message = "no tensor was allocated on cuda; there were tensors on cpu"
    with pytest.warns(RuntimeWarning, match=message), record(tmp_path / "t.csv", device="cuda"):
        block(1)
    assert torch._C._len_torch_dispatch_stack() == 0


def test_a_second_recording_is_refused_and_harms_nothing(read_trace, tmp_path):
    first, second = tmp_path / "first.csv", tmp_path / "second.csv"
    with record(first, device="cpu"):
        with pytest.raises(RuntimeError, match=r"recorded, to .*first\.csv"), record(second):
            pytest.fail("the block ran")
        block(1021)
    assert read_trace(first).sizes[-1] == 1021
    assert not second.exists()
    with record(second, device="cpu"):
        block(1)


def test_a_recording_inside_another_mode_says_what_it_lacks(tmp_path):
    with (
        pytest.warns(RuntimeWarning, match="too low"),
        FlopCounterMode(display=False),
        record(tmp_path / "trace.csv", device="cpu"),
    ):
        block(1)


def test_compiled_code_is_seen_whenever_it_was_compiled(read_trace, tmp_path):
    early = torch.compile(lambda x: x.sin().repeat(3))
    late = torch.compile(lambda x: x.cos().repeat(5))
    source = torch.ones(1031)
    early(source)
    for _ in range(2):
        with record(tmp_path / "trace.csv", device="cpu"):
            early(source), late(source)
        assert {3 * 4124, 5 * 4124} <= set(read_trace(tmp_path / "trace.csv").sizes)

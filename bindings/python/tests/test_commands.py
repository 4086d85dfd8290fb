"""`replay`, `tune` and `explain` give the commands' reports as typed results."""

import base64
import json
import os
import pickle
import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

import allocconf

MIB = 1 << 20
CUDA_ERROR = (
    "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 15.77 GiB of "
    "which 1.10 GiB is free. Including non-PyTorch memory, this process has 14.67 GiB memory in "
    "use. Of the allocated memory 9.20 GiB is allocated by PyTorch, and 5.01 GiB is reserved by "
    "PyTorch but unallocated."
)


@pytest.fixture
def trace():
    rows = ["op,id,bytes,site", f"alloc,0,{512 * MIB},<b>model.py:1"]
    for step in range(1, 101):
        rows += [f"alloc,1,{300 * MIB},train.py:5", f"alloc,{step + 1},{4 * MIB},train.py:6"]
        rows += ["free,1,,"]
    Path("-trace.csv").write_text("\n".join(rows) + "\n")
    return "-trace.csv"


@pytest.mark.parametrize("command", ["replay", "tune"])
def test_a_result_has_the_commands_report_text_and_plot(command, trace, native, capfd):
    result = getattr(allocconf, command)(trace, target="pytorch-mps", device="mac-16gb")
    assert capfd.readouterr() == ("", "")
    line = [native, command, "--target=pytorch-mps", "--device=mac-16gb", "--plot=plot.svg"]
    text = subprocess.check_output([*line, "--", trace], text=True)
    assert str(result) == text.rstrip()
    assert result.json == json.loads(subprocess.check_output([*line, "--format=json", "--", trace]))
    assert result.svg == result._repr_svg_() == Path("plot.svg").read_text()
    assert result.peak_sites[0] == allocconf.Site("<b>model.py:1", 512 * MIB, 1)
    assert list(result.leak.sites) == ["train.py:6"]
    assert pickle.loads(pickle.dumps(result)) == result

    page = result._repr_html_()
    picture = base64.b64decode(re.search('base64,([^"]*)', page)[1])
    assert ElementTree.fromstring(picture).tag.endswith("svg")
    assert "<b>" not in page


def test_a_job_that_does_not_fit_is_a_result(trace):
    config = {"mps": {"high_watermark_ratio": 0.75, "low_watermark_ratio": 0.5}}
    result = allocconf.replay(Path(trace), device="sim:1GiB", config=config)
    assert (result.completed, result.limit_bytes) == (False, 768 * MIB)
    assert result.answer.verdict == "does-not-fit"
    assert (result.failure.site, result.failure.requested_bytes) == ("train.py:5", 300 * MIB)
    assert result.peak_live_bytes == sum(site.bytes for site in result.peak_sites) == 512 * MIB


def test_the_environment_is_an_argument(trace):
    env = {"PYTORCH_MPS_ALLOC_CONF": "high_watermark_ratio:2"}
    assert allocconf.replay(trace, device="sim:8GiB", env=env).limit_bytes == 16 << 30


def test_a_limit_is_bytes_or_a_size(trace):
    results = [allocconf.tune(trace, limit=limit) for limit in (600 * MIB, "600MiB")]
    assert results[0] == results[1]
    assert (results[0].outcome, results[0].after.peak_live_bytes) == ("over-limit", 1212 * MIB)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"trace": "absent.csv"}, FileNotFoundError, "absent.csv"),
        ({"trace": __file__}, ValueError, "expected the header"),
        ({"trace": 3}, TypeError, "int"),
        ({"target": "torch!"}, ValueError, "torch!"),
        ({"device": 0}, TypeError, "device must be a str"),
        ({"config": {"mps.high_watermark_ratio": 7}}, allocconf.ConfigError, "out-of-range"),
        ({"config": "absent.toml"}, allocconf.ConfigError, "no such file"),
    ],
)
@pytest.mark.parametrize("command", [allocconf.replay, allocconf.tune])
def test_wrong_arguments_are_ordinary_errors(command, arguments, error, words, trace):
    with pytest.raises(error, match=words):
        command(**{"trace": trace, **arguments})


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_a_forked_child_can_tune_too(trace, python):
    python(f"""
        import allocconf, multiprocessing
        allocconf.tune({trace!r})
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(allocconf.tune, [{trace!r}]).get(200).leak
    """)


def test_explain_takes_a_message_an_exception_or_a_log(native):
    Path("job.log").write_text(CUDA_ERROR)
    result = allocconf.explain(CUDA_ERROR)
    printed = subprocess.check_output([native, "explain", "job.log", "--format=json"])
    assert result.json == json.loads(printed)
    assert (
        str(result) == subprocess.check_output([native, "explain", "job.log"], text=True).rstrip()
    )
    assert (result.cause, result.figures) == ("fragmentation", result.json["figures"])
    assert allocconf.explain(Path("job.log")) == result
    assert allocconf.explain(RuntimeError(CUDA_ERROR)).advice == result.advice


def test_explain_names_the_line_that_raised():
    with pytest.raises(RuntimeError) as raised:
        exec(compile("\nraise RuntimeError(text)", "train.py", "exec"), {"text": CUDA_ERROR})
    assert allocconf.explain(raised.value).site == "train.py:2"


def test_a_refused_setting_is_explained_and_not_raised():
    env = {"PYTORCH_CUDA_ALLOC_CONF": "max_split_size:128"}
    error = RuntimeError("Unrecognized CachingAllocator option: max_split_size")
    result = allocconf.explain(error, env=env)
    assert (result.cause, result.diagnostics[0].code) == ("bad-setting", "unknown-key")


def test_explain_takes_statistics():
    result = allocconf.explain({"bytes_in_use": 1024, "bytes_limit": 4096})
    assert {1024, 4096} <= set(result.figures.values())


@pytest.mark.parametrize("text", ["", "all is well", "job.log"])
def test_text_without_an_error_is_refused(text):
    Path("job.log").write_text(CUDA_ERROR)
    with pytest.raises(ValueError, match="the text") as raised:
        allocconf.explain(text)
    assert type(raised.value) is ValueError

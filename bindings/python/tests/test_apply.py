import os
import pickle
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy
import pytest

import allocconf

pytestmark = pytest.mark.filterwarnings("error")

CONF = "PYTORCH_CUDA_ALLOC_CONF"
LOW = "PYTORCH_MPS_LOW_WATERMARK_RATIO"
SPLIT = {"pytorch_cuda": {"max_split_size_mb": 128}}


def test_a_file_and_a_mapping_set_the_same_variables():
    Path("a.toml").write_text("[mps]\nhigh_watermark_ratio = 0.8\n")
    expected = {
        "PYTORCH_MPS_HIGH_WATERMARK_RATIO": "0.8",
        "PYTORCH_MPS_LOW_WATERMARK_RATIO": "0.64",
    }
    nested = {"mps": {"high_watermark_ratio": 0.8, "low_watermark_ratio": None}}
    for config in ["a.toml", Path("a.toml"), nested, {"mps.high_watermark_ratio": "0.8"}]:
        assert allocconf.apply(config, "pytorch-mps") == expected
        assert {name: os.environ.pop(name) for name in expected} == expected


def test_a_low_watermark_that_was_supplied_follows_later_calls():
    def low_beside(high):
        allocconf.apply({"mps.high_watermark_ratio": high}, "pytorch-mps")
        return os.environ.get(LOW)

    assert [low_beside(high) for high in (0.8, 0.5, 1.7, 0.5)] == ["0.64", "0.4", None, "0.4"]
    os.environ[LOW] = "0.25"
    assert low_beside(1.7) == "0.25", "the user's own stays"


def test_calls_from_several_threads_add_up():
    keys = ["max_split_size_mb", "max_non_split_rounding_mb", "pinned_max_cached_size_mb"]
    with ThreadPoolExecutor(len(keys)) as pool:
        for size in range(100, 120):
            configs = [{"pytorch_cuda": {key: size}} for key in keys]
            list(pool.map(allocconf.apply, configs, ["pytorch-cuda"] * len(keys)))
            assert set(os.environ[CONF].split(",")) == {f"{key}:{size}" for key in keys}


def test_numpys_scalars_mean_what_they_print():
    config = {"jax": {"preallocate": numpy.True_, "memory_fraction": numpy.float32(0.8)}}
    assert sorted(allocconf.apply(config, "jax").values()) == ["0.8", "true"]


def test_superseded_variables_are_merged_and_unset():
    os.environ["PYTORCH_ALLOC_CONF"] = "expandable_segments:False"
    assert allocconf.apply(SPLIT, "pytorch-cuda") == {
        CONF: "max_split_size_mb:128,expandable_segments:False"
    }
    assert "PYTORCH_ALLOC_CONF" not in os.environ


def test_a_mapping_overrides_a_variable_and_a_file_says_that_it_does_not():
    os.environ[CONF] = "max_split_size_mb:64"
    Path("a.toml").write_text("[pytorch_cuda]\nmax_split_size_mb = 512\n")
    with pytest.warns(allocconf.ConfigWarning, match=f"overridden by `{CONF}`"):
        assert allocconf.apply("a.toml", "pytorch-cuda") == {CONF: "max_split_size_mb:64"}
    assert allocconf.apply(SPLIT, "pytorch-cuda") == {CONF: "max_split_size_mb:128"}


def test_an_error_carries_every_diagnostic_and_changes_nothing():
    before = os.environ.copy()
    config = {"jax": {"preallocate": False, "alocator": "bfc", "memory_fraction": "most"}}
    with pytest.raises(allocconf.ConfigError) as raised:
        allocconf.apply(config, "jax")
    assert os.environ == before
    error = raised.value
    assert [diagnostic.code for diagnostic in error.diagnostics] == ["unknown-key", "invalid-value"]
    assert "did you mean `jax.allocator=bfc`?" in str(error)
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), copy.diagnostics, str(copy)) == (type(error), error.diagnostics, str(error))


def test_a_missing_file_is_an_error():
    with pytest.raises(allocconf.ConfigError, match="no such file"):
        allocconf.apply("missing.toml", "jax")


def test_a_warning_that_is_raised_changes_nothing():
    with pytest.raises(allocconf.ConfigWarning, match="cannot express") as raised:
        allocconf.apply({**SPLIT, "jax.preallocate": False}, "pytorch-cuda")
    assert CONF not in os.environ
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.diagnostic, str(copy)) == (raised.value.diagnostic, str(raised.value))


def test_an_interruption_halfway_is_undone(monkeypatch):
    class Interrupted(dict):
        def __setitem__(self, name, value):
            if "LOW" in name:
                raise KeyboardInterrupt
            super().__setitem__(name, value)

    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", Interrupted())
        with pytest.raises(KeyboardInterrupt):
            allocconf.apply({"mps.high_watermark_ratio": 0.8}, "pytorch-mps")
        assert os.environ == {}


def modules(target, has_started):
    """The parts of each framework that say whether it has started."""
    context = SimpleNamespace(_context=SimpleNamespace(_initialized=has_started))
    return {
        "pytorch-cuda": {
            "torch": object(),
            "torch.cuda": SimpleNamespace(is_initialized=lambda: has_started),
        },
        "jax": {
            "jax": object(),
            "jax._src.xla_bridge": SimpleNamespace(_backends={"cpu": 1} if has_started else {}),
        },
        "tensorflow": {"tensorflow": object(), "tensorflow.python.eager.context": context},
    }[target]


@pytest.mark.parametrize(
    ("target", "config"),
    [
        ("pytorch-cuda", SPLIT),
        ("jax", {"jax.preallocate": False}),
        ("tensorflow", {"cpu.use_bfc": True}),
    ],
)
@pytest.mark.parametrize("has_started", [False, True])
def test_it_warns_once_the_framework_has_started(monkeypatch, target, config, has_started):
    for name, module in modules(target, has_started).items():
        monkeypatch.setitem(sys.modules, name, module)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        variables = allocconf.apply(config, target)
    expected = [(allocconf.TooLateWarning, __file__)] if has_started else []
    assert [(warning.category, warning.filename) for warning in caught] == expected
    assert variables and variables.items() <= os.environ.items()
    assert allocconf.apply(config, target) == variables, "the same again draws no warning"


def test_another_spelling_of_the_same_values_is_not_too_late(monkeypatch):
    for name, module in modules("pytorch-cuda", has_started=True).items():
        monkeypatch.setitem(sys.modules, name, module)
    os.environ["PYTORCH_ALLOC_CONF"] = "max_split_size_mb: 128"
    assert allocconf.apply(SPLIT, "pytorch-cuda") == {CONF: "max_split_size_mb:128"}


@pytest.mark.parametrize(
    ("module", "target", "config"),
    [
        ("torch", "pytorch-mps@2.6", {"mps.high_watermark_ratio": 1.5}),
        ("jax", "jax", {"jax.preallocate": False}),
    ],
)
def test_a_framework_that_cannot_be_asked_may_have_started(monkeypatch, module, target, config):
    monkeypatch.setitem(sys.modules, module, object())
    with pytest.warns(allocconf.TooLateWarning, match="may come too late"):
        allocconf.apply(config, target)


def test_the_fallback_is_read_at_import(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", object())
    with pytest.warns(allocconf.TooLateWarning, match="has already read it"):
        allocconf.apply({"pytorch_mps.enable_fallback": True}, "pytorch-mps")


def test_the_same_supplied_value_again_is_not_too_late(monkeypatch):
    config = {"mps.high_watermark_ratio": 0.8}
    variables = allocconf.apply(config, "pytorch-mps")
    monkeypatch.setitem(sys.modules, "torch", object())
    assert allocconf.apply(config, "pytorch-mps") == variables


def test_importing_pytorch_fixes_only_the_backend(python):
    printed = python("""
        import allocconf, torch
        allocconf.apply({"pytorch_cuda.max_split_size_mb": 128}, "pytorch-cuda")
        print(torch._C._accelerator_getAllocatorSettings())
        try:
            backend = {"backend": "cudaMallocAsync", "max_split_size_mb": "none"}
            allocconf.apply({"pytorch_cuda": backend}, "pytorch-cuda")
        except allocconf.ConfigError as error:
            print(error)
    """)
    assert printed.startswith("max_split_size_mb:128\n")
    assert "`backend` is set after `import torch`" in printed

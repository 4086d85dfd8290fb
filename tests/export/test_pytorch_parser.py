"""Real PyTorch accepts the CUDA strings that `export` prints. It needs no GPU."""

import json
import os
import random
import subprocess
import sys

import pytest

CONF = "PYTORCH_CUDA_ALLOC_CONF"
ENVIRONMENT = {name: value for name, value in os.environ.items() if "ALLOC" not in name}

# Each string gets a child of its own, since the parsers keep their state and may abort.
PARSE_EACH = """
import json, os, sys, warnings
import torch

warnings.simplefilter("error")
statuses = []
for text in json.load(sys.stdin):
    if (child := os.fork()) == 0:
        status = 1
        try:
            torch._C._accelerator_setAllocatorSettings(text)
            status = 0
        finally:
            os._exit(status)
    statuses.append(os.waitpid(child, 0)[1])
print(json.dumps(statuses))
"""

SPECIAL = {
    "backend": ["native"],  # The other one can be chosen only when the library loads.
    "large_segment_size_mb": [11, 20, 32],
    "pinned_num_register_threads": [1, 8, 128],
    "roundup_power2_divisions": [1, 4, "[]", "[256:1,1024:2,>:8]", "[1:2,32768:4]"],
    "expandable_segments_reserve": [0.5, 2, "40G", "1.5g"],
    "expandable_segments_reserve_by_class": ["[]", "[a:0.5, b:4G]"],
}


def refused(strings):
    child = subprocess.run(
        [sys.executable, "-c", PARSE_EACH],
        input=json.dumps(strings),
        env=ENVIRONMENT,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    statuses = json.loads(child.stdout)
    assert len(statuses) == len(strings)
    return [text for text, status in zip(strings, statuses) if status != 0]


def report(allocconf, folder, *arguments):
    command = [allocconf, *arguments, "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=folder, env=ENVIRONMENT))


def draw(name, default, rng):
    if name in SPECIAL:
        return rng.choice(SPECIAL[name])
    if isinstance(default, bool):
        return rng.choice(["true", "false"])
    if isinstance(default, float):
        return rng.random() ** rng.randint(1, 12)
    return rng.choice([32, 512, 4096, 2**44 - 1])


def test_the_parser_takes_exported_strings_and_refuses_bad_ones(allocconf, tmp_path):
    flags = report(allocconf, tmp_path, "flags", CONF)["flags"]
    defaults = {flag["key"].split(".")[1]: flag["default"] for flag in flags}
    del defaults["roundup_bypass_threshold_mb"]  # Only 1.13 has it.
    rng = random.Random(6)
    strings = []
    for _ in range(150):
        names = rng.sample(sorted(defaults), rng.randint(1, 8))
        sets = [f"--set=pytorch_cuda.{name}={draw(name, defaults[name], rng)}" for name in names]
        exported = report(allocconf, tmp_path, "export", "--target=pytorch-cuda", *sets)
        strings.append(exported["env"][CONF])
    assert all(any(f"{name}:" in text for text in strings) for name in defaults)

    # One for each of PyTorch's two parsers.
    bad = ["expandable_segments:true", "pinned_num_register_threads:3"]
    assert refused(strings + bad) == bad


@pytest.mark.parametrize("backend", ["native", "cudaMallocAsync"])
def test_pytorch_starts_under_run_with_the_settings(allocconf, tmp_path, backend):
    (tmp_path / "allocconf.toml").write_text(
        f'[pytorch_cuda]\nbackend = "{backend}"\nroundup_power2_divisions = "[256:1,>:4]"'
    )
    script = (
        "import torch; "
        "print(torch.cuda.get_allocator_backend(), torch._C._accelerator_getAllocatorSettings())"
    )
    printed = subprocess.check_output(
        [allocconf, "run", "--target", "pytorch-cuda", "--", sys.executable, "-c", script],
        cwd=tmp_path,
        env={**ENVIRONMENT, "PYTORCH_ALLOC_CONF": "pinned_free_catch_all:True"},
        text=True,
    )
    settings = f"roundup_power2_divisions:[256:1,>:4],backend:{backend},pinned_free_catch_all:True"
    assert printed.split() == [backend, settings]

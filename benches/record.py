"""Measures the slowdown of `allocconf record`. Usage: python benches/record.py ALLOCCONF"""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

ROUNDS = 3
#: The width of the model's layers, the batch size and the number of steps.
WORKLOADS = {"small": (16, 8, 500), "large": (1024, 1024, 8)}


def training_step(width: int, batch: int) -> Callable[[], None]:
    import torch

    torch.set_num_threads(1)
    layers = [(torch.nn.Linear(width, width), torch.nn.GELU()) for _ in range(4)]
    model = torch.nn.Sequential(*(module for layer in layers for module in layer))
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> None:
        optimizer.zero_grad()
        model(torch.randn(batch, width)).square().mean().backward()
        optimizer.step()

    step()
    return step


def cpu_seconds(step: Callable[[], None], steps: int) -> float:
    start = time.process_time()
    for _ in range(steps):
        step()
    return time.process_time() - start


def cost_of_sites(folder: str) -> float:
    """The recorder's time with call sites over its time without, in alternating short runs."""
    sys.path.insert(0, str(Path(__file__).parents[1] / "src/tuning/record/python"))
    from recorder import Recorder

    step = training_step(*WORKLOADS["small"][:2])

    def seconds(has_sites: bool) -> float:
        recorder = Recorder(f"{folder}/trace.csv", "cpu")
        if not has_sites:
            recorder._storages.find_site = lambda: ""
        recorder.start()
        try:
            step()
            return cpu_seconds(step, 5)
        finally:
            recorder.stop()

    return statistics.median(seconds(True) / seconds(False) for _ in range(40))


def compare(allocconf: str) -> None:
    def seconds(*command: str) -> float:
        return float(subprocess.run(command, check=True, capture_output=True).stdout)

    with tempfile.TemporaryDirectory() as folder:
        record = [allocconf, "record", "-o", f"{folder}/trace.csv", "--tensors-on", "cpu", "--"]
        for name in WORKLOADS:
            script = [sys.executable, __file__, name]
            ratios = [seconds(*record, *script) / seconds(*script) for _ in range(ROUNDS)]
            spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
            print(f"{name} operators: {statistics.median(ratios):.2f} times as long ({spread})")
        print(f"call sites: {cost_of_sites(folder):.2f} times the time of recording without them")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    elif sys.argv[1] in WORKLOADS:
        width, batch, steps = WORKLOADS[sys.argv[1]]
        print(cpu_seconds(training_step(width, batch), steps))
    else:
        compare(sys.argv[1])

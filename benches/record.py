"""Measures the slowdown of `allocconf record`. Usage: python benches/record.py ALLOCCONF"""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time

ROUNDS = 3
#: The width of the model's layers, the batch size and the number of steps.
WORKLOADS = {"small": (16, 8, 500), "large": (1024, 1024, 8)}


def training_seconds(width: int, batch: int, steps: int) -> float:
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
    start = time.process_time()
    for _ in range(steps):
        step()
    return time.process_time() - start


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


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    elif sys.argv[1] in WORKLOADS:
        print(training_seconds(*WORKLOADS[sys.argv[1]]))
    else:
        compare(sys.argv[1])

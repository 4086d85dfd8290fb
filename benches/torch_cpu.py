"""Compares `allocconf.torch` with other allocators. Usage: python benches/torch_cpu.py

It needs Linux, an optimised build of the package, and the Debian packages libtcmalloc-minimal4,
libjemalloc2 and libmimalloc2.0. Each job runs on one thread, and a run takes about 12 GiB.
"""

from __future__ import annotations

import hashlib
import os
import random
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from ctypes.util import find_library
from dataclasses import dataclass
from typing import Any

PRELOADED = {"tcmalloc": "tcmalloc_minimal", "jemalloc": "jemalloc", "mimalloc": "mimalloc"}
#: glibc that never maps a block of its own and never trims its heap.
UNTRIMMED = {"GLIBC_TUNABLES": f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={1 << 40}"}
#: A second copy of stock, whose difference from the first shows the noise.
CONTROL = "stock again"
VOCABULARY = 30522

#: Runs one step on inputs of the shape that it draws, and returns a tensor that depends on it all.
Step = Callable[[random.Random], Any]


def encoder() -> Any:
    """A transformer of the shape of MiniLM-L6."""
    from torch import nn

    layers = [
        nn.TransformerEncoderLayer(384, 12, 1536, activation="gelu", batch_first=True)
        for _ in range(6)
    ]
    return nn.Sequential(nn.Embedding(VOCABULARY, 384), *layers, nn.Linear(384, 2))


def mobile_net() -> Any:
    """A network of depthwise separable convolutions, of the shape of MobileNet."""
    from torch import nn

    def unit(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> Any:
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())

    layers, width = [unit(3, 32, 3, 2)], 32
    for outputs, stride in (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1):
        layers += [unit(width, width, 3, stride, groups=width), unit(width, outputs, 1)]
        width = outputs
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10))


def training(model: Any, inputs: Step) -> Step:
    import torch

    optimizer = torch.optim.AdamW(model.parameters())

    def step(shapes: random.Random) -> Any:
        optimizer.zero_grad()
        loss = model(inputs(shapes)).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def transformer_training() -> Step:
    import torch

    return training(encoder(), lambda _: torch.randint(VOCABULARY, (4, 128)))


def inference() -> Step:
    import torch

    model = encoder().eval().requires_grad_(False)
    return lambda shapes: model(
        torch.randint(VOCABULARY, (shapes.randint(1, 8), shapes.randint(32, 384)))
    )


def cnn_training() -> Step:
    import torch

    return training(mobile_net(), lambda shapes: torch.randn(8, 3, *[shapes.randint(128, 256)] * 2))


def generation() -> Step:
    """Decodes one token a step with the transformer's weights and a growing key-value cache."""
    import torch
    from torch.nn import functional

    embedding, *layers, _ = encoder().requires_grad_(False)
    caches = [torch.empty(2, 12, 0, 32) for _ in layers]
    tokens = [torch.tensor([0])]

    def step(_: random.Random) -> Any:
        state = embedding(tokens[-1])
        for index, layer in enumerate(layers):
            attention = layer.self_attn
            heads = functional.linear(state, attention.in_proj_weight).view(3, 12, 1, 32)
            caches[index] = torch.cat([caches[index], heads[1:]], dim=2)
            mixed = functional.scaled_dot_product_attention(heads[0], *caches[index])
            state = layer.norm1(state + attention.out_proj(mixed.view(1, 384)))
            state = layer.norm2(state + layer.linear2(layer.activation(layer.linear1(state))))
        tokens.append(functional.linear(state, embedding.weight).argmax(-1))
        return state

    return step


#: Each job with its number of turns, and its steps in each. The summary leaves out the last job.
JOBS = {
    "transformer training": (transformer_training, 8, 1),
    "inference": (inference, 16, 1),
    "CNN training": (cnn_training, 12, 1),
    "generation": (generation, 16, 8),
}


@dataclass
class Result:
    seconds: float
    peak_mib: float


def serve(job: str, contender: str) -> None:
    """Takes a turn for each line of input, and prints what it cost."""
    import torch

    if contender == "allocconf":
        import allocconf

        allocconf.torch.install()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    build, _, steps = JOBS[job]
    step, shapes = build(), random.Random(0)
    for _line in sys.stdin:
        start = time.process_time()
        outputs = [step(shapes) for _ in range(steps)]
        seconds = time.process_time() - start
        peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(seconds, peak_mib, hashlib.sha256(outputs[-1].numpy().tobytes()).hexdigest())


def contenders() -> dict[str, dict[str, str]]:
    """The variables of each contender."""
    variables = {"stock": {}, CONTROL: {}, "glibc, no trimming": UNTRIMMED}
    for name, library in PRELOADED.items():
        variables[name] = {"LD_PRELOAD": find_library(library) or sys.exit(f"install {name}")}
    return {**variables, "allocconf": {}}


def measure(job: str) -> dict[str, Result]:
    """Runs the job in one process for each contender. They take turns, so they share any noise."""
    processes = {
        name: subprocess.Popen(
            [sys.executable, "-u", __file__, job, name],
            env={**os.environ, **variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        for name, variables in contenders().items()
    }
    results = {name: Result(0, 0) for name in processes}
    for turn in range(JOBS[job][1] + 1):
        digests = set()
        for name in random.sample(list(processes), len(processes)):
            requests, replies = processes[name].stdin, processes[name].stdout
            assert requests and replies
            requests.write(b"\n")
            seconds, peak_mib, digest = replies.readline().split()
            # The first turn warms up.
            results[name].seconds += float(seconds) if turn > 0 else 0
            results[name].peak_mib = float(peak_mib)
            digests.add(digest)
        if len(digests) > 1:
            sys.exit(f"the contenders gave different results for {job}")
    for process in processes.values():
        process.communicate()
    return results


def compare() -> None:
    jobs = [measure(job) for job in JOBS]
    mean, summarised = statistics.geometric_mean, jobs[:-1]
    peers = [name for name in jobs[0] if name not in ("allocconf", CONTROL)]
    columns = ["Allocator", "CPU time / stock", "/ fastest peer", "Peak RSS / stock", *JOBS]
    print(f"| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}")
    for name in jobs[0]:
        ratios = [
            mean(job[name].seconds / job["stock"].seconds for job in summarised),
            mean(job[name].seconds / min(job[p].seconds for p in peers) for job in summarised),
            mean(job[name].peak_mib / job["stock"].peak_mib for job in summarised),
        ]
        cells = [f"{ratio:.2f}" for ratio in ratios]
        cells += [f"{job[name].seconds:.2f} s, {job[name].peak_mib:.0f} MiB" for job in jobs]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        serve(*sys.argv[1:])
    else:
        compare()

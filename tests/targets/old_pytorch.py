"""old_pytorch.py ALLOCCONF RELEASE LIBRARIES: compares allocconf with PyTorch's own parser.

LIBRARIES is a folder with `libc10`, `libc10_cuda` and `libcudart` of a release from 2.2 to 2.9.
"""

import ctypes
import json
import os
import random
import resource
import subprocess
import sys
from pathlib import Path

CONF = "PYTORCH_CUDA_ALLOC_CONF"
# CUDAAllocatorConfig::roundup_power2_divisions(size_t), whose first call parses the variable.
DIVISIONS = "_ZN3c104cuda20CUDACachingAllocator19CUDAAllocatorConfig24roundup_power2_divisionsEm"
TYPOS = [*",,::[]=; \t0139.-G>", ""]

allocconf, release, libraries = sys.argv[1:]


def real_table(text):
    """The roundup table that PyTorch makes of `text`, or None if it refuses the string."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.close(2)
            os.environ[CONF] = text
            divisions = ctypes.CDLL(f"{libraries}/libc10_cuda.so")[DIVISIONS]
            table = [divisions(ctypes.c_size_t(1 << (20 + slot))) for slot in range(16)]
            os.write(writer, json.dumps(table).encode())
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    return json.loads(answer or "null")


def report(command, text):
    arguments = [allocconf, command, f"--target=pytorch-cuda@{release}", "--format=json"]
    return json.loads(subprocess.run(arguments, env={CONF: text}, capture_output=True).stdout)


def strings():
    cases = Path(__file__).parent.parent / "data/cases/releases.jsonl"
    variables = [json.loads(line)["env"] for line in cases.read_text().splitlines()]
    seeds = sorted({env[CONF] for env in variables if CONF in env})
    yield from seeds
    valid = [text for text in seeds if real_table(text) is not None]
    rng = random.Random(14)
    for _ in range(400):
        text = ",".join(rng.sample(valid, rng.randint(1, 2)))
        start = rng.randrange(len(text) + 1)
        yield text[:start] + rng.choice(TYPOS) + text[start + rng.randint(0, 1) :]


resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
for library in [*Path(libraries).glob("libcudart*"), Path(libraries, "libc10.so")]:
    ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)

failures, accepted, total = [], 0, 0
# The asynchronous backend asks for a driver.
for text in (text for text in strings() if "Async" not in text):
    shown, real = report("show", text), real_table(text)
    ours = shown["settings"]["roundup_power2_divisions"]["value"] if shown["starts"] else None
    total += 1
    if ours != real:
        failures.append(f"{text!r}: PyTorch gives {real}, and allocconf {ours}")
    elif real is not None:
        accepted += 1
        exported = report("export", text)["env"].get(CONF)
        if exported is not None and real_table(exported) != real:
            failures.append(f"{text!r} is exported as {exported!r}, which PyTorch reads otherwise")

print(*failures, f"PyTorch {release}: {total} strings, {accepted} accepted", sep="\n")
sys.exit(bool(failures) or not 0 < accepted < total)

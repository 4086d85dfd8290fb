"""Writes a made-up CUDA snapshot in each pickle protocol, and a pickle that holds a class."""

import pickle
from collections import OrderedDict
from pathlib import Path

BASE = 0x7F00_0000_0000
FRAMES = [{"name": "forward é", "filename": "models/" * 40 + "net.py", "line": -1}]


def event(action: str, offset: int, size: int) -> dict[str, object]:
    return {"action": action, "addr": BASE + offset, "size": size, "frames": FRAMES}


def block(state: str, offset: int, size: int) -> dict[str, object]:
    return {"state": state, "address": BASE + offset, "size": 512, "requested_size": size}


SNAPSHOT = {
    "segments": [
        {
            "device": 1,
            "address": BASE,
            "segment_pool_id": (0, 0),
            "is_expandable": False,
            "blocks": [block("active_allocated", 0, 100), block("inactive", 512, 0)],
        }
    ],
    "device_traces": [
        [],
        [
            event("alloc", 1024, 5 << 30),
            event("free_requested", 512, 300),
            event("free_completed", 512, 300),
            event("free_requested", 1024, 5 << 30),
            event("free_completed", 1024, 5 << 30),
        ],
    ],
    "allocator_settings": {"threshold": 0.5, "limit": None, "huge": 1 << 300},
}

for protocol in range(6):
    Path(__file__).with_name(f"protocol-{protocol}.pickle").write_bytes(
        pickle.dumps(SNAPSHOT, protocol)
    )
Path(__file__).with_name("class.pickle").write_bytes(pickle.dumps(OrderedDict(segments=[]), 4))

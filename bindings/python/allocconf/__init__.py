"""Check and set the allocator settings of PyTorch, TensorFlow and JAX, and tune them on traces.

Only `record` and `torch.install` import a framework.
"""

from . import _native

# It stays out of `__all__`, where `import *` would let it hide PyTorch.
from . import torch as torch
from ._allocator import Allocator, Buffer
from ._commands import explain, replay, tune
from ._diagnostics import (
    ConfigError,
    ConfigWarning,
    DeprecatedSettingWarning,
    Diagnostic,
    OutOfMemoryError,
    Place,
    TooLateWarning,
)
from ._flags import Flags, Size, flag
from ._record import Recording, record
from ._results import Answer, Explanation, FailedRequest, Leak, Replay, Site, Tuning, Usage
from ._settings import apply, check
from ._stats import MemoryStats, normalize_stats

__all__ = [
    "Allocator",
    "Answer",
    "Buffer",
    "ConfigError",
    "ConfigWarning",
    "DeprecatedSettingWarning",
    "Diagnostic",
    "Explanation",
    "FailedRequest",
    "Flags",
    "Leak",
    "MemoryStats",
    "OutOfMemoryError",
    "Place",
    "Recording",
    "Replay",
    "Site",
    "Size",
    "TooLateWarning",
    "Tuning",
    "Usage",
    "apply",
    "check",
    "explain",
    "flag",
    "normalize_stats",
    "record",
    "replay",
    "tune",
]
__version__: str = _native.VERSION

# Tracebacks and pickles name these classes, and should not name a private module.
for _name in __all__:
    if globals()[_name].__module__ in (f"{__name__}._diagnostics", f"{__name__}._results"):
        globals()[_name].__module__ = __name__

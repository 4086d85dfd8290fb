"""Check and set the allocator settings of PyTorch, TensorFlow and JAX, and record their traces.

Only `record` imports a framework.
"""

from . import _native
from ._allocator import Allocator, Buffer
from ._diagnostics import (
    ConfigError,
    ConfigWarning,
    DeprecatedSettingWarning,
    Diagnostic,
    OutOfMemoryError,
    Place,
    TooLateWarning,
)
from ._record import Recording, record
from ._settings import apply, check
from ._stats import MemoryStats, normalize_stats

__all__ = [
    "Allocator",
    "Buffer",
    "ConfigError",
    "ConfigWarning",
    "DeprecatedSettingWarning",
    "Diagnostic",
    "MemoryStats",
    "OutOfMemoryError",
    "Place",
    "Recording",
    "TooLateWarning",
    "apply",
    "check",
    "normalize_stats",
    "record",
]
__version__: str = _native.VERSION

# Tracebacks and pickles name these classes, and should not name a private module.
for _name in __all__:
    if globals()[_name].__module__ == f"{__name__}._diagnostics":
        globals()[_name].__module__ = __name__

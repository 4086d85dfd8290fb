"""Gives an operator's kernel the dispatch keys that it has when nothing is recorded.

PyTorch switches off every key above Python's while a dispatch mode runs, also for the operators
that a kernel calls. Three kinds are on in a plain run: lazy views, ADInplaceOrView and autocast.
Autograd, functionalization, tracing and the function transforms have done their work by then, and
either switch themselves off or have unwrapped their tensors.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

_Key = torch._C.DispatchKey
#: Without these, a kernel's own `conj()`, negated view or lazy zero is misread.
_LAZY_VIEWS = ("Conjugate", "Negative", "ZeroTensor", "Named")
_AUTOCAST = tuple(name for name in _Key.__members__ if name.startswith("Autocast"))
#: The parts of `cdist` and `pinverse`, which the CPU's autocast runs in full precision.
_PARTS_IN_FULL_PRECISION = ("aten::_euclidean_dist", "aten::linalg_pinv")


def has_kernel(operator: Any, key: Any) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), key))


@functools.cache
def _keys_to_restore(operator: Any, is_inference: bool, is_composite: bool) -> Any:
    # Only the keys at the outermost operator's entry are known. Outside inference_mode, this one
    # may be a part of another, for which autocast switched itself off.
    if is_inference or operator.namespace != "aten":
        names = list(_AUTOCAST)
    else:
        names = [] if operator._schema.name in _PARTS_IN_FULL_PRECISION else ["AutocastCPU"]
    # This key counts changes in place. Autograd switches it off, unless the operator makes some.
    schema = operator._schema
    is_in_place = schema.is_mutable and all(result.alias_info for result in schema.returns)
    if is_inference or is_composite or is_in_place:
        names.append("ADInplaceOrView")
    # A key's own kernel has run already, and switched the key off.
    names = [name for name in names if not has_kernel(operator, getattr(_Key, name))]
    if is_composite:
        # Each of its parts then saves the keys at its own entry.
        names.append("PythonTLSSnapshot")
    keys = [getattr(_Key, name) for name in (*_LAZY_VIEWS, *names) if hasattr(_Key, name)]
    return functools.reduce(lambda a, b: a | b, map(torch._C.DispatchKeySet, keys))


def call(operator: Any, args: Any, kwargs: Any, kernel: Any = None) -> Any:
    """Calls `operator` from a dispatch mode. A `kernel` is one whose parts the mode will see."""
    included = torch._C._dispatch_tls_local_include_set()
    excluded = torch._C._dispatch_tls_local_exclude_set()
    if not excluded.has(_Key.PythonTLSSnapshot):
        # It did not come through the dispatcher, so nothing was switched off.
        return (kernel or operator)(*args, **kwargs)
    wanted = _keys_to_restore(operator, torch.is_inference_mode_enabled(), kernel is not None)
    with torch._C._RestorePythonTLSSnapshot():
        excluded = excluded - (wanted - torch._C._dispatch_tls_local_exclude_set())
        if kernel:
            # In here the snapshot is set aside, which lets the parts take theirs.
            with torch._C._ForceDispatchKeyGuard(included, excluded):
                return kernel(*args, **kwargs)
    with torch._C._ForceDispatchKeyGuard(included, excluded):
        return operator(*args, **kwargs)

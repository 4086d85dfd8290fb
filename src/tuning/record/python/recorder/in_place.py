"""Finds the copies that PyTorch makes only because there is a dispatch mode.

Under a mode PyTorch treats every tensor as a subclass, and so avoids some in-place operators. The
copy is still made, but in the trace it reuses the row of the temporary that it replaces.
"""

from __future__ import annotations

import threading
import weakref
from types import FrameType
from typing import Any

import torch

_aten = torch.ops.aten
_ZEROS = {_aten.zeros, _aten.new_zeros, _aten.zeros_like}
#: The operators with which the gradients of `gather`, indexing and `topk` write into zeros.
_SCATTERS = {
    _aten.index_add,
    _aten.index_put,
    _aten.masked_scatter,
    _aten.put,
    _aten.scatter,
    _aten.scatter_add,
}
_LINEAR = torch.nn.Linear.forward.__code__
ENGINE_CALLERS = ("torch.autograd", "torch.autograd.graph")


class Temporaries(threading.local):
    """Follows the operators of one thread."""

    def __init__(self) -> None:
        self._previous: Any = None
        self._node: int | None = None
        #: The storages that the current node of a backward pass has made.
        self._of_node: weakref.WeakSet[Any] = weakref.WeakSet()

    def replaced_by(self, operator: Any, args: Any, result: Any, caller: FrameType | None) -> Any:
        """The argument that a plain run would have changed in place, if there is one."""
        kind = operator.overloadpacket
        previous, self._previous = self._previous, kind
        if caller and caller.f_code is _LINEAR:
            # The bias, where the input is not contiguous.
            return args[0] if kind is _aten.add and _is_same_size(args[0], result) else None
        node = torch._C._current_autograd_node()
        if node is None or torch.is_grad_enabled() or not _is_dense(result):
            return None
        if node._sequence_nr() != self._node:
            self._node, self._of_node = node._sequence_nr(), weakref.WeakSet()
        self._of_node.add(result.untyped_storage())
        # A hook or a `Function` in Python does the same when it is not recorded.
        if caller and caller.f_globals.get("__name__") not in ENGINE_CALLERS:
            return None
        if kind in _SCATTERS and previous in _ZEROS and _is_same_size(args[0], result):
            return args[0]
        if kind is _aten.add and _is_same_size(args[0], result):
            # A gradient that waits for its node, as opposed to a term of this node's formula.
            return None if args[0].untyped_storage() in self._of_node else args[0]
        return None


def is_fake(kind: type) -> bool:
    return kind.__name__ == "FakeTensor"


def _is_dense(value: Any) -> bool:
    return (type(value) is torch.Tensor or is_fake(type(value))) and value.layout is torch.strided


def _is_same_size(argument: Any, result: Any) -> bool:
    return (
        _is_dense(argument)
        and _is_dense(result)
        and type(result.untyped_storage().nbytes()) is int
        and argument.untyped_storage().nbytes() == result.untyped_storage().nbytes()
    )

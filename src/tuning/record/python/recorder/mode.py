"""The dispatch mode that shows a recorder the arguments and results of every operator."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch
from torch.utils import _python_dispatch as modes

from . import dispatch_keys, in_place, scratch

if TYPE_CHECKING:
    from . import Recorder

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_OWN_FILES = (__file__, dispatch_keys.__file__, scratch.__file__, torch._ops.__file__)
_frames: Any = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)
_CAN_SKIP_FRAMES = hasattr(_frames, "set_code_exec_strategy")


class RecordingMode(modes.TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder
        self._temporaries = in_place.Temporaries()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # PyTorch's way to keep the compiler out of `__torch_dispatch__` imports the compiler.
        return not _CAN_SKIP_FRAMES

    @staticmethod
    def remove_ended() -> None:
        """A forked child, or a thread that outlives a recording, still has that one's mode."""
        while isinstance(modes._get_current_dispatch_mode(), RecordingMode):
            modes._pop_mode()

    @contextlib.contextmanager
    def in_this_thread(self) -> Iterator[None]:
        # Entering the mode would also set process-wide flags, which threads restore out of order.
        modes._push_mode(self)
        try:
            yield
        finally:
            if modes._get_current_dispatch_mode() is self:
                modes._pop_mode()

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, recorder = kwargs or {}, self._recorder
        try:
            scratch_sizes: list[int] = []
            replaced = None
            if not _is_dispatched(operator):
                result = operator(*args, **kwargs)
            elif types or torch._C._len_torch_dispatch_stack() or not recorder._active:
                # A subclass or another mode handles the operator next, or recording has stopped.
                result = dispatch_keys.call(operator, args, kwargs)
                if recorder.device == "meta" and all(map(in_place.is_fake, types)):
                    with torch._C.DisableTorchFunction():
                        replaced = self._temporaries.replaced_by(operator, args, result, _caller())
            elif _is_composite(operator) and all(map(_is_plain, args)):
                # Under inference_mode, operators such as attention hide their temporaries.
                with self.in_this_thread():
                    kernel = functools.partial(operator._op_dk, _COMPOSITE)
                    return dispatch_keys.call(operator, args, kwargs, kernel)
            else:
                if recorder.device == "cpu" and scratch.may_have_scratch(operator):
                    result, scratch_sizes = scratch.measure(
                        dispatch_keys.call, operator, args, kwargs
                    )
                else:
                    result = dispatch_keys.call(operator, args, kwargs)
                with torch._C.DisableTorchFunction():
                    replaced = self._temporaries.replaced_by(operator, args, result, _caller())
            # Arguments too: their memory may have come from elsewhere, or been resized.
            values = (*args, *kwargs.values(), result)
            recorder._track(values, scratch_sizes if replaced is None else (), replaced)
            return result
        except BaseException as error:
            recorder._track_error(error)
            # Remove the recorder's frames from the script's traceback.
            entry = error.__traceback__
            while entry and entry.tb_frame.f_code.co_filename in _OWN_FILES:
                entry = entry.tb_next
            error.__traceback__ = entry
            raise


if _CAN_SKIP_FRAMES:
    _frames.set_code_exec_strategy(
        RecordingMode.__torch_dispatch__.__code__,
        _frames._FrameExecStrategy(_frames._FrameAction.SKIP, _frames._FrameAction.SKIP),
    )


def _caller() -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_filename in _OWN_FILES:
        frame = frame.f_back
    return frame


@functools.cache
def _is_dispatched(operator: Any) -> bool:
    """False for higher-order operators, and for queries such as a tensor's device."""
    return isinstance(operator, torch._ops.OpOverload) and bool(
        torch._C._dispatch_has_kernel(operator.name())
    )


@functools.cache
def _is_composite(operator: Any) -> bool:
    own_kernels = ("CPU", "CUDA", "MPS", "XPU", "CompositeExplicitAutograd")
    return (
        dispatch_keys.has_kernel(operator, _COMPOSITE)
        and not any(dispatch_keys.has_kernel(operator, key) for key in own_kernels)
        and not operator.is_view
    )


def _is_plain(value: Any) -> bool:
    return not isinstance(value, torch.Tensor) or (
        value.layout is torch.strided and not value.is_nested and not value.is_quantized
    )

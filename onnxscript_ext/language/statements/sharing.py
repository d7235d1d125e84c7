"""Finding another name that would see an array or tensor change, if it were changed in place."""

from __future__ import annotations

import collections
import contextlib
import functools
import sys
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from onnxscript_ext.bytecode import ITEM, PREFIX, global_names
from onnxscript_ext.effects.snapshots import read_cell
from onnxscript_ext.language.rewrite.later_reads import read_later
from onnxscript_ext.language.rewrite.names import HOOKS
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.tensors.views import may_overlap
from onnxscript_ext.trees import has_attribute_dict

RUNNING_LOOP = "for"
"""What `seen_by` gives, in place of a name, for a loop that is going over the value."""

_looped_over: ContextVar[tuple[Any, ...]] = ContextVar("looped_over", default=())
_HOLD_NO_ARRAYS = (type(None), int, float, str, type, ModuleType)


@contextlib.contextmanager
def looping_over(arrays: Iterable[Any]) -> Iterator[None]:
    """Note that a loop reads the rows of these, as NumPy's would after they were changed."""
    token = _looped_over.set((*_looped_over.get(), *arrays))
    try:
        yield
    finally:
        _looped_over.reset(token)


def seen_by(value: Any, variable: str | None = None, holder: Any = None) -> str | None:
    """The name of a variable that may still be read, and that leads to the value's memory.

    The ``variable`` being assigned does not count, nor one item or attribute of ``holder``.
    """
    visited: dict[int, Any] = {}
    for name, root in _live_variables(variable):
        pending = [root]
        while pending:
            item = pending.pop()
            if isinstance(item, Tensor | np.ndarray):
                if may_overlap(item, value):
                    return name
            elif not isinstance(item, _HOLD_NO_ARRAYS) and id(item) not in visited:
                visited[id(item)] = item
                parts = list(_parts(item, variable))
                own = next((k for k, p in enumerate(parts) if item is holder and p is value), None)
                pending += (part for k, part in enumerate(parts) if k != own)
    # A value with fewer axes is taken for the row that the loop has already read.
    wholes = (whole for whole in _looped_over.get() if _rank(whole) == _rank(value))
    return RUNNING_LOOP if any(may_overlap(whole, value) for whole in wholes) else None


def _rank(value: Any) -> int:
    return len(value.dims or ()) if isinstance(value, Tensor) else np.ndim(value)


def rewritten_frames() -> list[FrameType]:
    """The frames of the running scripts and helpers, innermost first."""
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if HOOKS in frame.f_code.co_freevars:
            frames.append(frame)
        frame = frame.f_back
    return frames


def _live_variables(assigned: str | None) -> Iterator[tuple[str, Any]]:
    running = None  # The innermost block of a function knows the line that it is on.
    for frame in rewritten_frames():
        running, code = running or frame, frame.f_code
        if code.co_varnames[:1] == (ITEM,):
            continue
        live = {*read_later(running), *code.co_freevars}
        scope = {name: frame.f_globals.get(name) for name in global_names(code)}
        scope |= {name: value for name, value in frame.f_locals.items() if name in live}
        yield from ((n, v) for n, v in scope.items() if n != assigned and not n.startswith(PREFIX))
        running = None
        assigned = assigned if assigned in code.co_freevars else None


def _parts(value: Any, assigned: str | None) -> Iterable[Any]:
    if isinstance(value, list):
        return list.copy(value)  # Without the checks of `Rows`.
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, tuple | collections.deque):
        return value
    if isinstance(value, FunctionType):
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        held = [read_cell(cell, None) for name, cell in cells if name != assigned]
        return [*held, value.__defaults__]
    if isinstance(value, MethodType):
        return [value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    slots = [getattr(value, name, None) for name in getattr(type(value), "__slots__", ())]
    return [*slots, *(vars(value).values() if has_attribute_dict(value) else ())]

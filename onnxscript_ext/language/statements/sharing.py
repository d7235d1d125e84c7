"""Finding another name that would see an array or tensor change, if it were changed in place."""

from __future__ import annotations

import collections
import functools
import sys
from collections.abc import Iterable, Iterator
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

import numpy as np

from onnxscript_ext.bytecode import ITEM, PREFIX, global_names
from onnxscript_ext.effects.snapshots import read_cell
from onnxscript_ext.language.rewrite.later_reads import read_later
from onnxscript_ext.language.rewrite.names import HOOKS
from onnxscript_ext.tensors.tensor import Tensor

T = TypeVar("T")

_HOLD_NO_ARRAYS = (type(None), int, float, str, type, ModuleType)


def as_view(part: T, whole: Any, index: Any = ()) -> T:
    """Note that in NumPy ``part`` would share the memory of ``whole``, and return it."""
    is_copy = any(map(_is_array_index, index if isinstance(index, tuple) else (index,)))
    if isinstance(part, Tensor) and part is not whole and not is_copy:
        part.viewed = whole
    return part


def _is_array_index(index: Any) -> bool:
    return index.dims != () if isinstance(index, Tensor) else isinstance(index, list | np.ndarray)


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
                if _overlap(item, value):
                    return name
            elif not isinstance(item, _HOLD_NO_ARRAYS) and id(item) not in visited:
                visited[id(item)] = item
                parts = list(_parts(item, variable))
                own = next((k for k, p in enumerate(parts) if item is holder and p is value), None)
                pending += (part for k, part in enumerate(parts) if k != own)
    return None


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
    return [*slots, *(vars(value).values() if type(value).__dictoffset__ else ())]


def _overlap(a: Any, b: Any) -> bool:
    """Two views of one tensor are taken to be apart, as its rows are."""
    ours, theirs = _wholes(a), _wholes(b)
    if any(whole is b for whole in ours) or any(whole is a for whole in theirs):
        return True
    x, y = ours[-1], theirs[-1]
    return isinstance(x, np.ndarray) and isinstance(y, np.ndarray) and np.shares_memory(x, y)


def _wholes(value: Any) -> list[Any]:
    """The value, what it is a view of, and so on."""
    chain = [value]
    while isinstance(chain[-1], Tensor) and hasattr(chain[-1], "viewed"):
        chain.append(chain[-1].viewed)
    return chain

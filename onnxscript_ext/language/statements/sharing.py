"""Finding another name that would see an array or tensor change, if it were changed in place."""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import sys
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from onnxscript_ext.bytecode import PREFIX, global_names, is_block
from onnxscript_ext.effects.snapshots import read_cell
from onnxscript_ext.language.rewrite.later_reads import read_after_store, read_later
from onnxscript_ext.language.rewrite.names import GIVEN, HOOKS, PENDING
from onnxscript_ext.language.statements import helpers
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.tensors.views import may_overlap
from onnxscript_ext.trees import has_attribute_dict

RUNNING_LOOP = "for"
"""What `seen_by` gives, in place of a name, for a loop that is going over the value."""

_looped_over: ContextVar[tuple[Any, ...]] = ContextVar("looped_over", default=())
_HOLD_NO_ARRAYS = (type(None), int, float, str, type, ModuleType)


class LoopedItems(dict[int, tuple[list[Any], list[Any]]]):
    """By its id, each list that a loop of the model filled, and the items that a step gave it."""


@contextlib.contextmanager
def looping_over(arrays: Iterable[Any]) -> Iterator[None]:
    """Note that a loop reads the rows of these, as NumPy's would after they were changed."""
    token = _looped_over.set((*_looped_over.get(), *arrays))
    try:
        yield
    finally:
        _looped_over.reset(token)


class Holder(NamedTuple):
    """A way by which an array or tensor may still be read."""

    name: str
    """A variable that leads to it, or `RUNNING_LOOP`."""
    array: Any
    is_argument: bool = False
    """Whether it was passed in by code that is not converted, and that may read anything."""


def seen_by(value: Any, variable: str | None = None, holder: Any = None) -> str | None:
    """The name of a variable that may still be read, and that leads to the value's memory.

    The ``variable`` being assigned does not count, nor one item or attribute of ``holder``.
    """
    found = holders(value, variable, holder)
    return next((other.name for other in found if may_overlap(other.array, value)), None)


def holders(
    value: Any, variable: str | None = None, holder: Any = None, *, is_storing: bool = False
) -> Iterator[Holder]:
    """All the arrays and tensors that may still be read, but for the one that is being replaced.

    For an assignment to an item, that includes what the converted code was given from outside.
    """
    if is_storing:
        for name, root, is_argument in _from_outside():
            yield from (Holder(name, array, is_argument) for array in _arrays_in(root, {}))
    visited: dict[int, Any] = {}
    for name, root in _live_variables(variable, is_storing):
        arrays = _arrays_in(root, visited, variable, (holder, value))
        yield from (Holder(name, array) for array in arrays)
    # A value with fewer axes is taken for the row that the loop has already read.
    wholes = (whole for whole in _looped_over.get() if _rank(whole) == _rank(value))
    yield from (Holder(RUNNING_LOOP, whole) for whole in wholes)


def _arrays_in(
    root: Any,
    visited: dict[int, Any],
    variable: str | None = None,
    replaced: tuple[Any, Any] = (None, None),
) -> Iterator[Any]:
    holder, value = replaced
    pending = [root]
    while pending:
        item = pending.pop()
        if isinstance(item, Tensor | np.ndarray):
            yield item
        elif not isinstance(item, _HOLD_NO_ARRAYS) and id(item) not in visited:
            visited[id(item)] = item
            parts = list(_parts(item, variable))
            own = next((k for k, p in enumerate(parts) if item is holder and p is value), None)
            pending += (part for k, part in enumerate(parts) if k != own)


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


def _caller(frame: FrameType) -> FrameType | None:
    """The frame that made the call, past our own stand-ins for constructors and dispatchers."""
    caller = frame.f_back
    return caller.f_back if caller and caller.f_globals is vars(helpers) else caller


def _from_outside() -> Iterator[tuple[str, Any, bool]]:
    """The globals and arguments that outlive the converted code, each with whether it is passed."""
    frames = rewritten_frames()
    functions = [frame for frame in frames if not is_block(frame.f_code)]
    for frame in functions:
        yield from ((n, frame.f_globals.get(n), False) for n in global_names(frame.f_code))
        if _caller(frame) not in frames:
            names, star, stars, values = inspect.getargvalues(frame)
            given = {n: values.get(n) for n in (*names, star, stars) if n} | values.get(GIVEN, {})
            yield from ((name, value, True) for name, value in given.items())
    for frame in functions[-1:]:
        yield from ((name, frame.f_locals.get(name), False) for name in frame.f_code.co_freevars)


def _live_variables(assigned: str | None, is_storing: bool) -> Iterator[tuple[str, Any]]:
    running = None  # The innermost block of a function knows the line that it is on.
    read = read_after_store if is_storing else read_later
    for frame in rewritten_frames():
        running, code = running or frame, frame.f_code
        if is_storing:
            yield from ((PENDING, v) for n, v in frame.f_locals.items() if n.startswith(PENDING))
        if is_block(frame.f_code):
            continue
        live, read = {*read(running), *code.co_freevars}, read_later
        scope = {name: frame.f_globals.get(name) for name in global_names(code)}
        scope |= {name: value for name, value in frame.f_locals.items() if name in live}
        yield from ((n, v) for n, v in scope.items() if n != assigned and not n.startswith(PREFIX))
        running = None
        assigned = assigned if assigned in code.co_freevars else None


def _parts(value: Any, assigned: str | None) -> Iterable[Any]:
    if isinstance(value, list):
        # A copy skips the checks of `TrackedList`.
        return [*list.copy(value), *engine().state(LoopedItems).get(id(value), (None, ()))[1]]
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

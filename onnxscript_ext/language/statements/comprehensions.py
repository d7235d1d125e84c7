"""List comprehensions and generator expressions, as loops of the model where they must be."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from onnxscript_ext.control import conditions
from onnxscript_ext.control.api import stack
from onnxscript_ext.control.entry import callee
from onnxscript_ext.effects.collected import TrackedList
from onnxscript_ext.language.statements.iterables import as_walk, is_run_time, known_length
from onnxscript_ext.language.statements.loop_statements import run_appending
from onnxscript_ext.tensors.eager import engine
from onnxscript_ext.tensors.tracer import Tracer

Comprehension = Callable[[Iterable[Any]], Iterable[Any]]


class _Kept(NamedTuple):
    """What a comprehension's `if` leaves of one item."""

    items: TrackedList


def kept(condition: Any, item: conditions.Arm) -> _Kept:
    """``item() ... if condition``, which stands for the item in a rewritten comprehension."""
    items = TrackedList()
    conditions.choose(condition, lambda: items.append(item()), lambda: None, (item, items))
    return _Kept(items)


def generated(values: Iterable[Any]) -> Iterator[Any]:
    """The items of a rewritten comprehension, one at a time."""
    for value in values:
        yield from value.items if isinstance(value, _Kept) else (value,)


def run_comprehension(iterable: Any, compute: Comprehension) -> TrackedList:
    """``[... for item in iterable]``."""
    walk = as_walk(iterable) if is_run_time(iterable) else None
    rows = TrackedList()

    def append(item: Any) -> None:
        _extend(rows, compute([item]))

    append.__module__ = compute.__module__  # So that a watch looks into it, as into the user's.
    is_counted = walk is None or (isinstance(walk.length, int) and walk.length > 0)
    if is_counted:
        _extend(rows, compute(iterable if walk is None else walk))
    if walk is not None and not (is_counted and isinstance(engine(), Tracer)):
        run_appending(walk, append)
    return rows


def _extend(rows: TrackedList, values: Iterable[Any]) -> None:
    for value in values:
        rows.extend(value.items if isinstance(value, _Kept) else (value,))


def consumer(function: Any) -> Any:
    """What to call with the two halves of a generator expression, and any other arguments.

    A function that reads all the items at once gets a list, which a loop of the model can fill.
    One that may stop early gets that only if Python cannot go over the items.
    """

    def is_among(*functions: Any) -> bool:
        return any(function is callee(other) for other in functions)

    def call(iterable: Any, generate: Any, /, *args: Any, **kwargs: Any) -> Any:
        needs_loop = is_run_time(iterable) and known_length(iterable) is None
        if is_among(list, stack, sum, max, min, np.stack, np.sum) or (
            needs_loop and is_among(all, any)
        ):
            return function(run_comprehension(iterable, generate), *args, **kwargs)
        return function(generated(generate(iterable)), *args, **kwargs)

    return call

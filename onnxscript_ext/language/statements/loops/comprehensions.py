"""List comprehensions and generator expressions, as loops of the model where they must be."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from onnxscript_ext.control import conditions
from onnxscript_ext.control.api import stack
from onnxscript_ext.control.entry import callee
from onnxscript_ext.effects.collected import TrackedList
from onnxscript_ext.language.statements.loops.iterables import as_walk, is_run_time
from onnxscript_ext.language.statements.loops.loop_statements import run_appending
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.engines.tracer import Tracer

Comprehension = Callable[[Iterable[Any]], Iterable[Any]]


class _Several(NamedTuple):
    """Any number of items, which a rewritten comprehension gives in place of one."""

    items: Iterable[Any]


def kept(condition: Any, item: conditions.Arm) -> Any:
    """``item() ... if condition``, as the item of a rewritten comprehension."""
    test = conditions.truth(condition)
    if (holds := conditions.decided(test)) is not None:
        return item() if holds else _Several(())
    items = TrackedList()
    conditions.choose(test, lambda: _extend(items, [item()]), lambda: None, (item, items))
    return _Several(items)


def spliced(iterable: Any, compute: Comprehension) -> _Several:
    """A further ``for``, as the item of a rewritten comprehension."""
    is_loop = is_run_time(iterable) and isinstance(engine(), Tracer)
    return _Several(run_comprehension(iterable, compute) if is_loop else compute(iterable))


def generated(values: Iterable[Any]) -> Iterator[Any]:
    """The items of a rewritten comprehension, one at a time."""
    for value in values:
        yield from generated(value.items) if isinstance(value, _Several) else (value,)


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
        if not isinstance(value, _Several):
            rows.append(value)
        elif isinstance(value.items, TrackedList):
            rows.extend(value.items)
        else:
            _extend(rows, value.items)


def _first(items: TrackedList, *default: Any) -> Any:
    """``next``. With no item and no default, the model fails."""
    if not default:
        return items[0]
    return conditions.choose(items, lambda: items[0], lambda: default[0], (items,))


def consumer(function: Any) -> Any:
    """What to call with the two halves of a generator expression, and any other arguments.

    A function that reads all the items at once gets a list, which a loop of the model can fill.
    One that may stop early gets that only for a tensor, in a conversion.
    """

    def is_among(*functions: Any) -> bool:
        return any(function is callee(other) for other in functions)

    def call(iterable: Any, generate: Any, /, *args: Any, **kwargs: Any) -> Any:
        needs_loop = is_run_time(iterable) and isinstance(engine(), Tracer)
        if needs_loop and is_among(next):
            return _first(run_comprehension(iterable, generate), *args)
        if is_among(list, stack, sum, max, min, np.stack, np.sum) or (
            needs_loop and is_among(all, any)
        ):
            return function(run_comprehension(iterable, generate), *args, **kwargs)
        return function(generated(generate(iterable)), *args, **kwargs)

    return call

"""``min`` and ``max`` of items that are compared by keys or tuples which only the run gives."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxscript_ext import trees
from onnxscript_ext.control import conditions
from onnxscript_ext.control.entry import callee
from onnxscript_ext.effects.collected import TrackedList
from onnxscript_ext.language.statements import builtins
from onnxscript_ext.language.statements.loops.comprehensions import run_comprehension
from onnxscript_ext.language.statements.loops.iterables import as_list, is_run_time
from onnxscript_ext.numpy_api.registry import has_tensor
from onnxscript_ext.tensors.engines.engine import active_engine
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.sizes import Number, as_number
from onnxscript_ext.tensors.tensor import Tensor

Comparison = Callable[[Any, Any], Any]


def _with_keys(python: Callable[..., Any], beats: Comparison) -> Callable[..., Any]:
    of_numbers = builtins.BY_ID[id(python)]

    def call(*args: Any, key: Any = None, **others: Any) -> Any:
        given = args[0] if len(args) == 1 else args
        is_plain = key is None and _are_numbers(given)
        if is_plain or others or not args or not isinstance(active_engine(), Tracer):
            return of_numbers(*args, **others, **({} if key is None else {"key": callee(key)}))
        are_rows, items = is_run_time(given), as_list(given)
        if key is None and not _holds_tuples(items):
            return of_numbers(items)
        keys = items if key is None else run_comprehension(items, _mapping(key))
        if not has_tensor(keys):
            return items[python(range(len(keys)), key=keys.__getitem__)]
        if not are_rows:
            pairs = zip(keys, items, strict=True)
            return functools.reduce(functools.partial(_better, beats), pairs)[1]
        return items[_first_best(of_numbers, trees.flat(keys.rows()))]

    return call


def _are_numbers(items: Any) -> bool:
    """Whether it is plain, without reading any iterator, that no item is a tuple."""
    if type(items) is tuple:
        return not any(isinstance(item, tuple) for item in items)
    return isinstance(items, Tensor | np.ndarray | range)


def _holds_tuples(items: TrackedList) -> bool:
    return any(isinstance(item, tuple) for item in ([items.rows()] if items.has_run else items))


def _mapping(key: Any) -> Callable[[Any], Any]:
    def compute(items: Any) -> Any:
        return [callee(key)(item) for item in items]

    compute.__module__ = "__main__"  # So that a watch looks into it, as into the user's.
    return compute


def _better(beats: Comparison, best: tuple[Any, Any], other: tuple[Any, Any]) -> Any:
    """The better of two items, each with its key, or the first if neither is."""
    return conditions.choose(_wins(beats, other[0], best[0]), lambda: other, lambda: best)


def _wins(beats: Comparison, a: Any, b: Any) -> Any:
    """``beats(a, b)``, where tuples are compared by their first items that differ."""
    if not (isinstance(a, tuple) and isinstance(b, tuple) and a and b):
        return conditions.truth(beats(a, b))
    return conditions.choose(
        a[0] == b[0], lambda: _wins(beats, a[1:], b[1:]), lambda: _wins(beats, a[0], b[0])
    )


def _first_best(extreme: Callable[[Any], Any], columns: list[Any]) -> Number:
    """Where the best key is. Each column decides among those that the earlier ones left tied."""
    is_tied: Any = None
    for rows in columns:
        column = rows if rows.ndim == 1 else rows.reshape(rows.shape[0])
        if is_tied is not None:
            column = np.where(is_tied, column, column[np.argmax(is_tied)])
        best = extreme(column)
        is_best = (column == best) | (best != best)  # Nothing beats a NaN that comes first.
        is_tied = is_best if is_tied is None else is_tied & is_best
    return as_number(is_tied.argmax())


BY_ID = {id(max): _with_keys(max, operator.gt), id(min): _with_keys(min, operator.lt)}
"""These come before those of `builtins`, which they call for plain numbers."""

"""Tracing a branch or loop in eager mode, to learn the types that a model would give it.

In a model, a number takes the dtype of the tensor that its variable holds on another path, and a
stack of no rows has a shape. The path that an eager run takes does not show either.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from types import CellType
from typing import Any

import numpy as np

from onnxscript_ext import trees
from onnxscript_ext.control.apart import convert_apart, eager_large_arrays
from onnxscript_ext.dims.algebra import Dim, substitute
from onnxscript_ext.effects.collected import TrackedList
from onnxscript_ext.effects.open_watches import OpenWatches
from onnxscript_ext.effects.runs import has_run, stack_items
from onnxscript_ext.effects.snapshots import Snapshot, read_cell
from onnxscript_ext.effects.watch import Watch
from onnxscript_ext.errors import Refusal
from onnxscript_ext.shapes.types import Dims
from onnxscript_ext.tensors.engines.eager import Eager, engine
from onnxscript_ext.tensors.engines.tracer import EMPTY, Tracer
from onnxscript_ext.tensors.known import number_if_known
from onnxscript_ext.tensors.operands import (
    NUMERIC,
    adapt,
    common_dtype,
    is_list_of_numbers,
    operand,
)
from onnxscript_ext.tensors.tensor import Concrete, Kind, Tensor
from onnxscript_ext.tensors.views import as_view

_SEARCH_DEPTH, _SEARCH_WIDTH = 3, 32


class _Rehearsed(dict[Hashable, Any]):
    """What the rehearsals of one eager call gave, so that they are not repeated."""


def has_numbers(tree: Any) -> bool:
    """Whether this is eager mode, and a leaf might have another dtype in a model."""
    return isinstance(engine(), Eager) and any(
        isinstance(leaf, NUMERIC) and not isinstance(leaf, bool) and _kind(leaf) is not Kind.TENSOR
        for leaf in trees.flat(tree)
    )


def has_empty_list(functions: Iterable[Any]) -> bool:
    """Whether one of the functions uses a list that could not be stacked."""
    return bool(empty_lists(functions))


def empty_lists(functions: Iterable[Any]) -> list[TrackedList]:
    """The lists that the functions use, and that could not be stacked."""
    held = enumerate(value for function in functions for value in _variables(function))
    return [
        x
        for _, x in trees.reachable(held, _few_parts, depth=_SEARCH_DEPTH)
        if isinstance(x, TrackedList) and not x.raw() and x.when_empty is None
    ]


def _few_parts(value: Any) -> list[tuple[Any, Any]] | None:
    """The parts of a small object. This runs at every step, so it skips a list that they fill."""
    parts = None if isinstance(value, NUMERIC) or callable(value) else trees.held_by(value)
    if parts is None:
        return None
    first = list(itertools.islice(parts, _SEARCH_WIDTH + 1))
    return first if len(first) <= _SEARCH_WIDTH else None


def _kind(leaf: Any) -> Kind:
    return leaf.kind if isinstance(leaf, Tensor) else Kind.NUMBER


def can_be_undone(roots: Iterable[Any]) -> bool:
    """Whether a rehearsal could be undone. An iterator that it advanced could not be put back."""
    return not Snapshot(roots).has_iterator


def checkpoint(roots: Iterable[Any]) -> Callable[[], bool]:
    """A function that puts the state back as it is now, or gives False if that cannot be done."""
    arrays = eager_large_arrays()
    state = Snapshot(roots, large=arrays)

    def undo() -> bool:
        if any(isinstance(change.owner, Iterator) for change in state.changes()):
            return False
        arrays.restore()
        state.undo()
        return True

    return undo


def rehearse(trace: Callable[[], Any], roots: Iterable[Any], own: Iterable[CellType] = ()) -> Any:
    """What ``trace`` gives in a conversion that is then thrown away, with all its effects."""

    def attempt(tracer: Tracer) -> tuple[Any, list[tuple[TrackedList, Tensor]]]:
        watch = Watch(tracer, roots, own)
        with watch.over(repeats=False) as appended:
            tracer.state(OpenWatches)[-1] = ()  # Only the blocks themselves are under a tensor.
            result = trace()
            edits = [(e.owner, list(e.after.values())) for e in watch.take_edits()]
        appended += [(r, new) for r, new in edits if isinstance(r, TrackedList) and has_run(new)]
        return result, [(rows, stack_items(items, 0)) for rows, items in appended]

    result, stacks = convert_apart(attempt, rehearsal=True)
    for rows, stack in stacks:
        rows.when_empty = emptied(stack, 0)
    return result


def actual_dims(tensor: Tensor) -> Dims | None:
    """The shape that a rehearsed tensor has in this run, as far as it is known."""

    def actual(size: Dim | None) -> Dim | None:
        with contextlib.suppress(ZeroDivisionError):
            return None if size is None else substitute(size, {EMPTY: 0})
        return None

    return tensor.dims and tuple(map(actual, tensor.dims))


def emptied(stack: Tensor, axis: int) -> Tensor | None:
    """A rehearsed stack with no rows, as a value of eager mode."""
    if stack.element is None or stack.dims is None:
        return None
    shape = [size if isinstance(size, int) else 0 for size in actual_dims(stack) or ()]
    shape[axis] = 0
    return Concrete(np.zeros(shape, stack.element.numpy()), stack.kind)


def learn(
    actual: Any, trace: Callable[[], Any], roots: tuple[Any, ...], own: Iterable[CellType] = ()
) -> Any:
    """``actual``, with the dtypes that ``trace`` gives. If it fails, no model can disagree."""
    current = engine()
    assert isinstance(current, Eager)
    empty = empty_lists(roots)
    held = [part for root in roots for part in _variables(root)]
    key = (bool(empty), *map(_role, (*held, *trees.flat(actual))))
    rehearsed = current.state(_Rehearsed)
    if key not in rehearsed:
        try:
            traced = rehearse(trace, roots, own) if can_be_undone(roots) else None
        except Exception:
            traced = None
        if len(empty) > len(empty_lists(roots)):  # The next such list will need its shape too.
            return _like_if_possible(actual, traced)
        rehearsed[key] = traced, held
    return _like_if_possible(actual, rehearsed[key][0])


def _variables(function: Any) -> list[Any]:
    cells = getattr(function, "__closure__", None) or ()
    return [getattr(function, "__code__", function), *(read_cell(cell, None) for cell in cells)]


def _role(value: Any) -> object:
    """What a rehearsal's dtypes can depend on. `learn` keeps the value, and so its id."""
    if isinstance(value, Tensor):
        return value.element, value.kind
    if isinstance(value, tuple | dict):
        return tuple(_role(part) for _, part in _few_parts(value) or ())
    return type(value) if isinstance(value, int | float | TrackedList) else id(value)


def _like_if_possible(actual: Any, traced: Any) -> Any:
    try:
        return like(actual, traced)
    except Refusal:
        return actual


def like(actual: Any, traced: Any) -> Any:
    """``actual`` with its numbers in the dtypes of ``traced``; itself if that changes nothing."""
    parts = trees.matched(actual, traced)
    if parts is None:
        return _like_leaf(actual, traced)
    return trees.updated(actual, [like(part, other) for _, part, other in parts])


def _like_leaf(actual: Any, traced: Any) -> Any:
    if is_list_of_numbers(actual) and isinstance(traced, Tensor):
        actual = operand(actual)
    if not isinstance(actual, NUMERIC) or not isinstance(traced, NUMERIC):
        return actual
    given, wanted = operand(actual), operand(traced)
    if given.kind is Kind.TENSOR or wanted.element is None:
        return actual
    kind = max(given.kind, wanted.kind)
    element = wanted.element if kind is Kind.TENSOR else common_dtype((given, wanted))
    if (given.element, given.kind) == (element, kind):
        return actual
    return as_view(number_if_known(adapt(given, element).of_kind(kind)), actual)

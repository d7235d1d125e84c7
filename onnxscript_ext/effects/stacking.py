"""Stacking or joining a script's list, which may hold runs of items that a loop appended."""

from __future__ import annotations

import math
from typing import Any

from onnxscript_ext.effects.collected import TrackedList
from onnxscript_ext.effects.runs import Joined, StackedItems, stack_items
from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.tensors.engines.engine import active_engine
from onnxscript_ext.tensors.engines.tracer import Restart, Tracer
from onnxscript_ext.tensors.operands import listed, operand, stacked
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.stacking import move_axis
from onnxscript_ext.tensors.tensor import Kind, Tensor


def stack_list(values: Any, axis: int) -> Tensor:
    """The items of any iterable along a new axis, with the kind that they have in common."""
    return stack_items(_items(values), axis)


@listed.register
def _listed(items: TrackedList) -> Tensor:
    return stack_list(items, 0) if items.has_run else listed.dispatch(list)(items)


def with_runs_stacked(value: Any) -> Any:
    """An index or other arguments, with a tensor for each list whose length only the run gives."""
    if type(value) is tuple:
        return tuple(map(with_runs_stacked, value))
    return stack_list(value, 0) if isinstance(value, TrackedList) and value.has_run else value


def join_list(values: TrackedList, axis: int) -> Tensor:
    """The items joined along one of their axes, in which they may differ.

    A loop stacks what it appends. If that may be ragged, the conversion starts again, and then
    the loop joins it.
    """
    tracer = active_engine()
    if isinstance(tracer, Tracer) and not tracer.is_rehearsal:
        joined = tracer.plan.joined
        if fresh := values.ragged_origins - joined.keys():
            joined.update(dict.fromkeys(fresh, axis))
            raise Restart
        if any(joined[origin] != axis for origin in values.ragged_origins):
            raise Refusal("items that may differ in shape are joined along two different axes")
    pieces = [_piece(item, axis) for item in _items(values)]
    return move_axis(stacked(pieces, 0, range(len(pieces))), 0, axis)


def rank_of_items(values: TrackedList) -> int:
    """The rank of the items of a list that holds some."""
    first = values.raw()[0]
    if isinstance(first, StackedItems) and isinstance(first.rows, Joined):
        return _rank(first.rows.tensor)
    return _rank(stack_items([first], 0)) - 1


def _rank(tensor: Tensor) -> int:
    if tensor.dims is None:
        raise Refusal("joining a list that a loop filled needs the rank of its items")
    return len(tensor.dims)


def as_joined(items: list[Any], axis: int) -> list[Any]:
    """Items that are to be joined along this axis, as runs that keep no bounds between them."""
    return [StackedItems(Joined(_piece(item, axis))) for item in items]


def _items(values: Any) -> list[Any]:
    if not isinstance(values, TrackedList):
        return list(values)
    values.note_read()
    if not values.raw() and values.when_empty is not None:
        return [StackedItems(values.when_empty)]
    return values.raw()


def _piece(item: Any, axis: int) -> Tensor:
    """An item, or a run of them joined, with the axis of the join first."""
    is_run = isinstance(item, StackedItems)
    if is_run and isinstance(item.rows, Joined):
        return operand(item.rows.tensor)
    tensor = stack_items([item], 0) if is_run else operand(item)
    rank = _rank(tensor) - is_run
    if not -rank <= axis < rank:
        raise TypeMismatch(f"items of rank {rank} cannot be joined along the axis {axis}")
    if not is_run:
        return move_axis(tensor, axis % rank, 0)
    rows = move_axis(tensor, axis % rank + 1, 1)
    shape = [math.prod(rows.shape[:2]), *rows.shape[2:]]
    return apply("Reshape", rows.of_kind(Kind.TENSOR), shape, allowzero=1).of_kind(rows.kind)

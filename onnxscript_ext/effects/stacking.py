"""Stacking a script's list, which may hold runs of items that a loop appended."""

from __future__ import annotations

from typing import Any

from onnxscript_ext.effects.collected import ESCAPED, StackedItems, TrackedList
from onnxscript_ext.errors import Refusal
from onnxscript_ext.tensors.operands import stacked
from onnxscript_ext.tensors.tensor import Tensor


def stack_list(values: Any, axis: int) -> Tensor:
    """The items of any iterable along a new axis, with the kind that they have in common."""
    if not isinstance(values, TrackedList):
        return stack_items(list(values), axis)
    values.note_read()
    if not values.raw() and values.when_empty is not None:
        return stack_items([StackedItems(values.when_empty)], axis)
    return stack_items(values.raw(), axis)


def stack_items(items: list[Any], axis: int) -> Tensor:
    """Stack items, and runs of them, along a new axis."""
    runs = {at: item.rows for at, item in enumerate(items) if isinstance(item, StackedItems)}
    if any(rows is None for rows in runs.values()):
        raise Refusal(*ESCAPED)
    return stacked([runs.get(at, item) for at, item in enumerate(items)], axis, runs)

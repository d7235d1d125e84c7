"""NumPy's functions that join tensors, and that put items in or take them out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from onnxscript_ext.effects.collected import TrackedList
from onnxscript_ext.effects.stacking import join_list, rank_of_items
from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.numpy_api import layout
from onnxscript_ext.numpy_api.arranging.creation import full
from onnxscript_ext.numpy_api.axes import known_rank, normal_axis
from onnxscript_ext.numpy_api.indexing.sorting import sorted_with_order
from onnxscript_ext.numpy_api.promotion import as_array, as_operand, promote, with_result_kind
from onnxscript_ext.numpy_api.registry import implements
from onnxscript_ext.tensors.axes import unsqueeze
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.operands import BOOL
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import Number, as_number, integer, size_of
from onnxscript_ext.tensors.stacking import move_axis, stack_tensors
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.tensors.views import as_copy

_NewAxes = Callable[[int], list[int]]
"""Given the rank of an item, where it gets axes of size 1 before it is joined."""


def _is_stacked(arrays: Any) -> bool:
    """Whether the items come as one tensor, as those do that a loop of the model appended."""
    if isinstance(arrays, TrackedList):
        return arrays.has_run or not arrays.raw()
    return isinstance(arrays, Tensor)


def _items(arrays: Any, dtype: Any) -> list[Tensor]:
    return promote(*arrays) if dtype is None else [as_array(item, dtype) for item in arrays]


def _join(arrays: Any, axis: Any, dtype: Any, new_axes: _NewAxes = lambda rank: []) -> Tensor:
    """Concatenate the items. ``axis`` may be a function of their rank."""

    def axis_in(rank: int) -> int:
        return normal_axis(axis(rank) if callable(axis) else axis, rank)

    if isinstance(arrays, TrackedList) and arrays.has_run:
        rank = rank_of_items(arrays)
        if not new_axes(rank):  # Otherwise the items lie across the join, and must be alike.
            joined = join_list(arrays, axis_in(rank))
            return as_copy(as_array(joined, dtype) if dtype is not None else joined, joined)
    if _is_stacked(arrays):
        rows = as_array(arrays, dtype)
        rows = unsqueeze(rows, [k + 1 for k in new_axes(known_rank(rows) - 1)])
        rank = known_rank(rows) - 1
        runs = [2 if k == axis_in(rank) else 1 for k in range(rank)]
        return layout.merged(move_axis(rows, 0, axis_in(rank)), runs)
    parts = [unsqueeze(item, new_axes(known_rank(item))) for item in _items(arrays, dtype)]
    return as_copy(layout.joined(parts, axis_in(known_rank(parts[0]))), parts[0])


@implements(np.concatenate)
def _concatenate(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Tensor:
    if axis is not None:
        return _join(arrays, axis, dtype)
    if _is_stacked(arrays):
        return as_copy(layout.flattened(as_array(arrays, dtype)), arrays)
    return _join([layout.flattened(item) for item in _items(arrays, dtype)], 0, None)


@implements(np.stack)
def _stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Tensor:
    if _is_stacked(arrays):
        rows = as_array(arrays, dtype)
        return as_copy(move_axis(rows, 0, normal_axis(axis, known_rank(rows))), rows)
    items = _items(arrays, dtype)
    return stack_tensors(items, normal_axis(axis, known_rank(items[0]) + 1))


@implements(np.vstack)
def _vstack(tup: Any, *, dtype: Any = None) -> Tensor:
    return _join(tup, 0, dtype, lambda rank: list(range(2 - rank)))


@implements(np.hstack)
def _hstack(tup: Any, *, dtype: Any = None) -> Tensor:
    return _join(tup, lambda rank: min(rank - 1, 1), dtype, lambda rank: list(range(1 - rank)))


@implements(np.dstack)
def _dstack(tup: Any) -> Tensor:
    return _join(tup, 2, None, lambda rank: [*range(2 - rank), 2] if rank < 3 else [])


@implements(np.column_stack)
def _column_stack(tup: Any) -> Tensor:
    return _join(tup, 1, None, lambda rank: list(range(rank, 2)))


def joined_by_index(joiner: Any, index: Any) -> Any:
    """``np.r_[index]`` or ``np.c_[index]``."""
    items = index if isinstance(index, tuple) else (index,)
    if any(isinstance(item, str | slice) for item in items):
        raise Refusal(
            "np.r_ and np.c_ take no slice or text beside a tensor",
            "Write np.arange or np.linspace for a slice, and np.concatenate to choose an axis.",
        )

    axis, least_rank = (0, 1) if joiner is np.r_ else (-1, 2)
    joined = _join(items, axis, None, lambda rank: list(range(rank, least_rank)))
    return with_result_kind(joined, [as_operand(item) for item in items])


@implements(np.block)
def _block(arrays: Any) -> Tensor:
    found: list[tuple[int, Any]] = []

    def collect(nesting: Any, depth: int) -> None:
        if isinstance(nesting, tuple) or (isinstance(nesting, list) and not nesting):
            raise Refusal("np.block takes nested lists, none of which is a tuple or empty")
        if not isinstance(nesting, list):
            found.append((depth, nesting))
        for part in nesting if isinstance(nesting, list) else ():
            collect(part, depth + 1)

    collect(arrays, 0)
    depths, given = zip(*found, strict=True)
    if len(set(depths)) > 1:
        raise TypeMismatch("the blocks of np.block must all be nested equally deep")
    blocks = promote(*given)
    rank, remaining = max(depths[0], *map(known_rank, blocks)), iter(blocks)

    def assemble(nesting: Any, axis: int) -> Tensor:
        if axis == rank:
            return layout.with_rank(next(remaining), rank)
        return layout.joined([assemble(part, axis + 1) for part in nesting], axis)

    return as_copy(assemble(arrays, rank - depths[0]), blocks[0])


@implements(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Tensor:
    return _concatenate([arr, values], axis)


def _position(index: Any, size: Number, *, may_be_end: bool) -> Number:
    """An index counted from the front. One that is out of bounds fails, at the latest in a run."""
    at = integer(index, "an index")
    if isinstance(at, int) and at == 0 and may_be_end:
        return 0
    if isinstance(at, int) and isinstance(size, int):
        if not -size <= at < size + may_be_end:
            raise TypeMismatch(f"the index {at} is out of bounds for an axis of size {size}")
        return at + size if at < 0 else at
    return as_number(_positions(as_array(at), size, may_be_end=may_be_end))


def _positions(index: Tensor, size: Number, *, may_be_end: bool) -> Tensor:
    index = index - (index < 0).astype(np.int64) if may_be_end else index
    return layout.taken(layout.positions(size + may_be_end), index)


def _as_positions(obj: Any, size: Number) -> Tensor:
    """A slice, a mask or integers, as integers."""
    if isinstance(obj, slice):
        return as_array(layout.positions(size)[obj])
    index = as_array(obj)
    return as_array(layout.positions(size)[index]) if index.element == BOOL else index


@implements(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Tensor:
    x, axis = layout.along(arr, axis)
    shape, new = list(x.shape), layout.with_rank(as_array(values, x.dtype), known_rank(x))
    size = shape[axis]
    index = layout.as_indices(_as_positions(obj, size), "`obj`")
    if index.dims in ((), (1,)):
        new = move_axis(new, 0, axis) if index.dims == () else new
        shape[axis], at = size_of(new, axis), _position(index, size, may_be_end=True)
        before, after = layout.sliced(x, axis, 0, at), layout.sliced(x, axis, at)
        return _sized(
            layout.joined([before, layout.expanded(new, shape), after], axis),
            axis,
            size + shape[axis],
        )
    if known_rank(index) > 1 or not isinstance(layout.dims_of(index)[0], int):
        raise Refusal(
            "np.insert of a tensor takes one index, or a vector of them of a fixed length",
            "Join slices with np.concatenate.",
        )
    shape[axis] = size_of(index, 0)
    places = [_positions(index, size, may_be_end=True), layout.positions(size)]
    _, order = sorted_with_order(layout.joined(places, 0), 0)
    return layout.taken(layout.joined([layout.expanded(new, shape), x], axis), order, axis)


def _sized(x: Tensor, axis: int, size: Number) -> Tensor:
    """The tensor with the size that it is known to have, where inference could not tell."""
    shape = list(x.shape)
    shape[axis] = size
    return layout.reshaped(x, shape)


@implements(np.delete)
def _delete(arr: Any, obj: Any, axis: Any = None) -> Tensor:
    x, axis = layout.along(arr, axis)
    size = size_of(x, axis)
    if not isinstance(obj, slice) and as_operand(obj).dims == ():
        rest = layout.positions(size - 1)
        return layout.taken(x, rest + (rest >= _position(obj, size, may_be_end=False)), axis)
    index = layout.flattened(layout.as_indices(_as_positions(obj, size), "`obj`"))
    known = engine().known(index)
    if isinstance(size, int) and known is not None and np.all((-size <= known) & (known < size)):
        return layout.taken(x, np.delete(np.arange(size), known), axis)
    kept = apply("ScatterElements", full(size, True), index, full(index.shape, False))
    return apply("Compress", x, kept, axis=axis)

"""NumPy's functions that pick elements by positions or masks, and those that make indices."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.numpy_api.axes import known_rank
from onnxscript_ext.numpy_api.indexing.searching import within
from onnxscript_ext.numpy_api.layout import along, flattened, is_at_least, sliced
from onnxscript_ext.numpy_api.promotion import as_array, as_operand, promote
from onnxscript_ext.numpy_api.registry import implements
from onnxscript_ext.tensors.axes import unsqueeze
from onnxscript_ext.tensors.operands import BOOL, INT64, cast, is_float
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import Number, size_of
from onnxscript_ext.tensors.syntax.indexing import failing_if, subscript
from onnxscript_ext.tensors.tensor import Kind, Tensor


def wrapped(indices: Any, size: Number, mode: str) -> Tensor:
    """Indices as INT64, with those outside the axis treated as NumPy's ``mode`` says."""
    tensor = as_array(indices)
    if is_float(tensor.element):
        raise TypeMismatch(f"indices must be integers, but are {tensor.type}")
    tensor = cast(tensor, INT64)
    if mode == "wrap":
        return apply("Mod", tensor, size)
    if mode == "clip":
        return apply("Clip", tensor, 0, size - 1)
    if mode != "raise":
        raise Refusal(f"`mode` must be 'raise', 'wrap' or 'clip', not {mode!r}")
    return tensor


def along_axis(tensor: Tensor, indices: Any, axis: int) -> tuple[Tensor, ...]:
    """The index that has ``indices`` on one axis, and counts along each of the others."""
    rank, positions = known_rank(tensor), wrapped(indices, 0, "raise")
    if known_rank(positions) != rank:
        raise TypeMismatch(f"the indices {positions.type} need as many axes as {tensor.type}")
    grid = _open_grid([apply("Range", 0, size, 1) for size in tensor.shape])
    return (*grid[:axis], positions, *grid[axis + 1 :])


def _open_grid(vectors: list[Tensor]) -> tuple[Tensor, ...]:
    axes = range(len(vectors))
    return tuple(unsqueeze(v, (k for k in axes if k != own)) for own, v in enumerate(vectors))


def _of_kind_of(result: Tensor, source: Any) -> Tensor:
    """A part of a captured array adapts as the whole does, whatever picked it."""
    return result.of_kind(max(as_operand(source).kind, Kind.ARRAY))


@implements(np.take, method="take")
def _take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Tensor:
    tensor, axis = along(a, axis)
    result = apply("Gather", tensor, wrapped(indices, size_of(tensor, axis), mode), axis=axis)
    return _of_kind_of(result, a)


@implements(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Tensor:
    tensor, axis = along(arr, axis)
    index = along_axis(tensor, indices, axis)
    sizes = enumerate(zip(tensor.dims or (), index[axis].dims or (), strict=True))
    if all(k == axis or (a == b and a is not None) for k, (a, b) in sizes):
        result = apply("GatherElements", tensor, index[axis], axis=axis)
    else:
        result = subscript(tensor, index)
    return _of_kind_of(result, arr)


@implements(np.compress)
def _compress(condition: Any, a: Any, axis: Any = None) -> Tensor:
    tensor, axis = along(a, axis)
    mask = as_array(condition, bool)
    if known_rank(mask) != 1:
        raise TypeMismatch(f"the condition of np.compress must be a vector, not {mask.type}")
    size = size_of(tensor, axis)
    if not is_at_least(size - size_of(mask, 0), 0):  # Compress would ignore what lies beyond.
        mask = failing_if(np.any(sliced(mask, 0, size)), mask)
    return apply("Compress", tensor, mask, axis=axis)


@implements(method="compress")
def _compress_method(a: Any, condition: Any, axis: Any = None) -> Tensor:
    return _compress(condition, a, axis)


@implements(np.extract)
def _extract(condition: Any, arr: Any) -> Tensor:
    return _compress(flattened(as_array(condition)), arr)


@implements(np.choose, method="choose")
def _choose(a: Any, choices: Any, *, mode: str = "raise") -> Tensor:
    if isinstance(choices, list | tuple):
        options = promote(*choices)
        for option in list(options):
            options = [apply("Expand", other, apply("Shape", option)) for other in options]
        table = apply("Concat", *(unsqueeze(option, [0]) for option in options), axis=0)
    else:
        table = as_array(choices)
    grid = _open_grid([apply("Range", 0, size, 1) for size in table.shape[1:]])
    count = size_of(table, 0)
    index = wrapped(a, count, mode)
    index = within(index, count) if mode == "raise" else index  # Here -1 is not the last.
    result: Tensor = subscript(table, (index, *grid))
    return result


@implements(np.ix_)
def _ix(*args: Any) -> tuple[Tensor, ...]:
    vectors = [as_array(arg) for arg in args]
    if any(known_rank(vector) != 1 for vector in vectors):
        raise TypeMismatch("each argument of np.ix_ must be a vector")
    return _open_grid([flattened(apply("NonZero", v)) if v.element == BOOL else v for v in vectors])

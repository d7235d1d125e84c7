"""Giving a cotangent the shape and dtype of its value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.shapes.types import constants
from onnxscript_ext.tensors.axes import reshape
from onnxscript_ext.tensors.engines.tracer import current_tracer
from onnxscript_ext.tensors.operands import cast
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.tensor import Concrete, Tensor


def shape_vector(tensor: Tensor) -> Any:
    """The tensor's shape as an operator takes it. If that is constant, the tensor is not read."""
    fixed = constants(tensor.dims)
    return apply("Shape", tensor) if fixed is None else Concrete(np.array(fixed, np.int64))


def filled_like(tensor: Tensor, number: float = 0) -> Tensor:
    """A tensor of the same shape and dtype that holds this number throughout."""
    if tensor.element is None:
        item = apply("CastLike", Concrete(np.array(number, np.float32)), tensor)
    else:
        item = Concrete(np.array(number, tensor.element.numpy()))
    return item if tensor.dims == () else apply("Expand", item, shape_vector(tensor))


def reshaped_like(tensor: Tensor, like: Tensor) -> Tensor:
    """The tensor in the shape of another. It adds no node if they are proved to be alike."""
    return tensor if is_same_shape(tensor.dims, like.dims) else reshape(tensor, shape_vector(like))


def is_same_shape(a: Sequence[Any] | None, b: Sequence[Any] | None) -> bool:
    """Whether two inferred shapes are proved to be equal."""
    if a is None or b is None or len(a) != len(b):
        return False
    return all(map(current_tracer().builder.inferencer.equal, a, b))


def fitted(cotangent: Tensor, value: Tensor) -> Tensor:
    """The cotangent with the dtype of its value, and with all that is known of its shape."""
    if value.element is not None:
        cotangent = cast(cotangent, value.element)
    return reshaped_like(cotangent, value)


def sum_to(cotangent: Tensor, value: Tensor) -> Tensor:
    """Undo broadcasting: sum over the axes that ``value`` lacks, or in which it has size 1."""
    wide, narrow = cotangent.dims, value.dims
    if wide is None or narrow is None:
        return _sum_to_any_rank(cotangent, value)
    extra = len(wide) - len(narrow)
    ones, unsure = [], []
    for axis, size in enumerate(narrow):
        if is_same_shape([size], [wide[extra + axis]]):
            continue
        if size == 1:
            ones.append(axis)
        elif not isinstance(size, int):  # A symbol may be 1.
            unsure.append(axis)
    if extra:
        cotangent = kernel("ReduceSum", cotangent, list(range(extra)), keepdims=0)
    if ones:
        cotangent = kernel("ReduceSum", cotangent, ones, keepdims=1)
    if unsure:
        is_one = apply("Equal", apply("Gather", apply("Shape", value), unsure), 1)
        cotangent = _sum_over(cotangent, apply("Compress", unsure, is_one, axis=0))
    return reshaped_like(cotangent, value)


def _sum_to_any_rank(cotangent: Tensor, value: Tensor) -> Tensor:
    shape = apply("Shape", value)
    rank = apply("Size", apply("Shape", cotangent))
    extra = apply("Reshape", apply("Sub", rank, apply("Size", shape)), [1])
    padded = apply("Concat", apply("Expand", [1], extra), shape, axis=0)
    axes = apply("Compress", apply("Range", 0, rank, 1), apply("Equal", padded, 1), axis=0)
    return reshape(_sum_over(cotangent, axes), shape)


def _sum_over(tensor: Tensor, axes: Tensor) -> Tensor:
    result: Tensor = kernel("ReduceSum", tensor, axes, keepdims=1, noop_with_empty_axes=1)
    return result


def as_rows(tensor: Tensor) -> Tensor:
    """The tensor as a matrix with the same last axis."""
    if tensor.dims is not None and len(tensor.dims) == 2:
        return tensor
    width = tensor.dims[-1] if tensor.dims else None
    if isinstance(width, int) and width > 0:  # tract cannot flatten two symbolic axes.
        return apply("Reshape", tensor, [-1, width])
    return apply("Flatten", tensor, axis=-1)

"""NumPy's products of vectors, matrices and tensors."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from onnxscript_ext.errors import TypeMismatch
from onnxscript_ext.numpy_api import layout
from onnxscript_ext.numpy_api.algebra.einsum import contracted
from onnxscript_ext.numpy_api.arranging.padding import padded
from onnxscript_ext.numpy_api.axes import known_rank, normal_axes, normal_axis
from onnxscript_ext.numpy_api.kernels import KERNELS, kernel
from onnxscript_ext.numpy_api.promotion import as_array, promote
from onnxscript_ext.numpy_api.registry import implements
from onnxscript_ext.tensors.axes import unsqueeze
from onnxscript_ext.tensors.stacking import move_axis
from onnxscript_ext.tensors.tensor import Tensor


def _pair(a: Any, b: Any, dtype: Any = None) -> list[Tensor]:
    return promote(a, b) if dtype is None else [as_array(a, dtype), as_array(b, dtype)]


def _times(a: Tensor, b: Tensor) -> Tensor:
    product: Tensor = kernel("Mul", a, b)
    return product


@implements(np.matmul, np.linalg.matmul)
def _matmul(x1: Any, x2: Any, *, dtype: Any = None) -> Tensor:
    a, b = _pair(x1, x2, dtype)
    product: Tensor = a @ b if a.element in KERNELS["MatMul"] else kernel("MatMul", a, b)
    return product


@implements(np.dot, method="dot")
def _dot(a: Any, b: Any) -> Tensor:
    x, y = promote(a, b)
    if () in (x.dims, y.dims):
        return _times(x, y)
    return _matmul(x, y) if known_rank(y) <= 2 else _tensordot(x, y, (-1, -2))


@implements(np.vdot)
def _vdot(a: Any, b: Any) -> Tensor:
    return _matmul(*map(layout.flattened, promote(a, b)))


@implements(np.inner)
def _inner(a: Any, b: Any) -> Tensor:
    x, y = promote(a, b)
    if known_rank(y) <= 2:
        return _dot(x, layout.matrix_transposed(y) if known_rank(x) and known_rank(y) == 2 else y)
    return _tensordot(x, y, (-1, -1) if known_rank(x) else 0)


@implements(np.outer, np.linalg.outer)
def _outer(a: Any, b: Any) -> Tensor:
    x, y = map(layout.flattened, promote(a, b))
    return _times(unsqueeze(x, [1]), y)


@implements(np.vecdot, np.linalg.vecdot)
def _vecdot(x1: Any, x2: Any, *, axis: int = -1, keepdims: bool = False, dtype: Any = None) -> Any:
    a, b = (layout.moved_last(x, [normal_axis(axis, known_rank(x))]) for x in _pair(x1, x2, dtype))
    _check_summed(a, b, -1, -1)
    total: Any = np.sum(_times(a, b), -1, a.dtype, keepdims=keepdims)
    return move_axis(total, -1, axis) if keepdims else total


def _matvec(x1: Any, x2: Any) -> Any:
    a, b = promote(x1, x2)
    layout.matrix_rank(a)
    return _matmul(a, b) if known_rank(b) == 1 else _vecmat(b, layout.matrix_transposed(a))


def _vecmat(x1: Any, x2: Any) -> Any:
    a, b = promote(x1, x2)
    if layout.matrix_rank(b) == 2 or known_rank(a) == 1:
        return _matmul(a, b)
    return np.squeeze(_matmul(unsqueeze(a, [-2]), b), -2)


if hasattr(np, "matvec"):  # These came in NumPy 2.2.
    implements(np.matvec)(_matvec)
    implements(np.vecmat)(_vecmat)


def _check_summed(a: Tensor, b: Tensor, first: int, second: int) -> None:
    if layout.differ(layout.dims_of(a)[first], layout.dims_of(b)[second]):
        raise TypeMismatch(
            f"axis {first} of {a.type} and axis {second} of {b.type} must have one size"
        )


@implements(np.tensordot, np.linalg.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    x, y = promote(a, b)
    if not isinstance(axes, tuple | list):
        axes = range(-operator.index(axes), 0), range(operator.index(axes))
    first, second = normal_axes(axes[0], known_rank(x)), normal_axes(axes[1], known_rank(y))
    if len(first) != len(second):
        raise TypeMismatch(f"`axes` must name as many axes of {x.type} as of {y.type}")
    left = list(range(known_rank(x)))
    right = [len(left) + axis for axis in range(known_rank(y))]
    for ours, theirs in zip(first, second, strict=True):
        _check_summed(x, y, ours, theirs)
        right[theirs] = ours
    return contracted([x, y], [left, right], [k for k in left + right if k not in first])


@implements(np.linalg.multi_dot)
def _multi_dot(arrays: Any) -> Tensor:
    tensors = promote(*arrays)
    if known_rank(tensors[-1]) == 1:  # Each product is then a vector.
        return functools.reduce(lambda right, left: _dot(left, right), tensors[::-1])
    return functools.reduce(_dot, tensors)


@implements(np.kron)
def _kron(a: Any, b: Any) -> Tensor:
    x, y = promote(a, b)
    rank = max(known_rank(x), known_rank(y))
    x = unsqueeze(layout.with_rank(x, rank), range(1, 2 * rank, 2))
    y = unsqueeze(layout.with_rank(y, rank), range(0, 2 * rank, 2))
    return layout.merged(_times(x, y), [2] * rank)


@implements(np.cross)
def _cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = promote(a, b)
    x, y = move_axis(x, axisa, -1), move_axis(y, axisb, -1)
    sizes = [layout.dims_of(v)[-1] if known_rank(v) else 0 for v in (x, y)]
    if any(size not in (2, 3) for size in sizes):
        raise TypeMismatch(f"np.cross needs vectors of 3 items, but is given {x.type} and {y.type}")
    ahead, behind = (0, 1) if sizes == [2, 2] else ([1, 2, 0], [2, 0, 1])
    if sizes[0] != sizes[1]:
        x, y = (
            padded(v, [(0, 0)] * (known_rank(v) - 1) + [(0, 3 - size)])
            for v, size in zip((x, y), sizes, strict=True)
        )
    plus, minus = (
        _times(layout.taken(x, ours, -1), layout.taken(y, theirs, -1))
        for ours, theirs in ((ahead, behind), (behind, ahead))
    )
    return plus - minus if sizes == [2, 2] else move_axis(plus - minus, -1, axisc)


@implements(np.linalg.cross)
def _cross_along(x1: Any, x2: Any, *, axis: int = -1) -> Any:
    return _cross(x1, x2, axis=axis)

"""``np.linalg``'s functions of square matrices. As in NumPy, elimination is done in float64."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from onnxscript_ext.errors import TypeMismatch
from onnxscript_ext.numpy_api import layout
from onnxscript_ext.numpy_api.algebra import elimination
from onnxscript_ext.numpy_api.algebra.matrices import eye
from onnxscript_ext.numpy_api.arranging.reshaping import broadcast_shapes
from onnxscript_ext.numpy_api.axes import known_rank
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.numpy_api.promotion import as_array, as_floats, as_operand, promote
from onnxscript_ext.numpy_api.registry import implements
from onnxscript_ext.tensors.axes import squeeze, unsqueeze
from onnxscript_ext.tensors.operands import DOUBLE, FLOAT, cast
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import size_of
from onnxscript_ext.tensors.tensor import Kind, Tensor

_SignAndLog = type(np.linalg.slogdet([[1.0]]))


def _square(x: Tensor) -> Tensor:
    layout.matrix_rank(x)
    if layout.differ(*layout.dims_of(x)[-2:]):
        raise TypeMismatch(f"a square matrix is needed, but this is {x.type}")
    return x


def _identity_like(x: Tensor) -> Tensor:
    return layout.expanded(as_array(eye(size_of(x, -1), dtype=x.dtype)), x.shape)


@implements(np.linalg.solve)
def _solve(a: Any, b: Any) -> Tensor:
    given = [as_operand(a), as_operand(b)]
    x, y = promote(*(as_floats(t) if t.kind is Kind.TENSOR else t for t in given))
    x, is_vector = _square(as_floats(x)), known_rank(y) == 1
    y = unsqueeze(y, [1]) if is_vector else y
    layout.matrix_rank(y)
    if layout.differ(size_of(x, -1), size_of(y, -2)):
        raise TypeMismatch(f"{given[0].type} and {given[1].type} do not have as many rows")
    batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
    wide = [layout.expanded(cast(t, DOUBLE), [*batch, *t.shape[-2:]]) for t in (x, y)]
    found = as_array(elimination.solution(*wide), x.dtype)
    return squeeze(found, [known_rank(found) - 1]) if is_vector else found


@implements(np.linalg.inv)
def _inv(a: Any) -> Tensor:
    x = _square(as_floats(a))
    wide = cast(x, DOUBLE)
    return as_array(elimination.solution(wide, _identity_like(wide)), x.dtype)


@implements(np.linalg.cholesky)
def _cholesky(a: Any, *, upper: bool = False) -> Tensor:
    x = _square(as_floats(a))
    wide = cast(layout.matrix_transposed(x) if upper else x, DOUBLE)
    factor = as_array(elimination.lower_factor(wide), x.dtype)
    return layout.matrix_transposed(factor) if upper else factor


def _over_pivots(reduction: str, values: Tensor, like: Tensor) -> Tensor:
    return as_array(kernel(reduction, values, [known_rank(values) - 1], keepdims=0), like.dtype)


@implements(np.linalg.det)
def _det(a: Any) -> Tensor:
    x = _square(as_floats(a))
    if x.element == FLOAT:  # onnxruntime has Det for no other dtype.
        return apply("Det", x)
    return _over_pivots("ReduceProd", elimination.signed_pivots(cast(x, DOUBLE)), x)


@implements(np.linalg.slogdet)
def _slogdet(a: Any) -> Any:
    x = _square(as_floats(a))
    pivots = elimination.signed_pivots(cast(x, DOUBLE))
    return _SignAndLog(
        _over_pivots("ReduceProd", apply("Sign", pivots), x),
        _over_pivots("ReduceSum", apply("Log", apply("Abs", pivots)), x),
    )


@implements(np.linalg.matrix_power)
def _matrix_power(a: Any, n: int) -> Any:
    x, power = _square(as_array(a)), operator.index(n)
    if power == 0:
        return np.copy(_identity_like(x))
    squares: list[Any] = [_inv(x) if power < 0 else x]
    for _ in range(abs(power).bit_length() - 1):
        squares.append(np.matmul(squares[-1], squares[-1]))
    return functools.reduce(
        np.matmul, [s for bit, s in enumerate(squares) if abs(power) >> bit & 1]
    )

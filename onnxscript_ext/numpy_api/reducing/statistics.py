"""NumPy's means, variances and covariances."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.numpy_api.axes import known_rank, normal_axes
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.numpy_api.layout import expanded
from onnxscript_ext.numpy_api.promotion import as_array, as_floats, filled_like, promote
from onnxscript_ext.numpy_api.reducing.reductions import count_nonzero, masked, reduced
from onnxscript_ext.numpy_api.registry import implements, with_parameters_of
from onnxscript_ext.tensors.axes import squeeze, unsqueeze
from onnxscript_ext.tensors.operands import BOOL, is_float
from onnxscript_ext.tensors.sizes import count_of, larger, size_of
from onnxscript_ext.tensors.tensor import Tensor


def _as_averaged(a: Any, dtype: Any) -> tuple[Tensor, Any]:
    """The argument in the dtype in which it is added up, and the dtype of the result."""
    x = as_floats(a) if dtype is None else as_array(a, dtype)
    if not is_float(x.element):
        raise Refusal(
            "the `dtype` of a mean or variance must be a float's", "Use .astype after it."
        )
    return as_array(x, np.promote_types(x.dtype.dtype, np.float32)), x.dtype


def _count(x: Tensor, axis: Any, keepdims: bool, where: Any) -> Any:
    """How many values go into each result of a reduction."""
    if where is not True:
        mask = as_array(where, bool)
        return count_nonzero(mask & filled_like(x, True, BOOL), axis, keepdims=keepdims)
    if axis is None or x.dims == ():
        return count_of(x)
    sizes = [size_of(x, one) for one in (axis if isinstance(axis, tuple | list) else (axis,))]
    return math.prod(sizes[1:], start=sizes[0]) if sizes else 1


def _mean(x: Tensor, axis: Any, keepdims: bool, where: Any = True, ddof: Any = 0) -> Any:
    count = _count(x, axis, keepdims, where)
    is_plain = isinstance(ddof, int) and ddof == 0
    if is_plain and isinstance(count, int) and count > 0:  # ReduceMean gives 0 for none, not NaN.
        return reduced("ReduceMean", x, axis, keepdims)
    divisor = as_array(count if is_plain else np.maximum(np.subtract(count, ddof), 0), x.dtype)
    return reduced("ReduceSum", masked(x, where, 0), axis, keepdims) / divisor


@implements(np.mean, method="mean")
def mean_of(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Any:
    """``np.mean``."""
    x, result = _as_averaged(a, dtype)
    return as_array(_mean(x, axis, keepdims, where), result)


@implements(np.var, method="var")
def variance_of(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    """``np.var``."""
    if correction is not None and ddof != 0:
        raise Refusal("`correction` is another name for `ddof`", "Give one of them.")
    x, result = _as_averaged(a, dtype)
    deviation = x - (_mean(x, axis, True, where) if mean is None else as_array(mean, x.dtype))
    lost = ddof if correction is None else correction
    return as_array(_mean(deviation * deviation, axis, keepdims, where, lost), result)


@implements(np.std, method="std")
@with_parameters_of(variance_of)
def _std(*args: Any, **kwargs: Any) -> Any:
    return kernel("Sqrt", variance_of(*args, **kwargs))


@implements(np.average)
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    if weights is None:
        x = as_floats(a)
        average = mean_of(x, axis, keepdims=keepdims)
        total = as_array(_count(x, axis, keepdims, True), x.dtype)
    else:
        x, weight = map(as_floats, promote(a, weights))
        rank = known_rank(x)
        axes = normal_axes(axis, rank)
        if known_rank(weight) != rank:
            if axis is None or known_rank(weight) != len(axes):
                raise TypeMismatch(f"the weights {weight.type} do not lie along axes of {x.type}")
            if list(axes) != sorted(axes):
                weight = kernel("Transpose", weight, perm=np.argsort(axes).tolist())
            weight = unsqueeze(weight, [one for one in range(rank) if one not in axes])
        # Weights that are broadcast along an axis count once for each of its elements.
        weight = expanded(weight, [size_of(x if k in axes else weight, k) for k in range(rank)])
        total = reduced("ReduceSum", weight, axis, keepdims)
        average = reduced("ReduceSum", x * weight, axis, keepdims) / total
    return (average, kernel("Expand", total, kernel("Shape", average))) if returned else average


def _covariance(m: Any, y: Any, rowvar: bool, ddof: Any, dtype: Any) -> Any:
    """The covariance as a matrix, even of one variable."""

    def as_rows(value: Any) -> Any:
        x = as_array(value, np.float64 if dtype is None else dtype)
        if known_rank(x) not in (1, 2):
            raise TypeMismatch(f"a covariance is of vectors or matrices, not of {x.type}")
        return unsqueeze(x, [0]) if known_rank(x) == 1 else x if rowvar else x.T

    rows = as_rows(m) if y is None else kernel("Concat", as_rows(m), as_rows(y), axis=0)
    deviation = rows - _mean(rows, 1, True)
    products, count = deviation @ deviation.T, larger(size_of(rows, 1) - ddof, 0)
    if not isinstance(count, Tensor) and count == 0:
        # onnxruntime merges a constant divisor into the product, and refuses the model if it is 0.
        return kernel("Sign", products) * math.inf
    return products / as_array(count, rows.dtype)


def _scalar_if_single(matrix: Tensor) -> Tensor:
    return squeeze(matrix, [0, 1]) if matrix.dims == (1, 1) else matrix


@implements(np.cov)
def _cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    lost = int(not bias) if ddof is None else ddof
    return _scalar_if_single(_covariance(m, y, rowvar, lost, dtype))


@implements(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    covariance = _covariance(x, y, rowvar, 1, dtype)
    spread = kernel("Sqrt", np.diagonal(covariance))
    return _scalar_if_single(kernel("Clip", covariance / unsqueeze(spread, [1]) / spread, -1, 1))

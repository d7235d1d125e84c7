"""NumPy's sums, products, extremes and tests of truth along axes."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from onnxscript_ext.errors import Refusal
from onnxscript_ext.numpy_api.axes import known_rank, normal_axes, normal_axis
from onnxscript_ext.numpy_api.folds import folded
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.numpy_api.layout import flattened
from onnxscript_ext.numpy_api.pointwise.elementwise import maximum, minimum
from onnxscript_ext.numpy_api.pointwise.selection import choose_items
from onnxscript_ext.numpy_api.promotion import as_array, filled_like
from onnxscript_ext.numpy_api.registry import implements
from onnxscript_ext.tensors.axes import unsqueeze
from onnxscript_ext.tensors.operands import BOOL, INT64, cast, is_float
from onnxscript_ext.tensors.sizes import Shape
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.tensors.views import as_copy


def reduced(name: str, x: Tensor, axis: Any, keepdims: Any) -> Any:
    """Call a Reduce operator with NumPy's ``axis``. The rank need not be known."""
    if x.dims is not None:
        axes = sorted(normal_axes(axis, len(x.dims)))
    else:
        axes = [] if axis is None else list(map(operator.index, np.atleast_1d(axis)))
    if not axes and (x.dims is not None or axis is not None):
        return as_copy(x, x)
    return kernel(name, x, None if axis is None else axes, keepdims=int(bool(keepdims)))


def masked(x: Tensor, where: Any, neutral: Any) -> Any:
    """The tensor with a neutral value at the places that a ``where`` argument leaves out."""
    return (
        x if where is True else choose_items(as_array(where, bool), x, as_array(neutral, x.dtype))
    )


def as_summed(a: Any, dtype: Any) -> Tensor:
    """The argument in the dtype of its sum, which for integers and BOOL has 64 bits."""
    x = as_array(a, dtype)
    if dtype is not None or is_float(x.element):
        return x
    return as_array(x, np.uint64 if x.dtype.kind == "u" else np.int64)


@implements(np.sum, method="sum")
def sum_of(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    """``np.sum``."""
    given = as_array(a)
    x = masked(as_summed(given, dtype), where, 0)
    if is_float(x.element):
        total = reduced("ReduceSum", x, axis, keepdims)
    elif given.dtype.itemsize < 4:
        total = as_array(reduced("ReduceSum", cast(x, INT64), axis, keepdims), x.dtype)
    else:
        total = _axis_by_axis(_exact_sum, x, axis, keepdims)
    return total if initial is None else total + as_array(initial, x.dtype)


def _exact_sum(x: Tensor, axis: int) -> Any:
    """Add integers by CumSum, because onnxruntime's ReduceSum rounds them to float64."""
    pads = [int(place == axis) for place in range(2 * known_rank(x))]  # The axis may be empty.
    running = kernel("CumSum", kernel("Pad", cast(x, INT64), pads), axis)
    return as_array(kernel("Gather", running, -1, axis=axis), x.dtype)


def _axis_by_axis(reduce: Any, x: Tensor, axis: Any, keepdims: bool) -> Any:
    axes = sorted(normal_axes(axis, known_rank(x)))
    if len(axes) == known_rank(x) > 1:
        result = reduce(flattened(x), 0)
    else:
        result = x
        for one in reversed(axes):
            result = reduce(result, one)
    return as_copy(unsqueeze(result, axes) if keepdims else result, x)


@implements(np.prod, method="prod")
def product_of(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    """``np.prod``."""
    has_options = (
        keepdims or where is not True or any(v is not None for v in (axis, dtype, initial))
    )
    if isinstance(a, Shape) and not has_options:
        return math.prod(a)  # It stays a size, whose formula is known.
    x = masked(as_summed(a, dtype), where, 1)
    if is_float(x.element):
        total = reduced("ReduceProd", x, axis, keepdims)
    else:  # onnxruntime's ReduceProd rounds integers to float64.
        total = _axis_by_axis(lambda t, one: folded(operator.mul, t, one, 1), x, axis, keepdims)
    return total if initial is None else total * as_array(initial, x.dtype)


def check_not_empty(x: Tensor, axis: Any, what: str) -> None:
    """Refuse, as NumPy does, to reduce an axis that is known to be empty with no value for that."""
    if x.dims is not None and any(x.dims[one] == 0 for one in normal_axes(axis, len(x.dims))):
        raise Refusal(f"an empty axis of {x.type} has no {what}")


def _extreme(name: str, a: Any, axis: Any, keepdims: bool, initial: Any, where: Any) -> Any:
    x, is_max = as_array(a), name == "ReduceMax"
    if initial is None:
        if where is not True:
            raise Refusal("a maximum or minimum with `where` needs `initial` too")
        check_not_empty(x, axis, "maximum or minimum")
    x = masked(x, where, initial)
    if x.element == BOOL:
        best = (any_of if is_max else all_of)(x, axis, keepdims=keepdims)
    else:
        best = reduced(name, x, axis, keepdims)
    if is_float(x.element) and x.dims != () and axis != ():
        # ReduceMax may pass over NaN, and the sum of all sizes does not.
        sizes = reduced("ReduceL1", x, axis, keepdims)
        best = kernel("Where", kernel("IsNaN", sizes), sizes, best)
    if initial is None:
        return best
    return (maximum if is_max else minimum)(best, as_array(initial, x.dtype))


@implements(np.max, np.amax, method="max")
def max_of(
    a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Any:
    """``np.max``."""
    return _extreme("ReduceMax", a, axis, keepdims, initial, where)


@implements(np.min, np.amin, method="min")
def min_of(
    a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Any:
    """``np.min``."""
    return _extreme("ReduceMin", a, axis, keepdims, initial, where)


@implements(np.ptp)
def _ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    x = as_array(a)
    return np.subtract(max_of(x, axis, keepdims=keepdims), min_of(x, axis, keepdims=keepdims))


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """``np.count_nonzero``."""
    return reduced("ReduceSum", cast(as_array(a, bool), INT64), axis, keepdims)


@implements(np.any, method="any")
def any_of(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    """``np.any``. It counts, which is right for an empty axis too."""
    return count_nonzero(masked(as_array(a, bool), where, False), axis, keepdims=keepdims) > 0


@implements(np.all, method="all")
def all_of(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    """``np.all``."""
    return count_nonzero(masked(~as_array(a, bool), where, False), axis, keepdims=keepdims) == 0


def _position(name: str, a: Any, axis: Any, keepdims: bool) -> Any:
    """The index that ArgMax or ArgMin gives, but as in NumPy that of the first NaN, if any."""
    x = as_array(a)
    if axis is None:
        index = _position(name, flattened(x), 0, False)
        return unsqueeze(index, range(known_rank(x))) if keepdims else index
    if x.dims == ():
        return filled_like(x, normal_axis(axis, 1), INT64)
    check_not_empty(x, axis, "maximum or minimum")
    axis = operator.index(axis) if x.dims is None else normal_axis(axis, len(x.dims))
    along = {"axis": axis, "keepdims": int(bool(keepdims))}
    index = kernel(name, x, **along)
    if not is_float(x.element):
        return index
    first_nan = kernel("ArgMax", as_array(kernel("IsNaN", x), np.int32), **along)
    has_nan = kernel("IsNaN", reduced("ReduceL1", x, axis, keepdims))
    return kernel("Where", has_nan, first_nan, index)


@implements(np.argmax, method="argmax")
def argmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """``np.argmax``."""
    return _position("ArgMax", a, axis, keepdims)


@implements(np.argmin, method="argmin")
def argmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """``np.argmin``."""
    return _position("ArgMin", a, axis, keepdims)

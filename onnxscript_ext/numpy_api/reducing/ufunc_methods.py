"""The methods ``reduce``, ``accumulate`` and ``outer`` of every ufunc of two arguments."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxscript_ext.errors import Refusal
from onnxscript_ext.numpy_api.axes import known_rank, normal_axes, normal_axis
from onnxscript_ext.numpy_api.folds import accumulated, folded
from onnxscript_ext.numpy_api.pointwise import comparisons, division, transcendental  # noqa: F401
from onnxscript_ext.numpy_api.promotion import as_array, as_operand
from onnxscript_ext.numpy_api.reducing.cumulative import cumsum
from onnxscript_ext.numpy_api.reducing.nan_reductions import nanmax, nanmin
from onnxscript_ext.numpy_api.reducing.reductions import (
    all_of,
    any_of,
    check_not_empty,
    masked,
    max_of,
    min_of,
    product_of,
    reduced,
    sum_of,
)
from onnxscript_ext.numpy_api.registry import FUNCTIONS, implements, name_of
from onnxscript_ext.tensors.axes import unsqueeze
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.tensors.views import as_copy

_REDUCTIONS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: sum_of,
    np.multiply: product_of,
    np.maximum: max_of,
    np.minimum: min_of,
    np.fmax: nanmax,
    np.fmin: nanmin,
    np.logical_and: all_of,
    np.logical_or: any_of,
    np.logaddexp: functools.partial(reduced, "ReduceLogSumExp"),
}
"""The reductions that need no loop."""

_NEUTRAL: dict[np.ufunc, float] = {np.maximum: -math.inf, np.minimum: math.inf}


def _in_own_dtype(ufunc: np.ufunc, array: Any, dtype: Any) -> Tensor:
    """The argument in the dtype in which NumPy reduces it with this ufunc."""
    x = as_array(array, dtype)
    try:
        sample = ufunc.reduce(np.ones(1, x.dtype.dtype), dtype=dtype and x.dtype.dtype)
    except TypeError:
        raise Refusal(f"{name_of(ufunc)} cannot reduce {x.type}") from None
    return as_array(x, sample.dtype)


def _start(ufunc: np.ufunc, x: Tensor) -> Any:
    """The ufunc's identity in the tensor's dtype, if it has one."""
    return None if ufunc.identity is None else np.array(ufunc.identity).astype(x.dtype.dtype)


def _reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    x = _in_own_dtype(ufunc, array, dtype)
    if ufunc in (np.maximum, np.minimum):
        return _REDUCTIONS[ufunc](x, axis, keepdims=keepdims, initial=initial, where=where)
    start, combine = _start(ufunc, x), FUNCTIONS[ufunc]
    if where is not True and start is None:
        raise Refusal(f"{name_of(ufunc)}.reduce of a tensor takes no `where`")
    x, axes = masked(x, where, start), normal_axes(axis, known_rank(x))
    if ufunc in _REDUCTIONS:
        total = as_array(_REDUCTIONS[ufunc](x, axis, keepdims=keepdims), x.dtype)
    elif start is None:
        if not axes:
            return as_copy(x, x) if initial is None else combine(as_array(initial, x.dtype), x)
        if len(axes) > 1:
            raise Refusal(f"{name_of(ufunc)} depends on the order, so it reduces just one axis")
        if initial is None:
            check_not_empty(x, axes, f"result of {name_of(ufunc)}.reduce")
        return unsqueeze(folded(combine, x, axes[0], initial), axes if keepdims else ())
    else:
        total = as_copy(x, x)
        for one in sorted(axes, reverse=True):
            total = folded(combine, total, one, start)
        total = unsqueeze(total, axes if keepdims else ())
    return total if initial is None else combine(as_array(initial, x.dtype), total)


def _accumulate(ufunc: np.ufunc, array: Any, axis: int = 0, dtype: Any = None) -> Any:
    x = _in_own_dtype(ufunc, array, dtype)
    axis = normal_axis(axis, known_rank(x))
    if ufunc is np.add:
        return cumsum(x, axis, x.dtype)
    # The identity of hypot and gcd would take the first item's sign away.
    start = None if ufunc in (np.hypot, np.gcd) else _start(ufunc, x)
    if x.dtype.kind == "f":
        start = _NEUTRAL.get(ufunc, start)
    return accumulated(FUNCTIONS[ufunc], x, axis, start)


def _outer(ufunc: np.ufunc, a: Any, b: Any, /, *, dtype: Any = None) -> Any:
    left, right = as_operand(a), as_operand(b)
    rank = known_rank(left)
    column = unsqueeze(as_array(left), range(rank, rank + known_rank(right))).of_kind(left.kind)
    return FUNCTIONS[ufunc](column, right, **({} if dtype is None else {"dtype": dtype}))


for _ufunc in [f for f in FUNCTIONS if isinstance(f, np.ufunc) and f.nin == 2 and not f.signature]:
    implements(_ufunc.outer)(functools.partial(_outer, _ufunc))
    if _ufunc.nout == 1 and _ufunc is not np.ldexp:
        implements(_ufunc.reduce)(functools.partial(_reduce, _ufunc))
        implements(_ufunc.accumulate)(functools.partial(_accumulate, _ufunc))

"""NumPy's reductions that pass over NaN."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.numpy_api.promotion import as_array
from onnxscript_ext.numpy_api.reducing.cumulative import cumprod, cumsum
from onnxscript_ext.numpy_api.reducing.reductions import (
    any_of,
    argmax,
    argmin,
    check_not_empty,
    masked,
    max_of,
    min_of,
    product_of,
    reduced,
    sum_of,
)
from onnxscript_ext.numpy_api.reducing.statistics import mean_of, variance_of
from onnxscript_ext.numpy_api.registry import implements, with_parameters_of
from onnxscript_ext.tensors.operands import is_float
from onnxscript_ext.tensors.tensor import Tensor

_Reduction = Callable[..., Any]


def _replaced(x: Tensor, neutral: Any) -> Any:
    return kernel("Where", kernel("IsNaN", x), neutral, x) if is_float(x.element) else x


def _replacing(reduction: _Reduction, neutral: float) -> _Reduction:
    @with_parameters_of(reduction)
    def call(a: Any, *args: Any, **kwargs: Any) -> Any:
        return reduction(_replaced(as_array(a), neutral), *args, **kwargs)

    return call


def _leaving_out(reduction: _Reduction) -> _Reduction:
    @with_parameters_of(reduction)
    def call(a: Any, *args: Any, where: Any = True, **kwargs: Any) -> Any:
        x = as_array(a)
        if is_float(x.element):
            where = x == x if where is True else (x == x) & as_array(where, bool)
        return reduction(x, *args, where=where, **kwargs)

    return call


implements(np.nansum)(_replacing(sum_of, 0))
implements(np.nanprod)(_replacing(product_of, 1))
implements(np.nancumsum)(_replacing(cumsum, 0))
implements(np.nancumprod)(_replacing(cumprod, 1))
implements(np.nanargmax)(_replacing(argmax, -math.inf))
implements(np.nanargmin)(_replacing(argmin, math.inf))
implements(np.nanmean)(_leaving_out(mean_of))


@implements(np.nanvar)
@with_parameters_of(variance_of)
def _nanvar(a: Any, *args: Any, **kwargs: Any) -> Any:
    if not is_float(as_array(a).element):
        return variance_of(a, *args, **kwargs)
    variance = _leaving_out(variance_of)(a, *args, **kwargs)
    # With too few values `var` divides by 0, where this function gives NaN.
    axis, lost = (*args, kwargs.get("axis"))[0], kwargs.get("correction") or kwargs.get("ddof")
    if lost is None:
        return variance
    options = {key: kwargs[key] for key in ("keepdims", "where") if key in kwargs}
    count = sum_of(as_array(a) == as_array(a), axis, **options)
    return kernel("Where", np.greater(count, lost), variance, math.nan)


@implements(np.nanstd)
@with_parameters_of(variance_of)
def _nanstd(*args: Any, **kwargs: Any) -> Any:
    return kernel("Sqrt", _nanvar(*args, **kwargs))


def _extreme(name: str, of_others: _Reduction, of_two: np.ufunc, neutral: float) -> _Reduction:
    def call(
        a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Any:
        x = as_array(a)
        if not is_float(x.element) or (initial is None and where is not True):
            return of_others(x, axis, keepdims=keepdims, initial=initial, where=where)
        if initial is None:
            check_not_empty(x, axis, "maximum or minimum")
        x = masked(x, where, math.nan)
        best = reduced(name, _replaced(x, neutral), axis, keepdims)
        best = kernel("Where", any_of(x == x, axis, keepdims=keepdims), best, math.nan)
        return best if initial is None else of_two(best, as_array(initial, x.dtype))

    return call


nanmax = implements(np.nanmax)(_extreme("ReduceMax", max_of, np.fmax, -math.inf))
nanmin = implements(np.nanmin)(_extreme("ReduceMin", min_of, np.fmin, math.inf))

"""NumPy's functions that choose among values, element by element."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxscript_ext.errors import Refusal
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.numpy_api.pointwise.elementwise import maximum, minimum
from onnxscript_ext.numpy_api.promotion import as_array, as_operand, promote
from onnxscript_ext.numpy_api.registry import implements
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.operands import BOOL, is_float, is_integer
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.tensors.views import as_copy


@implements(np.where)
def _where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
    if x is None and y is None:
        return np.nonzero(as_array(condition))
    if x is None or y is None:
        raise Refusal("np.where takes both `x` and `y`, or neither")
    return choose_items(as_array(condition, bool), *promote(x, y))


def choose_items(condition: Tensor, a: Tensor, b: Tensor) -> Any:
    """Choose between two tensors of one dtype."""
    if a.element == BOOL:
        return (condition & a) | (~condition & b)
    return kernel("Where", condition, a, b)


@implements(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise Refusal("np.select needs one choice for each condition, and at least one")
    *choices, result = promote(*choicelist, default)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = choose_items(as_array(condition, bool), choice, result)
    return result


@implements(np.clip, method="clip")
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise Refusal("np.clip is given a bound twice")
    x = as_operand(a)
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if x.element is not None and is_integer(x.element):
        # As in NumPy, a bound beyond the dtype's range is none.
        low = None if type(low) is int and low <= x.element.min else low
        high = None if type(high) is int and high >= x.element.max else high
    result, *bounds = promote(x, *(bound for bound in (low, high) if bound is not None))
    if len(bounds) == 2 and all(map(_suits_clip, bounds)):
        return kernel("Clip", result, *bounds)
    if low is not None:
        result = maximum(result, bounds[0])
    if high is not None:
        result = minimum(result, bounds[-1])
    return as_copy(result, x)


def _suits_clip(bound: Tensor) -> bool:
    """Whether Clip takes the bound as NumPy does. It needs a scalar, and would ignore NaN."""
    if bound.dims != () or not is_float(bound.element):
        return bound.dims == () and bound.element != BOOL
    known = engine().known(bound)
    return known is not None and not np.isnan(known)

"""NumPy's functions of how a float is stored: its sign, its exponent, NaN and infinity."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnxscript_ext.errors import Refusal
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.numpy_api.pointwise.elementwise import times_power_of_two, trunc
from onnxscript_ext.numpy_api.promotion import as_array, filled_like
from onnxscript_ext.numpy_api.registry import implements
from onnxscript_ext.numpy_api.ufuncs import translates
from onnxscript_ext.tensors.operands import BOOL, DOUBLE, cast, is_float
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.tensors.views import as_copy


@translates(np.isnan)
def isnan(x: Tensor) -> Any:
    """Which values are NaN, in a tensor of any dtype."""
    return kernel("IsNaN", x) if is_float(x.element) else filled_like(x, False, BOOL)


@translates(np.isinf)
def _isinf(x: Tensor, **signs: int) -> Any:
    return kernel("IsInf", x, **signs) if is_float(x.element) else filled_like(x, False, BOOL)


implements(np.isposinf)(lambda x: _isinf(as_array(x), detect_negative=0))
implements(np.isneginf)(lambda x: _isinf(as_array(x), detect_positive=0))


@translates(np.isfinite)
def isfinite(x: Tensor) -> Any:
    """Which values are neither infinite nor NaN."""
    return abs(x) < math.inf if is_float(x.element) else filled_like(x, True, BOOL)


@implements(np.nan_to_num)
def _nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = as_array(x)
    if not copy:
        raise Refusal("np.nan_to_num of a tensor takes no `copy=False`", "Assign the result.")
    if not is_float(x.element):
        return as_copy(x, x)
    largest = float(np.finfo(x.dtype.dtype).max)
    finite = kernel("Clip", x, -largest, largest) if posinf is None or neginf is None else x
    for infinity, stand_in in ((math.inf, posinf), (-math.inf, neginf)):
        if stand_in is not None:
            finite = kernel("Where", x == infinity, as_array(stand_in, x.dtype), finite)
    return kernel("Where", isnan(x), as_array(nan, x.dtype), finite)


@translates(np.signbit)
def signbit(x: Tensor) -> Any:
    """Which values are negative. The reciprocal shows the sign of a zero."""
    return x + kernel("Reciprocal", x) < 0


@translates(np.copysign)
def copysign(size: Tensor, sign: Tensor) -> Any:
    """The first with the sign of the second. It multiplies, as Where may lose the sign of 0."""
    return abs(size) * kernel("Where", signbit(sign), as_array(-1, size.dtype), 1)


@translates(np.modf)
def _modf(x: Tensor) -> Any:
    whole = trunc(x)
    return copysign(kernel("Where", whole == x, 0, x - whole), x), whole


def _exponent(size: Tensor) -> Any:
    """``floor(log2(size))`` of positive float64 values, exactly."""
    nearest = kernel("Round", kernel("Log", size) / math.log(2))
    return nearest - cast(2.0**nearest > size, DOUBLE)


@translates(np.frexp)
def _frexp(x: Tensor) -> Any:
    wide = cast(x, DOUBLE)
    exponent = kernel("Where", isfinite(x) & (x != 0), _exponent(abs(wide)) + 1, 0)
    return as_array(times_power_of_two(wide, -exponent), x.dtype), as_array(exponent, np.int32)


def _gap_above(size: Tensor, info: np.finfo[Any]) -> Any:
    """The distance from each float64 size to the next float of this format."""
    return 2.0 ** (kernel("Max", _exponent(size), info.minexp) - info.nmant)


@translates(np.nextafter)
def _nextafter(x: Tensor, towards: Tensor) -> Any:
    info = np.finfo(x.dtype.dtype)
    x, towards = cast(x, DOUBLE), cast(towards, DOUBLE)
    direction = kernel("Sign", towards - x)
    start = kernel("Clip", x, float(info.min), float(info.max))
    # The gap below a power of two is half of that above it.
    size = abs(start)
    size = kernel("Where", direction * x < 0, size - size * float(info.eps), size)
    moved = kernel(
        "Where", _isinf(x), start * abs(direction), x + direction * _gap_above(size, info)
    )
    return kernel("Where", x == towards, towards, moved)

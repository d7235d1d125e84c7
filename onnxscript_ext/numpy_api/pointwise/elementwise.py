"""NumPy's arithmetic, rounding and bitwise ufuncs."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from onnxscript_ext.control.api import while_loop
from onnxscript_ext.errors import Refusal
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.numpy_api.promotion import as_array, as_floats, filled_like, widening_half
from onnxscript_ext.numpy_api.registry import implements
from onnxscript_ext.numpy_api.ufuncs import translates
from onnxscript_ext.tensors.axes import unsqueeze
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.operands import BOOL, DOUBLE, INT64, cast, is_float
from onnxscript_ext.tensors.syntax.arithmetic import as_in_python
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.tensors.views import as_copy

for _ufunc, _symbol in {
    np.add: "+",
    np.subtract: "-",
    np.multiply: "*",
    np.bitwise_and: "&",
    np.bitwise_or: "|",
    np.bitwise_xor: "^",
    np.left_shift: "<<",
    np.right_shift: ">>",
}.items():
    translates(_ufunc)(functools.partial(as_in_python, _symbol))

translates(np.negative)(operator.neg)
translates(np.invert)(operator.invert)
translates(np.positive, np.conjugate)(lambda x: x)
translates(np.square)(lambda x: x * x)
translates(np.sign)(functools.partial(kernel, "Sign"))
translates(np.rint)(functools.partial(kernel, "Round"))
translates(np.absolute, np.fabs)(lambda x: x if x.element == BOOL else abs(x))
translates(np.floor)(lambda x: kernel("Floor", x) if is_float(x.element) else x)
translates(np.ceil)(lambda x: kernel("Ceil", x) if is_float(x.element) else x)
translates(np.deg2rad, np.radians)(widening_half(lambda x: x * (math.pi / 180)))
translates(np.rad2deg, np.degrees)(widening_half(lambda x: x * (180 / math.pi)))


@translates(np.trunc)
def trunc(x: Tensor) -> Any:
    """The values rounded towards zero."""
    return kernel("Sign", x) * kernel("Floor", abs(x)) if is_float(x.element) else x


@implements(np.fix)
def _fix(x: Any) -> Any:
    return np.trunc(as_array(x))


@implements(np.round, np.around, method="round")
def _round(a: Any, decimals: int = 0) -> Any:
    x, decimals = as_array(a), operator.index(decimals)
    if x.element == BOOL:
        return np.rint(x)
    if not is_float(x.element) and decimals >= 0:
        return as_copy(x, x)
    values, scale = as_floats(x), 10.0 ** abs(decimals)
    if decimals == 0:
        return kernel("Round", values)
    if decimals > 0:
        return kernel("Round", values * scale) / scale
    return as_array(kernel("Round", values / scale) * scale, x.dtype)


@translates(np.reciprocal)
def _reciprocal(x: Tensor) -> Any:
    return kernel("Reciprocal", x) if is_float(x.element) else kernel("Where", abs(x) == 1, x, 0)


@translates(np.power, np.float_power)
def _power(base: Tensor, exponent: Tensor) -> Any:
    if is_float(base.element):
        return kernel("Pow", base, exponent)
    known = engine().known(exponent)
    if known is not None and np.any(known < 0):
        raise Refusal("integers cannot be raised to negative powers", "Use np.float_power.")
    # Square and multiply, because onnxruntime's Pow rounds integers to float64.
    if known is not None and known.ndim == 0:
        result = base if known else filled_like(base, 1)
        for bit in f"{int(known):b}"[1:]:
            result = result * result * base if bit == "1" else result * result
        return result

    def next_bit(state: Any) -> Any:
        result, square, rest = state
        return result * kernel("Where", rest % 2 == 1, square, 1), square * square, rest // 2

    def has_bits(state: Any) -> Any:
        return kernel("ReduceSum", cast(state[2] > 0, INT64), keepdims=0) > 0

    return while_loop(has_bits, next_bit, (base * 0 + exponent * 0 + 1, base, exponent))[0]


@translates(np.maximum)
def maximum(a: Tensor, b: Tensor) -> Any:
    """The greater of each pair, or NaN if either is."""
    return a | b if a.element == BOOL else kernel("Max", a, b)


@translates(np.minimum)
def minimum(a: Tensor, b: Tensor) -> Any:
    """The lesser of each pair, or NaN if either is."""
    return a & b if a.element == BOOL else kernel("Min", a, b)


def _unless_nan(a: Tensor, other: Tensor) -> Any:
    known = engine().known(a)
    if not is_float(a.element) or (known is not None and not np.isnan(known).any()):
        return a
    return kernel("Where", kernel("IsNaN", a), other, a)


translates(np.fmax)(lambda a, b: maximum(_unless_nan(a, b), _unless_nan(b, a)))
translates(np.fmin)(lambda a, b: minimum(_unless_nan(a, b), _unless_nan(b, a)))


@translates(np.heaviside)
def _heaviside(x: Tensor, at_zero: Tensor) -> Any:
    return kernel("Where", x == 0, at_zero, kernel("Max", kernel("Sign", x), 0))


@implements(np.real)
def _real(val: Any) -> Tensor:
    return as_array(val)


@implements(np.imag)
def _imag(val: Any) -> Tensor:
    return filled_like(as_array(val), 0)


implements(np.isreal)(lambda x: filled_like(as_array(x), True, BOOL))
implements(np.iscomplex)(lambda x: filled_like(as_array(x), False, BOOL))


@translates(np.bitwise_count)
def _bitwise_count(x: Tensor) -> Any:
    places = np.arange(8 * x.dtype.itemsize, dtype=np.uint64)
    bits = (unsqueeze(as_array(abs(x), np.uint64), [-1]) >> places) & 1
    return kernel("ReduceSum", cast(bits, INT64), [-1], keepdims=0)


@implements(method="conj")
@implements(method="conjugate")
def _conjugate(a: Tensor) -> Tensor:
    return a


@implements(np.ldexp)
def _ldexp(x1: Any, x2: Any, /) -> Any:
    x, exponent = as_array(x1), as_array(x2)
    if is_float(exponent.element):
        raise Refusal("np.ldexp needs an integer exponent", "Write x * 2.0 ** y.")
    scaled = times_power_of_two(cast(x, DOUBLE), cast(exponent, DOUBLE))
    return as_array(scaled, np.result_type(x.dtype.dtype, np.float16))


def times_power_of_two(x: Tensor, exponent: Tensor) -> Any:
    """``x * 2 ** exponent`` in float64, in three steps, as the power alone may overflow."""
    exponent = kernel("Clip", exponent, -3000, 3000)
    third = kernel("Round", exponent / 3)
    return x * 2.0**third * 2.0**third * 2.0 ** (exponent - 2 * third)

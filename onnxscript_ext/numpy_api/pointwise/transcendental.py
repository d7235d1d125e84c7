"""NumPy's exponentials, logarithms, roots and trigonometry."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from onnxscript_ext.numpy_api.double_kernels import log1p
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.numpy_api.overloads import OVERLOADS
from onnxscript_ext.numpy_api.pointwise.floats import copysign, isfinite, signbit
from onnxscript_ext.numpy_api.promotion import as_array, as_floats, widening_half
from onnxscript_ext.numpy_api.registry import FUNCTIONS, if_any_tensor, implements
from onnxscript_ext.numpy_api.ufuncs import translates
from onnxscript_ext.tensors.operands import DOUBLE, cast
from onnxscript_ext.tensors.sizes import as_number
from onnxscript_ext.tensors.tensor import PYTHON_KINDS, Tensor

for _ufunc, _operator in {
    np.exp: "Exp",
    np.log: "Log",
    np.sqrt: "Sqrt",
    np.sin: "Sin",
    np.cos: "Cos",
    np.tan: "Tan",
    np.arcsin: "Asin",
    np.arccos: "Acos",
    np.arctan: "Atan",
    np.sinh: "Sinh",
    np.cosh: "Cosh",
    np.tanh: "Tanh",
    np.arcsinh: "Asinh",
    np.arccosh: "Acosh",
    np.arctanh: "Atanh",
}.items():
    translates(_ufunc)(functools.partial(kernel, _operator))


def _sqrt_of_size(value: Any, *args: Any, **kwargs: Any) -> Any:
    """``np.sqrt(x.shape[-1])``, which stays a Python number."""
    if isinstance(value, Tensor) and value.kind in PYTHON_KINDS and not args and not kwargs:
        return as_number(kernel("Sqrt", cast(value, DOUBLE)))
    return if_any_tensor(np.sqrt, FUNCTIONS[np.sqrt])(value, *args, **kwargs)


OVERLOADS[np.sqrt] = _sqrt_of_size
translates(np.log1p)(widening_half(log1p))
translates(np.exp2)(lambda x: 2.0**x)


@translates(np.expm1)
@widening_half
def _expm1(x: Tensor) -> Any:
    return kernel("Tanh", x * 0.5) * (kernel("Exp", x) + 1)  # Nothing cancels near 0.


def _logarithm(base: float, x: Tensor) -> Any:
    """The logarithm, which is whole for a power of the base, since it is often rounded next."""
    whole = kernel("Round", kernel("Log", x) / math.log(base))
    power = base**whole
    is_power = (power == x) & isfinite(whole)
    # At a power the rest is 0, but it still carries the derivative.
    rest = kernel("Log", x / kernel("Where", is_power, power, 1)) / math.log(base)
    return kernel("Where", is_power, whole, 0) + rest


translates(np.log2)(widening_half(functools.partial(_logarithm, 2.0)))
translates(np.log10)(widening_half(functools.partial(_logarithm, 10.0)))


@translates(np.cbrt)
@widening_half
def _cbrt(x: Tensor) -> Any:
    def root(y: Tensor) -> Any:
        return kernel("Sign", y) * abs(y) ** (1 / 3)

    whole = kernel("Round", root(x))
    is_cube = (whole * whole * whole == x) & (x != 0) & isfinite(x)
    factor = kernel("Where", is_cube, whole, 1)
    return factor * root(x / (factor * factor * factor))


def _negative_distance(a: Tensor, b: Tensor) -> Any:
    # Two equal infinities are 0 apart.
    return kernel("Where", (a == b) & ~isfinite(a), 0, -abs(a - b))


def _larger(a: Tensor, b: Tensor) -> Any:
    """The greater, which at a tie is ``a``, as the derivative of ``abs(a - b)`` takes it to be."""
    return kernel("Where", a >= b, a, b)


@translates(np.logaddexp)
@widening_half
def _logaddexp(a: Tensor, b: Tensor) -> Any:
    return _larger(a, b) + kernel("Softplus", _negative_distance(a, b))


@translates(np.logaddexp2)
@widening_half
def _logaddexp2(a: Tensor, b: Tensor) -> Any:
    excess = kernel("Softplus", _negative_distance(a, b) * math.log(2))
    return _larger(a, b) + excess / math.log(2)


@translates(np.hypot)
@widening_half
def _hypot(a: Tensor, b: Tensor) -> Any:
    a, b = abs(a), abs(b)
    longer, shorter = _larger(a, b), kernel("Where", a >= b, b, a)
    ratio = shorter / kernel("Where", longer == 0, 1, longer)  # No square overflows.
    length = longer * kernel("Sqrt", 1 + ratio * ratio)
    return kernel("Where", (a == math.inf) | (b == math.inf), math.inf, length)


@translates(np.arctan2)
@widening_half
def _arctan2(y: Tensor, x: Tensor) -> Any:
    # Unlike `abs`, this has the derivative that goes with the sign of a zero.
    rise, run = (v * copysign(as_array(1, v.dtype), v) for v in (y, x))
    is_steep = rise > run
    short, long = kernel("Where", is_steep, run, rise), kernel("Where", is_steep, rise, run)
    has_no_ratio = (rise == run) & ((rise == 0) | (rise == math.inf))
    short = kernel("Where", has_no_ratio, kernel("Sign", short), short)
    angle = kernel("Atan", short / kernel("Where", has_no_ratio, 1, long))
    angle = kernel("Where", is_steep, math.pi / 2 - angle, angle)
    return copysign(kernel("Where", signbit(x), math.pi - angle, angle), y)


@implements(np.sinc)
def _sinc(x: Any) -> Any:
    angle = as_floats(x) * math.pi
    ratio = kernel("Sin", angle) / kernel("Where", angle == 0, 1, angle)
    return kernel("Where", angle == 0, 1 - angle * angle / 6, ratio)  # The series is for `grad`.

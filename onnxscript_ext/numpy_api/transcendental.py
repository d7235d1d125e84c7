"""NumPy's exponentials, logarithms, roots and trigonometry."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from onnxscript_ext.numpy_api.double_kernels import log1p
from onnxscript_ext.numpy_api.floats import copysign, signbit
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.numpy_api.overloads import OVERLOADS
from onnxscript_ext.numpy_api.promotion import as_floats, widening_half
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
    result = kernel("Log", x) / math.log(base)
    whole = kernel("Round", result)
    return kernel("Where", base**whole == x, whole, result)


translates(np.log2)(widening_half(functools.partial(_logarithm, 2.0)))
translates(np.log10)(widening_half(functools.partial(_logarithm, 10.0)))


@translates(np.cbrt)
@widening_half
def _cbrt(x: Tensor) -> Any:
    root = kernel("Sign", x) * abs(x) ** (1 / 3)
    whole = kernel("Round", root)
    return kernel("Where", whole * whole * whole == x, whole, root)


def _negative_distance(a: Tensor, b: Tensor) -> Any:
    return kernel("Where", a == b, 0, -abs(a - b))  # Two equal infinities are 0 apart.


@translates(np.logaddexp)
@widening_half
def _logaddexp(a: Tensor, b: Tensor) -> Any:
    return kernel("Max", a, b) + kernel("Softplus", _negative_distance(a, b))


@translates(np.logaddexp2)
@widening_half
def _logaddexp2(a: Tensor, b: Tensor) -> Any:
    excess = kernel("Softplus", _negative_distance(a, b) * math.log(2))
    return kernel("Max", a, b) + excess / math.log(2)


@translates(np.hypot)
@widening_half
def _hypot(a: Tensor, b: Tensor) -> Any:
    a, b = abs(a), abs(b)
    longer = kernel("Max", a, b)
    ratio = kernel("Where", longer == 0, 0, kernel("Min", a, b) / longer)  # No square overflows.
    length = longer * kernel("Sqrt", 1 + ratio * ratio)
    return kernel("Where", (a == math.inf) | (b == math.inf), math.inf, length)


@translates(np.arctan2)
@widening_half
def _arctan2(y: Tensor, x: Tensor) -> Any:
    rise, run = abs(y), abs(x)
    slope = kernel("Where", rise == run, kernel("Sign", rise), rise / run)  # Also 0 / 0, inf / inf.
    angle = kernel("Atan", slope)
    return copysign(kernel("Where", signbit(x), math.pi - angle, angle), y)


@implements(np.sinc)
def _sinc(x: Any) -> Any:
    angle = as_floats(x) * math.pi
    return kernel("Where", angle == 0, 1, kernel("Sin", angle) / angle)

"""Operators that onnxruntime lacks in float64, composed to full precision from those it has.

Each also has the right derivative, given that the slope of ``abs`` at 0 is 1.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnxscript_ext.numpy_api.kernels import composes, kernel
from onnxscript_ext.tensors.axes import unsqueeze
from onnxscript_ext.tensors.operands import DOUBLE, FLOAT, cast
from onnxscript_ext.tensors.tensor import Tensor

_HUGE = 1e30
"""Beside this 1 is lost, yet float32 holds it and float64 its square."""

_ERF_IS_ONE = 6.0
_ERF_POINTS = 24


def log1p(x: Tensor) -> Any:
    """``log(1 + x)``, corrected by what the sum lost in rounding."""
    total = x + 1
    kept = total - 1
    return kernel("Log", total) + kernel("Where", kept == x, 0, (x - kept) / total)


@composes("Softplus")
def _softplus(x: Tensor) -> Any:
    return kernel("Where", x >= 0, x, 0) + log1p(kernel("Exp", -abs(x)))


@composes("Tan")
def _tan(x: Tensor) -> Any:
    return kernel("Sin", x) / kernel("Cos", x)


@composes("Atan")
def _atan(x: Tensor) -> Any:
    """The float32 angle plus the tangent of its error, which leaves about the error's cube."""
    x = kernel("Clip", x, -_HUGE, _HUGE)
    guess = cast(kernel("Atan", cast(x, FLOAT)), DOUBLE)
    sine, cosine = kernel("Sin", guess), kernel("Cos", guess)
    return guess + (x * cosine - sine) / (cosine + x * sine)


@composes("Asin")
def _asin(x: Tensor) -> Any:
    return _atan(x / kernel("Sqrt", (1 - x) * (1 + x)))


@composes("Acos")
def _acos(x: Tensor) -> Any:
    return 2 * _atan(kernel("Sqrt", (1 - x) / (1 + x)))


@composes("Cosh")
def _cosh(x: Tensor) -> Any:
    root = kernel("Exp", abs(x) * 0.5)  # exp(x) overflows before cosh(x) does.
    return root * 0.5 * root + 0.5 / root / root


@composes("Sinh")
def _sinh(x: Tensor) -> Any:
    return kernel("Tanh", x) * _cosh(x)


@composes("Asinh")
def _asinh(x: Tensor) -> Any:
    size = abs(x)
    square = size * size
    moderate = log1p(size + square / (1 + kernel("Sqrt", 1 + square)))
    return _odd(x, _log_of_double_if_huge(size, moderate))


@composes("Acosh")
def _acosh(x: Tensor) -> Any:
    excess = x - 1
    moderate = log1p(excess + kernel("Sqrt", excess) * kernel("Sqrt", x + 1))
    return _log_of_double_if_huge(x, moderate)


def _odd(x: Tensor, at_size: Tensor) -> Any:
    """An odd function, from its value at ``abs(x)``."""
    return kernel("Where", x >= 0, at_size, -at_size)


def _log_of_double_if_huge(x: Tensor, otherwise: Tensor) -> Any:
    return kernel("Where", x > _HUGE, kernel("Log", kernel("Max", x, 1)) + math.log(2), otherwise)


@composes("Atanh")
def _atanh(x: Tensor) -> Any:
    size = abs(x)
    return _odd(x, 0.5 * log1p(2 * size / (1 - size)))


@composes("Erf")
def _erf(x: Tensor) -> Any:
    """Gauss-Legendre quadrature of the integral that defines it."""
    points, weights = (
        part[_ERF_POINTS:] for part in np.polynomial.legendre.leggauss(2 * _ERF_POINTS)
    )
    heights = kernel("Exp", unsqueeze(x * x, [-1]) * -(points**2))
    area = kernel("ReduceSum", heights * (weights * 2 / math.sqrt(math.pi)), [-1], keepdims=0) * x
    return kernel("Where", abs(x) >= _ERF_IS_ONE, kernel("Sign", x), kernel("Clip", area, -1, 1))

"""Functions of ``scipy.special``. They are registered by name, so SciPy is never imported."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxscript_ext.numpy_api.axes import known_rank, normal_axes
from onnxscript_ext.numpy_api.double_kernels import log1p
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.numpy_api.pointwise.floats import isfinite
from onnxscript_ext.numpy_api.promotion import as_floats, promote
from onnxscript_ext.numpy_api.reducing.reductions import reduced
from onnxscript_ext.numpy_api.registry import implements_special
from onnxscript_ext.tensors.axes import squeeze, unsqueeze
from onnxscript_ext.tensors.operands import DOUBLE, FLOAT, cast
from onnxscript_ext.tensors.tensor import Tensor

_ERFC_TAIL = 2.0
_ERFC_STEP, _ERFC_POINTS = 0.25, 26
_GAMMA_SHIFT = 12
_ALL_WHOLE = 2.0**53  # From half of this on, a float64 has no fraction.
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)


def _ufunc(name: str, *, in_double: bool = False) -> Callable[[Any], Any]:
    """Register one of SciPy's ufuncs, which compute in float32 or float64."""

    def register(compute: Callable[..., Any]) -> Any:
        def call(*inputs: Any) -> Any:
            tensors = promote(*inputs)
            element = FLOAT if tensors[0].element == FLOAT else DOUBLE
            return cast(
                compute(*(cast(x, DOUBLE if in_double else element) for x in tensors)), element
            )

        implements_special(name)(call)
        return compute

    return register


@_ufunc("expit")
def _expit(x: Tensor) -> Any:
    # Sigmoid's error is small beside 1, which is too coarse for those who ask for float64.
    if x.element == FLOAT:
        return kernel("Sigmoid", x)
    small = kernel("Exp", -abs(x))
    return kernel("Where", x >= 0, 1, small) / (1 + small)


_ufunc("log_expit")(lambda x: -kernel("Softplus", -x))
_ufunc("logit")(lambda p: kernel("Log", p) - log1p(-p))
_ufunc("erf")(lambda x: kernel("Erf", x))
implements_special("softplus")(lambda x: kernel("Softplus", as_floats(x)))


@_ufunc("xlogy")
def _xlogy(x: Tensor, y: Tensor) -> Any:
    has_no_log = (y <= 0) | (y == math.inf)
    return x * kernel("Log", kernel("Where", (x == 0) & has_no_log, 1, y))


@_ufunc("erfc", in_double=True)
def erfc(x: Tensor) -> Any:
    """``1 - erf(x)`` in float64. The tail is an integral, on which the trapezoid rule is exact."""
    points = ((np.arange(_ERFC_POINTS) + 0.5) * _ERFC_STEP) ** 2
    far = kernel("Min", x, 30)
    terms = np.exp(-points) * (2 * _ERFC_STEP / math.pi) / (unsqueeze(far * far, [-1]) + points)
    tail = kernel("ReduceSum", terms, [-1], keepdims=0) * far * kernel("Exp", -(far * far))
    return kernel("Where", x > _ERFC_TAIL, tail, 1 - kernel("Erf", x))


_ufunc("ndtr", in_double=True)(lambda x: 0.5 * erfc(x * -math.sqrt(0.5)))


@_ufunc("gammaln", in_double=True)
def log_gamma(x: Tensor) -> Any:
    """``log(abs(gamma(x)))`` in float64, by Stirling's series after a shift, and by reflection."""
    z = kernel("Where", x > 0, x, 1 - x)
    shifted = z + _GAMMA_SHIFT
    series: Any = _STIRLING[-1]
    for coefficient in _STIRLING[-2::-1]:
        series = series / (shifted * shifted) + coefficient
    factors = kernel("Log", unsqueeze(z, [-1]) + np.arange(float(_GAMMA_SHIFT)))
    result = (shifted - 0.5) * kernel("Log", shifted) - shifted + math.log(2 * math.pi) / 2
    result = result + series / shifted - kernel("ReduceSum", factors, [-1], keepdims=0)
    whole = kernel("Round", x)
    rest = x - whole
    sine = kernel("Where", x > 0, 1, abs(kernel("Sin", rest * math.pi)))
    # At 1 and 2 the result is exactly 0, and its Taylor series gives it the derivatives.
    at_root = rest * (whole - 1 - np.euler_gamma + rest * (math.pi**2 / 6 + 1 - whole) / 2)
    result = kernel("Where", x > 0, result, kernel("Log", math.pi / sine) - result)
    return kernel("Where", (x == 1) | (x == 2), at_root, kernel("Where", isfinite(x), result, x))


def gamma(x: Tensor) -> Any:
    """The gamma function in float64. It is a whole number where a factorial is."""
    log, whole = log_gamma(x), kernel("Floor", x)
    size = kernel("Exp", log)
    # Rounding has no slope. This factor is exactly 1, and gives the derivatives back.
    one = kernel("Exp", log - kernel("Round", log * _ALL_WHOLE) / _ALL_WHOLE)
    is_factorial = (x == whole) & (x > 0) & (size < _ALL_WHOLE)
    size = kernel("Where", is_factorial, kernel("Round", size) * one, size)
    return kernel("Where", (x < 0) & (np.mod(whole, 2) == 1), -size, size)


def _over_axes(name: str, x: Any, axis: Any) -> Any:
    """Softmax or LogSoftmax, which take one axis, over any number of them."""
    values = as_floats(x)
    if isinstance(axis, int) and values.dims is None:
        return kernel(name, values, axis=axis)
    axes = normal_axes(axis, known_rank(values))
    if len(axes) == 1:
        return kernel(name, values, axis=axes[0])
    shifted = values - reduced("ReduceMax", values, axes, True)
    powers = kernel("Exp", shifted)
    total = reduced("ReduceSum", powers, axes, True)
    return powers / total if name == "Softmax" else shifted - kernel("Log", total)


implements_special("softmax")(lambda x, axis=None: _over_axes("Softmax", x, axis))
implements_special("log_softmax")(lambda x, axis=None: _over_axes("LogSoftmax", x, axis))


@implements_special("logsumexp")
def _logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    x, weight = map(as_floats, promote(a, 1 if b is None else b))
    x = unsqueeze(x, [0]) if x.dims == () else x
    if b is None and not return_sign:
        return reduced("ReduceLogSumExp", x, axis, keepdims)
    x = kernel("Where", weight == 0, -math.inf, x)
    top = reduced("ReduceMax", x, axis, True)
    top = kernel("Where", isfinite(top), top, 0)
    total = reduced("ReduceSum", weight * kernel("Exp", x - top), axis, keepdims)
    top = top if keepdims else squeeze(top, normal_axes(axis, known_rank(x)))
    result = kernel("Log", abs(total) if return_sign else total) + top
    return (result, kernel("Sign", total)) if return_sign else result

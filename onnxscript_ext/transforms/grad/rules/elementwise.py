"""Gradients of the operators that work element by element. At kinks they follow JAX."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxscript_ext.numpy_api import layout
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import size_of
from onnxscript_ext.transforms.grad.rules.support import (
    as_dtype_of,
    attributes_of,
    inputs_of,
    known_list,
    total,
    where,
)
from onnxscript_ext.transforms.grad.table import Step, piecewise_constant, rule

Slope = Callable[..., Any]
"""The cotangent of the input, from that of the output, the input, the output and the attributes."""

_GELU_CUBIC = 0.044715


def _gelu(g: Any, x: Any, y: Any, approximate: str) -> Any:
    if approximate == "tanh":
        scale = math.sqrt(2 / math.pi)
        t = np.tanh(scale * x * (1 + _GELU_CUBIC * x * x))
        return g * 0.5 * (1 + t + x * (1 - t * t) * scale * (1 + 3 * _GELU_CUBIC * x * x))
    density = np.exp(x * x * -0.5) / math.sqrt(2 * math.pi)
    return g * (0.5 + 0.5 * kernel("Erf", x * math.sqrt(0.5)) + x * density)


def _mish(g: Any, x: Any, y: Any) -> Any:
    t = np.tanh(kernel("Softplus", x))
    return g * (t + x * (1 - t * t) * apply("Sigmoid", x))


def _swish(g: Any, x: Any, y: Any, alpha: float) -> Any:
    gate = apply("Sigmoid", alpha * x)
    return g * (gate + alpha * y * (1 - gate))


def _logistic(x: Any) -> Any:
    """Sigmoid, with a small relative error in its lower tail too."""
    return np.exp(-kernel("Softplus", -x))


_SLOPES: dict[str, Slope] = {
    "Abs": lambda g, x, y: where(x >= 0, g, -g),
    "Acos": lambda g, x, y: -g / np.sqrt((1 - x) * (1 + x)),
    "Acosh": lambda g, x, y: g / (np.sqrt(x - 1) * np.sqrt(x + 1)),
    "Asin": lambda g, x, y: g / np.sqrt((1 - x) * (1 + x)),
    "Asinh": lambda g, x, y: g / np.sqrt(x * x + 1),
    "Atan": lambda g, x, y: g / (x * x + 1),
    "Atanh": lambda g, x, y: g / ((1 - x) * (1 + x)),
    "Celu": lambda g, x, y, alpha: where(x > 0, g, g * (y / alpha + 1)),
    "Cos": lambda g, x, y: -g * np.sin(x),
    "Cosh": lambda g, x, y: g * np.sinh(x),
    "Elu": lambda g, x, y, alpha: where(x > 0, g, g * (y + alpha)),
    "Erf": lambda g, x, y: g * np.exp(-(x * x)) * (2 / math.sqrt(math.pi)),
    "Exp": lambda g, x, y: g * y,
    "Expm1": lambda g, x, y: g * np.exp(x),
    "Gelu": _gelu,
    "HardSigmoid": lambda g, x, y, alpha, beta: where((y > 0) & (y < 1), g * alpha),
    "HardSwish": lambda g, x, y: where(x >= 3, g, where(x > -3, g * (x / 3 + 0.5))),
    "LeakyRelu": lambda g, x, y, alpha: where(x >= 0, g, g * alpha),
    "Log": lambda g, x, y: g / x,
    "Log1p": lambda g, x, y: g / (x + 1),
    "Mish": _mish,
    "Neg": lambda g, x, y: -g,
    "Reciprocal": lambda g, x, y: -g * (y * y),
    "Relu": lambda g, x, y: where(y > 0, g),
    "Selu": lambda g, x, y, alpha, gamma: g * where(x > 0, gamma, y + alpha * gamma),
    "Shrink": lambda g, x, y, bias, lambd: where(abs(x) > lambd, g),
    "Sigmoid": lambda g, x, y: g * (y * (1 - y)),
    "Sin": lambda g, x, y: g * np.cos(x),
    "Sinh": lambda g, x, y: g * np.cosh(x),
    "Softplus": lambda g, x, y: g * _logistic(x),
    "Softsign": lambda g, x, y: g / np.square(abs(x) + 1),
    "Sqrt": lambda g, x, y: g * 0.5 / y,
    "Swish": _swish,
    "Tan": lambda g, x, y: g * (1 + y * y),
    "Tanh": lambda g, x, y: g * (1 - y * y),
    "ThresholdedRelu": lambda g, x, y, alpha: where(x > alpha, g),
}


@rule(" ".join(_SLOPES))
def _one_input(step: Step, g: Any) -> list[Any]:
    return [_SLOPES[step.op_type](g, step.inputs[0], step.output, **attributes_of(step))]


piecewise_constant(
    """Bernoulli Ceil EyeLike Floor Hardmax Multinomial RandomNormalLike RandomUniformLike Round
    Sign"""
)


@rule("Identity Cast CastLike", inputs=[0])
def _same(step: Step, g: Any) -> list[Any]:
    return [g]


@rule("Add Sum", broadcasts=True)
def _add(step: Step, g: Any) -> list[Any]:
    return [g] * len(step.inputs)


@rule("Mean", broadcasts=True)
def _mean(step: Step, g: Any) -> list[Any]:
    return _add(step, g / len(step.inputs))


@rule("Sub", broadcasts=True)
def _sub(step: Step, g: Any) -> list[Any]:
    return [g, -g]


@rule("Mul", broadcasts=True)
def _mul(step: Step, g: Any) -> list[Any]:
    a, b = step.inputs
    return [g * b, g * a]


@rule("Div", broadcasts=True)
def _div(step: Step, g: Any) -> list[Any]:
    scaled = g / step.inputs[1]
    return [scaled, -scaled * step.output]


@rule("Mod", broadcasts=True)
def _mod(step: Step, g: Any) -> list[Any]:
    (a, b), (rest,) = step.inputs, step.outputs
    return [g, -g * np.rint((a - rest) / b)]


@rule("Pow", broadcasts=True)
def _pow(step: Step, g: Any) -> list[Any]:
    base, given = step.inputs
    exponent = as_dtype_of(given, base)

    def of_base() -> Any:
        if given.dims == () and known_list(given) == [2]:
            return g * (base * 2)
        # The power 0 is flat even at 0, where the power below it is infinite.
        is_flat = exponent == 0
        if step.needs(1):
            is_flat = is_flat & (base == 0)
        return g * exponent * apply("Pow", base, where(is_flat, 0, exponent - 1))

    def of_exponent() -> Any:
        return g * step.output * np.log(where(base == 0, 1, base))

    return [of_base() if step.needs(0) else None, of_exponent() if step.needs(1) else None]


@rule("Max Min", broadcasts=True)
def _extreme(step: Step, g: Any) -> list[Any]:
    """The inputs that tie share the gradient equally."""
    wins = [x == step.output for x in step.inputs]
    share = g / functools.reduce(np.add, [as_dtype_of(won, g) for won in wins])
    return [where(won, share) for won in wins]


@rule("Clip", broadcasts=True)
def _clip(step: Step, g: Any) -> list[Any]:
    """As ``minimum(maximum(x, low), high)``."""
    x, low, high = inputs_of(step, 3)
    of_low = of_high = None
    if high is not None:
        g, of_high = _shared(g, high, x if low is None else kernel("Max", x, low))
    if low is not None:
        g, of_low = _shared(g, x, low)
    return [g, of_low, of_high]


def _shared(g: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """The parts of ``g`` where ``a`` is above ``b`` and where it is below, with half at a tie."""
    tied = where(a == b, g * 0.5)
    return where(a > b, g, tied), where(a < b, g, tied)


@rule("Where", broadcasts=True)
def _where(step: Step, g: Any) -> list[Any]:
    condition = step.inputs[0]
    return [None, where(condition, g), where(condition, 0, g)]


@rule("PRelu", broadcasts=True)
def _prelu(step: Step, g: Any) -> list[Any]:
    x, slope = step.inputs
    return [where(x >= 0, g, g * slope), where(x >= 0, 0, g * x)]


@rule("Dropout")
def _dropout(step: Step, g: Any, *_: Any) -> list[Any]:
    _, ratio, training = inputs_of(step, 3)
    if training is None or known_list(training) == [False] or known_list(ratio) == [0]:
        return [g]
    if len(step.outputs) < 2 or step.outputs[1] is None:
        raise step.refusal(
            "it may be training, and its mask is not kept",
            "Take both outputs: y, mask = op.Dropout(...).",
        )
    kept = where(step.outputs[1], g) / (0.5 if ratio is None else 1 - as_dtype_of(ratio, g))
    if step.needs(1):
        of_ratio = total(kept * step.output) * as_dtype_of(training, g)
        return [where(training, kept, g), of_ratio]
    return [where(training, kept, g)]


@rule("Range", inputs=[0, 2])
def _range(step: Step, g: Any) -> list[Any]:
    return [total(g), None, total(g * as_dtype_of(layout.positions(size_of(g, 0)), g))]

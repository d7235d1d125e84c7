"""Gradients of reductions, running sums and Softmax."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxscript_ext.numpy_api import layout
from onnxscript_ext.operators.traits import REDUCTIONS
from onnxscript_ext.tensors.sizes import larger
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.grad.rules.support import (
    again,
    as_dtype_of,
    attributes_of,
    inputs_of,
    op,
    spread_like,
    total,
    where,
)
from onnxscript_ext.transforms.grad.table import Step, expansion, rule


@dataclass(frozen=True)
class _Reduction:
    """What one reduction read and gave. The reduced axes of ``y`` are kept."""

    x: Any
    y: Any
    over: Callable[[str, Any], Any]
    """Another Reduce operator along the same axes, which it keeps."""


def _extreme(g: Any, r: _Reduction) -> Any:
    wins = as_dtype_of(r.x == r.y, g)
    return wins * (g / r.over("ReduceSum", wins))


def _product(g: Any, r: _Reduction) -> Any:
    """The product of the other elements, which zeros among them must not spoil."""
    is_zero = r.x == 0
    factors, zeros = where(is_zero, 1, r.x), where(is_zero, r.x)
    counts = as_dtype_of(is_zero, g)
    other_zeros = r.over("ReduceSum", counts) - counts
    # A lone zero is a factor by its value, so that the second derivative sees it.
    lone = where(other_zeros == 1, r.over("ReduceSum", zeros) - zeros)
    return g * r.over("ReduceProd", factors) / factors * where(other_zeros == 0, 1, lone)


def _mean(g: Any, r: _Reduction) -> Any:
    return spread_like(g / (r.x.size // larger(r.y.size, 1)), r.x)


_SLOPES: dict[str, Callable[[Any, _Reduction], Any]] = {
    "ReduceL1": lambda g, r: where(r.x >= 0, g, -g),
    "ReduceL2": lambda g, r: r.x * (g / where(r.y == 0, 1, r.y)),
    "ReduceLogSum": lambda g, r: spread_like(g / r.over("ReduceSum", r.x), r.x),
    "ReduceLogSumExp": lambda g, r: g * np.exp(r.x - where(r.y == -math.inf, 0, r.y)),
    "ReduceMax": _extreme,
    "ReduceMean": _mean,
    "ReduceMin": _extreme,
    "ReduceProd": _product,
    "ReduceSum": lambda g, r: spread_like(g, r.x),
    "ReduceSumSquare": lambda g, r: r.x * (g * 2),
}


@rule(" ".join(REDUCTIONS))
def _reduce(step: Step, g: Any) -> list[Any]:
    (x, axes), (y,) = inputs_of(step, 2), step.outputs
    axes = (attributes_of(step).get("axes") or None) if axes is None else axes
    skips = attributes_of(step).get("noop_with_empty_axes", 0)
    if isinstance(axes, Tensor) and axes.dims == (0,):
        axes = None
    if axes is not None and not attributes_of(step)["keepdims"]:
        g, y = op("Unsqueeze", g, axes), op("Unsqueeze", y, axes)

    def over(name: str, values: Any) -> Any:
        return op(name, values, axes, keepdims=1, noop_with_empty_axes=skips or None)

    return [_SLOPES[step.op_type](g, _Reduction(x, y, over))]


@rule("CumSum")
def _cumulative_sum(step: Step, g: Any) -> list[Any]:
    return [again(step, g, step.inputs[1], reverse=1 - attributes_of(step)["reverse"])]


@rule("Softmax")
def _softmax(step: Step, g: Any) -> list[Any]:
    (y,) = step.outputs
    return [y * (g - total(g * y, [attributes_of(step)["axis"]], keepdims=True))]


@rule("LogSoftmax")
def _log_softmax(step: Step, g: Any) -> list[Any]:
    return [g - np.exp(step.output) * total(g, [attributes_of(step)["axis"]], keepdims=True)]


@expansion("CumProd")
def _cumulative_product(step: Step) -> Any:
    x, axis, given = step.inputs[0], step.operand("axis"), attributes_of(step)
    if isinstance(axis, Tensor):
        raise step.refusal("its axis is known only at run time")
    axis = int(np.ravel(axis)[0]) % step.rank(x)
    backwards = [axis] if given["reverse"] else []
    x = layout.flipped(x, backwards)
    if given["exclusive"]:
        x = layout.sliced(op("Pad", x, [1, 0], 1, [axis]), axis, 0, -1)
    running: Any = np.cumprod(x, axis)
    return layout.flipped(running, backwards)

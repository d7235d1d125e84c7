"""The derivatives of operators that work element by element."""

from __future__ import annotations

from typing import Any

from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.grad.table import Step, piecewise_constant, rule

piecewise_constant("Ceil Floor Round Sign")


@rule("Identity Cast CastLike", inputs=[0])
def _identity(step: Step, g: Tensor) -> Any:
    return g


@rule("Add", broadcasts=True)
def _add(step: Step, g: Tensor) -> Any:
    return g, g


@rule("Sub", broadcasts=True)
def _sub(step: Step, g: Tensor) -> Any:
    return g, -g


@rule("Mul", broadcasts=True)
def _mul(step: Step, g: Tensor) -> Any:
    a, b = step.inputs
    return g * b, g * a


@rule("Tanh")
def _tanh(step: Step, g: Tensor) -> Any:
    return g * (1 - step.output * step.output)

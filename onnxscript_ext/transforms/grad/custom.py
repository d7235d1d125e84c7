"""Marks that change a derivative: `stop_gradient` and `custom_vjp`.

A mark is a node that hands its first inputs on. It is made only while a function is traced for a
transform, and is made again when that graph is run, so no model holds one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from onnxscript_ext.control.interpreting.interpreter import REPLAY, NodeCall
from onnxscript_ext.control.interpreting.tracing import OpenTraces
from onnxscript_ext.shapes.op import Op
from onnxscript_ext.shapes.op import rule as shape_rule
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.tensor import Kind, Tensor, Traced
from onnxscript_ext.transforms.grad.branches import or_zeros
from onnxscript_ext.transforms.grad.table import piecewise_constant
from onnxscript_ext.transforms.grad.tape import RECORDERS, Cotangents, Problem, Pullback, Shares

DOMAIN = "onnxscript_ext.marks"

CustomRule = Callable[
    [Sequence[Tensor]], tuple[list[Tensor], Callable[[list[Tensor]], Sequence[Tensor | None]]]
]
"""Takes the arguments. Gives the results, and what turns their cotangents into the arguments'."""


def is_transforming() -> bool:
    """Whether the nodes that are made now will be seen by a transform."""
    return bool(engine().state(OpenTraces))


def stopped(tensor: Tensor) -> Tensor:
    """The tensor, through which no derivative passes."""
    if not (isinstance(tensor, Traced) and is_transforming()):
        return tensor
    return _mark("StopGradient", [tensor], 1, lambda inputs: [stopped(inputs[0])])[0]


def with_rule(custom: CustomRule, count: int, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The first ``count`` inputs, which are results. The rule derives them by the other inputs."""
    if not is_transforming():
        return list(inputs[:count])
    return _mark("CustomVjp", inputs, count, functools.partial(with_rule, custom, count))


def rule_of(call: NodeCall) -> CustomRule:
    """The rule of a CustomVjp node."""
    custom: CustomRule = call.node.meta[REPLAY].args[0]
    return custom


def _mark(op_type: str, inputs: Sequence[Tensor], count: int, replay: Any) -> list[Tensor]:
    current = engine()
    operator = DOMAIN, op_type, current.version_for(DOMAIN, 1)
    outputs: list[Any] = current.run(operator, [x.of_kind(Kind.TENSOR) for x in inputs], (), count)
    outputs[0].ir_value.producer().meta[REPLAY] = replay
    return [output.of_kind(given.kind) for output, given in zip(outputs, inputs, strict=False)]


@shape_rule("StopGradient CustomVjp", domain=DOMAIN)
def _types(op: Op) -> Any:
    handed_on = op.node.inputs[: len(op.node.outputs)]
    return [op.inferencer.type_of(value) for value in handed_on if value is not None]


def _record_custom(problem: Problem, call: NodeCall) -> tuple[Sequence[Any], Pullback]:
    count = len(call.node.outputs)
    if not problem.active.isdisjoint(call.node.inputs[:count]):
        raise call.refusal(
            "a function with a `custom_vjp` captures a value that is being differentiated",
            "Pass that value as an argument, and give its cotangent in the backward function.",
        )
    outputs, backward = rule_of(call)(call.inputs[count:])

    def pullback(cotangents: Cotangents) -> Shares:
        shares = backward(list(map(or_zeros, cotangents, outputs)))
        return zip(call.node.inputs[count:], shares, strict=False)

    return outputs, pullback


piecewise_constant("StopGradient", domain=DOMAIN)
RECORDERS[DOMAIN, "CustomVjp"] = _record_custom

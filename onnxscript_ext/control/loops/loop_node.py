"""Making the Scan or Loop node for a body whose trace has settled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from onnxscript_ext.builder.scopes import Scope
from onnxscript_ext.control.loops.loop_state import LoopState
from onnxscript_ext.graphs.loops import LoopLayout
from onnxscript_ext.shapes.types import TensorType
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.operands import BOOL, INT64, operand
from onnxscript_ext.tensors.rows import row_type
from onnxscript_ext.tensors.tensor import Kind, Tensor, Traced


@dataclass
class Body:
    """What a trace of a loop's body has besides its state."""

    stacked: list[Tensor] = field(default_factory=list)
    scanned: list[Traced] = field(default_factory=list)
    """A Scan's inputs."""
    control: tuple[Traced, Traced] | None = None
    """A Loop's counter and condition."""
    going: Any = True
    extra: list[tuple[Tensor, Traced, Tensor]] = field(default_factory=list)
    """More state: its start, the body's input and the body's result."""


def loop_inputs(tracer: Tracer) -> tuple[Traced, Traced]:
    """The counter and condition of a Loop's body. The counter is known not to be negative."""
    return count_input(tracer, "step"), tracer.input("going", TensorType(BOOL, ()))


def count_input(tracer: Tracer, name: str) -> Traced:
    """A scalar input that is never negative."""
    return tracer.input(name, TensorType(INT64, (), (tracer.builder.inferencer.fresh(name),)))


def row_input(tracer: Tracer, name: str, tensor: Tensor, axis: int = 0) -> Traced:
    """The input of a Scan's body for the slices of a tensor."""
    return tracer.input(name, row_type(tensor, axis), tensor.kind)


def emit(
    carried: LoopState,
    scope: Scope,
    body: Body,
    name: str,
    operands: Sequence[Tensor | None],
    attributes: Sequence[ir.Attr] = (),
) -> tuple[list[Tensor], list[Tensor]]:
    """Add the Scan or Loop node, and return the final state and the stacks.

    ``operands`` are a Scan's inputs or a Loop's two limits. A Scan needs ``scan_attributes``.
    """
    tracer = carried.tracer
    slots = [(slot.start, slot.inner, slot.result) for slot in carried.slots.values()]
    starts, inner, results = ([state[k] for state in (*slots, *body.extra)] for k in range(3))
    if not starts and not body.stacked:
        return [], []
    outputs = [*results, *body.stacked]
    if body.control is not None:
        # With no condition, some runtimes run no step.
        operands = [operands[0], operand(True) if operands[1] is None else operands[1]]
        outputs.insert(0, body.control[1] if body.going is True else operand(body.going))
    with tracer.builder.inside(scope):
        inputs = [
            tracer.value_of(t)
            for t in (*(body.control or ()), *inner, *body.scanned)
            if t is not None
        ]
        values = [tracer.value_of(t.of_kind(Kind.TENSOR)) for t in outputs if t is not None]
    graph = ir.AttrGraph("body", tracer.builder.close(scope, name, inputs, values))
    op_type, given = (
        ("Scan", [*starts, *operands]) if body.control is None else ("Loop", [*operands, *starts])
    )
    count = len(starts) + len(body.stacked)
    made = tracer.run(("", op_type, tracer.plan.opset), given, [graph, *attributes], count)
    layout = LoopLayout(body.control is None, len(starts))
    stacks = zip(made[layout.stacks], body.stacked, strict=True)
    return made[layout.finals], [stack.of_kind(row.kind) for stack, row in stacks]

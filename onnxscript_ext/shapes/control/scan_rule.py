"""The shape rule of Scan, and the parts of it that Loop's rule shares."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.graphs.loops import LoopLayout
from onnxscript_ext.shapes.control.fixed_point import LoopFacts, StateInference
from onnxscript_ext.shapes.control.if_rule import body_of
from onnxscript_ext.shapes.findings import CannotRun
from onnxscript_ext.shapes.op import Op, replaced, rule
from onnxscript_ext.shapes.types import (
    TensorType,
    Type,
    as_tensor,
)

if TYPE_CHECKING:
    from onnxscript_ext.shapes.inferencer import Outcome

_FIRST_SCAN_WITHOUT_BATCH = 9


@rule("Scan")
def scan(op: Op) -> list[Type]:
    if op.version >= _FIRST_SCAN_WITHOUT_BATCH:
        return _scan(op, [op.input(index) for index in range(len(op.inputs))])
    # Opset 8 has the lengths first, and a batch axis in front of everything else.
    inputs = [op.input(index) for index in range(1, len(op.inputs))]
    shapes = [op.shape(k, at_least=1) for k, x in enumerate(inputs, 1) if x.shape is not None]
    batch = functools.reduce(op.same, (shape[0] for shape in shapes)) if shapes else None
    results = _scan(op, [TensorType(x.dtype, x.shape and x.shape[1:]) for x in inputs])
    return [stacked(op, result, batch, 0) for result in results]


def _scan(op: Op, inputs: list[TensorType]) -> list[Type]:
    inferencer = op.inferencer
    layout = LoopLayout.of_scan(len(inputs), op.integer("num_scan_inputs"))
    if layout is None or layout.state_count > len(op.node.outputs):
        op.fail("`num_scan_inputs` does not fit the numbers of inputs and outputs")
    body = body_of(op, "body", len(inputs), len(op.node.outputs))
    output_axes = _scan_axes(op, "scan_output_axes", len(body.outputs[layout.rows]))
    input_axes = _scan_axes(op, "scan_input_axes", len(inputs[layout.scanned]))

    trips: Dim | None = None
    slices = []
    for tensor, axis in zip(inputs[layout.scanned], input_axes, strict=True):
        shape = tensor.shape
        if shape is not None:
            axis = op.axis(axis, len(shape))
            if (length := shape[axis]) is not None:
                trips = length if trips is None else op.same(trips, length, "the scanned lengths")
            shape = replaced(shape, axis)
        slices.append(TensorType(tensor.dtype, shape))

    def run(types: Sequence[Type]) -> Outcome:
        return inferencer.infer_body(op.node, "body", body, [*types, *slices])

    def updated(assumed: Sequence[Type], outputs: Sequence[Type]) -> list[Type]:
        # A Scan's state keeps its shape, so only its contents can vary.
        return [
            TensorType(old.dtype, old.shape, new.data if new.shape == old.shape else None)
            for old, new in zip(map(as_tensor, assumed), map(as_tensor, outputs), strict=False)
        ]

    steps = inferencer.fresh() if trips is None else trips
    state = StateInference(op, inputs[layout.state], updated)
    outputs, failure = state.settle(run, op.facts)
    if failure is not None:
        raise CannotRun(failure)
    inferencer.loops[op.node] = LoopFacts(trips, steps, state.step)
    outputs = [inferencer.outside(state.mark, output) for output in outputs]
    finals = [
        _kept_state(op, index, as_tensor(final), as_tensor(outputs[index]))
        for index, final in enumerate(state.final(steps))
    ]
    stacks = zip(outputs[layout.rows], output_axes, strict=True)
    return [*finals, *(stacked(op, output, steps, axis) for output, axis in stacks)]


def _scan_axes(op: Op, name: str, count: int) -> tuple[int, ...]:
    axes = op.integers(name, [0] * count)
    if len(axes) != count:
        op.fail(f"`{name}` must have {count} entries, not {len(axes)}")
    return axes


def _kept_state(op: Op, index: int, before: TensorType, after: TensorType) -> Type:
    problem = check_state(op, index, before, after)
    if before.shape is None or after.shape is None:
        shape = after.shape if before.shape is None else before.shape
        return TensorType(before.dtype or after.dtype, shape, before.data)
    if len(before.shape) != len(after.shape):
        op.fail(problem)
    for old, new in zip(before.shape, after.shape, strict=True):
        if old != new and old is not None and new is not None:
            op.require(problem, (old, new))
    return TensorType(before.dtype or after.dtype, before.shape, before.data)


def check_state(op: Op, index: int, before: Type, after: Type) -> str:
    """Fail if a state changes its element type. Gives the words for any other change."""
    problem = "" if before == after else f"state {index} enters as {before} but leaves as {after}"
    old, new = as_tensor(before).dtype, as_tensor(after).dtype
    if old and new and old != new:
        op.fail(problem)
    return problem


def stacked(op: Op, type_: Type, count: Dim | None, axis: int) -> TensorType:
    tensor = as_tensor(type_)
    if tensor.shape is None:
        return TensorType(tensor.dtype, None)
    axis = op.axis(axis, len(tensor.shape) + 1)
    return TensorType(tensor.dtype, (*tensor.shape[:axis], count, *tensor.shape[axis:]))

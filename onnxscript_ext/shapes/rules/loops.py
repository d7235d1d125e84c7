"""Scan and Loop."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import onnx_ir as ir

from onnxscript_ext.shapes.conditions import implied, meaning
from onnxscript_ext.shapes.dims import Dim
from onnxscript_ext.shapes.expr import split_linear
from onnxscript_ext.shapes.facts import Facts, Relation
from onnxscript_ext.shapes.findings import CannotRun
from onnxscript_ext.shapes.op import Op, replaced, rule
from onnxscript_ext.shapes.recurrences import at
from onnxscript_ext.shapes.rules.branches import body_of
from onnxscript_ext.shapes.state import LoopFacts, State
from onnxscript_ext.shapes.types import (
    UNKNOWN,
    Dims,
    OptionalType,
    TensorType,
    Type,
    without_shape,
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
    return [_stacked(op, result, batch, 0) for result in results]


def _scan(op: Op, inputs: list[TensorType]) -> list[Type]:
    inferencer = op.inferencer
    count = len(inputs) - op.integer("num_scan_inputs")
    if not 0 <= count < len(inputs) or count > len(op.node.outputs):
        op.fail("`num_scan_inputs` does not fit the numbers of inputs and outputs")
    body = body_of(op, "body", len(inputs), len(op.node.outputs))
    output_axes = _scan_axes(op, "scan_output_axes", len(body.outputs) - count)
    input_axes = _scan_axes(op, "scan_input_axes", len(inputs) - count)

    trips: Dim | None = None
    slices = []
    for tensor, axis in zip(inputs[count:], input_axes, strict=True):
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
            for old, new in zip(map(_tensor, assumed), map(_tensor, outputs), strict=False)
        ]

    steps = inferencer.fresh() if trips is None else trips
    state = State(op, inputs[:count], run, updated)
    outputs, failure = state.settle(op.facts)
    if failure is not None:
        raise CannotRun(failure)
    inferencer.loops[op.node] = LoopFacts(trips, steps, state.step)
    outputs = [inferencer.outside(state.mark, output) for output in outputs]
    finals = [
        _kept_state(op, index, _tensor(final), _tensor(outputs[index]))
        for index, final in enumerate(state.final(steps))
    ]
    stacks = zip(outputs[count:], output_axes, strict=True)
    return [*finals, *(_stacked(op, output, steps, axis) for output, axis in stacks)]


def _scan_axes(op: Op, name: str, count: int) -> tuple[int, ...]:
    axes = op.integers(name, [0] * count)
    if len(axes) != count:
        op.fail(f"`{name}` must have {count} entries, not {len(axes)}")
    return axes


def _kept_state(op: Op, index: int, before: TensorType, after: TensorType) -> Type:
    problem = _check_dtype(op, index, before, after)
    if before.shape is None or after.shape is None:
        shape = after.shape if before.shape is None else before.shape
        return TensorType(before.dtype or after.dtype, shape, before.data)
    if len(before.shape) != len(after.shape):
        op.fail(problem)
    for old, new in zip(before.shape, after.shape, strict=True):
        if old != new and old is not None and new is not None:
            op.require(problem, (old, new))
    return TensorType(before.dtype or after.dtype, before.shape, before.data)


def _check_dtype(op: Op, index: int, before: Type, after: Type) -> str:
    """Fail if a state changes its element type. Gives the words for any other change."""
    problem = "" if before == after else f"state {index} enters as {before} but leaves as {after}"
    old, new = _tensor(before).dtype, _tensor(after).dtype
    if old and new and old != new:
        op.fail(problem)
    return problem


def _tensor(type_: Type) -> TensorType:
    return type_ if isinstance(type_, TensorType) else UNKNOWN


def _stacked(op: Op, type_: Type, count: Dim | None, axis: int) -> TensorType:
    tensor = _tensor(type_)
    if tensor.shape is None:
        return TensorType(tensor.dtype, None)
    axis = op.axis(axis, len(tensor.shape) + 1)
    return TensorType(tensor.dtype, (*tensor.shape[:axis], count, *tensor.shape[axis:]))


@rule("Loop")
def loop(op: Op) -> list[Type]:
    inferencer, node = op.inferencer, op.node
    initial = [type_ or UNKNOWN for type_ in op.inputs[2:]]
    count = len(initial)
    if count > len(node.outputs):
        op.fail("there must be an output for each state")
    body = body_of(op, "body", count + 2, len(node.outputs) + 1)
    limit = op.scalar(0) if op.has(0) else None
    entry = implied(inferencer, node.inputs[1], True) if op.has(1) else []

    def run(types: Sequence[Type]) -> Outcome:
        counter = TensorType(ir.DataType.INT64, _control_shape(op, body, 0), (state.step,))
        going = TensorType(ir.DataType.BOOL, _control_shape(op, body, 1), (1,))
        return inferencer.infer_body(node, "body", body, [counter, going, *types], facts)

    def updated(assumed: Sequence[Type], outputs: Sequence[Type]) -> list[Type]:
        for index, (before, after) in enumerate(zip(assumed, outputs[1:], strict=False)):
            if _tensor(before).dtype != _tensor(after).dtype:
                _check_dtype(op, index, before, after)
        return [
            OptionalType(after)
            if isinstance(before, OptionalType) and not isinstance(after, OptionalType)
            else after
            for before, after in zip(assumed, outputs[1:], strict=False)
        ]

    state = State(op, initial, run, updated)
    facts = op.facts.assuming(*entry)
    if limit is not None:
        facts = facts.assuming(Relation(limit - 1), Relation(limit - 1 - state.step))
    first_finding = len(inferencer.findings)
    outputs, failure = state.settle(facts)
    trips = _trips(op, state, body, facts)
    steps = inferencer.fresh("trips") + int(_starts(op)) if trips is None else trips
    inferencer.loops[node] = LoopFacts(trips, steps, state.step)
    if trips == 0:
        del inferencer.findings[first_finding:]
    if failure is not None:
        if trips != 0 and (not inferencer.strict or _starts(op)):
            raise CannotRun(failure)
        inferencer.findings += [] if trips == 0 else [failure]
        inferencer.forget_bodies(node)
        return [without_shape(type_) for type_ in (*initial, *outputs[1 + count :])]

    finals = list(initial) if trips == 0 else state.final(steps)
    for index, (final, output) in enumerate(zip(finals, outputs[1:], strict=False)):
        if isinstance(final, OptionalType) and not isinstance(output, OptionalType):
            finals[index] = without_shape(output)  # The body decides whether it stays optional.
    may_be_empty = trips == 0 or (inferencer.strict and not op.facts.less_equal(1, steps))
    for output in outputs[1 + count :]:
        tensor = _tensor(inferencer.outside(state.mark, output))
        if may_be_empty and tensor.shape:  # With no step, onnxruntime makes every symbol 0.
            sizes = (size if isinstance(size, int) else None for size in tensor.shape)
            tensor = TensorType(tensor.dtype, tuple(sizes))
        finals.append(_stacked(op, tensor, steps, 0))
    return finals


def _control_shape(op: Op, body: ir.Graph, index: int) -> Dims:
    """The counter and the condition are scalars or vectors of one, as the body declares."""
    declared = body.inputs[index].shape
    rank = len(declared) if declared is not None else op.has(index) and op.input(index).rank
    return (1,) if rank else ()


def _starts(op: Op) -> bool:
    """Whether the loop surely takes a first step."""
    enough = not op.has(0) or op.inferencer.less_equal(1, op.scalar(0))
    return bool(enough) and (not op.has(1) or op.scalar(1) == 1)


def _trips(op: Op, state: State, body: ir.Graph, facts: Facts) -> Dim | None:
    """How often a Loop runs."""
    limit = op.scalar(0) if op.has(0) else None
    entry = meaning(op.inferencer, op.node.inputs[1]) if op.has(1) else Relation(0)
    if op.inferencer.less_equal(limit, 0) or (entry and op.facts.holds(entry) is False):
        return 0
    going = meaning(op.inferencer, body.outputs[0])
    if entry is None or going is None or (op.has(0) and limit is None):
        return None
    try:
        going = Relation(state.at_step(going.gap), going.sign)
    except ZeroDivisionError:
        return None
    bounds = [] if limit is None else [op.facts.maximum(limit, 0)]
    if not facts.holds(going):
        # The specification ignores the body's condition if the node has none; onnxruntime does not.
        steps = _steps_while(op, state, going, entry) if op.has(1) else None
        if steps is None:
            return None
        bounds.append(steps)
    return op.facts.either(entry, op.facts.minimum(*bounds), 0) if bounds else None


def _steps_while(op: Op, state: State, going: Relation, entry: Relation) -> Dim | None:
    """The steps until a condition such as ``step + 1 < N`` fails, given that there is a first."""
    if isinstance(going.gap, int):
        return 1
    slope, margin = split_linear(going.gap, state.step.terms[0][0][0])
    if going.sign != ">=" or not isinstance(slope, int) or slope >= 0:
        return None
    if op.inferencer.invented_since(state.mark, margin):
        return None
    # Where the first test is the body's own, one step earlier, failing it also gives 0.
    same_test = entry == Relation(at(going.gap, state.step, -1))
    return op.facts.maximum(margin // -slope + 2, 0 if same_test else 1)

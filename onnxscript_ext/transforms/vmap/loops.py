"""A Scan or a Loop on all samples. It stays one node, whose body works on the whole batch.

State that all samples share stays shared. State that starts so may come to differ in the body, and
then the body is built again with that state mapped.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from onnxscript_ext.control.interpreting.interpreter import NodeCall
from onnxscript_ext.errors import require
from onnxscript_ext.graphs.loops import LoopView, Traversal, layout_of, scan_attributes, view_loop
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.shapes.types import TensorType, Type, without_shape
from onnxscript_ext.tensors.axes import reshape_to_parts, shape_part
from onnxscript_ext.tensors.operands import INT64, settle_dtype
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.rows import row_type
from onnxscript_ext.tensors.stacking import move_axis
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.vmap.branches import is_harmless
from onnxscript_ext.transforms.vmap.fallback import is_random
from onnxscript_ext.transforms.vmap.values import (
    LOOP_INPUTS,
    Deferred,
    Mapped,
    OpenBody,
    PaddedStack,
    any_of,
    donors_for,
    emit,
    flags,
    sample_numbers,
    select,
    stacked,
    taken_from,
    tensor_of,
    varies,
)


def _like(models: Sequence[Any], tensors: Sequence[Tensor]) -> list[Any]:
    """The tensors, each mapped if the value in its place is."""
    return [Mapped(t) if varies(model) else t for model, t in zip(models, tensors, strict=True)]


def _settle(
    state: Sequence[Any],
    count: Tensor,
    build: Callable[[Sequence[Any]], tuple[OpenBody, list[Any]]],
    updated: slice,
) -> tuple[Sequence[Any], OpenBody, list[Any]]:
    """The first state, the body and its results, once a step leaves shared state shared."""
    while True:
        body, results = build(state)
        pairs = list(zip(state, results[updated], strict=True))
        if all(varies(old) or not varies(new) for old, new in pairs):
            break
        state = [Mapped(stacked(old, count)) if varies(new) else old for old, new in pairs]
    results[updated] = [
        Mapped(body.run(stacked, new, count)) if varies(old) else new for old, new in pairs
    ]
    return state, body, results


def _time_first(value: Mapped, axis: int) -> Tensor:
    require(value.tensor.dims is not None, "the rank of what it scans is not known")
    return move_axis(value.tensor, axis if axis < 0 else axis + 1, 0)


def _samples_first(stack: Tensor, axis: int) -> Mapped:
    require(stack.dims is not None, "the rank of what it stacks is not known")
    return Mapped(move_axis(stack, 0, axis if axis < 0 else axis + 1))


def batch_scan(call: NodeCall, proofs: Proofs, count: Tensor) -> Sequence[Any]:
    """The outputs of a Scan."""
    view = require(view_loop(call.node), "it is not a Scan of opset 9 or later")
    at = layout_of(call.node)
    given = call.inputs[at.scanned]
    sources, reading = [], list[Traversal]()
    for value, part in zip(given, view.scanned, strict=True):
        is_mapped = isinstance(value, Mapped)
        sources.append(_time_first(value, part.axis) if is_mapped else tensor_of(value))
        reading.append((0 if is_mapped else part.axis, part.reverse))
    rows = [row_type(source, axis) for source, (axis, _) in zip(sources, reading, strict=True)]

    def build(state: Sequence[Any]) -> tuple[OpenBody, list[Any]]:
        types = [*(tensor_of(value).type for value in state), *rows]
        body = OpenBody("body", zip((value.name for value in view.body.inputs), types, strict=True))
        return body, body.run(call.run_body, "body", _like([*state, *given], body.inputs))

    state, body, results = _settle(call.inputs[at.state], count, build, at.updated)
    pairs = list(zip(results[at.rows], view.stacked, strict=True))
    stacking = [(0 if varies(row) else part.axis, part.reverse) for row, part in pairs]
    attributes = [body.close(list(map(tensor_of, results))), *scan_attributes(reading, stacking)]
    outputs = emit("Scan", [*map(tensor_of, state), *sources], attributes)
    stacks = [
        _samples_first(stack, part.axis) if varies(row) else stack
        for stack, (row, part) in zip(outputs[at.stacks], pairs, strict=True)
    ]
    return [*_like(state, outputs[at.finals]), *stacks]


def batch_loop(call: NodeCall, proofs: Proofs, count: Tensor) -> Sequence[Any]:
    """The outputs of a Loop."""
    view = require(view_loop(call.node), "it is malformed")
    at = layout_of(call.node)
    limits = [*call.inputs, None, None][at.control]
    if any(map(varies, limits)):
        return _until_all_finish(call, view, proofs, count)

    def build(state: Sequence[Any]) -> tuple[OpenBody, list[Any]]:
        types = [
            (part.inner.name, _type_at_any_step(value, part.initial, part.inner, proofs))
            for value, part in zip(state, view.states, strict=True)
        ]
        body = OpenBody("body", [*LOOP_INPUTS, *types])
        return body, body.run(call.run_body, "body", _like([*limits, *state], body.inputs))

    state, body, results = _settle(call.inputs[at.state], count, build, at.updated)
    if varies(results[0]):
        return _until_all_finish(call, view, proofs, count)
    attribute = body.close(list(map(tensor_of, results)))
    outputs = emit("Loop", [*limits, *map(tensor_of, state)], [attribute])
    stacks = [
        _loop_stack(stack, count) if varies(row) else stack
        for stack, row in zip(outputs[at.stacks], results[at.rows], strict=True)
    ]
    return [*_like(state, outputs[at.finals]), *stacks]


def _loop_stack(stack: Tensor, count: Tensor) -> Mapped:
    """After no steps, onnxruntime gives a stack 0 for each symbolic size, so also no samples."""
    parts = [shape_part(stack, 0, 1), count, shape_part(stack, 2)]
    return _samples_first(reshape_to_parts(stack, parts), 0)


def _type_at_any_step(start: Any, initial: ir.Value, inner: ir.Value, proofs: Proofs) -> Type:
    """The type of a state's first value, less the sizes that change for one sample."""
    known: Type = tensor_of(start).type
    first, later = proofs.shape_of(initial), proofs.shape_of(inner)
    if not isinstance(known, TensorType) or None in (known.shape, first, later):
        return without_shape(known)
    assert known.shape is not None and first is not None and later is not None
    stays = [True] * varies(start) + [
        a is not None and a == b for a, b in zip(first, later, strict=True)
    ]
    sizes = (size if kept else None for size, kept in zip(known.shape, stays, strict=True))
    return TensorType(known.dtype, tuple(sizes))


def _until_all_finish(
    call: NodeCall, view: LoopView, proofs: Proofs, count: Tensor
) -> Sequence[Any]:
    """A Loop whose number of steps depends on the sample. A sample that is done keeps its state.

    As in an If, the body sees the values of an active sample in place of those of a finished one.
    """
    at = layout_of(call.node)
    if view.stacked:  # A reader that cannot use a padded stack runs the Loop again.
        require(not is_random(call.node, proofs), "it stacks a varying number of random rows")
        require(not any(isinstance(v, PaddedStack) for v in call.captures.values()), "it is ragged")
    is_steady = all(
        proofs.same_shape(part.initial, later)
        for part in view.states
        for later in (part.inner, part.updated)  # These differ if there is no second step.
    )
    require(is_steady, "its state changes shape, for a number of steps that depends on the sample")
    trips, condition = [*call.inputs, None, None][at.control]
    limit = flags(trips, count) if varies(trips) else None
    active = flags(settle_dtype(True) if condition is None else condition, count)
    if limit is not None:
        active = apply("And", active, apply("Greater", limit, 0))
    starts = [stacked(value, count) for value in call.inputs[at.state]]
    numbers = sample_numbers(count)

    def step(counter: Tensor, going: Tensor, active: Tensor, *state: Tensor) -> list[Tensor]:
        inputs, captures = list(map(Mapped, state)), call.captures
        if not is_harmless(view.body, proofs):
            donors = donors_for(active, numbers)
            inputs = [taken_from(value, donors) for value in inputs]
            captures = {value: taken_from(held, donors) for value, held in captures.items()}
        goes_on, *results = call.run_body("body", [counter, going, *inputs], captures)
        updated = [
            select(active, tensor_of(new), old, len(proofs.required_shape(part.initial)))
            for new, old, part in zip(results[at.finals], state, view.states, strict=True)
        ]
        rows = [stacked(row, count) for row in results[at.stacks]] + [active] * bool(view.stacked)
        active = apply("And", active, flags(goes_on, count))
        if limit is not None:
            active = apply("And", active, apply("Greater", limit, apply("Add", counter, 1)))
        return [any_of(active), active, *updated, *rows]

    types = [(part.inner.name, s.type) for part, s in zip(view.states, starts, strict=True)]
    body = OpenBody("body", [*LOOP_INPUTS, ("active", active.type), *types])
    attribute = body.close(body.run(step, *body.inputs))
    inputs = [None if varies(trips) else trips, any_of(active), active, *starts]
    outputs = emit("Loop", inputs, [attribute])[1:]
    finals = list(map(Mapped, outputs[at.finals]))
    if not view.stacked:
        return finals
    *stacks, activity = outputs[at.stacks]
    steps = apply("Cast", _loop_stack(activity, count).tensor, to=INT64)
    lengths = apply("ReduceSum", steps, [1], keepdims=0)
    return [*finals, *(Deferred(call, call, PaddedStack(s, numbers, lengths)) for s in stacks)]

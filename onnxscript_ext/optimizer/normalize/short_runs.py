"""Letting a sequence that is too short for a Scan's rewrites skip their guards."""

from __future__ import annotations

import math
from collections.abc import Iterator

import onnx_ir as ir

from onnxscript_ext.graphs.constants import constant_of
from onnxscript_ext.graphs.loops import FINISHED, LoopView, holds_loop
from onnxscript_ext.graphs.producers import made_by, operands, original
from onnxscript_ext.graphs.walk import bodies, is_standard, reads
from onnxscript_ext.optimizer.context import Context
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.fragments import Fragment
from onnxscript_ext.transforms.loops.requirements import required_view

_MAX_WEIGHTS = 2**16
"""With more, a step hides the time of the guards, and a further branch would copy them all."""

_SIMILAR = 0.75
"""A body that keeps this share of its nodes gains less on a short sequence than the guards take."""

_LARGE_STATE = 2**12
"""From this size on, a tidier body gains more in three steps than the guards take."""

_STEPS_OF_GUARDS = 4
"""Where the short way has a guard of its own, the guards take what it gains in so many steps."""


def shortcut(
    context: Context, condition: ir.Value, short: Fragment, loop: ir.Node
) -> tuple[int, ir.Value] | None:
    """Up to which number of steps the loop should run as written, and its number of steps.

    The fastest way needs ``condition``, and ``short`` serves the sequences that are too short.
    """
    ways = [node for node in short.emitter.nodes if is_standard(node, "Scan", "If")]
    bound = next(_lower_bounds(condition), None)
    if bound is None or len(ways) != 1 or not is_standard(loop, "Scan"):
        return None
    (body,), (few, length) = bodies(loop), bound
    weights = sum(_elements(context, value) for value in reads(loop) if context.is_foldable(value))
    if weights > _MAX_WEIGHTS or holds_loop(body):
        return None
    if is_standard(ways[0], "If"):
        return min(few, _STEPS_OF_GUARDS), length
    (tidied,) = bodies(ways[0])
    if len(tidied) < _SIMILAR * len(body):
        return None
    is_large = max(_elements(context, value) for value in body.inputs) >= _LARGE_STATE
    return (min(few, 2), length) if is_large and _operators(body) != _operators(tidied) else bound


def length_first(guarded: Fragment, loop: ir.Node, few: int, length: ir.Value) -> Fragment:
    """An If that runs a copy of the loop on so few steps, and else the fragment with its tests."""
    emit = guarded.emitter
    guarded.conditions = [emit.op("Less", few, length)]
    result = guarded.otherwise(_rotated(emit.proofs, loop))
    emit.nodes[-1].metadata_props[FINISHED] = "guard"
    return result


def _rotated(proofs: Proofs, loop: ir.Node) -> Fragment:
    """A copy of the Scan, which wins back the time of the If where it can.

    A state that is also stacked is copied at each step. ``h = a * h + x`` needs no such copy if it
    carries ``a * h`` instead, and its last state is then read off the stack.
    """
    emit = Emitter(proofs)
    scan = emit.copy(loop, {})
    view, outputs = required_view(scan), list(scan.outputs)
    stacked = {original(part.inner): part for part in view.stacked}
    for place, state in enumerate(view.states):
        updated = original(state.updated)
        node = _scaling(proofs, view, state.inner)
        is_made = updated.graph is view.body and updated.producer() not in (None, node)
        copies = sum(original(value) is updated for value in view.body.outputs)
        if node is None or not is_made or copies != 2 or updated not in stacked:
            continue
        part = stacked[updated]
        before = emit.copy(node, {state.inner: state.initial})
        emit.nodes = [before, *emit.nodes[:-1]]
        scan.replace_input_with(place, before.outputs[0])
        node.outputs[0].replace_all_uses_with(state.inner)
        node.replace_input_with(list(node.inputs).index(state.inner), updated)
        view.body.append(node)
        view.body.outputs[place] = node.outputs[0]
        view.body.outputs[outputs.index(part.outer)] = updated
        outputs[place] = emit.op("Gather", part.outer, 0 if part.reverse else -1, axis=part.axis)
    return Fragment(emit, outputs)


def _scaling(proofs: Proofs, view: LoopView, state: ir.Value) -> ir.Node | None:
    """The only reader of a state, if it multiplies it by a constant from outside the body."""
    if len(state.uses()) != 1 or state.is_graph_output():
        return None
    (node,) = state.consumers()
    if not is_standard(node, "Mul") or node.graph is not view.body:
        return None
    (factor,), (result,) = (v for v in operands(node) if v is not state), node.outputs
    is_outer = factor.graph is not view.body and proofs.is_foldable(factor)
    is_wide = proofs.type_of(state).dtype in (ir.DataType.FLOAT, ir.DataType.DOUBLE)
    fits = is_outer and is_wide and proofs.same_shape(state, result)
    return node if fits and not result.is_graph_output() else None


def _lower_bounds(condition: ir.Value) -> Iterator[tuple[int, ir.Value]]:
    """The parts ``number < size`` of a conjunction. Only the steps have such a number above 0."""
    if both := made_by(condition, "And"):
        for part in operands(both):
            yield from _lower_bounds(part)
    elif less := made_by(condition, "Less"):
        number, size = operands(less)
        tensor = constant_of(number)
        is_size = tensor is not None and tensor.dtype == ir.DataType.INT64 and tensor.size == 1
        if tensor is not None and is_size and (bound := tensor.numpy().item()) > 0:
            yield bound, size


def _operators(body: ir.Graph) -> list[str]:
    return [node.op_type for node in body]


def _elements(context: Context, value: ir.Value) -> int:
    """The size of a value, at a batch of 1."""
    return math.prod(dim for dim in context.shape_of(value) or () if isinstance(dim, int))

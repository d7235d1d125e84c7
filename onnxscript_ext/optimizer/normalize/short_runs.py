"""Letting a sequence that is too short for a Scan's rewrites skip their guards."""

from __future__ import annotations

import math
from collections.abc import Iterator

import onnx_ir as ir

from onnxscript_ext.graphs.constants import constant_of
from onnxscript_ext.graphs.loops import FINISHED, holds_loop
from onnxscript_ext.graphs.producers import made_by, operands
from onnxscript_ext.graphs.walk import bodies, is_standard, reads
from onnxscript_ext.optimizer.context import Context
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.fragments import Fragment

_MAX_WEIGHTS = 2**14
"""With more, a step hides the time of the guards, and a further branch would copy them all."""

_SIMILAR = 0.75
"""A body that keeps this share of its nodes gains less on a short sequence than the guards take."""

_LARGE_STATE = 2**12
"""From this size on, a tidier body gains more in two steps than the guards take."""


def shortcut(
    context: Context, condition: ir.Value, short: Fragment, loop: ir.Node
) -> tuple[int, ir.Value] | None:
    """Up to which number of steps the loop should run as written, and its number of steps.

    The fastest way needs ``condition``, and ``short`` serves the sequences that are too short.
    """
    scans = [node for node in short.emitter.nodes if is_standard(node, "Scan")]
    bound = next(_lower_bounds(condition), None)
    if bound is None or len(scans) != 1 or not is_standard(loop, "Scan"):
        return None
    (body,), (tidied,) = bodies(loop), bodies(scans[0])
    weights = sum(_elements(context, value) for value in reads(loop) if context.is_foldable(value))
    if weights > _MAX_WEIGHTS or holds_loop(body) or len(tidied) < _SIMILAR * len(body):
        return None
    is_large = max(_elements(context, value) for value in body.inputs) >= _LARGE_STATE
    return (1, bound[1]) if is_large and _operators(body) != _operators(tidied) else bound


def length_first(guarded: Fragment, loop: ir.Node, few: int, length: ir.Value) -> Fragment:
    """An If that runs a copy of the loop on so few steps, and else the fragment with its tests."""
    emit, other = guarded.emitter, Emitter(guarded.emitter.proofs)
    guarded.conditions = [emit.op("Less", few, length)]
    result = guarded.otherwise(Fragment(other, list(other.copy(loop, {}).outputs)))
    emit.nodes[-1].metadata_props[FINISHED] = "guard"
    return result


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

"""Two nodes in a row that one node, or none, can stand for."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnxscript_ext.shapes.types import INTEGER_RANGES
from onnxscript_ext.simplifier.evaluation import FLOATS
from onnxscript_ext.simplifier.sweep import Replacement, Rule
from onnxscript_ext.simplifier.workspace import Workspace

_MAX_PARTS = 64  # Of a merged Concat. Without a limit, a long chain would take cubic time.


def permutation_of(transpose: ir.Node, work: Workspace) -> list[int] | None:
    """A Transpose's permutation, or None if that is unknown or invalid."""
    order = transpose.attributes.get_ints("perm")
    if order is None:
        rank = work.type_of(transpose.inputs[0]).rank
        return None if rank is None else list(range(rank))[::-1]
    return list(order) if sorted(order) == list(range(len(order))) else None


def _transposes(node: ir.Node, work: Workspace) -> Replacement:
    if (first := work.producer_of(node.inputs[0], "Transpose")) is None:
        return None
    inner, outer = permutation_of(first, work), permutation_of(node, work)
    if inner is None or outer is None or len(inner) != len(outer):
        return None
    order = [inner[axis] for axis in outer]
    if order == sorted(order):
        return [first.inputs[0]]
    if first.graph is not node.graph:
        return None
    return [work.emit("Transpose", first.inputs, perm=order)]


def _casts(node: ir.Node, work: Workspace) -> Replacement:
    """Merge two Casts if the first loses nothing. One through a narrower type rounds, and stays."""
    if (first := work.producer_of(node.inputs[0], "Cast")) is None:
        return None
    source, middle, target = (
        work.type_of(value).dtype for value in (first.inputs[0], *first.outputs, *node.outputs)
    )
    numbers = (*INTEGER_RANGES, *FLOATS)
    if source in INTEGER_RANGES and middle in INTEGER_RANGES:
        narrow, wide = INTEGER_RANGES[source], INTEGER_RANGES[middle]
        exact = wide.start <= narrow.start and narrow.stop <= wide.stop
    elif source in FLOATS and middle in FLOATS:
        exact = FLOATS.index(source) <= FLOATS.index(middle)
    elif source in INTEGER_RANGES and middle is not None and middle in FLOATS:
        # From a float, an integer that does not fit the target is undefined, and does not wrap.
        narrow = INTEGER_RANGES[source]
        wide = INTEGER_RANGES.get(target, narrow)
        fits = wide.start <= narrow.start and narrow.stop <= wide.stop
        exact = fits and narrow.stop <= 2 ** (np.finfo(middle.numpy()).nmant + 1)
    else:
        exact = False
    if not exact or target not in numbers:
        return None
    return [work.emit("Cast", first.inputs, **node.attributes)]


def _with_axes(op_type: str, value: ir.Value | None, axes: list[int], work: Workspace) -> ir.Value:
    if work.opset < 13:
        return work.emit(op_type, [value], axes=axes)
    return work.emit(op_type, [value, work.constant(axes)])


def _unsqueezes(node: ir.Node, work: Workspace) -> Replacement:
    if (first := work.feeder_of(node, 0, "Unsqueeze")) is None:
        return None
    inner, outer = _axes_of(first, work), _axes_of(node, work)
    if not inner or not outer:
        return None
    for added in sorted(outer):
        inner = [axis + (axis >= added) for axis in inner]
    return [_with_axes("Unsqueeze", first.inputs[0], sorted(inner + outer), work)]


def _axes_of(unsqueeze: ir.Node, work: Workspace) -> list[int] | None:
    axes, rank = work.ints_of(unsqueeze, "axes", 1), work.type_of(unsqueeze.outputs[0]).rank
    axes = [axis + rank if axis < 0 and rank else axis for axis in axes or ()]
    return axes if axes and min(axes) >= 0 and max(axes) < 2**31 else None


def _undone_axes(node: ir.Node, work: Workspace) -> Replacement:
    opposite = "Squeeze" if node.op_type == "Unsqueeze" else "Unsqueeze"
    first, axes = work.producer_of(node.inputs[0], opposite), work.ints_of(node, "axes", 1)
    if first is None or not axes or sorted(axes) != sorted(work.ints_of(first, "axes", 1) or ()):
        return None
    return [first.inputs[0]]


def _concats(node: ir.Node, work: Workspace) -> Replacement:
    """Take in the parts of a Concat on the same axis, and leave out parts that are empty."""
    axis, rank = node.attributes.get_int("axis", 0), work.type_of(node.outputs[0]).rank
    same_axes = {axis, axis + rank, axis - rank} if rank else {axis}
    parts: list[ir.Value | None] = []
    for index, value in enumerate(node.inputs):
        inner, shape = work.feeder_of(node, index, "Concat"), work.shape_of(value)
        is_short = inner is not None and len(inner.inputs) + len(node.inputs) <= _MAX_PARTS
        if inner is not None and is_short and inner.attributes.get_int("axis") in same_axes:
            parts += inner.inputs
        elif not shape or shape[axis % len(shape)] != 0:
            parts.append(value)
    if not parts or tuple(parts) == tuple(node.inputs):
        return None
    return [work.emit("Concat", parts, axis=axis)]


RULES = (
    Rule("merge-transposes", ("Transpose",), _transposes),
    Rule("merge-casts", ("Cast",), _casts),
    Rule("merge-reshapes", ("Unsqueeze",), _unsqueezes),
    Rule("merge-reshapes", ("Squeeze", "Unsqueeze"), _undone_axes),
    Rule("merge-concats", ("Concat",), _concats),
)

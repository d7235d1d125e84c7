"""Rules that shorten the taking apart of a tensor, or drop it if the parts are joined again."""

from __future__ import annotations

from typing import NamedTuple

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.graphs.constants import TO_THE_END
from onnxscript_ext.shapes.types import SequenceType, constants, dims_of
from onnxscript_ext.simplifier.sweep import Replacement, Rule
from onnxscript_ext.simplifier.workspace import Workspace


class _Cut(NamedTuple):
    """What a Slice takes of one axis."""

    start: int
    end: int
    step: int = 1


def _cuts_by_axis(node: ir.Node, work: Workspace) -> dict[int, _Cut] | None:
    """What a Slice takes of each axis, with the axes counted from the front."""
    starts, rank = work.ints_of(node, "starts", 1) or [], work.type_of(node.inputs[0]).rank
    ends = work.ints_of(node, "ends", 2) or []
    axes = work.ints_of(node, "axes", 3, range(len(starts))) or []
    steps = work.ints_of(node, "steps", 4, [1] * len(starts)) or []
    axes = [axis + rank if axis < 0 and rank else axis for axis in axes]
    if not len(starts) == len(ends) == len(steps) == len(set(axes)) or min(axes, default=-1) < 0:
        return None
    return dict(zip(axes, map(_Cut, starts, ends, steps), strict=False))


def _sliced(value: ir.Value | None, cuts: dict[int, _Cut], work: Workspace) -> ir.Value:
    starts, ends, steps = zip(*cuts.values(), strict=True)
    operands = [starts, ends, list(cuts), *([steps] if set(steps) != {1} else [])]
    return work.emit("Slice", [value, *map(work.constant, operands)])


def _cut_of_cut(first: _Cut, second: _Cut, size: Dim | None) -> _Cut | None:
    """Merge two cuts of an axis into one that takes the same, whatever an unknown size is."""
    if min(first.step, second.step) < 1:
        return None
    if isinstance(size, int):
        taken = range(size)[slice(*first)][slice(*second)]
        if len(taken) > 1:
            return _Cut(taken.start, taken.stop, taken.step)
        return _Cut(taken[0], taken[0] + 1) if taken else _Cut(0, 0)
    if first.step != 1 or min(first.start, second.start) < 0:
        return None
    if second.end >= 0 and first.end >= 0:
        end = min(first.end, first.start + second.end)
    elif second.end == TO_THE_END:
        end = first.end
    elif first.end == TO_THE_END:
        end = second.end
    elif second.end < 0 and first.end < 0:
        end = max(first.end + second.end, -TO_THE_END)
    else:
        return None
    return _Cut(min(first.start + second.start, TO_THE_END), end, second.step)


def _slices(node: ir.Node, work: Workspace) -> Replacement:
    if (first := work.feeder_of(node, 0, "Slice")) is None or work.opset < 10:
        return None
    merged, later = _cuts_by_axis(first, work), _cuts_by_axis(node, work)
    if merged is None or later is None:
        return None
    sizes = dict(enumerate(work.shape_of(first.inputs[0]) or ()))
    for axis, cut in later.items():
        both = _cut_of_cut(merged[axis], cut, sizes.get(axis)) if axis in merged else cut
        if both is None:
            return None
        merged[axis] = both
    return [_sliced(first.inputs[0], merged, work)]


def _rejoined(node: ir.Node, work: Workspace) -> Replacement:
    """Replace a Concat of all that a Split gives by the Split's input."""
    split = work.producer_of(node.inputs[0], "Split")
    if split is None or tuple(node.inputs) != tuple(split.outputs):
        return None
    gap = node.attributes.get_int("axis", 0) - split.attributes.get_int("axis", 0)
    return [split.inputs[0]] if abs(gap) in (0, work.type_of(split.inputs[0]).rank) else None


def _item_of_list(node: ir.Node, work: Workspace) -> Replacement:
    maker = work.producer_of(node.inputs[0], "SequenceConstruct")
    if maker is None:
        return None
    if node.op_type == "ConcatFromSequence":
        if node.attributes.get_int("new_axis", 0):
            return None
        return [work.emit("Concat", maker.inputs, axis=node.attributes.get_int("axis"))]
    position, count = work.ints_of(node, "position", 1), len(maker.inputs)
    return [maker.inputs[position[0]]] if position and -count <= position[0] < count else None


def _item_of_split(node: ir.Node, work: Workspace) -> Replacement:
    """Take a part straight from the tensor, and not from a sequence that it was split into.

    PyTorch writes ``chunk`` and ``split`` as a sequence, and then picks each part from it.
    """
    split = work.producer_of(node.inputs[0], "SplitToSequence")
    if split is None or split.graph is not node.graph:
        return None
    parts, shape = work.inferencer.type_of(split.outputs[0]), work.shape_of(split.inputs[0])
    position = work.ints_of(node, "position", 1)
    if not isinstance(parts, SequenceType) or not parts.items or not shape or not position:
        return None
    axis = split.attributes.get_int("axis", 0) % len(shape)
    shapes = [tuple(dims_of(part)) for part in parts.items]
    sizes = constants(tuple(s[axis] if len(s) == len(shape) else None for s in shapes))
    if sizes is None or not -len(sizes) <= position[0] < len(sizes):
        return None
    start = sum(sizes[: position[0]])
    return [_sliced(split.inputs[0], {axis: _Cut(start, start + sizes[position[0]])}, work)]


RULES = (
    Rule("merge-slices", ("Slice",), _slices),
    Rule("no-op", ("Concat",), _rejoined),
    Rule("skip-sequence", ("ConcatFromSequence", "SequenceAt"), _item_of_list),
    Rule("skip-sequence", ("SequenceAt",), _item_of_split),
)

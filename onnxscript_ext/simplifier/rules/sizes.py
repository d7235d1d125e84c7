"""Rules that make sizes given to a node constant, so that the arithmetic behind them goes away."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.graphs.constants import TO_THE_END
from onnxscript_ext.operators.traits import VIEWS
from onnxscript_ext.shapes.types import Dims
from onnxscript_ext.simplifier.rules.no_ops import is_view
from onnxscript_ext.simplifier.sweep import Replacement, Rule
from onnxscript_ext.simplifier.workspace import Workspace


def _target_in_numbers(
    before: Dims | None, after: Dims, work: Workspace, *, rest: int = -1
) -> list[int] | None:
    """Write a Reshape's target in numbers, with 0 for a size that stays and -1 for the rest.

    -1 is undefined if another size is 0, so it is used only beside sizes that cannot be, or at
    the position ``rest``, where the model has it already.
    """
    target = []
    for axis, dim in enumerate(after):
        if isinstance(dim, int) and dim > 0:
            target.append(dim)
        else:
            stays = before is not None and axis < len(before)
            target.append(
                0 if before and stays and work.inferencer.equal(dim, before[axis]) else -1
            )
    if -1 not in target or (target.count(-1) == 1 and target.index(-1) == rest):
        return target
    others = [dim for dim, entry in zip(after, target, strict=True) if entry != -1]
    is_defined = all(work.inferencer.less_equal(1, dim) for dim in others)
    return target if target.count(-1) == 1 and is_defined else None


def _constant_target(node: ir.Node, work: Workspace) -> Replacement:
    data, shape = node.inputs
    wanted, before = work.type_of(shape).data, work.shape_of(data)
    if work.tensor_of(shape) is not None or wanted is None:
        return None
    keeps_zero = bool(node.attributes.get_int("allowzero", 0))
    after = list(work.shape_of(node.outputs[0]) or (None,) * len(wanted))
    for axis, dim in enumerate(wanted):
        copied = before[axis] if before and axis < len(before) else None
        if (dim == 0 and not keeps_zero) or work.inferencer.equal(dim, copied):
            after[axis] = copied
    # With allowzero, onnxruntime does work out a -1 beside a 0. Without, it would fail.
    rest = wanted.index(-1) if -1 in wanted and not keeps_zero else -1
    if (target := _target_in_numbers(before, tuple(after), work, rest=rest)) is None:
        return None
    return [work.emit("Reshape", [data, work.constant(target)])]


def _view_of_view(node: ir.Node, work: Workspace) -> Replacement:
    first = work.producer_of(node.inputs[0], *VIEWS, "Transpose")
    if first is None or not is_view(first, work) or not is_view(node, work):
        return None
    source = first.inputs[0]
    if work.same_shape(source, node.outputs[0]):
        return [source]
    if work.feeder_of(node, 0) is None:
        return None
    target = work.ints_of(node, "shape", 1) if node.op_type == "Reshape" else None
    if target is not None and 0 not in target:
        return [work.emit("Reshape", [source, node.inputs[1]])]
    after = work.shape_of(node.outputs[0])
    if after is None or (target := _target_in_numbers(work.shape_of(source), after, work)) is None:
        return None
    return [work.emit("Reshape", [source, work.constant(target)])]


def _constant_expansion(node: ir.Node, work: Workspace) -> Replacement:
    """Make an Expand's shape constant, by writing 1 for each size that stays."""
    data, shape = node.inputs
    wanted, before = work.type_of(shape).data, work.shape_of(data)
    if work.tensor_of(shape) is not None or wanted is None or before is None:
        return None
    aligned = (*(1,) * len(wanted), *before)[len(before) :]
    target = [1 if work.inferencer.equal(a, b) else a for a, b in zip(wanted, aligned, strict=True)]
    numbers = [dim for dim in target if isinstance(dim, int)]
    if len(numbers) < len(target):
        return None
    return [work.emit("Expand", [data, work.constant(numbers)])]


def _constant_end(node: ir.Node, work: Workspace) -> Replacement:
    """Make a Slice's end constant where it is the size of the axis."""
    if len(node.inputs) < 3 or work.tensor_of(node.inputs[2]) is not None:
        return None
    ends, shape = work.type_of(node.inputs[2]), work.shape_of(node.inputs[0])
    if ends.data is None or ends.dtype != ir.DataType.INT64 or not shape:
        return None
    axes = work.ints_of(node, "axes", 3, range(len(ends.data)))
    steps = work.ints_of(node, "steps", 4, [1])
    if axes is None or len(axes) != len(ends.data) or not steps or min(steps) < 1:
        return None
    numbers = []
    for end, axis in zip(ends.data, axes, strict=True):
        if isinstance(end, int):
            numbers.append(end)
        elif work.inferencer.less_equal(shape[axis % len(shape)], end):
            numbers.append(TO_THE_END)
        else:
            return None
    return [work.emit("Slice", [*node.inputs[:2], work.constant(numbers), *node.inputs[3:]])]


def _picked_size(node: ir.Node, work: Workspace) -> Replacement:
    """Rewrite ``Unsqueeze(Gather(sizes, i))`` as ``Gather(sizes, [i])``."""
    gather = work.producer_of(node.inputs[0], "Gather")
    if gather is None or work.shape_of(node.outputs[0]) != (1,):
        return None
    index = work.array_of(gather.inputs[1])
    if index is None or index.ndim != 0:
        return None
    return [work.emit("Gather", [gather.inputs[0], work.constant(index.reshape(1))])]


def _picked_sizes(node: ir.Node, work: Workspace) -> Replacement:
    """Use one Gather for sizes that are gathered from one vector and joined again."""
    gathers = [work.producer_of(value, "Gather") for value in node.inputs]
    sources = {gather.inputs[0] if gather else None for gather in gathers}
    if len(sources) != 1 or None in sources or work.type_of(source := sources.pop()).rank != 1:
        return None
    parts = [work.array_of(gather.inputs[1]) for gather in gathers if gather]
    if any(part is None or part.shape != (1,) for part in parts):
        return None
    indices = [int(part[0]) for part in parts if part is not None]
    return [work.emit("Gather", [source, work.constant(indices)])]


def _known_cast(node: ir.Node, work: Workspace) -> Replacement:
    if (dtype := work.type_of(node.inputs[1]).dtype) is None:
        return None
    return [work.emit("Cast", node.inputs[:1], **node.attributes, to=int(dtype))]


RULES = (
    Rule("constant-shape", ("Reshape",), _constant_target),
    Rule("constant-shape", ("Expand",), _constant_expansion),
    Rule("constant-shape", ("Slice",), _constant_end),
    Rule("merge-reshapes", (*VIEWS, "Transpose"), _view_of_view),
    Rule("gather-sizes", ("Unsqueeze",), _picked_size),
    Rule("gather-sizes", ("Concat",), _picked_sizes),
    Rule("known-cast", ("CastLike",), _known_cast),
)

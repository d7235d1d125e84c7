"""Rules that remove a node which hands on one of its inputs unchanged."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnxscript_ext.graphs.constants import TO_THE_END
from onnxscript_ext.graphs.producers import input_of
from onnxscript_ext.graphs.tensors import is_readable
from onnxscript_ext.operators.traits import VIEWS
from onnxscript_ext.simplifier.rules.chains import permutation_of
from onnxscript_ext.simplifier.sweep import Replacement, Rule
from onnxscript_ext.simplifier.workspace import Workspace, is_used

# The neutral element, and the inputs at which it is one.
_NEUTRAL = {
    "Add": (0, (0, 1)),
    "Sub": (0, (1,)),
    "Mul": (1, (0, 1)),
    "Div": (1, (1,)),
    "Pow": (1, (1,)),
    "And": (1, (0, 1)),
    "Or": (0, (0, 1)),
}


def is_all(value: ir.Value | None, number: int, work: Workspace) -> bool:
    """Whether every element is exactly this number."""
    if (maker := work.producer_of(value, "ConstantOfShape")) is not None:
        filler = maker.attributes.get_tensor("value")
        array = np.zeros(1) if filler is None else filler.numpy() if is_readable(filler) else None
    else:
        array = work.array_of(value)
    return array is not None and bool((array == number).all())


def adds_no_size(other: ir.Value | None, value: ir.Value | None, work: Workspace) -> bool:
    """Whether broadcasting ``value`` with ``other`` leaves its shape as it is."""
    return work.inferencer.broadcasts_into(work.shape_of(other), work.shape_of(value))


def is_view(node: ir.Node, work: Workspace) -> bool:
    """Whether the node keeps the order of the elements. A Transpose does if it only moves 1s."""
    if node.op_type != "Transpose":
        return node.op_type in VIEWS
    shape, order = work.shape_of(node.inputs[0]), permutation_of(node, work)
    if shape is None or order is None or len(order) != len(shape):
        return False
    moved = [axis for axis in order if shape[axis] != 1]
    return moved == sorted(moved)


def _same_shape(node: ir.Node, work: Workspace) -> Replacement:
    return [node.inputs[0]] if work.same_shape(node.inputs[0], node.outputs[0]) else None


def _whole_slice(node: ir.Node, work: Workspace) -> Replacement:
    steps = work.ints_of(node, "steps", 4, [1])
    if steps is None or min(steps, default=1) < 1:
        return None
    starts, ends = work.ints_of(node, "starts", 1), work.ints_of(node, "ends", 2)
    if starts and ends and not any(starts) and set(ends) == {TO_THE_END} and set(steps) == {1}:
        return [node.inputs[0]]
    return _same_shape(node, work)


def _whole_gather(node: ir.Node, work: Workspace) -> Replacement:
    indices = work.array_of(node.inputs[1])
    in_order = indices is not None and indices.tolist() == list(range(indices.size))
    return _same_shape(node, work) if in_order else None


def _no_padding(node: ir.Node, work: Workspace) -> Replacement:
    pads = work.ints_of(node, "pads", 1)
    return [node.inputs[0]] if pads is not None and not any(pads) else None


def _same_order(node: ir.Node, work: Workspace) -> Replacement:
    order = permutation_of(node, work)
    if order is not None and order == sorted(order):
        return [node.inputs[0]]
    return _same_shape(node, work) if is_view(node, work) else None


def _same_type(node: ir.Node, work: Workspace) -> Replacement:
    before, after = work.type_of(node.inputs[0]).dtype, work.type_of(node.outputs[0]).dtype
    # A saturating Cast turns the infinities of an 8-bit float into numbers.
    is_same = before is not None and before == after and before != ir.DataType.FLOAT8E5M2
    return [node.inputs[0]] if is_same else None


def _single_part(node: ir.Node, work: Workspace) -> Replacement:
    is_single = len(node.outputs) == 1 and (node.op_type == "Split" or len(node.inputs) == 1)
    return [node.inputs[0]] if is_single else None


def _neutral_operand(node: ir.Node, work: Workspace) -> Replacement:
    number, places = _NEUTRAL[node.op_type]
    for place in places:
        neutral, other = node.inputs[place], node.inputs[1 - place]
        if is_all(neutral, number, work) and adds_no_size(neutral, other, work):
            return [other]
    return None


def _with_itself(node: ir.Node, work: Workspace) -> Replacement:
    return [node.inputs[0]] if len(set(node.inputs)) == 1 else None


def _decided_where(node: ir.Node, work: Workspace) -> Replacement:
    condition, then, otherwise = node.inputs
    known = set(work.type_of(condition).data or ())
    for truth, chosen, other in ((1, then, otherwise), (0, otherwise, then)):
        is_decided = known == {truth} or is_all(condition, truth, work)
        if is_decided and all(adds_no_size(v, chosen, work) for v in (condition, other)):
            return [chosen]
    return None


def _idle_dropout(node: ir.Node, work: Workspace) -> Replacement:
    if any(map(is_used, node.outputs[1:])):
        return None
    is_idle = work.purity.is_pure(node) or is_all(input_of(node, 1), 0, work)
    return [node.inputs[0], None][: len(node.outputs)] if is_idle else None


def _zero_state(node: ir.Node, work: Workspace) -> None:
    """Leave out a recurrent operator's first states if they are zero, which is their default."""
    for index in (6, 5):
        if (state := input_of(node, index)) is not None and work.uniform(state) == 0:
            work.note("zero-state", node)
            node.replace_input_with(index, None)
            if index == len(node.inputs) - 1:
                node.resize_inputs(index)


def _twice(node: ir.Node, work: Workspace) -> Replacement:
    first = work.producer_of(node.inputs[0], node.op_type)
    return None if first is None else [first.inputs[0]]


def _same_sizes(node: ir.Node, work: Workspace) -> Replacement:
    """Remove arithmetic on sizes that gives one of its inputs, such as a Where before an Expand."""
    known = work.type_of(node.outputs[0])
    if len(node.outputs) != 1 or not known.data or None in known.data:
        return None
    return next(([value] for value in node.inputs if work.type_of(value) == known), None)


RULES = (
    Rule("no-op", (*VIEWS, "Expand", "Tile"), _same_shape),
    Rule("no-op", ("Slice",), _whole_slice),
    Rule("no-op", ("Gather",), _whole_gather),
    Rule("no-op", ("Pad",), _no_padding),
    Rule("no-op", ("Transpose",), _same_order),
    Rule("no-op", ("Cast", "CastLike"), _same_type),
    Rule("no-op", ("Concat", "Max", "Mean", "Min", "Split", "Sum"), _single_part),
    Rule("no-op", tuple(_NEUTRAL), _neutral_operand),
    Rule("no-op", ("And", "Or"), _with_itself),
    Rule("no-op", ("Where",), _decided_where),
    Rule("no-op", ("Dropout",), _idle_dropout),
    Rule("no-op", ("Neg", "Not"), _twice),
    Rule("zero-state", ("GRU", "LSTM", "RNN"), _zero_state),
    Rule("no-op", (), _same_sizes),
)

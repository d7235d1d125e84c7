"""Collecting rows in a tensor, for a runtime that gets sequences wrong."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.graphs.loops import StateValue
from onnxscript_ext.graphs.producers import made_by, operands
from onnxscript_ext.graphs.walk import is_standard
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.targets.fitting import for_each
from onnxscript_ext.transforms.loops.requirements import required_view


@for_each("Loop")
def collect_in_tensor(proofs: Proofs, node: ir.Node) -> None:
    """Where a Loop appends to a sequence that is only joined afterwards, join at each step."""
    for state in required_view(node).states:
        if parts := _collector(state):
            start, insert, join = parts
            dtype = proofs.type_of(join.outputs[0]).dtype
            for value in (state.initial, state.inner, state.updated, state.final):
                value.type, value.shape = None if dtype is None else ir.TensorType(dtype), None
            start.op_type = insert.op_type = "Concat"
            start.attributes["axis"] = insert.attributes["axis"] = join.attributes["axis"]
            join.op_type = "Identity"
            join.attributes.clear()


def _collector(state: StateValue) -> tuple[ir.Node, ir.Node, ir.Node] | None:
    """The nodes that start, extend and join the state, if nothing else touches it."""
    start = made_by(state.initial, "SequenceConstruct")
    insert = made_by(state.updated, "SequenceInsert")
    if start is None or insert is None or operands(insert)[:-1] != [state.inner]:
        return None
    passed_on = (state.initial, state.inner, state.final)
    if state.updated.uses() or any(len(v.uses()) != 1 or v.is_graph_output() for v in passed_on):
        return None
    (join,) = state.final.consumers()
    is_join = is_standard(join, "ConcatFromSequence") and not join.attributes.get_int("new_axis", 0)
    return (start, insert, join) if is_join else None

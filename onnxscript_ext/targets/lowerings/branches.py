"""Writing a choice for a runtime that has no If, or wants one shape from both of its arms."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.dims.algebra import maximum
from onnxscript_ext.errors import require
from onnxscript_ext.graphs.outputs import copy_of
from onnxscript_ext.graphs.producers import made_by, operands
from onnxscript_ext.graphs.walk import reads
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.targets.fitting import for_each, insert_before
from onnxscript_ext.transforms.emitter import Emitter


@for_each("If")
def match_arms(proofs: Proofs, node: ir.Node) -> None:
    """Give the empty stacks of a loop that does not run the shapes of those of one that does.

    In ``if n > 0``, the other arm makes ``n`` rows, which is none. Other arms must agree.
    """
    then, otherwise = (node.attributes[f"{side}_branch"].as_graph() for side in ("then", "else"))
    for index, (full, empty) in enumerate(zip(then.outputs, list(otherwise.outputs), strict=True)):
        shape = proofs.shape_of(empty)
        if shape and shape[0] == 0 and (count := _tested_count(proofs, node, full)):
            emit = Emitter(proofs)
            if not proofs.inferencer.less_equal(0, proofs.type_of(count).scalar):
                count = emit.op("Max", count, 0)
            rest = [emit.size(size, reads(node)) for size in proofs.required_shape(full)[1:]]
            sizes = emit.concat([emit.unsqueeze(size, [0]) for size in (count, *rest)], 0)
            # Outside the If, as tract cannot evaluate a symbol in an arm.
            copy = copy_of(emit.op("Expand", emit.number(0, empty), sizes))
            insert_before(node, emit)
            otherwise.append(copy)
            otherwise.outputs[index] = copy.outputs[0]
        else:
            require(proofs.same_shape(full, empty), "its arms give different shapes")


def _tested_count(proofs: Proofs, node: ir.Node, stack: ir.Value) -> ir.Value | None:
    """The ``n`` of ``if n > 0``, if the stack has ``n`` rows."""
    test = made_by(operands(node)[0], "Greater")
    if test is None or not (shape := proofs.known_shape(stack)):
        return None
    count, bound = (proofs.type_of(value).scalar for value in operands(test))
    is_length = count is not None and maximum(count, 0) == maximum(shape[0], 0)
    return operands(test)[0] if bound == 0 and is_length else None


def select(emit: Emitter, condition: ir.Value, chosen: ir.Value, other: ir.Value) -> ir.Value:
    """One of two values of one shape, without an If."""
    if emit.proofs.type_of(chosen).dtype != ir.DataType.BOOL:
        return emit.op("Where", condition, chosen, other)
    # onnxruntime has no Where for BOOL.
    otherwise = emit.op("And", emit.op("Not", condition), other)
    return emit.op("Or", emit.op("And", condition, chosen), otherwise)

"""What a boolean value says about the symbols."""

from __future__ import annotations

from typing import TYPE_CHECKING

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.dims.facts import Relation, relate
from onnxscript_ext.graphs.walk import is_standard

if TYPE_CHECKING:
    from onnxscript_ext.shapes.inferencer import Inferencer

COMPARISONS = {
    "Equal": "==",
    "Less": "<",
    "LessOrEqual": "<=",
    "Greater": ">",
    "GreaterOrEqual": ">=",
}
_MAX_NODES = 32


def implied(inferencer: Inferencer, condition: ir.Value | None, truth: bool) -> list[Relation]:
    """Relations that hold whenever a condition of one element has the given truth."""
    budget = iter(range(_MAX_NODES))

    def scalar(value: ir.Value | None) -> Dim | None:
        return inferencer.tensor_of(value).scalar

    def walk(value: ir.Value | None, truth: bool) -> list[Relation]:
        if (number := scalar(value)) is not None:
            return [Relation(number, "!=" if truth else "==")]
        node = None if value is None else value.producer()
        if node is None or not is_standard(node) or next(budget, None) is None:
            return []
        if node.op_type in COMPARISONS and len(node.inputs) == 2:
            a, b = map(scalar, node.inputs)
            if a is None or b is None:
                return []
            relation = relate(a, COMPARISONS[node.op_type], b)
            return [relation if truth else relation.negated()]
        if node.op_type in ("And", "Or"):
            neutral = node.op_type == "And"
            operands = [operand for operand in node.inputs if scalar(operand) != neutral]
            if truth == neutral or len(operands) == 1:
                return [relation for operand in operands for relation in walk(operand, truth)]
        elif node.op_type == "Cast":
            ends = map(inferencer.tensor_of, (value, node.inputs[0]))
            if any(end.dtype == ir.DataType.BOOL for end in ends):
                return walk(node.inputs[0], truth)
        elif node.op_type in ("Not", "Identity", "Squeeze", "Unsqueeze", "Reshape"):
            return walk(node.inputs[0], truth != (node.op_type == "Not"))
        return []

    return walk(condition, truth)


def equivalent_relation(inferencer: Inferencer, condition: ir.Value | None) -> Relation | None:
    """The one relation that holds exactly when the condition is true, if there is one."""
    yes, no = implied(inferencer, condition, True), implied(inferencer, condition, False)
    return yes[0] if len(yes) == 1 and no == [yes[0].negated()] else None


def conjuncts(inferencer: Inferencer, condition: ir.Value) -> list[Relation] | None:
    """Relations that all hold exactly when the condition is true, if there are such."""
    relations = []
    pending: list[ir.Value | None] = [condition]
    for _ in range(_MAX_NODES):
        value = pending.pop()
        node = None if value is None else value.producer()
        if (relation := equivalent_relation(inferencer, value)) is not None:
            relations.append(relation)
        elif node is not None and is_standard(node, "And", "Identity"):
            pending += node.inputs
        else:
            return None
        if not pending:
            return relations
    return None

"""What a boolean value says about the symbols."""

from __future__ import annotations

from typing import TYPE_CHECKING

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, Expr
from onnxscript_ext.dims.facts import Relation, relate
from onnxscript_ext.graphs.producers import made_by, operands
from onnxscript_ext.graphs.walk import is_standard
from onnxscript_ext.shapes.contents.floats import cast_integer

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
_EXACT_IN_FLOAT = 2**24
_MAX_OFFSET = 2**16


def implied(
    inferencer: Inferencer, condition: ir.Value | None, truth: bool, *, counting: bool = False
) -> list[Relation]:
    """Relations that hold whenever a condition of one element has the given truth.

    ``counting`` is for a Loop's own condition, whose counts are taken to be below 2**24.
    """
    budget = iter(range(_MAX_NODES))

    def scalar(value: ir.Value | None) -> Dim | None:
        return inferencer.tensor_of(value).scalar

    def walk(value: ir.Value | None, truth: bool) -> list[Relation]:
        if (number := scalar(value)) is not None:
            return [Relation(number, "!=" if truth else "==")]
        node = None if value is None else value.producer()
        if node is None or not is_standard(node) or next(budget, None) is None:
            return []
        if same := _all_alike(inferencer, node):
            return [relate(same[0], "==", other) for other in same[1:] if truth]
        if node.op_type in COMPARISONS and len(node.inputs) == 2:
            a, b = map(scalar, node.inputs)
            if a is None and b is None:
                a, b = _compared_as_floats(inferencer, node, counting)
            if a is None or b is None:
                return []
            relation = relate(a, COMPARISONS[node.op_type], b)
            return [relation if truth else relation.negated()]
        if node.op_type in ("And", "Or"):
            neutral = node.op_type == "And"
            parts = [part for part in dict.fromkeys(node.inputs) if scalar(part) != neutral]
            if truth == neutral or len(parts) == 1:
                return [relation for part in parts for relation in walk(part, truth)]
        elif node.op_type == "Cast":
            ends = map(inferencer.tensor_of, (value, node.inputs[0]))
            if any(end.dtype == ir.DataType.BOOL for end in ends):
                return walk(node.inputs[0], truth)
        elif node.op_type in ("Not", "Identity", "Squeeze", "Unsqueeze", "Reshape"):
            return walk(node.inputs[0], truth != (node.op_type == "Not"))
        return []

    return walk(condition, truth)


def _all_alike(inferencer: Inferencer, node: ir.Node) -> list[Dim]:
    """The known elements of ``x``, if the node is ``Equal(ReduceMin(x), ReduceMax(x))``."""
    if node.op_type != "Equal" or len(sides := operands(node)) != 2:
        return []
    least, most = map(made_by, sides, ("ReduceMin", "ReduceMax"))
    if not least or not most or len(least.inputs) != 1 or [*least.inputs] != [*most.inputs]:
        return []
    # The condition has one element, so both have reduced all of x.
    return [dim for dim in inferencer.tensor_of(least.inputs[0]).data or () if dim is not None]


def _compared_as_floats(
    inferencer: Inferencer, comparison: ir.Node, counting: bool
) -> tuple[Dim | None, Dim | None]:
    """The integers behind a comparison of floats, if rounding cannot change its answer.

    tf2onnx compares so. Rounding keeps the order, so it is enough that one side is exact.
    """
    a, b = (cast_integer(inferencer, value) for value in comparison.inputs)
    is_exact = any(
        abs(side) < _EXACT_IN_FLOAT if isinstance(side, int) else counting and _is_count(side)
        for side in (a, b)
        if side is not None
    )
    return (a, b) if is_exact else (None, None)


def _is_count(number: Expr) -> bool:
    """Whether the number is a size or the index of a step, give or take a little."""
    return all(
        abs(factor) == 1 and [atom.kind for atom in atoms] == ["symbol"]
        if atoms
        else abs(factor) < _MAX_OFFSET
        for atoms, factor in number.terms
    )


def equivalent_relation(
    inferencer: Inferencer, condition: ir.Value | None, *, counting: bool = False
) -> Relation | None:
    """The one relation that holds exactly when the condition is true, if there is one."""
    yes, no = (implied(inferencer, condition, t, counting=counting) for t in (True, False))
    return yes[0] if len(yes) == 1 and no == [yes[0].negated()] else None


def proved_truth(inferencer: Inferencer, condition: ir.Value | None) -> bool | None:
    """The truth of a condition, if what is known of sizes and integers decides it."""
    relation = equivalent_relation(inferencer, condition)
    return None if relation is None else inferencer.facts.holds(relation)


def conjuncts(inferencer: Inferencer, condition: ir.Value) -> list[Relation] | None:
    """Relations that all hold exactly when a Loop's condition is true, if there are such."""
    relations = []
    pending: list[ir.Value | None] = [condition]
    for _ in range(_MAX_NODES):
        value = pending.pop()
        node = None if value is None else value.producer()
        if (relation := equivalent_relation(inferencer, value, counting=True)) is not None:
            relations.append(relation)
        elif node is not None and is_standard(node, "And", "Identity"):
            pending += node.inputs
        else:
            return None
        if not pending:
            return relations
    return None

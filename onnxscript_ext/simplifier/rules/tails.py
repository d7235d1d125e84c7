"""Whether a model depends on how close to 0 a tiny value is, as its logarithm does."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from onnxscript_ext.graphs.walk import all_nodes, bodies, is_standard
from onnxscript_ext.simplifier.workspace import Workspace

_MAGNIFYING = (
    *("Log", "ReduceLogSum", "Reciprocal", "Pow", "Sqrt", "LpNormalization", "Sign"),
    *("ArgMax", "ArgMin", "TopK", "Equal"),
)
_ABSORBING = ("Sub", "Exp", "Tanh", "Sigmoid", "Softmax", "MatMul", "Gemm", "Conv", "Shape", "Size")
_MAX_VALUES = 256


def tail_matters(start: ir.Value, work: Workspace) -> bool:
    """Whether the value may reach a node that magnifies a tiny error, before one that hides it."""
    pending, seen = [start], {start}
    while pending:
        value = pending.pop()
        reached: list[ir.Value] = []
        for node, index in value.uses():
            if not work.is_plain(node) or _magnifies(node, index, work):
                return True
            if not _absorbs(node, work):
                reached += _passed_on(node)
        if value.is_graph_output() and value.graph is not work.model.graph:
            owners = (node for node in all_nodes(work.root) if value.graph in [*bodies(node)])
            if (owner := next(owners, None)) is None:  # It leaves a function.
                return True
            reached += _passed_on(owner)
        pending += set(reached) - seen
        seen.update(reached)
        if len(seen) > _MAX_VALUES:
            return True
    return False


def _magnifies(node: ir.Node, index: int, work: Workspace) -> bool:
    if is_standard(node, "Less", "LessOrEqual", "Greater", "GreaterOrEqual"):
        other = node.inputs[1 - index]
        return other is None or abs(work.uniform(other) or 0) < 1e-3
    return is_standard(node, *_MAGNIFYING) or (is_standard(node, "Div") and index == 1)


def _absorbs(node: ir.Node, work: Workspace) -> bool:
    is_gate = is_standard(node, "Mul") and any(work.producer_of(v, "Tanh") for v in node.inputs)
    is_test = work.type_of(node.outputs[0]).dtype == ir.DataType.BOOL and not any(bodies(node))
    return is_gate or is_test or is_standard(node, *_ABSORBING)


def _passed_on(node: ir.Node) -> Iterator[ir.Value]:
    """The node's results, and for a Scan or Loop the inputs of the body too."""
    yield from node.outputs
    for body in bodies(node):
        yield from body.inputs

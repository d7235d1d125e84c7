"""What must hold of a loop before anything rewrites it. Each check raises ``Declined``."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.errors import require
from onnxscript_ext.graphs.loops import Control, LoopView, view_loop
from onnxscript_ext.graphs.validate import MAX_BODY_DEPTH
from onnxscript_ext.graphs.walk import all_graphs, all_nodes, bodies
from onnxscript_ext.operators.schemas import is_studied, schema_of
from onnxscript_ext.shapes.proofs import Proofs

_MIN_OPSET = 11
_ROOM_FOR_GUARDS = 8


def required_view(node: ir.Node) -> LoopView:
    """The parts of a Scan or a Loop."""
    return require(view_loop(node), "its body is a reference, or does not match it")


def require_copyable(proofs: Proofs, node: ir.Node, depth: int) -> None:
    """Check that a loop that lies in ``depth`` bodies may be copied into the branches of an If."""
    require(proofs.opset >= _MIN_OPSET, f"the model's opset is older than {_MIN_OPSET}")
    body = required_view(node).body
    schemas = (schema_of(each, proofs.opsets) for each in (node, *all_nodes(body)))
    require(all(map(is_studied, schemas)), "it uses a version of an operator that no rule knows")
    shallow = depth + _height(node) + _ROOM_FOR_GUARDS <= MAX_BODY_DEPTH
    require(shallow, "guards would nest bodies deeper than protobuf reads")
    owns_weights = any(graph.initializers for graph in all_graphs(body))
    require(not owns_weights, "its body has initializers, which its copies would repeat")


def require_single_controls(proofs: Proofs, control: Control) -> None:
    """Check that a Loop's trip count and condition may have the one element that they need."""
    for value in filter(None, (control.trips, control.condition)):
        single = all(dim == 1 or not isinstance(dim, int) for dim in proofs.shape_of(value) or ())
        require(single, f"`{value.name}` must have one element to control it")


def _height(node: ir.Node) -> int:
    """How many bodies nest in a node."""
    return max((1 + max(map(_height, body), default=0) for body in bodies(node)), default=0)

"""Keeping sizes apart from other integers, for tract, which gives them a type of their own.

To tract, Shape, Size and any Cast to INT64 give sizes. It cannot return one, carry one beside an
integer, or find its value in a body. Only CastLike makes a plain integer of it.
"""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.graphs.producers import operands
from onnxscript_ext.graphs.walk import all_nodes, is_standard
from onnxscript_ext.operators.traits import BROADCASTING, names
from onnxscript_ext.operators.versions import CAST_LIKE_SINCE
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.targets.fitting import Fitting, for_each
from onnxscript_ext.tensors.operands import INT64
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.fragments import Fragment
from onnxscript_ext.transforms.loops.invariants import hoist_invariants, measure_outside
from onnxscript_ext.transforms.loops.requirements import required_view

_TAKE_DATA = (*names("Cast CastLike Concat Identity MatMul Scan ScatterND Where"), *BROADCASTING)


@for_each("Scan")
def measure_before_loops(proofs: Proofs, node: ir.Node) -> None:
    """Move sizes out of a body, with the other work that is the same at each step."""
    view = required_view(node)
    if any(is_standard(inner, "Shape", "Size") for inner in view.body):
        measure_outside(proofs, view)
        hoist_invariants(proofs, view)


def sizes_as_integers(fitting: Fitting) -> None:
    """Give a plain integer to whatever uses a size as data."""
    if (proofs := fitting.proofs()).opset < CAST_LIKE_SINCE:
        return
    sizes: dict[ir.Node, None] = {}
    for node in all_nodes(fitting.model.graph):
        if _gives_size(proofs, node, sizes):
            sizes[node] = None
    casts = [n for n in all_nodes(fitting.model.graph) if _casts_data(proofs, n, sizes)]

    def convert(proofs: Proofs, node: ir.Node) -> None:
        size, emit = node.outputs[0], Emitter(proofs)
        uses = [u for u in size.uses() if u.node not in sizes and is_standard(u.node, *_TAKE_DATA)]
        if not uses and not size.is_graph_output():
            return
        others = [use for use in size.uses() if use not in uses]
        copy = emit.copy(node, {}).outputs[0]
        Fragment(emit, [emit.op("CastLike", copy, 0)]).replace(node)
        for user, index in others:
            user.replace_input_with(index, copy)

    fitting.rewrite(reversed(sizes), convert)
    fitting.rewrite(casts, _cast_like)


def _gives_size(proofs: Proofs, node: ir.Node, sizes: dict[ir.Node, None]) -> bool:
    """Whether the node's result is an INT64 that comes of shapes and constants alone."""
    if is_standard(node, "Shape", "Size"):
        return True
    if len(node.outputs) != 1 or proofs.type_of(node.outputs[0]).dtype != INT64:
        return False
    varying = [value for value in operands(node) if not proofs.is_foldable(value)]
    return bool(varying) and all(value.producer() in sizes for value in varying)


def _casts_data(proofs: Proofs, node: ir.Node, sizes: dict[ir.Node, None]) -> bool:
    is_cast = is_standard(node, "Cast") and node not in sizes
    return is_cast and proofs.type_of(node.outputs[0]).dtype == INT64


def _cast_like(proofs: Proofs, node: ir.Node) -> None:
    emit = Emitter(proofs)
    Fragment(emit, [emit.op("CastLike", operands(node)[0], 0)]).replace(node)

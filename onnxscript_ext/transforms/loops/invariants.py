"""Moving the work that is the same at every step out of a loop."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.graphs.loops import LoopView
from onnxscript_ext.graphs.outputs import own_outputs
from onnxscript_ext.graphs.producers import operands
from onnxscript_ext.graphs.walk import is_standard, reads
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.simplifier.half_precision import may_be_wider
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.fragments import Fragment
from onnxscript_ext.transforms.size_sources import SizeSources


def measure_outside(proofs: Proofs, view: LoopView) -> None:
    """Make Shape and Size invariant, by asking outer values that have the same dimensions."""
    size_sources = SizeSources(proofs, reads(view.node))
    for node in [node for node in view.body if is_standard(node, "Shape", "Size")]:
        (source,), is_shape = operands(node), node.op_type == "Shape"
        found = proofs.type_of(node.outputs[0]).data if is_shape else proofs.type_of(source).shape
        dims = [dim for dim in found or () if dim is not None]
        if (
            source.graph is view.body
            and dims
            and dims == list(found or ())
            and size_sources.knows(dims)
        ):
            emit = Emitter(proofs)
            if is_shape:
                result = emit.concat(
                    [emit.unsqueeze(size_sources.size(emit, d), [0]) for d in dims], 0
                )
            else:
                result = size_sources.size(emit, *dims)
            Fragment(emit, [result]).replace(node)


def invariant_nodes(proofs: Proofs, view: LoopView) -> list[ir.Node]:
    """The nodes of the body that give the same at every step, but for the body's last copies."""
    varying = set(view.body.inputs)
    found = []
    for node in view.body:
        is_copy = node.op_type == "Identity" and node.outputs[0].is_graph_output()
        is_fixed = not is_copy and proofs.is_pure(node) and varying.isdisjoint(reads(node))
        if is_fixed and not any(may_be_wider(v, proofs.inferencer) for v in node.outputs):
            found.append(node)
        else:
            varying.update(node.outputs)
    return found


def hoist_invariants(proofs: Proofs, view: LoopView) -> int:
    """Put the invariant nodes in front of a loop, and return how many there were.

    The loop must be sure to run, because they might fail.
    """
    nodes, graph, body = invariant_nodes(proofs, view), view.node.graph, view.body
    if not nodes or graph is None:
        return 0
    results = list(body.outputs)
    body.outputs.clear()
    body.remove(nodes)
    for copy in own_outputs(body, results):
        proofs.inferencer.infer_node(copy)
    graph.insert_before(view.node, nodes)
    return len(nodes)

"""Moving the work that is the same at every step out of a loop."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.graphs.loops import LoopView
from onnxscript_ext.graphs.outputs import copy_of
from onnxscript_ext.graphs.walk import is_standard, reads
from onnxscript_ext.optimizer.context import Context, operands
from onnxscript_ext.optimizer.emit import Emitter
from onnxscript_ext.optimizer.fragments import Fragment
from onnxscript_ext.optimizer.schedule.steps import SizeSources
from onnxscript_ext.simplifier.half_precision import may_be_wider


def measure_outside(context: Context, view: LoopView) -> None:
    """Make Shape and Size invariant, by asking outer values that have the same dimensions."""
    witnesses = SizeSources(context, reads(view.node))
    for node in [node for node in view.body if is_standard(node, "Shape", "Size")]:
        (source,), is_shape = operands(node), node.op_type == "Shape"
        found = context.tensor(node.outputs[0]).data if is_shape else context.tensor(source).shape
        dims = [dim for dim in found or () if dim is not None]
        if (
            source.graph is view.body
            and dims
            and dims == list(found or ())
            and witnesses.knows(dims)
        ):
            emit = Emitter(context)
            if is_shape:
                result = emit.concat(
                    [emit.unsqueeze(witnesses.size(emit, d), [0]) for d in dims], 0
                )
            else:
                result = witnesses.size(emit, *dims)
            Fragment(emit, [result]).replace(node)


def invariant_nodes(context: Context, view: LoopView) -> list[ir.Node]:
    """The nodes of the body that give the same at every step, but for the body's last copies."""
    varying = set(view.body.inputs)
    found = []
    for node in view.body:
        is_copy = node.op_type == "Identity" and node.outputs[0].is_graph_output()
        is_fixed = not is_copy and context.is_pure(node) and varying.isdisjoint(reads(node))
        if is_fixed and not any(may_be_wider(v, context.inferencer) for v in node.outputs):
            found.append(node)
        else:
            varying.update(node.outputs)
    return found


def hoist_invariants(context: Context, view: LoopView) -> None:
    """Put the invariant nodes in front of a loop. It must be sure to run: they might fail."""
    nodes, graph, body = invariant_nodes(context, view), view.node.graph, view.body
    if not nodes or graph is None:
        return
    # A body cannot return an outer value, so each output that leaves is replaced by a copy.
    leaving = {value for node in nodes for value in node.outputs}
    for index, value in enumerate(body.outputs):
        if value in leaving:
            body.append(copy := copy_of(value))
            body.outputs[index] = copy.outputs[0]
            context.inferencer.infer_node(copy)
    body.remove(nodes)
    graph.insert_before(view.node, nodes)
    context.applied("hoist-invariant", f"{len(nodes)} of its nodes")

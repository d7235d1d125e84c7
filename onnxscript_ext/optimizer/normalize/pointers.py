"""Finding a back pointer only when it is followed.

Viterbi's first loop stacks ``argmax(scores[:, None] + transitions, 0)``, and its second reads one
element of each row. If the first stacks the scores, the second can search that one column alone.
"""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.errors import Declined, require
from onnxscript_ext.graphs.loops import (
    LoopView,
    ScannedInput,
    StackedOutput,
    rebuild_loop,
    view_loop,
)
from onnxscript_ext.graphs.producers import made_by, operands, original
from onnxscript_ext.graphs.walk import detach, is_standard
from onnxscript_ext.optimizer.context import Context
from onnxscript_ext.optimizer.recognize.labels import aligned, labelled, operand_labels, present
from onnxscript_ext.transforms.emitter import Emitter, declare_ends, needed
from onnxscript_ext.transforms.fragments import Fragment

_SEARCHED, _KEPT = "searched", "kept"


def defer_pointers(context: Context, view: LoopView) -> None:
    """Move each stacked ArgMax or ArgMin into the Scan that reads one element of it."""
    for part in view.stacked:
        if search := made_by(original(part.inner), "ArgMax", "ArgMin"):
            try:
                _defer(context, view, part, search)
                context.applied("defer-argmax", f"`{part.outer.name}` is found where it is read")
            except Declined as reason:
                context.declined("defer-argmax", reason)


def _defer(context: Context, view: LoopView, part: StackedOutput, search: ir.Node) -> None:
    reader, scanned, pick = _only_reader(context, part.outer)
    (paths,) = operands(search)
    shape = context.required_shape(paths)
    is_matrix = len(shape) == 2 and 1 not in shape and context.type_of(part.inner).rank == 1
    require(is_matrix, "it does not search one matrix")
    names = (_KEPT, _SEARCHED) if search.attributes.get_int("axis", 0) % 2 else (_SEARCHED, _KEPT)
    total = require(made_by(paths, "Add", "Mul"), "it searches neither a sum nor a product")
    parts = operand_labels(context, total, labelled(context, paths, names))
    (scores, own), (table, both) = sorted(parts, key=lambda found: found[0].graph is not view.body)
    is_split = present(own) == (_SEARCHED,) and len(present(both)) == 2
    is_split &= scores.graph is view.body and table.graph is not view.body
    require(is_split, "it does not search a vector of the step against a fixed matrix")

    outside, forward, backward = Emitter(context), Emitter(context), Emitter(context)
    columns = aligned(outside, table, both, (_KEPT, _SEARCHED))
    part.inner = forward.op("Identity", aligned(forward, scores, own, (_SEARCHED,)))
    assert view.node.graph is not None
    view.node.graph.insert_before(view.node, outside.nodes)
    view.body.extend(forward.nodes)
    part.outer.type = part.outer.shape = None
    rebuild_loop(view)
    for node in set(view.body).difference(needed(list(view.body), view.body.outputs)):
        view.body.remove(node)
        detach(node)
    context.inferencer.infer_node(view.node)

    context.set_shape(scanned.inner, scores, context.required_shape(part.inner))
    column = backward.op("Gather", columns, pick.inputs[1])
    last = search.attributes.get_int("select_last_index", 0)
    options = {"select_last_index": last} if last else {}
    candidates = backward.op(total.op_type, scanned.inner, column)
    Fragment(backward, [backward.op(search.op_type, candidates, keepdims=0, **options)]).replace(
        pick
    )
    for body in (view.body, reader.body):
        declare_ends(context, body)


def _only_reader(context: Context, stack: ir.Value) -> tuple[LoopView, ScannedInput, ir.Node]:
    """The Scan that alone reads the stack, its input, and the Gather that alone reads each row."""
    reader = require(view_loop(_only_consumer(stack)), "no Scan reads it")
    scanned = require(
        next((p for p in reader.scanned if p.outer is stack), None), "it is not scanned"
    )
    pick = _only_consumer(scanned.inner)
    picks_one = is_standard(pick, "Gather") and context.type_of(pick.inputs[1]).rank == 0
    require(picks_one and scanned.axis == 0, "more than one element of a row is read")
    return reader, scanned, pick


def _only_consumer(value: ir.Value) -> ir.Node:
    uses = [use for use in value.uses() if use.node.graph is not None]
    require(len(uses) == 1 and not value.is_graph_output(), f"`{value.name}` has several readers")
    return uses[0].node

"""Loops whose state and rows have batches that are equal in practice, but named apart."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.errors import ShapeError
from onnxscript_ext.graphs.loops import LoopView, view_loop
from onnxscript_ext.graphs.walk import reads
from onnxscript_ext.optimizer.context import FINISHED, Context, holds_loop
from onnxscript_ext.optimizer.emit import Emitter
from onnxscript_ext.optimizer.fragments import Fragment
from onnxscript_ext.optimizer.normalize.row_reads import RowFinder
from onnxscript_ext.optimizer.schedule.steps import SizeSources
from onnxscript_ext.shapes.types import TensorType


def keeps_shape(context: Context, *values: ir.Value) -> bool:
    shapes = set(map(context.known_shape, values))
    return len(shapes) == 1 and None not in shapes


def with_equal_batches(context: Context, view: LoopView) -> LoopView:
    """If states may only grow because the batches may differ, guard a copy in which they do not."""
    facts = context.inferencer.loops.get(view.node)
    if facts is None or not _unsteady(context, view) or holds_loop(view.body):
        return view
    outer, finder = reads(view.node), RowFinder(context, facts.step, facts.trips)
    shapes = [context.tensor(state.initial).shape or () for state in view.states]
    for rows in filter(None, map(finder.find, view.body)):
        shape = context.shape(rows.tensor)
        shapes.append(shape[: rows.axis] + shape[rows.axis + 1 :])
    firsts = (next((d for d in shape if not isinstance(d, int)), None) for shape in shapes)
    batches: list[Dim] = [dim for dim in dict.fromkeys(firsts) if dim is not None]
    witnesses = SizeSources(context, outer)
    if len(batches) < 2 or not witnesses.knows(batches):
        return view

    emit, renamed = Emitter(context), {}
    for value in dict.fromkeys(outer):
        found = context.tensor(value)
        if any(dim in batches[1:] for dim in found.shape or ()):
            renamed[value] = alias = emit.op("Identity", value)
            shape = tuple(batches[0] if dim in batches else dim for dim in context.shape(value))
            context.inferencer.types[alias] = TensorType(found.dtype, shape, found.data)
    first, *others = (witnesses.size(emit, dim) for dim in batches)
    conditions = [emit.op("Equal", first, other) for other in others]
    try:
        copy = view_loop(emit.copy(view.node, renamed))
    except ShapeError:
        copy = None
    if copy is None or _unsteady(context, copy):
        emit.keep([])
        return view
    fallback = Emitter(context)
    loop = fallback.copy(view.node, {})
    loop.metadata_props[FINISHED] = "unequal batches"
    guarded = Fragment(emit, list(copy.node.outputs), conditions)
    guarded.otherwise(Fragment(fallback, list(loop.outputs))).replace(view.node)
    return copy


def _unsteady(context: Context, view: LoopView) -> bool:
    """Whether a state that is a tensor may change its shape."""
    tensors = (state for state in view.states if context.known_shape(state.initial) is not None)
    return not all(keeps_shape(context, s.initial, s.inner, s.updated) for s in tensors)

"""Loops whose state and rows have batches that are equal in practice, but named apart."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.errors import ShapeError
from onnxscript_ext.graphs.loops import FINISHED, LoopView, holds_loop, view_loop
from onnxscript_ext.graphs.walk import reads
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.shapes.types import TensorType
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.fragments import Fragment
from onnxscript_ext.transforms.loops.row_reads import RowFinder
from onnxscript_ext.transforms.size_sources import SizeSources


def keeps_shape(proofs: Proofs, *values: ir.Value) -> bool:
    """Whether the values are proved to have one and the same shape."""
    shapes = set(map(proofs.known_shape, values))
    return len(shapes) == 1 and None not in shapes


def with_equal_batches(proofs: Proofs, view: LoopView) -> LoopView:
    """If states may only grow because the batches may differ, guard a copy in which they do not."""
    facts = proofs.inferencer.loops.get(view.node)
    if facts is None or not _unsteady(proofs, view) or holds_loop(view.body):
        return view
    outer, finder = reads(view.node), RowFinder(proofs, facts.step, facts.trips)
    shapes = [proofs.type_of(state.initial).shape or () for state in view.states]
    for rows in filter(None, map(finder.find, view.body)):
        shape = proofs.required_shape(rows.tensor)
        shapes.append(shape[: rows.axis] + shape[rows.axis + 1 :])
    firsts = (next((d for d in shape if not isinstance(d, int)), None) for shape in shapes)
    batches: list[Dim] = [dim for dim in dict.fromkeys(firsts) if dim is not None]
    size_sources = SizeSources(proofs, outer)
    if len(batches) < 2 or not size_sources.knows(batches):
        return view

    emit, renamed = Emitter(proofs), {}
    for value in dict.fromkeys(outer):
        found = proofs.type_of(value)
        if any(dim in batches[1:] for dim in found.shape or ()):
            renamed[value] = alias = emit.op("Identity", value)
            shape = tuple(
                batches[0] if dim in batches else dim for dim in proofs.required_shape(value)
            )
            proofs.inferencer.types[alias] = TensorType(found.dtype, shape, found.data)
    first, *others = (size_sources.size(emit, dim) for dim in batches)
    conditions = [emit.op("Equal", first, other) for other in others]
    try:
        copy = view_loop(emit.copy(view.node, renamed))
    except ShapeError:
        copy = None
    if copy is None or _unsteady(proofs, copy):
        emit.keep([])
        return view
    fallback = Emitter(proofs)
    loop = fallback.copy(view.node, {})
    loop.metadata_props[FINISHED] = "unequal batches"
    guarded = Fragment(emit, list(copy.node.outputs), conditions)
    guarded.otherwise(Fragment(fallback, list(loop.outputs))).replace(view.node)
    return copy


def _unsteady(proofs: Proofs, view: LoopView) -> bool:
    """Whether a state that is a tensor may change its shape."""
    tensors = (state for state in view.states if proofs.known_shape(state.initial) is not None)
    return not all(keeps_shape(proofs, s.initial, s.inner, s.updated) for s in tensors)

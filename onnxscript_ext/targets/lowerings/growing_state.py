"""Hiding the first shape of a state that changes its shape, from a runtime that would keep it.

OpenVINO gives a body the shapes of the first state, and widens only those that it sees change in
one step. For the others it goes on with the first items alone, and reports no error.
"""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.errors import Declined, require
from onnxscript_ext.graphs.loops import StateValue, rebuild_loop
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.simplifier.workspace import is_used
from onnxscript_ext.targets.fitting import Fitting, for_each, insert_before
from onnxscript_ext.tensors.operands import BOOL, INT64
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.loops.requirements import required_view


def hide_first_shapes(fitting: Fitting) -> None:
    """Gather all of each such state, at positions that seem to depend on the data."""

    def hide(proofs: Proofs, node: ir.Node) -> None:
        view, emit = required_view(node), Emitter(proofs)
        changing = [(state, axes) for state in view.states if (axes := _changing(proofs, state))]
        if not changing:
            return
        zero = _opaque_zero(emit, fitting.model.graph)
        for state, axes in changing:
            for axis in axes:
                size = emit.op("Gather", emit.op("Shape", state.initial), axis)
                every = emit.op("Range", zero, size, 1)
                state.initial = emit.op("Gather", state.initial, every, axis=axis)
        insert_before(node, emit)
        rebuild_loop(view)

    for_each("Loop")(hide)(fitting)


def _changing(proofs: Proofs, state: StateValue) -> list[int]:
    """The axes whose size may change."""
    first, later = proofs.shape_of(state.initial), proofs.shape_of(state.inner)
    if first is None or not is_used(state.inner):
        return []
    later = require(later, "a state changes its number of axes. Start from zeros of its last shape")
    pairs = enumerate(zip(first, later, strict=True))
    return [axis for axis, (size, other) in pairs if size is None or size != other]


def _opaque_zero(emit: Emitter, graph: ir.Graph) -> ir.Value:
    """Zero, computed from an item of an input so that no runtime can fold it."""
    for value in graph.inputs:
        if isinstance(value.type, ir.TensorType) and value.dtype != ir.DataType.STRING:
            item = emit.op("Slice", emit.op("Reshape", value, [-1]), [0], [1])
            truth = emit.op("Cast", item, to=BOOL)
            never = emit.op("And", truth, emit.op("Not", truth))
            return emit.op("ReduceSum", emit.op("Cast", never, to=INT64), keepdims=0)
    raise Declined("a state changes its shape, and the model has no input of numbers")

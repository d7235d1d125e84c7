"""Single operators that a runtime misreads."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.graphs.producers import operands
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.simplifier.workspace import is_used
from onnxscript_ext.targets.fitting import for_each
from onnxscript_ext.tensors.operands import INT64
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.fragments import Fragment

_LARGEST_KEY = 2**30  # OpenVINO computes integers in 32 bits.


@for_each("IsNaN")
def nan_as_unequal(proofs: Proofs, node: ir.Node) -> None:
    """Write IsNaN as ``x != x``."""
    emit, (x,) = Emitter(proofs), operands(node)
    Fragment(emit, [emit.op("Not", emit.op("Equal", x, x))]).replace(node)


@for_each("TopK")
def order_ties(proofs: Proofs, node: ir.Node) -> None:
    """Sort the places of equal values again, so that the first comes first, as ONNX says."""
    if not is_used(node.outputs[1]) or not node.attributes.get_int("sorted", 1):
        return
    emit, axis = Emitter(proofs), node.attributes.get_int("axis", -1)
    values, places = emit.copy(node, {}).outputs
    count = emit.op("Gather", emit.op("Shape", values), axis)
    earlier = emit.op("Max", emit.op("Range", -1, emit.op("Sub", count, 1), 1), 0)
    is_new = emit.op("Not", emit.op("Equal", values, emit.op("Gather", values, earlier, axis=axis)))
    groups = emit.op("CumSum", emit.op("Cast", is_new, to=INT64), axis)
    stride = emit.op("Div", _LARGEST_KEY, emit.op("Max", count, 1))
    within = emit.op("Min", places, emit.op("Sub", stride, 1))
    keys = emit.op("Add", emit.op("Mul", groups, stride), within)
    options = {"axis": axis, "largest": 0}
    _, order = emit.outputs_of("TopK", [keys, emit.unsqueeze(count, [0])], options, 2)
    Fragment(emit, [values, emit.op("GatherElements", places, order, axis=axis)]).replace(node)

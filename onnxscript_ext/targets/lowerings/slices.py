"""Reversing an axis of symbolic size without a negative step."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.errors import require
from onnxscript_ext.graphs.producers import input_of, operands
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.targets.fitting import for_each
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.fragments import Fragment


@for_each("Slice")
def reverse_by_gather(proofs: Proofs, node: ir.Node) -> None:
    """Write ``x[::-1]`` as a Gather, and refuse any other step along a symbolic axis."""
    if input_of(node, 4) is None:
        return
    data, result = operands(node)[0], node.outputs[0]
    steps = proofs.required_ints(node.inputs[4])
    axes = proofs.required_ints(node.inputs[3]) if node.inputs[3] else range(len(steps))
    before = require(proofs.shape_of(data), "the rank of its input is not known")
    pairs = zip(axes, steps, strict=True)
    if all(step == 1 or isinstance(before[axis], int) for axis, step in pairs):
        return
    is_reversal = set(steps) == {-1} and proofs.same_shape(data, result)
    require(is_reversal, "that runtime takes no steps along an axis of symbolic size")
    emit = Emitter(proofs)
    for axis in axes:
        size = emit.op("Gather", emit.op("Shape", data), axis % len(before))
        places = emit.op("Sub", -1, emit.op("Range", 0, size, 1))
        data = emit.op("Gather", data, places, axis=axis)
    Fragment(emit, [data]).replace(node)

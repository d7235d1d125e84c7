"""Stepping along an axis of symbolic size without a Slice."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.errors import require
from onnxscript_ext.graphs.producers import input_of, operands
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.targets.fitting import for_each
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.fragments import Fragment


@for_each("Slice")
def step_by_gather(proofs: Proofs, node: ir.Node) -> None:
    """Write ``x[::-1]`` and ``x[a:b:2]`` as a Gather, and refuse other steps backwards."""
    if input_of(node, 4) is None:
        return
    data, result = operands(node)[0], node.outputs[0]
    steps = proofs.required_ints(node.inputs[4])
    axes = proofs.required_ints(node.inputs[3]) if node.inputs[3] else range(len(steps))
    before = require(proofs.shape_of(data), "the rank of its input is not known")
    pairs = list(zip(axes, steps, strict=True))
    if all(step == 1 or isinstance(before[axis], int) for axis, step in pairs):
        return
    is_reversal = set(steps) == {-1} and proofs.same_shape(data, result)
    reason = "that runtime takes no steps back along a part of an axis of symbolic size"
    require(is_reversal or min(steps) > 0, reason)
    emit = Emitter(proofs)
    if not is_reversal:
        data = emit.op("Slice", *node.inputs[:4])
    for axis, step in pairs:
        size = emit.op("Gather", emit.op("Shape", data), axis % len(before))
        if step != 1:
            places = emit.op("Range", 0, size, abs(step))
            data = emit.op(
                "Gather", data, places if step > 0 else emit.op("Sub", -1, places), axis=axis
            )
    Fragment(emit, [data]).replace(node)

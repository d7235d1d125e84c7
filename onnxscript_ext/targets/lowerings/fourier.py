"""A Fourier transform for a runtime that has it only two-sided, in float32 and along axis 1."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.errors import require
from onnxscript_ext.graphs.producers import input_of, operands
from onnxscript_ext.operators.versions import DFT_AXIS_IS_INPUT_SINCE
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.targets.fitting import for_each
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.fragments import Fragment


@for_each("DFT")
def transform_second_axis(proofs: Proofs, node: ir.Node) -> None:
    """Write a DFT as a two-sided one along axis 1, which is right even if ``axis`` is ignored."""
    signal, emit = operands(node)[0], Emitter(proofs)
    inverse, onesided = (node.attributes.get_int(name, 0) for name in ("inverse", "onesided"))
    require(not (inverse and onesided), "that runtime has no inverse of a one-sided transform")
    rank = len(require(proofs.shape_of(signal), "the rank of its input is not known"))
    axis = fourier_axis(proofs, node) % rank
    is_double = proofs.type_of(signal).dtype == ir.DataType.DOUBLE
    if is_double:
        signal = emit.op("Cast", signal, to=ir.DataType.FLOAT)
    inputs = [emit.move_axis(signal, axis, 1), input_of(node, 1)]
    if proofs.opset >= DFT_AXIS_IS_INPUT_SINCE:
        inputs.append(emit.value(1))
    result = emit.op("DFT", *inputs, inverse=inverse)
    if onesided:
        half = emit.op("Div", emit.op("Shape", result, start=1, end=2), 2)
        result = emit.op("Slice", result, [0], emit.op("Add", half, 1), [1])
    result = emit.move_axis(result, 1, axis)
    if is_double:
        result = emit.op("Cast", result, to=ir.DataType.DOUBLE)
    Fragment(emit, [result]).replace(node)


def fourier_axis(proofs: Proofs, node: ir.Node) -> int:
    """The axis along which a DFT transforms."""
    if proofs.opset < DFT_AXIS_IS_INPUT_SINCE:
        return node.attributes.get_int("axis", 1)
    given = input_of(node, 2)
    return -2 if given is None else proofs.required_ints(given)[0]

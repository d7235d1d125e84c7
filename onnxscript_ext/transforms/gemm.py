"""Taking a Gemm apart."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.graphs.producers import operands
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.fragments import Fragment


def split_gemm(proofs: Proofs, node: ir.Node) -> None:
    """Replace a Gemm by a MatMul, with the Transpose, Mul and Add nodes that it needs."""
    a, b, *addend = operands(node)
    emit, attributes = Emitter(proofs), node.attributes

    def scaled(value: ir.Value, name: str) -> ir.Value:
        factor = attributes.get_float(name, 1.0)
        return value if factor == 1 else emit.op("Mul", value, emit.number(factor, value))

    a, b = (
        emit.op("Transpose", value) if attributes.get_int(name, 0) else value
        for value, name in ((a, "transA"), (b, "transB"))
    )
    total = scaled(emit.op("MatMul", a, b), "alpha")
    if addend and attributes.get_float("beta", 1.0) != 0:  # Else it is ignored, even if it is NaN.
        total = emit.op("Add", total, scaled(addend[0], "beta"))
    Fragment(emit, [total]).replace(node)

"""Gemm takes in the Add after a product of matrices, and the Transposes before it."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.graphs.producers import input_of
from onnxscript_ext.simplifier.evaluation import FLOATS
from onnxscript_ext.simplifier.rules.chains import permutation_of
from onnxscript_ext.simplifier.rules.no_ops import adds_no_size
from onnxscript_ext.simplifier.sweep import Replacement, Rule
from onnxscript_ext.simplifier.workspace import Workspace


def _can_be_gemm(product: ir.Node, work: Workspace) -> bool:
    """Whether the product is of two float matrices that are not dequantised.

    Integers have no kernel, and a quantised pattern must stay as runtimes know it.
    """
    for value in product.inputs[:2]:
        operand = work.type_of(value)
        if operand.rank != 2 or operand.dtype not in FLOATS:
            return False
        if work.producer_of(value, "DequantizeLinear") is not None:
            return False
    return True


def _product_and_sum(node: ir.Node, work: Workspace) -> Replacement:
    for place in (0, 1):
        product, addend = work.feeder_of(node, place, "MatMul", "Gemm"), node.inputs[1 - place]
        if product is None or input_of(product, 2) is not None or not _can_be_gemm(product, work):
            continue
        if adds_no_size(addend, product.outputs[0], work):
            attributes = {name: a for name, a in product.attributes.items() if name != "beta"}
            return [work.emit("Gemm", [*product.inputs[:2], addend], **attributes)]
    return None


def _transposed_operand(node: ir.Node, work: Workspace) -> Replacement:
    if work.opset < 11 and node.op_type == "MatMul":  # Gemm needed its third input.
        return None
    for place, flag in enumerate(("transA", "transB")):
        transpose = work.feeder_of(node, place, "Transpose")
        if transpose is None or permutation_of(transpose, work) != [1, 0]:
            continue
        if _can_be_gemm(node, work) and not work.producer_of(
            transpose.inputs[0], "DequantizeLinear"
        ):
            inputs = list(node.inputs)
            inputs[place] = transpose.inputs[0]
            flipped = {flag: int(not node.attributes.get_int(flag, 0))}
            return [work.emit("Gemm", inputs, **{**node.attributes, **flipped})]
    return None


RULES = (
    Rule("fuse-gemm", ("Add",), _product_and_sum),
    Rule("fuse-gemm", ("Gemm", "MatMul"), _transposed_operand),
)

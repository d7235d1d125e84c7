"""Computing the constants that have no elements."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnxscript_ext.graphs.constants import fixed_constant_of
from onnxscript_ext.graphs.walk import all_nodes, is_standard
from onnxscript_ext.operators.traits import BROADCASTING
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.targets.fitting import Fitting, insert_before
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.fragments import Fragment


def compute_empty_constants(fitting: Fitting) -> None:
    """Make each empty constant that is used as data by a ConstantOfShape."""
    nodes = all_nodes(fitting.model.graph)
    fitting.rewrite(filter(_empty_places, nodes), _compute)


def _is_empty(value: ir.Value | None) -> bool:
    tensor = None if value is None else fixed_constant_of(value)
    return tensor is not None and tensor.size == 0


def _empty_places(node: ir.Node) -> list[int]:
    """Where the node has empty data. Other empty inputs are shapes, axes or placeholders."""
    if is_standard(node, "Constant"):
        return [0] if node.outputs[0].is_graph_output() and _is_empty(node.outputs[0]) else []
    all_data = is_standard(node, "Concat", "Gather", "Loop", "MatMul", "Scan", *BROADCASTING)
    count = len(node.inputs) if all_data else int(not is_standard(node, "ConstantOfShape"))
    return [index for index, value in enumerate(node.inputs[:count]) if _is_empty(value)]


def _compute(proofs: Proofs, node: ir.Node) -> None:
    emit = Emitter(proofs)

    def computed(value: ir.Value | None) -> ir.Value:
        tensor = None if value is None else fixed_constant_of(value)
        assert tensor is not None
        filler = ir.tensor(np.zeros(1, tensor.dtype.numpy()))
        return emit.op("ConstantOfShape", tensor.shape.numpy(), value=filler)

    if is_standard(node, "Constant"):
        Fragment(emit, [computed(node.outputs[0])]).replace(node)
        return
    for index in _empty_places(node):
        node.replace_input_with(index, computed(node.inputs[index]))
    insert_before(node, emit)

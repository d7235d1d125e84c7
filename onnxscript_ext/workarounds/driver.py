"""Applying the workarounds to a model, or to the one node that eager mode or folding runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import onnx
import onnx_ir as ir

from onnxscript_ext.graphs.models import proto_graphs, to_proto
from onnxscript_ext.graphs.names import make_names_unique
from onnxscript_ext.graphs.walk import all_nodes, is_standard
from onnxscript_ext.operators.schemas import opset_version
from onnxscript_ext.operators.versions import OLDEST_RUNNING_OPSET
from onnxscript_ext.shapes.inferencer import attempt_model
from onnxscript_ext.shapes.types import UNKNOWN, TensorType
from onnxscript_ext.workarounds import fusions, kernels, normalizations
from onnxscript_ext.workarounds.aborts import order_operands
from onnxscript_ext.workarounds.operands import VECTORS
from onnxscript_ext.workarounds.site import Root, Site
from onnxscript_ext.workarounds.sources import Sources

Workaround = Callable[[Site], bool]

_FAULTY_KERNELS = ("Einsum", "ReduceLogSumExp")

# A workaround that may replace its node comes after the others for that operator.
_WORKAROUNDS: list[tuple[Workaround, Sequence[str]]] = [
    (kernels.scalar_for_vector, list(VECTORS)),
    (kernels.vector_for_scalar, ["Range"]),
    (kernels.unnamed_output, ["If", "Loop", "Scan"]),
    (kernels.log_sum_exp_beside_infinity, ["ReduceLogSumExp"]),
    (fusions.transposed_matrix_times_vector, ["MatMul"]),
    (fusions.product_with_reciprocal, ["Mul"]),
    (fusions.padding_of_removed_node, ["AveragePool", "Conv", "MaxPool"]),
    (fusions.gelu_with_shared_half, ["Mul"]),
    (fusions.clip_after_relu, ["Clip"]),
    (fusions.reshaped_shape, ["Reshape", "Squeeze", "Unsqueeze"]),
    (fusions.shape_of_decided_branch, ["Shape"]),
    (fusions.expansion_to_nothing, ["Expand"]),
    (fusions.dequantized_outer_weight, ["DequantizeLinear"]),
    (fusions.gather_of_range, ["Gather"]),
    (normalizations.near_layer_normalization, ["Div"]),
    (normalizations.normalization_of_sum, ["LayerNormalization"]),
    (fusions.transposed_pad_with_axes, ["Pad"]),
    (fusions.nearly_neutral_double, ["Add", "Div", "Mul", "Sub"]),
]
_BY_OPERATOR: dict[str, list[Workaround]] = defaultdict(list)
for _workaround, _op_types in _WORKAROUNDS:
    for _op_type in _op_types:
        _BY_OPERATOR[_op_type].append(_workaround)


class Cure(NamedTuple):
    """A workaround that was applied."""

    name: str
    node: ir.Node
    root: Root


def apply_workarounds(
    roots: Sequence[Root], functions: Mapping[ir.OperatorIdentifier, ir.Function]
) -> list[Cure]:
    """Rewrite, in place, each pattern that onnxruntime gets wrong. A second call finds none."""
    nodes = [(node, root) for root in roots for node in all_nodes(root.graph)]
    sources = Sources(functions, (node for node, _ in nodes))
    inferencers = list(dict.fromkeys(root.inferencer for root in roots))

    def type_of(value: ir.Value | None) -> TensorType:
        found = (inferencer.tensor_of(value) for inferencer in inferencers)
        return next((known for known in found if known is not UNKNOWN), UNKNOWN)

    cures = []
    for node, root in nodes:
        if node.op_type not in _BY_OPERATOR or not is_standard(node):
            continue
        opset = opset_version(root.inferencer.opsets) or 0
        if opset >= OLDEST_RUNNING_OPSET and node.op_identifier() not in functions:
            site = Site(node, root, opset, sources, type_of)
            for workaround in _BY_OPERATOR[node.op_type]:
                if workaround(site):
                    sources.forget_makers()
                    cures.append(Cure(workaround.__name__.replace("_", "-"), node, root))
    return cures


def with_right_kernels(proto: onnx.ModelProto) -> onnx.ModelProto:
    """A small model that is run with optimisations off, with its faulty kernels worked round."""
    graphs = proto_graphs(proto)
    if not any(node.op_type in _FAULTY_KERNELS for graph in graphs for node in graph.node):
        return proto
    model = ir.serde.deserialize_model(proto)
    inferencer, _ = attempt_model(model, strict=True)
    apply_workarounds([Root(model.graph, inferencer)], model.functions)
    for node in list(all_nodes(model.graph)):
        order_operands(node)
    make_names_unique(model.graph)
    return to_proto(model)

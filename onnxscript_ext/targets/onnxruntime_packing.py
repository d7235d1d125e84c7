"""Letting onnxruntime prepack the weights that a deeply nested product reads.

It looks for a constant no further than one graph up. So a Scan in an If would repack each weight at
each step, and take a fifth longer. A copy of the weight beside the Scan is folded when the model
loads, and counts as a constant of that graph.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import onnx_ir as ir

from onnxscript_ext.graphs.loops import FINISHED, is_loop
from onnxscript_ext.graphs.names import make_names_unique
from onnxscript_ext.graphs.walk import bodies, is_standard
from onnxscript_ext.shapes.inferencer import Inferencer
from onnxscript_ext.shapes.types import TensorType

MAX_COPIED_ELEMENTS = 2**22

_WEIGHTS = {"MatMul": (1,), "Gemm": (1,), "LSTM": (1, 2), "GRU": (1, 2)}


def bring_weights_near(
    root: ir.Graph, inferencer: Inferencer, is_foldable: Callable[[ir.Value], bool]
) -> None:
    """Copy each weight to where onnxruntime will prepack it, and make all names unique.

    It has to be the last rewrite, as simplifying would take the copies out again.
    """
    copies: dict[tuple[ir.Graph, ir.Value], ir.Value] = {}

    def visit(graph: ir.Graph, around: list[ir.Node]) -> None:
        ours = any(is_loop(outer) or FINISHED in outer.metadata_props for outer in around)
        for node in list(graph):
            for body in bodies(node):
                visit(body, [*around, node])
            if ours and is_standard(node):
                for index in _WEIGHTS.get(node.op_type, ()):
                    bring(node, index, around[-1])

    def bring(node: ir.Node, index: int, holder: ir.Node) -> None:
        weight = node.inputs[index] if index < len(node.inputs) else None
        if weight is None or weight.graph in (node.graph, holder.graph):
            return
        place = holder if is_loop(holder) else node
        if (
            place.graph is not None
            and _is_worth_copying(inferencer.tensor_of(weight))
            and is_foldable(weight)
        ):
            if (place.graph, weight) not in copies:
                # onnxruntime would drop an Identity instead of folding it.
                copy = ir.node("Concat", [weight], {"axis": 0}, name="")
                copies[place.graph, weight] = copy.outputs[0]
                copy.outputs[0].name = weight.name
                place.graph.insert_before(place, copy)
            node.replace_input_with(index, copies[place.graph, weight])

    visit(root, [])
    make_names_unique(root)


def _is_worth_copying(found: TensorType) -> bool:
    sizes = [dim for dim in found.shape or () if isinstance(dim, int)]
    small = len(sizes) == found.rank and math.prod(sizes) <= MAX_COPIED_ELEMENTS
    return small and found.dtype == ir.DataType.FLOAT

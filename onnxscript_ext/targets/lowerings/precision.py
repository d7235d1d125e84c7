"""Warning of a model that a runtime computes in fewer bits than it asks for."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.graphs.producers import operands
from onnxscript_ext.graphs.source_lines import origin_of
from onnxscript_ext.graphs.walk import all_nodes
from onnxscript_ext.targets.fitting import Fitting
from onnxscript_ext.tensors.messages.cautions import warn
from onnxscript_ext.tensors.messages.locations import traceback_lines


def warn_of_float64(fitting: Fitting) -> None:
    """Name the first node that reads a float64 input, or gives a float64 result or state.

    Others are NumPy's functions at work, which the user can do nothing about.
    """
    proofs = fitting.proofs()
    for node in all_nodes(fitting.model.graph):
        ends = [value for value in operands(node) if value.is_graph_input()]
        ends += [value for value in node.outputs if value.is_graph_output()]
        if any(proofs.type_of(value).dtype == ir.DataType.DOUBLE for value in ends):
            warn(
                f'"{fitting.target.name}" computes float64 in 32 bits, and the model has some',
                "Use float32 if that is accurate enough, and otherwise another runtime.",
                f"The first is at a {node.op_type}.",
                *traceback_lines(origin_of(node)),
            )
            return

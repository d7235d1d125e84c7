"""Mend what the checker accepts in a body, but onnxruntime refuses or runs wrongly."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.graphs.outputs import own_outputs
from onnxscript_ext.passes.workspace import Workspace


def repair_bodies(work: Workspace) -> None:
    """Give each output a node of its own, and declare each Loop's counter and condition."""
    for graph in work.graphs():
        for node in graph:
            for body in work.open_bodies(node):
                for copy in own_outputs(body):
                    copy.name, copy.outputs[0].name = "", work.fresh_name("value")
                    work.note("own-output", node)
                control = (ir.DataType.INT64, ir.DataType.BOOL) if node.op_type == "Loop" else ()
                for value, dtype in zip(body.inputs, control, strict=False):
                    if value.shape is None:
                        value.type, value.shape = ir.TensorType(dtype), ir.Shape([])

"""Mend what the checker accepts, but onnxruntime refuses or runs wrongly."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnxscript_ext.graphs.outputs import own_outputs
from onnxscript_ext.simplifier.passes.lifting import lift_constants
from onnxscript_ext.simplifier.workspace import Workspace
from onnxscript_ext.workarounds.driver import apply_workarounds
from onnxscript_ext.workarounds.site import Root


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


def work_around_runtime(spaces: Sequence[Workspace]) -> None:
    """Rewrite the patterns that onnxruntime gets wrong, in a model whose types are inferred."""
    by_root = {Root(work.root, work.inferencer, work.fresh_name): work for work in spaces}
    cures = apply_workarounds(list(by_root), spaces[0].model.functions)
    for cure in cures:
        by_root[cure.root].note("work-around", cure.node, cure.name)
    for root in dict.fromkeys(cure.root for cure in cures):
        lift_constants(by_root[root])

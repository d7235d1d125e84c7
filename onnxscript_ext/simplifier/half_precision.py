"""Where moving a float16 value changes it.

onnxruntime computes a chain of float16 operators in float32, and rounds only what leaves the chain
or its graph. So ``x * x`` may exceed 65,504 inside a body, but not on its way into one.
"""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.graphs.walk import is_standard
from onnxscript_ext.operators.traits import VIEWS
from onnxscript_ext.shapes.inferencer import Inferencer

_MOVING_DATA = (*VIEWS, "Concat", "Expand", "Gather", "Identity", "Slice", "Split", "Transpose")
_ROUNDED_ALREADY = ("Constant", "ConstantOfShape", "If", "Loop", "Scan")


def may_be_wider(value: ir.Value, inferencer: Inferencer) -> bool:
    """Whether a float16 value is computed in its graph, so that its readers there may get more."""
    pending, seen = [value], {value}
    while pending:
        current = pending.pop()
        node = current.producer()
        if node is None or node.graph is not value.graph or is_standard(node, *_ROUNDED_ALREADY):
            continue
        if inferencer.tensor_of(current).dtype == ir.DataType.FLOAT16:
            if not is_standard(node, *_MOVING_DATA):
                return True
            sources = set(filter(None, node.inputs)) - seen
            pending += sources
            seen |= sources
    return False

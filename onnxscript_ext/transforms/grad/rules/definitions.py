"""Operators that are differentiated through the functions that ONNX defines them as."""

from __future__ import annotations

from typing import Any

from onnxscript_ext.control.definitions import by_definition, has_definition
from onnxscript_ext.operators.schemas import find_schema
from onnxscript_ext.transforms.grad.table import Step, expansion


@expansion(
    """Attention CausalConvWithState CenterCropPad GeGLU GroupedMatMul LinearAttention LogCumSumExp
    MeanVarianceNormalization RotaryEmbedding SwiGLU"""
)
def _defined(step: Step) -> Any:
    call = step.call
    schema = find_schema("", step.op_type, call.opset)
    if schema is None or not has_definition(schema):
        raise step.refusal(f"opset {call.opset} does not define it")
    outputs = len(call.node.outputs)
    return by_definition(call.interpreter, schema, step.inputs, call.attributes, outputs)

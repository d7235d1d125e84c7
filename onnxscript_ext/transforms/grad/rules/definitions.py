"""Operators that are differentiated through the functions that ONNX defines them as."""

from __future__ import annotations

import math
from typing import Any

from onnxscript_ext.control.interpreting.definitions import by_definition, has_definition
from onnxscript_ext.control.interpreting.interpreter import NodeCall
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.operators.schemas import find_schema
from onnxscript_ext.transforms.grad.rules.support import where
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
    outputs, interpreter = len(call.node.outputs), call.interpreter
    if step.op_type == "Attention":
        interpreter = interpreter.with_hook(_without_hidden_rows)
    return by_definition(interpreter, schema, step.inputs, call.attributes, outputs)


def _without_hidden_rows(call: NodeCall) -> Any:
    """Keep a query that may see no key from making NaN. The definition zeroes its row later."""
    if call.node.op_type != "Softmax":
        return call.run()
    (scores,) = call.inputs
    is_hidden = kernel("ReduceMax", scores, [-1], keepdims=1) == -math.inf
    return call.run([where(is_hidden, 0, scores)])

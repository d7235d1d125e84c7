"""Adding a call of one of our functions to a graph that torch.onnx is building."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import onnx
import onnx_ir as ir
from onnxscript import values

from onnxscript_ext.language.interop.onnxscript import signature_of

TORCH_OPSET = 18
"""torch.onnx builds every graph at this opset, and converts it afterwards."""


# Their operators and functions, called from our scripts


def record_call(
    function: ir.Function, opset: values.Opset, inputs: Sequence[ir.Value]
) -> list[Any]:
    """Have the current evaluator, such as torch's, add a call of the function to its graph."""
    results = _Recorded(function, opset)(*inputs)
    return list(results) if isinstance(results, Sequence) else [results]


class _Recorded(values.OnnxFunction[Any, Any]):
    """A finished function, with what torch's evaluator reads from one of onnxscript's."""

    def __init__(self, function: ir.Function, opset: values.Opset) -> None:
        values.Op.__init__(self, opset, function.name)
        self.function_ir: Any = function
        self.traceable = False
        self.__name__ = function.name
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        formals = [inspect.Parameter(f"input{k}", kind) for k in range(len(function.inputs))]
        self.__signature__ = inspect.Signature(formals)
        self.__annotations__ = {"return": tuple[*[Any] * len(function.outputs)]}  # type: ignore[misc]
        signature = signature_of(opset, function.name, self.__signature__, self.__annotations__)
        assert signature is not None
        self.op_signature = signature

    def to_function_proto(self) -> onnx.FunctionProto:
        return ir.serde.serialize_function(self.function_ir)

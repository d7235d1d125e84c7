"""Choosing what a script runs when it calls something, and handing that choice to `control`."""

from __future__ import annotations

from types import MethodType
from typing import Any

import onnx
import onnx_ir as ir
import onnxscript
from onnxscript import values

from onnxscript_ext.control.entry import FRONTEND
from onnxscript_ext.language.interop import einops
from onnxscript_ext.language.interop import onnxscript as interop
from onnxscript_ext.language.models.api import as_callee
from onnxscript_ext.language.scripts.definition import Definition
from onnxscript_ext.language.scripts.function import Function, graph
from onnxscript_ext.language.scripts.script import Script
from onnxscript_ext.language.statements import builtins, extremes, helpers
from onnxscript_ext.language.torch_modules.calls import ModuleFunction, module_of
from onnxscript_ext.numpy_api import overload_of
from onnxscript_ext.tensors.operators import Operator

_BUILT_IN = builtins.BY_ID | extremes.BY_ID


def install() -> None:
    """Have `scan`, `cond` and all else below the language call functions as a script does."""
    FRONTEND.translate = _translate
    FRONTEND.routing = interop.routing
    FRONTEND.unwrap = interop.plain_array
    FRONTEND.wrap_like = interop.like_arguments


def _translate(function: Any) -> Any:
    if isinstance(function, onnx.ModelProto | ir.Model):
        return as_callee(function)
    if (module := module_of(function)) is not None:
        return ModuleFunction(module)
    overload = _BUILT_IN.get(id(function)) or overload_of(function)
    return overload or einops.counterpart(function) or helpers.converted(_counterpart(function))


def _counterpart(function: Any) -> Any:
    """Our counterpart of something of onnxscript's; anything else as it is."""
    if isinstance(function, MethodType):
        return interop.operator_of(function.__self__, function.__name__) or function
    if function is onnxscript.graph:
        return graph
    if not isinstance(function, values.Op) or isinstance(function, Script):
        return function
    if isinstance(function, values.OnnxFunction):
        body = Function(interop.interpreted(function), as_it_is=True)
        return Script(Definition(body, function.opset, foreign=function))
    if isinstance(function, values.TracedOnnxFunction):
        return function.func
    return Operator(function.domain, function.name, function.opset.version)

"""Model in, new model of the same type out."""

from __future__ import annotations

from typing import TypeVar

import onnx
import onnx_ir as ir

from onnxscript_ext.errors import Error

Model = TypeVar("Model", onnx.ModelProto, ir.Model)


def working_copy(model: onnx.ModelProto | ir.Model) -> ir.Model:
    """An IR model that can be changed without touching the argument. Weights are shared."""
    if isinstance(model, ir.Model):
        return model.clone()
    if isinstance(model, onnx.ModelProto):
        return ir.serde.deserialize_model(model)
    raise Error(f"expected an onnx.ModelProto or an onnx_ir.Model, got {type(model).__name__}")


def same_kind(result: ir.Model, original: Model) -> Model:
    """``result`` as a ModelProto if ``original`` is one."""
    if isinstance(original, ir.Model):
        return result
    return ir.serde.serialize_model(result)

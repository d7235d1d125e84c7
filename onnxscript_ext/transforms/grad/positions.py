"""Derivatives of operators that only move numbers, found by moving their positions instead."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from onnxscript_ext.tensors.eager import engine
from onnxscript_ext.tensors.operands import cast
from onnxscript_ext.tensors.operators import apply, call_operator
from onnxscript_ext.tensors.sizes import zeros
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.grad.cotangents import reshaped_like

_REDUCTION_OPSET = 16


def flat(tensor: Tensor) -> Tensor:
    """The tensor as a vector."""
    return apply("Reshape", tensor, [-1])


def positions_in(tensor: Tensor) -> Tensor:
    """A tensor of the same shape that holds 0, 1, 2 and so on."""
    return reshaped_like(apply("Range", 0, apply("Size", tensor), 1), tensor)


def added_at(size: Any, positions: Tensor, terms: Tensor) -> Tensor:
    """A vector of this size, with the sum of the terms that have each position."""
    # onnxruntime scatters no half floats.
    wide = ir.DataType.DOUBLE if terms.element == ir.DataType.DOUBLE else ir.DataType.FLOAT
    operands = [zeros(wide, [size]), flat(positions), flat(cast(terms, wide))]
    version = max(engine().version_for("", None), _REDUCTION_OPSET)
    total = call_operator("", "ScatterElements", version, operands, {"reduction": "add"})
    return cast(total, terms.element or wide)

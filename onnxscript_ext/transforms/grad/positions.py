"""Derivatives of operators that only move numbers, found by moving their positions instead."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from onnxscript_ext.numpy_api.layout import flattened
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.operands import FLOAT, cast
from onnxscript_ext.tensors.operators import apply, call_operator
from onnxscript_ext.tensors.tensor import Tensor
from onnxscript_ext.transforms.grad.cotangents import filled_like, reshaped_like

_REDUCTION_OPSET = 16
_HALF_FLOATS = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


def places_of(x: Tensor) -> Any:
    """A tensor of the same shape that numbers the elements."""
    return reshaped_like(apply("Range", 0, x.size, 1), x)


def moved_back(g: Tensor, x: Tensor, move: Callable[[Tensor], Tensor]) -> Tensor:
    """The gradient of ``x`` in ``move(x)``, which only copies elements.

    The same move of the elements' numbers shows where each came from.
    """
    return added_to_places(g, x, move(places_of(x)))


def added_to_places(g: Tensor, x: Tensor, places: Tensor) -> Tensor:
    """Zeros like ``x``, with each element of ``g`` added to the element of that number."""
    flat, places, g = map(flattened, (x, places, g))
    return reshaped_like(added_at(flat, places, g, 0), x)


def added_at(like: Tensor, indices: Tensor, values: Tensor, axis: int) -> Any:
    """Zeros like a tensor, to which values are added as ScatterElements places them."""
    if like.element is not None and like.element in _HALF_FLOATS:  # onnxruntime does not add those.
        return cast(added_at(cast(like, FLOAT), indices, cast(values, FLOAT), axis), like.element)
    version = max(engine().version_for("", None), _REDUCTION_OPSET)
    operands = [filled_like(like), indices, values]
    return call_operator(
        "", "ScatterElements", version, operands, {"axis": axis, "reduction": "add"}
    )

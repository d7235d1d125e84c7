"""Adding, dropping and merging the axes of a tensor, at whatever opset the model has."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from onnxscript_ext.graphs.constants import TO_THE_END
from onnxscript_ext.operators.versions import ALLOWZERO_SINCE
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.tensors.operators import apply, call_operator
from onnxscript_ext.tensors.tensor import Tensor


def unsqueeze(tensor: Tensor, axes: Iterable[int]) -> Tensor:
    """The tensor with axes of size 1 at these places of the result. No axes make no node."""
    return apply("Unsqueeze", tensor, listed) if (listed := list(axes)) else tensor


def squeeze(tensor: Tensor, axes: Iterable[int]) -> Tensor:
    """The tensor without these axes of size 1. No axes make no node."""
    return apply("Squeeze", tensor, listed) if (listed := list(axes)) else tensor


def shape_part(tensor: Tensor, start: int, stop: int = TO_THE_END) -> Tensor:
    """``tensor.shape[start:stop]``, as a vector."""
    return apply("Slice", apply("Shape", tensor), [start], [stop])


def reshape(tensor: Tensor, shape: Any) -> Tensor:
    """The tensor in this shape, in which 0 is a size of 0."""
    version = max(engine().version_for("", None), ALLOWZERO_SINCE)
    result: Tensor = call_operator("", "Reshape", version, [tensor, shape], {"allowzero": 1})
    return result


def reshape_to_parts(tensor: Tensor, parts: Sequence[Tensor]) -> Tensor:
    """The tensor in the shape that these vectors make together."""
    return reshape(tensor, apply("Concat", *parts, axis=0))


def merge_axes(tensor: Tensor, axis: int) -> Tensor:
    """The tensor with one axis made of this one, counted from the front, and the next."""
    sizes = shape_part(tensor, axis, axis + 1), shape_part(tensor, axis + 1, axis + 2)
    merged = apply("Mul", *sizes)
    parts = [shape_part(tensor, 0, axis), merged, shape_part(tensor, axis + 2)]
    return reshape_to_parts(tensor, parts)

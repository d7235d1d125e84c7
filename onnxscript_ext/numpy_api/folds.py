"""Applying a function of two tensors along an axis, where ONNX has no operator that does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from onnxscript_ext.control.api import scan
from onnxscript_ext.numpy_api.axes import known_rank, normal_axis
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.numpy_api.promotion import as_array
from onnxscript_ext.tensors.stacking import move_axis
from onnxscript_ext.tensors.tensor import Tensor

Combine = Callable[[Any, Any], Any]


def accumulated(combine: Combine, x: Tensor, axis: int, start: Any = None) -> Tensor:
    """Each partial result along the axis, from one Scan. With no start, the first row is one."""
    axis = normal_axis(axis, known_rank(x))
    return move_axis(_scanned(combine, x, axis, start, keeps_steps=True)[1], 0, axis)


def folded(combine: Combine, x: Tensor, axis: int, start: Any = None) -> Any:
    """The last of those results, without the axis."""
    return _scanned(combine, x, axis, start, keeps_steps=False)[0][0]


def _scanned(combine: Combine, x: Tensor, axis: int, start: Any, *, keeps_steps: bool) -> Any:
    rows = move_axis(x, axis, 0)
    first = as_array(0 if start is None else start, x.dtype)
    if known_rank(x) > 1:
        first = kernel("Expand", first, rows.shape[1:])

    def step(state: Any, row: Tensor) -> Any:
        total, is_first = state
        total = as_array(combine(total, row), x.dtype)
        if is_first is not None:
            total, is_first = kernel("Where", is_first, row, total), as_array(np.False_)
        return (total, is_first), total if keeps_steps else None

    is_first = as_array(np.True_) if start is None else None
    return scan(step, (first, is_first), rows, allow_empty=True)

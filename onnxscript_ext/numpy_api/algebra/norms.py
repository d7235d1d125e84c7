"""``np.linalg``'s norms of vectors and matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.numpy_api.axes import known_rank, normal_axes
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.numpy_api.promotion import as_floats
from onnxscript_ext.numpy_api.registry import implements
from onnxscript_ext.tensors.axes import squeeze
from onnxscript_ext.tensors.known import python_value
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.tensor import Tensor

_ONE_NODE = {1: "ReduceL1", 2: "ReduceL2"}


@implements(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    values = as_floats(x)
    axes = normal_axes(axis, known_rank(values))
    if len(axes) == 1 or (ord is None and axis is None):
        return _vector_norm(values, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise TypeMismatch(
            f"np.linalg.norm takes one axis or two, but is given {len(axes)} of {values.type}",
            "np.linalg.vector_norm takes any number.",
        )
    ord = _as_python(ord)
    if ord in (None, "fro", "f"):
        return _vector_norm(values, axis=axes, keepdims=keepdims)
    if ord not in (1, -1, np.inf, -np.inf):
        raise Refusal(
            f"a matrix has no norm of order {ord!r} here, as ONNX gives no singular values",
            "The orders are 'fro', 1, -1, np.inf and -np.inf.",
        )
    summed, compared = axes if abs(ord) == 1 else axes[::-1]
    sums = _vector_norm(values, axis=summed, keepdims=True, ord=1)
    extreme = _vector_norm(sums, axis=compared, keepdims=True, ord=ord * np.inf)
    return extreme if keepdims else squeeze(extreme, sorted(axes))


def _as_python(ord: Any) -> Any:
    return python_value(ord, "the order of a norm").item() if isinstance(ord, Tensor) else ord


@implements(np.linalg.matrix_norm)
def _matrix_norm(x: Any, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return _norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.vector_norm)
def _vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    values, ord = as_floats(x), _as_python(ord)
    axes = normal_axes(axis, known_rank(values))
    if isinstance(ord, str):
        raise Refusal(f"a vector has no norm of order {ord!r}")
    if ord in _ONE_NODE and axes:
        return kernel(_ONE_NODE[ord], values, list(axes), keepdims=int(keepdims))
    if ord == 0:
        return np.sum((values != 0).astype(values.dtype), axes, keepdims=keepdims)
    sizes = apply("Abs", values)
    if ord == np.inf:
        return np.max(sizes, axes, keepdims=keepdims, initial=0)
    if ord == -np.inf:
        return np.min(sizes, axes, keepdims=keepdims)
    return np.sum(sizes ** float(ord), axes, keepdims=keepdims) ** (1 / float(ord))

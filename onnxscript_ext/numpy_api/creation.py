"""NumPy's array makers, for sizes that are known only at run time.

What they make takes the dtype of the tensor it meets, as any array does.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from onnxscript_ext import trees
from onnxscript_ext.numpy_api.overloads import OVERLOADS
from onnxscript_ext.tensors.operands import cast, operand, unify
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.run_time_shape import RunTimeShape
from onnxscript_ext.tensors.tensor import Kind, Tensor, element_of


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    value = operand(fill_value).of_kind(Kind.TENSOR)
    value = value if dtype is None else cast(value, element_of(np.dtype(dtype)))
    is_one_size = isinstance(shape, int) or (isinstance(shape, Tensor) and shape.dims == ())
    return apply("Expand", value, [shape] if is_one_size else shape).of_kind(Kind.ARRAY)


def _full_like(like: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    tensor = operand(like)
    return _full(tensor.shape, fill_value, tensor.dtype if dtype is None else dtype)


def _arange(*bounds: Any, dtype: Any = None) -> Tensor:
    given = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    steps = apply("Range", *unify([operand(bound) for bound in given])[0])
    return (steps if dtype is None else cast(steps, element_of(np.dtype(dtype)))).of_kind(
        Kind.ARRAY
    )


def _if_any_tensor(python: Callable[..., Any], ours: Callable[..., Tensor]) -> Callable[..., Any]:
    def make(*args: Any, **kwargs: Any) -> Any:
        leaves = trees.flat((args, kwargs))
        at_run_time = any(isinstance(leaf, Tensor | RunTimeShape) for leaf in leaves)
        return (ours if at_run_time else python)(*args, **kwargs)

    return make


_MAKERS: dict[Callable[..., Any], Callable[..., Tensor]] = {
    np.arange: _arange,
    np.full: _full,
    np.full_like: _full_like,
    np.ones: lambda shape, dtype=None: _full(shape, 1.0, dtype),
    np.ones_like: lambda like, dtype=None: _full_like(like, 1, dtype),
    np.zeros: lambda shape, dtype=None: _full(shape, 0.0, dtype),
    np.zeros_like: lambda like, dtype=None: _full_like(like, 0, dtype),
}

OVERLOADS.update({python: _if_any_tensor(python, ours) for python, ours in _MAKERS.items()})

"""NumPy's functions that sort. Every sort is stable, and puts NaN last."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from onnxscript_ext.errors import Refusal
from onnxscript_ext.numpy_api import layout
from onnxscript_ext.numpy_api.kernels import kernel
from onnxscript_ext.numpy_api.promotion import as_array, filled_like
from onnxscript_ext.numpy_api.registry import implements
from onnxscript_ext.tensors.operands import INT64
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import size_of
from onnxscript_ext.tensors.tensor import Tensor, install_methods
from onnxscript_ext.tensors.views import as_copy


def sorted_with_order(x: Tensor, axis: int, *, descending: bool = False) -> tuple[Tensor, Tensor]:
    """The sorted values and their positions, as one TopK, to which NaN is the largest number."""
    if 0 in layout.dims_of(x):  # ONNX's checker refuses a constant K of 0.
        return as_copy(x, x), filled_like(x, 0, INT64)
    values, order = kernel(
        "TopK", x, [size_of(x, axis)], axis=axis, largest=int(descending), outputs=2
    )
    return values, order


@implements(np.sort)
def _sort(
    a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None, descending: bool = False
) -> Tensor:
    return sorted_with_order(*layout.along(a, axis), descending=descending)[0]


@implements(np.argsort, method="argsort")
def _argsort(
    a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None, descending: bool = False
) -> Tensor:
    x = layout.with_rank(as_array(a), 1)
    return sorted_with_order(*layout.along(x, axis), descending=descending)[1]


@implements(np.partition)
def _partition(a: Any, kth: Any, axis: Any = -1, kind: Any = None) -> Tensor:
    return _sort(a, axis)  # NumPy leaves the order within the parts open.


@implements(np.argpartition, method="argpartition")
def _argpartition(a: Any, kth: Any, axis: Any = -1, kind: Any = None) -> Tensor:
    return _argsort(a, axis)


@implements(np.lexsort)
def _lexsort(keys: Any, axis: int = -1) -> Tensor:
    first, *others = keys
    order = _argsort(first, axis)
    for key in others:
        in_order = apply("GatherElements", as_array(key), order, axis=axis)
        order = apply("GatherElements", order, _argsort(in_order, axis), axis=axis)
    return order


def _refusal_in_place(name: str) -> Callable[..., None]:
    def refuse(*args: Any, **kwargs: Any) -> None:
        raise Refusal(
            f"the method `{name}` would change a tensor in place", f"Write x = np.{name}(x, ...)."
        )

    return refuse


install_methods({name: _refusal_in_place(name) for name in ("sort", "partition", "resize")})

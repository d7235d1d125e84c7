"""NumPy's functions of dtypes, and the conversions of a tensor to scalars and lists."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxscript_ext.numpy_api.axes import known_rank
from onnxscript_ext.numpy_api.layout import flattened
from onnxscript_ext.numpy_api.overloads import OVERLOADS
from onnxscript_ext.numpy_api.promotion import as_array
from onnxscript_ext.numpy_api.registry import implements
from onnxscript_ext.tensors.known import python_length
from onnxscript_ext.tensors.operands import BOOL, DOUBLE, INT64, cast, is_float
from onnxscript_ext.tensors.sizes import as_number, length_of, scalar
from onnxscript_ext.tensors.tensor import PYTHON_KINDS, DType, Tensor, install_methods
from onnxscript_ext.tensors.views import as_copy


def _converter(kind: type) -> Callable[..., Any]:
    def convert(value: Any, /, *, dtype: Any = kind) -> Tensor:
        tensor = as_array(value)
        return as_copy(as_array(tensor, dtype), tensor)

    return convert


for _kind in (
    *(np.bool_, np.float16, np.float32, np.float64),
    *(np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64),
):
    implements(_kind)(_converter(_kind))


def _as_numpy_sees(value: Any) -> Any:
    """A tensor or its dtype as what NumPy would be given. `DType` would pass for an integer."""
    if isinstance(value, tuple):
        return tuple(map(_as_numpy_sees, value))
    if isinstance(value, Tensor) and value.kind in PYTHON_KINDS and value.dims == ():
        return value.dtype.type().item()
    if isinstance(value, Tensor):
        return value.dtype.dtype
    return value.dtype if isinstance(value, DType) else value


def _on_dtypes(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*_as_numpy_sees(args), **{k: _as_numpy_sees(v) for k, v in kwargs.items()})


for _function in (np.can_cast, np.finfo, np.iinfo, np.isdtype, np.promote_types, np.result_type):
    implements(_function)(functools.partial(_on_dtypes, _function))
    OVERLOADS[_function] = functools.partial(_on_dtypes, _function)  # Also with no tensor.

implements(np.iscomplexobj)(lambda x: False)
implements(np.isrealobj)(lambda x: True)


@implements(method="item")
def _item(a: Tensor, *index: Any) -> Any:
    if len(index) == 1:
        a = a[index[0]] if isinstance(index[0], tuple) else flattened(a)[index[0]]
    elif index:
        a = a[index]
    element = BOOL if a.dtype == bool else DOUBLE if is_float(a.element) else INT64
    return as_number(cast(scalar(a, "a tensor whose `item` is taken"), element))


@implements(method="tolist")
def _tolist(a: Tensor) -> Any:
    if known_rank(a) == 0:
        return _item(a)
    return [_tolist(a[row]) for row in range(python_length(length_of(a)))]


install_methods(
    {
        "real": property(lambda a: np.real(a)),
        "imag": property(lambda a: np.imag(a)),
        "itemsize": property(lambda a: a.dtype.itemsize),
        "nbytes": property(lambda a: a.size * a.dtype.itemsize),
    }
)

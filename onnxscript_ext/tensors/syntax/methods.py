"""The methods by which Python's syntax works on tensors. Importing this installs them."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext.bytecode import targets_being_unpacked
from onnxscript_ext.errors import Refusal
from onnxscript_ext.tensors.known import check_unrolling, python_length, python_value
from onnxscript_ext.tensors.operands import cast
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.sizes import count_of, length_of, rank_of, shape_of
from onnxscript_ext.tensors.syntax.arithmetic import binary, unary
from onnxscript_ext.tensors.syntax.indexing import failing_if, subscript
from onnxscript_ext.tensors.tensor import Kind, Tensor, element_for, install_methods
from onnxscript_ext.tensors.views import as_copy, as_view

_ARITHMETIC = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
    "matmul": "@",
    "and": "&",
    "or": "|",
    "xor": "^",
    "lshift": "<<",
    "rshift": ">>",
}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


def _binary(symbol: str) -> Callable[[Tensor, Any], Any]:
    return lambda self, other: binary(symbol, self, other)


def _reflected(symbol: str) -> Callable[[Tensor, Any], Any]:
    return lambda self, other: binary(symbol, other, self)


def _as_python(convert: Callable[[Any], Any], use: str) -> Callable[[Tensor], Any]:
    return lambda self: convert(python_value(self, use))


def _hash(self: Tensor) -> int:
    if self.kind is Kind.TENSOR and self.dims != ():
        return id(self)
    return hash(python_value(self, "a key").item())


def _array(self: Tensor, dtype: Any = None, copy: bool | None = None) -> Any:
    return np.array(python_value(self, "a NumPy array"), dtype, copy=copy)


def _repr(self: Tensor) -> str:
    if self.kind is Kind.TENSOR:
        return f"Tensor({self.type})"
    return repr(python_value(self, "text").tolist())


def _format(self: Tensor, spec: str) -> str:
    if self.kind is Kind.TENSOR and not spec:
        return repr(self)
    return format(python_value(self, "text").tolist(), spec)


def _rows(self: Tensor) -> Iterator[Any]:
    count = targets_being_unpacked(sys._getframe(1))
    if count is not None and isinstance(size := length_of(self), Tensor):
        checked = failing_if(size != count, self)
        return (as_view(subscript(checked, k), self, index=k) for k in range(count))
    length = len(self)
    check_unrolling(length)
    return (self[index] for index in range(length))


def _transposed(self: Tensor) -> Tensor:
    """The tensor with its axes in reverse order."""
    flipped = apply("Transpose", self.of_kind(Kind.TENSOR))
    return as_view(flipped.of_kind(self.kind), self, is_flipped=True)


def astype(self: Tensor, dtype: Any, *, copy: bool = True) -> Tensor:
    """Convert the values to another dtype, NumPy's or ONNX's, as NumPy converts them."""
    element = element_for(dtype)
    if ir.DataType.STRING in (element, self.element) and element != self.element:
        raise Refusal("`astype` does not convert text, which ONNX spells otherwise than NumPy")
    result = cast(self, element).of_kind(Kind.ARRAY if self.kind is Kind.ARRAY else Kind.TENSOR)
    return as_copy(result, self) if copy else result


_OPERATORS = {
    **{f"__{name}__": _binary(symbol) for name, symbol in (_ARITHMETIC | _COMPARISONS).items()},
    **{f"__r{name}__": _reflected(symbol) for name, symbol in _ARITHMETIC.items()},
    "__divmod__": lambda self, other: (self // other, self % other),
    "__rdivmod__": lambda self, other: (other // self, other % self),
    "__neg__": lambda self: unary("-", self),
    "__pos__": lambda self: as_copy(unary("+", self), self),
    "__invert__": lambda self: unary("~", self),
    "__abs__": lambda self: unary("abs", self),
}
_PYTHON_VALUES = {
    "__bool__": _as_python(bool, "a Python condition"),
    "__index__": _as_python(operator.index, "a Python index"),
    "__int__": _as_python(lambda value: int(value.item()), "a Python integer"),
    "__float__": _as_python(lambda value: float(value.item()), "a Python float"),
    "__hash__": _hash,
    "__array__": _array,
    "__repr__": _repr,
    "__format__": _format,
}
_AS_AN_ARRAY = {
    "__getitem__": lambda self, index: as_view(subscript(self, index), self, index=index),
    "__len__": lambda self: python_length(length_of(self)),
    "__iter__": _rows,
    "__deepcopy__": lambda self, memo: as_copy(self, self),
    "shape": property(shape_of),
    "ndim": property(rank_of),
    "size": property(count_of),
    "T": property(_transposed),
    "astype": astype,
}

install_methods(_OPERATORS | _PYTHON_VALUES | _AS_AN_ARRAY)

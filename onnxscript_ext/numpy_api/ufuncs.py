"""Answering NumPy's element-wise functions on tensors, in the dtypes that NumPy would use."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext import trees
from onnxscript_ext.bytecode import is_at_operator
from onnxscript_ext.errors import Refusal
from onnxscript_ext.numpy_api.overloads import OVERLOADS
from onnxscript_ext.tensors.operands import (
    BOOL,
    DOUBLE,
    INT64,
    adapt,
    cast,
    common_dtype,
    holds_exactly,
    is_float,
    is_integer,
    operand,
)
from onnxscript_ext.tensors.tensor import (
    PYTHON_KINDS,
    Concrete,
    Kind,
    Tensor,
    install_methods,
)

_REFLECTED: dict[np.ufunc, str] = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.divide: "__rtruediv__",
    np.floor_divide: "__rfloordiv__",
    np.remainder: "__rmod__",
    np.divmod: "__rdivmod__",
    np.power: "__rpow__",
    np.matmul: "__rmatmul__",
    np.bitwise_and: "__rand__",
    np.bitwise_or: "__ror__",
    np.bitwise_xor: "__rxor__",
    np.left_shift: "__rlshift__",
    np.right_shift: "__rrshift__",
    np.less: "__gt__",
    np.less_equal: "__ge__",
    np.greater: "__lt__",
    np.greater_equal: "__le__",
    np.equal: "__eq__",
    np.not_equal: "__ne__",
}
"""NumPy turns ``array / tensor`` into a call of a ufunc. This is the tensor's method for each."""

_Translation = Callable[..., Tensor]
_TRANSLATIONS: dict[np.ufunc, _Translation] = {}


def translates(ufunc: np.ufunc) -> Callable[[_Translation], _Translation]:
    """Register a ufunc's translation, which gets tensors of the dtype that NumPy computes in."""

    def register(translation: _Translation) -> _Translation:
        _TRANSLATIONS[ufunc] = translation
        OVERLOADS[ufunc] = functools.partial(_called, ufunc)
        return translation

    return register


class _UfuncHook:
    """Serves as ``__array_ufunc__``, which NumPy reads from the class.

    Masked arrays read it from the instance, where None makes them leave operators to the tensor.
    """

    def __get__(self, tensor: Tensor | None, owner: type) -> Callable[..., Any] | None:
        return self._answer if tensor is None else None

    @staticmethod
    def _answer(_: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return _dispatch(ufunc, method, inputs, options, sys._getframe(1))


def _dispatch(
    ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any], caller: FrameType
) -> Any:
    """Answer NumPy, which calls a ufunc both for the user and for an operator of an array."""
    if method != "__call__":
        raise _unsupported(f"{ufunc.__name__}.{method}")
    array_first = isinstance(inputs[0], np.ndarray | np.generic) and isinstance(inputs[-1], Tensor)
    if array_first and not options and ufunc in _REFLECTED and not _calls_by_name(caller, ufunc):
        return getattr(inputs[1], _REFLECTED[ufunc])(inputs[0])
    return _translate(ufunc, inputs, options)


def _calls_by_name(frame: FrameType, ufunc: np.ufunc) -> bool:
    """Whether code that was not rewritten is at ``np.divide(a, b)``, and not at ``a / b``.

    A call may also be of ``operator.truediv`` or ``sum``, so the code must name the ufunc.
    """
    code = frame.f_code
    if is_at_operator(frame):
        return False
    named = {id(frame.f_globals.get(name)) for name in code.co_names}
    if id(np) in named:
        named.update(id(vars(np).get(name)) for name in code.co_names)
    return id(ufunc) in named and id(operator) not in named


def _translate(ufunc: np.ufunc, inputs: Sequence[Any], options: dict[str, Any]) -> Tensor:
    if ufunc not in _TRANSLATIONS or "out" in options:
        raise _unsupported(ufunc.__name__)
    if options:
        raise Refusal(f"np.{ufunc.__name__} of a tensor takes no `{next(iter(options))}`")
    tensors = [_operand(value) for value in inputs]
    element, kind = _promotion(ufunc, tensors)
    # onnxruntime has few kernels for small integers, and none of these results overflows.
    wide = INT64 if is_integer(element) and element.bitwidth < INT64.bitwidth else element
    result = _TRANSLATIONS[ufunc](*(_converted(tensor, wide) for tensor in tensors))
    return cast(result, element).of_kind(kind)


def _operand(value: Any) -> Tensor:
    tensor = operand(value)
    if tensor.element is None:
        raise Refusal(
            "a NumPy function needs to know the dtype of a tensor",
            "Give the script's inputs types.",
        )
    return tensor


def _converted(tensor: Tensor, element: ir.DataType) -> Tensor:
    return cast(tensor, element) if tensor.kind is Kind.TENSOR else adapt(tensor, element)


def _promotion(ufunc: np.ufunc, tensors: list[Tensor]) -> tuple[ir.DataType, Kind]:
    """The dtype and kind of a result. Tensors promote as in NumPy, and arrays adapt if they can."""
    settled = [tensor.of_kind(Kind.ARRAY) for tensor in tensors if tensor.kind is Kind.TENSOR]
    element = common_dtype(settled) if settled else None
    is_firm = is_float(element)
    if not is_firm:
        wider = [t for t in tensors if t.kind is not Kind.TENSOR and not _fits(t, element)]
        element = common_dtype([*settled, *wider])
    assert element is not None
    if not is_float(element) and ufunc is np.divide:
        element = DOUBLE
    element = ir.DataType.INT8 if element == BOOL else element
    if is_float(element):
        return element, Kind.TENSOR if is_firm else Kind.FRACTION
    for number in tensors:
        if number.kind in PYTHON_KINDS and isinstance(number, Concrete):
            adapt(number, element)  # As in NumPy, one that the dtype cannot hold is refused.
    return element, Kind.TENSOR if settled else Kind.ARRAY


def _fits(array: Tensor, element: ir.DataType | None) -> bool:
    """Whether an array of integers can take the dtype of an integer tensor."""
    if element is None or not (is_integer(element) and is_integer(array.element)):
        return False
    is_captured = isinstance(array, Concrete) and array.source is not None
    return is_captured and isinstance(array, Concrete) and holds_exactly(element, array.value)


def _unsupported(name: str) -> TypeError:
    """What NumPy raises for an object that takes no part in a ufunc."""
    return TypeError(f"a tensor does not support np.{name} (__array_ufunc__)")


def _called(ufunc: np.ufunc, *inputs: Any, **options: Any) -> Any:
    """A call in rewritten code, which is known to be no operator."""
    if not any(isinstance(leaf, Tensor) for leaf in trees.flat(inputs)):
        return ufunc(*inputs, **options)
    if len(inputs) != ufunc.nin:
        raise _unsupported(ufunc.__name__)
    return _translate(ufunc, inputs, options)


OVERLOADS.update({ufunc: functools.partial(_called, ufunc) for ufunc in _REFLECTED})
install_methods({"__array_ufunc__": _UfuncHook()})

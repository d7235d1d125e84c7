"""Answering NumPy's element-wise functions on tensors, in the dtypes that NumPy would use."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from onnxscript_ext.bytecode import is_at_operator
from onnxscript_ext.errors import TypeMismatch
from onnxscript_ext.numpy_api.promotion import (
    as_array,
    as_operand,
    converted,
    promoted_element,
    with_result_kind,
)
from onnxscript_ext.numpy_api.registry import call_function, has_tensor, implements, name_of
from onnxscript_ext.tensors.operands import cast, is_complex
from onnxscript_ext.tensors.tensor import Tensor, element_for, element_of, install_methods
from onnxscript_ext.tensors.views import as_copy

F = TypeVar("F", bound=Callable[..., Any])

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


def translates(*ufuncs: np.ufunc) -> Callable[[F], F]:
    """Register a ufunc's translation, which gets tensors of the dtypes that NumPy computes in."""

    def register(translation: F) -> F:
        for ufunc in ufuncs:
            implements(ufunc)(elementwise(ufunc, translation))
        return translation

    return register


def elementwise(ufunc: np.ufunc, translation: Callable[..., Any]) -> Callable[..., Any]:
    """The translation as a function of the user's arguments."""

    def call(*inputs: Any, dtype: Any = None) -> Any:
        if len(inputs) != ufunc.nin:
            raise TypeMismatch(
                f"{name_of(ufunc)} of a tensor takes {ufunc.nin} arguments and no `out`",
                "Assign the result.",
            )
        tensors = [as_operand(value) for value in inputs]
        wanted = None if dtype is None else element_for(dtype)
        *taken, given = _loop(ufunc, promoted_element(tensors), wanted)[: ufunc.nin + 1]
        results = translation(*map(converted, tensors, taken))
        if not isinstance(results, Tensor):
            return results
        return functools.reduce(as_copy, tensors, cast(results, given))

    return call


@functools.cache
def _loop(ufunc: np.ufunc, element: ir.DataType, wanted: ir.DataType | None) -> list[ir.DataType]:
    """The dtypes of the inputs and outputs with which NumPy computes a ufunc of this dtype.

    ``wanted`` is the ``dtype`` argument, which is that of the result, as in ``np.isnan``.
    """
    given: Any = (element.numpy(),) * ufunc.nin + (None,) * ufunc.nout
    signature: Any = (None,) * ufunc.nin + (wanted.numpy() if wanted else None,) * ufunc.nout
    try:
        dtypes = ufunc.resolve_dtypes(
            given, signature=signature, casting="unsafe" if wanted else "same_kind"
        )
    except TypeError:
        lack = f"cannot give {wanted.name} for" if wanted else "does not take"
        raise TypeMismatch(
            f"{name_of(ufunc)} {lack} {element.name}", "Convert it with .astype."
        ) from None
    return [element_of(dtype) for dtype in dtypes]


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
        return call_function(getattr(ufunc, method), inputs, options)
    if any(map(is_complex, inputs)):
        return call_function(ufunc, inputs, options)
    array_first = isinstance(inputs[0], np.ndarray | np.generic) and isinstance(inputs[-1], Tensor)
    if array_first and not options and ufunc in _REFLECTED and not _calls_by_name(caller, ufunc):
        return getattr(inputs[1], _REFLECTED[ufunc])(inputs[0])
    return call_function(ufunc, inputs, options)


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


def into_fresh_array(ufunc: np.ufunc) -> Callable[..., Any]:
    """What to call for a ufunc whose ``out`` is made in the call, so that nothing else sees it."""

    def call(*inputs: Any, out: Any, where: Any = True, **options: Any) -> Any:
        if not has_tensor((inputs, out, where)):
            return ufunc(*inputs, out=out, where=where, **options)
        target = as_operand(out)
        result = as_array(call_function(ufunc, list(map(as_operand, inputs)), options))
        if not np.can_cast(result.dtype.dtype, target.dtype.dtype, "same_kind"):
            raise TypeMismatch(f"the result, {result.type}, does not fit `out`, {target.type}")
        chosen = np.where(as_array(where, bool), as_array(result, target.dtype), as_array(target))
        return with_result_kind(chosen, [target], has_dtype=True)

    return call


install_methods({"__array_ufunc__": _UfuncHook()})

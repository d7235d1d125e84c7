"""NumPy's comparisons and logic."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext.control.conditions import choose
from onnxscript_ext.numpy_api.axes import known_rank
from onnxscript_ext.numpy_api.pointwise.floats import isfinite, isnan
from onnxscript_ext.numpy_api.promotion import as_array, as_floats, as_operand, promote
from onnxscript_ext.numpy_api.reducing.reductions import all_of
from onnxscript_ext.numpy_api.registry import implements
from onnxscript_ext.tensors.operands import BOOL, INT64, cast, is_float, is_integer
from onnxscript_ext.tensors.sizes import as_number
from onnxscript_ext.tensors.syntax.arithmetic import as_in_python, binary
from onnxscript_ext.tensors.tensor import Kind, Tensor

_UINT64 = ir.DataType.UINT64


def _compare(symbol: str, x1: Any, x2: Any, /) -> Any:
    a, b = as_operand(x1), as_operand(x2)
    if is_integer(a.element) and is_integer(b.element):
        if _UINT64 in (a.element, b.element) and a.element != b.element:
            # No integer holds both, but a negative one is below all of the other's.
            are_natural = (as_array(a) >= 0) & (as_array(b) >= 0)
            exact = as_in_python(symbol, cast(a, _UINT64), cast(b, _UINT64))
            rounded = as_floats(a), as_floats(b)
            return (are_natural & exact) | (~are_natural & as_in_python(symbol, *rounded))
        if Kind.TENSOR in (a.kind, b.kind) and a.kind is not b.kind:
            return binary(symbol, a, b)  # It takes a number that the dtype cannot hold.
    a, b = promote(a, b)
    if a.element == BOOL and symbol not in ("==", "!="):
        a, b = cast(a, INT64), cast(b, INT64)
    return as_in_python(symbol, a, b)


def _logical(symbol: str, x1: Any, x2: Any, /) -> Tensor:
    return as_in_python(symbol, as_array(x1, bool), as_array(x2, bool))


for _ufunc, _symbol in {
    np.less: "<",
    np.less_equal: "<=",
    np.greater: ">",
    np.greater_equal: ">=",
    np.equal: "==",
    np.not_equal: "!=",
}.items():
    implements(_ufunc)(functools.partial(_compare, _symbol))

implements(np.logical_and)(functools.partial(_logical, "&"))
implements(np.logical_or)(functools.partial(_logical, "|"))
implements(np.logical_xor)(functools.partial(_logical, "^"))
implements(np.logical_not)(lambda x, /: ~as_array(x, bool))


@implements(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = map(as_floats, promote(a, b))
    close = ((abs(a - b) <= atol + rtol * abs(b)) & isfinite(b)) | (a == b)
    return close | (isnan(a) & isnan(b)) if equal_nan else close


@implements(np.allclose)
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return as_number(all_of(_isclose(a, b, rtol, atol, equal_nan)))


@implements(np.array_equal)
def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = as_operand(a1), as_operand(a2)
    if known_rank(a) != known_rank(b):
        return False

    def are_all_equal() -> Any:
        equal = as_array(_compare("==", a, b))
        if equal_nan and is_float(a.element) and is_float(b.element):
            equal |= isnan(as_array(a)) & isnan(as_array(b))
        return as_number(all_of(equal))

    pairs = zip(a.dims or (), b.dims or (), strict=True)
    unproved = [
        a.shape[axis] == b.shape[axis] for axis, (m, n) in enumerate(pairs) if m is None or m != n
    ]
    return choose(functools.reduce(operator.and_, unproved, True), are_all_equal, lambda: False)


@implements(np.array_equiv)
def _array_equiv(a1: Any, a2: Any) -> Any:
    a, b = as_operand(a1), as_operand(a2)
    pairs = zip(a.shape[::-1], b.shape[::-1], strict=False)
    can_broadcast = [(m == n) | (m == 1) | (n == 1) for m, n in pairs]
    return choose(
        functools.reduce(operator.and_, can_broadcast, True),
        lambda: as_number(all_of(_compare("==", a, b))),
        lambda: False,
    )

"""Python's operators on tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims.algebra import less_equal
from onnxscript_ext.errors import Refusal, TypeMismatch
from onnxscript_ext.shapes.types import as_tensor
from onnxscript_ext.tensors.engines.attribute_values import AttributeParameters
from onnxscript_ext.tensors.engines.eager import Eager, engine
from onnxscript_ext.tensors.engines.engine import running
from onnxscript_ext.tensors.engines.tracer import Tracer, current_tracer
from onnxscript_ext.tensors.known import check_not_optional, number_if_known
from onnxscript_ext.tensors.messages.kept_meanings import (
    warn_of_division,
    warn_of_narrowing,
    warn_of_remainder,
)
from onnxscript_ext.tensors.operands import (
    BOOL,
    DOUBLE,
    INT64,
    NUMERIC,
    adapt,
    adapt_like,
    cast,
    common_dtype,
    holds_exactly,
    is_complex,
    is_float,
    is_integer,
    is_small_integer,
    operand,
    unify,
)
from onnxscript_ext.tensors.operators import apply
from onnxscript_ext.tensors.opsets import OLDEST_OWN_OPSET
from onnxscript_ext.tensors.run_time_numbers import RunTimeNumbers, unroll_maker_of
from onnxscript_ext.tensors.tensor import Concrete, Kind, Tensor, Traced

_ONE_NODE = {
    "+": "Add",
    "-": "Sub",
    "*": "Mul",
    "/": "Div",
    "@": "MatMul",
    "**": "Pow",
    "<": "Less",
    "<=": "LessOrEqual",
    ">": "Greater",
    ">=": "GreaterOrEqual",
    "==": "Equal",
}
_ON_COMPLEX = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "@": np.matmul,
    "**": np.power,
}
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_MAY_OVERFLOW = ("+", "-", "*", "@", "**", "<<")
_MAX_MULTIPLIED = 8
_MAX_UNMIRRORED_ROWS = 4
_LOGICAL = {"&": "And", "|": "Or", "^": "Xor"}
_BITWISE = (*_LOGICAL, "<<", ">>")


def binary(symbol: str, left: Any, right: Any) -> Any:
    """``left symbol right``, where at least one is a tensor."""
    if is_complex(left) or is_complex(right):
        if symbol not in _ON_COMPLEX:
            raise Refusal(f"`{symbol}` takes no complex numbers beside a tensor")
        return _ON_COMPLEX[symbol](left, right)  # NumPy hands it to `numpy_api`.
    if not (isinstance(left, NUMERIC) and isinstance(right, NUMERIC)):
        tensor, other = (left, right) if isinstance(left, Tensor) else (right, left)
        is_sequence = isinstance(other, list | tuple | str)
        if is_sequence and tensor.kind is Kind.NUMBER and tensor.dims == ():
            # As for any Python number: `[0] * n` repeats the list, and `n + [0]` is an error.
            return other * tensor.__index__() if symbol == "*" else NotImplemented
        if not is_sequence and symbol in ("==", "!="):
            check_not_optional(tensor)
            return NotImplemented
        if hasattr(type(other), "__array_ufunc__"):  # It computes for itself.
            return NotImplemented
    a, b = operand(left), operand(right)
    if BOOL in (a.element, b.element) and symbol not in _LOGICAL:
        a, b = _counted(a, b), _counted(b, a)
    if symbol not in _BITWISE and (wide := _promoted(symbol, left, right, a, b)) is not None:
        element, kind = wide
        return _of_kind(as_in_python(symbol, cast(a, element), cast(b, element)), kind)
    if a.kind is not Kind.TENSOR and b.kind is not Kind.TENSOR:
        if isinstance(a, Concrete) and isinstance(b, Concrete):
            with running(Eager()):
                return _between_numbers(symbol, a, b)
        return _between_numbers(symbol, a, b)

    is_compared = symbol in _COMPARISONS
    if is_compared and (both := _wide_enough(a, b) or _wide_enough(b, a)):
        a, b = cast(a, both), cast(b, both)
    if symbol in _MAY_OVERFLOW:
        _warn_if_narrowed(*((b, a) if a.kind is Kind.TENSOR else (a, b)))
    if a.kind is not Kind.TENSOR:
        a = adapt_like(a, b, is_compared=is_compared)
    elif b.kind is not Kind.TENSOR:
        b = adapt_like(b, a, is_compared=is_compared)
    elif a.element != b.element and a.element and b.element and symbol != "**":
        raise TypeMismatch(
            f"the two sides of `{symbol}` are {a.type} and {b.type}",
            "Convert them with .astype to one dtype that can hold the values of both.",
        )
    if symbol == "%" and not a.element and not b.element and isinstance(right, float):
        return apply("Mod", a, b, fmod=1)
    return _as_in_onnxscript(symbol, a, b)


def as_in_python(symbol: str, a: Tensor, b: Tensor) -> Tensor:
    """``a symbol b`` for tensors of one dtype, where `/` and `%` mean what they do in Python."""
    if symbol == "/" and is_integer(a.element):
        return _lower(symbol, cast(a, DOUBLE), cast(b, DOUBLE)).of_kind(Kind.FRACTION)
    if symbol == "%" and is_float(a.element):
        remainder = _remainder(symbol, a, b)
        moved = apply("Where", _signs_differ(remainder, b), remainder + b, remainder)
        return apply("Mul", apply("Abs", moved), apply("Sign", b))  # A zero has b's sign too.
    return _lower(symbol, a, b)


def _as_in_onnxscript(symbol: str, a: Tensor, b: Tensor) -> Tensor:
    """``a symbol b`` for tensors of one dtype, with a warning if Python's result may differ."""
    result = _lower(symbol, a, b)
    if symbol == "/" and is_integer(a.element):
        warn_of_division(a, b)
    elif symbol == "%" and is_float(a.element):
        warn_of_remainder(a, b)
    return result


def _of_kind(result: Tensor, kind: Kind) -> Tensor:
    """Give a result its kind. A comparison of fractions is no fraction, but an ordinary tensor."""
    is_fraction = Kind.FRACTION in (kind, result.kind)
    if is_fraction:
        return result.of_kind(Kind.FRACTION if is_float(result.element) else Kind.TENSOR)
    return result.of_kind(kind)


def _promoted(
    symbol: str, left: Any, right: Any, a: Tensor, b: Tensor
) -> tuple[ir.DataType, Kind] | None:
    """The dtype and kind in which an integer or BOOL tensor meets what is wider, if it does."""
    if a.element == b.element or a.element is None or b.element is None:
        return None
    for narrow, other, written in ((a, b, right), (b, a, left)):
        is_bool = narrow.element == BOOL
        if narrow.kind is not Kind.TENSOR or not (is_bool or is_integer(narrow.element)):
            continue
        assert other.element is not None
        if other.kind is Kind.TENSOR:
            if is_float(other.element) and not is_bool and symbol in _COMPARISONS:
                return DOUBLE, Kind.TENSOR  # As in NumPy: a narrower float rounds large integers.
            if is_float(other.element) and not is_bool and symbol == "**" and narrow is b:
                return None  # Pow takes the two as they are.
            if is_float(other.element) or (is_bool and is_integer(other.element)):
                return other.element, Kind.TENSOR
        elif not is_float(other.element) or symbol in _COMPARISONS:
            return None
        elif symbol == "/" or not _becomes_integer(written, other, narrow):
            return common_dtype((narrow.of_kind(Kind.ARRAY), other)), Kind.FRACTION
    return None


def _becomes_integer(written: Any, number: Tensor, tensor: Tensor) -> bool:
    """Whether a float takes an integer tensor's dtype, as a constant with a whole value does."""
    if number.kind is Kind.FRACTION or tensor.element is None:
        return False
    if isinstance(number, Concrete):
        # In eager mode, what a model would compute at run time is at hand too.
        is_computed = number is written and number.source is None
        is_constant = not is_computed or number.kind is Kind.CONSTANT
        return is_constant and holds_exactly(tensor.element, number.value)
    tracer = current_tracer()
    assert isinstance(number, Traced)
    unroll_maker_of(tracer, number.ir_value)
    tracer.state(RunTimeNumbers).maybe_whole += 1
    # An attribute is a constant in each call, so one function cannot serve them all.
    return tracer.plan.generic_calls and bool(tracer.state(AttributeParameters).without_value)


def _counted(truths: Tensor, number: Tensor) -> Tensor:
    """Turn truth values that meet a number into 0 and 1, as NumPy does."""
    is_number = number.kind is not Kind.TENSOR and number.element not in (None, BOOL)
    if truths.element != BOOL or truths.kind is not Kind.TENSOR or not is_number:
        return truths
    return cast(truths, number.element or INT64).of_kind(number.kind)


def _wide_enough(number: Tensor, tensor: Tensor) -> ir.DataType | None:
    """The dtype in which to compare a number with an integer tensor that may not hold it."""
    element = tensor.element
    if number.kind is Kind.TENSOR or element is None or not is_integer(element):
        return None
    value = engine().known(number)
    if is_float(number.element):
        return DOUBLE if value is None or np.any(value != np.round(value)) else None
    fits = value is not None and np.all((element.min <= value) & (value <= element.max))
    return INT64 if number.element == INT64 and element.bitwidth < 64 and not fits else None


def _warn_if_narrowed(array: Tensor, tensor: Tensor) -> None:
    """Warn if an array of integers takes a small dtype, where NumPy would widen the tensor."""
    is_array = array.kind is Kind.ARRAY or (array.kind is Kind.NUMBER and array.dims)
    if is_array and is_integer(array.element) and is_small_integer(tensor.element):
        wide = common_dtype([array.of_kind(Kind.ARRAY), tensor.of_kind(Kind.ARRAY)])
        if wide != tensor.element:
            warn_of_narrowing(tensor, wide)


def _between_numbers(symbol: str, a: Tensor, b: Tensor) -> Any:
    """Combine numbers and arrays as Python and NumPy do. The result's dtype can still adapt."""
    (x, y), kind = unify((a, b))
    as_python = kind is not Kind.CONSTANT
    if x.element == BOOL and symbol not in (*_LOGICAL, "==", "!="):
        if kind is Kind.ARRAY and symbol in ("+", "*"):
            return _lower(symbol, x, y).of_kind(kind)
        x, y = adapt(x, INT64), adapt(y, INT64)
    tracer = engine()
    if symbol in ("**", "<<") and is_integer(x.element) and isinstance(tracer, Tracer):
        # It may outgrow 64 bits.
        tracer.state(RunTimeNumbers).python_only += not isinstance(b, Concrete)
    fraction = symbol == "/" or (symbol == "**" and kind is Kind.NUMBER and _may_be_negative(b))
    if as_python and fraction and is_integer(x.element):
        x, y = adapt(x, DOUBLE), adapt(y, DOUBLE)
    result = (as_in_python if as_python else _as_in_onnxscript)(symbol, x, y)
    tensors_differ = symbol == "/" or (symbol == "%" and is_float(x.element))
    if as_python and tensors_differ and isinstance(tracer, Tracer) and isinstance(result, Traced):
        tracer.state(RunTimeNumbers).divided[result.ir_value] = symbol
    return number_if_known(_of_kind(result, kind))


def _may_be_negative(number: Tensor) -> bool:
    if isinstance(number, Concrete):
        return bool(np.any(number.value < 0))
    data = as_tensor(number.type).data
    return not data or not all(item is not None and less_equal(0, item) for item in data)


def _lower(symbol: str, a: Tensor, b: Tensor) -> Tensor:
    name = _ONE_NODE.get(symbol)
    if a.element == BOOL and symbol in ("+", "*"):
        name = "Or" if symbol == "+" else "And"
    elif symbol == "**" and is_integer(a.element) and (power := _small_power(a, b)) is not None:
        return power
    elif symbol == "@" and _is_faster_mirrored(a, b):
        a, b = b, apply("Transpose", a, perm=[1, 0])
    if name is None:
        return _COMPOSITE[symbol](symbol, a, b)
    current = engine()
    version = current.version_for("", None)
    if version < OLDEST_OWN_OPSET:
        return apply(name, a, b)
    return current.run(("", name, version), (a, b), (), 1)[0]  # As `apply`, with nothing to check.


def _is_faster_mirrored(matrix: Tensor, vector: Tensor) -> bool:
    """Whether a model should hold ``matrix @ vector`` as ``vector @ matrix.T``.

    onnxruntime takes up to 30 times as long over the first, and folds the Transpose away.
    """
    if not (isinstance(engine(), Tracer) and is_float(matrix.element) and matrix.dims):
        return False
    if len(matrix.dims) != 2 or len(vector.dims or ()) != 1:
        return False
    maker = matrix.ir_value.producer() if isinstance(matrix, Traced) else None
    if maker is not None and maker.op_type == "Transpose":
        return False  # A workaround mirrors that, and needs no Transpose at all.
    (rows, columns), (length,) = matrix.dims, vector.dims or ()
    is_misfit = isinstance(columns, int) and isinstance(length, int) and columns != length
    return not is_misfit and not (isinstance(rows, int) and rows <= _MAX_UNMIRRORED_ROWS)


def _small_power(base: Tensor, exponent: Tensor) -> Tensor | None:
    """Compute a small power by multiplying, as onnxruntime's Pow rounds large integers."""
    times = engine().known(exponent) if is_integer(exponent.element) else None
    if times is None or times.ndim or not 1 <= times <= _MAX_MULTIPLIED:
        return None
    return functools.reduce(functools.partial(apply, "Mul"), [base] * int(times))


def _logical(symbol: str, a: Tensor, b: Tensor) -> Tensor:
    bitwise = is_integer(a.element or b.element)
    return apply(("Bitwise" if bitwise else "") + _LOGICAL[symbol], a, b)


def _remainder(symbol: str, a: Tensor, b: Tensor) -> Tensor:
    return apply("Mod", a, b, fmod=1 if is_float(a.element or b.element) else None)


def _signs_differ(remainder: Tensor, divisor: Tensor) -> Tensor:
    differ: Tensor = (remainder != 0) & ((remainder < 0) ^ (divisor < 0))
    return differ


def _floor_divide(symbol: str, a: Tensor, b: Tensor) -> Tensor:
    """Compute `//` from the remainder, as NumPy does: Floor(1 / 0.1) is 10, but 1 // 0.1 is 9."""
    element = a.element or b.element
    if element is None:
        raise Refusal(
            "`//` needs to know whether its operands are integers",
            "Give the script's inputs types.",
        )
    if is_integer(element) and element.is_signed() and element != INT64:
        # Taking the remainder away could overflow, as it does for an int8 of -128.
        return cast(_floor_divide(symbol, cast(a, INT64), cast(b, INT64)), element)
    remainder = _remainder("%", a, b)
    quotient = _lower("/", a - remainder, b)
    if is_integer(element):
        return quotient
    quotient = apply("Sub", apply("Round", quotient), cast(_signs_differ(remainder, b), element))
    divisor = engine().known(b)
    if divisor is not None and np.all(divisor != 0):
        return quotient
    return apply("Where", b == 0, _lower("/", a, b), quotient)


def _shift(symbol: str, a: Tensor, b: Tensor) -> Tensor:
    element = a.element or b.element
    if element is None or not is_integer(element):
        raise TypeMismatch(f"`{symbol}` needs integers, but is given {a.type}")
    if not element.is_signed():
        return apply("BitShift", a, b, direction="LEFT" if symbol == "<<" else "RIGHT")
    unsigned = ir.DataType.UINT64  # BitShift takes no signed type.
    if symbol == "<<":
        return cast(_shift(symbol, cast(a, unsigned), cast(b, unsigned)), element)
    sign = cast(a < 0, element)  # A negative number is shifted as its complement, -1 - a.
    flip = 1 - 2 * sign
    shifted = _shift(symbol, cast(a * flip - sign, unsigned), cast(b, unsigned))
    result: Tensor = cast(shifted, element) * flip - sign
    return result


_COMPOSITE: dict[str, Callable[[str, Tensor, Tensor], Tensor]] = {
    **dict.fromkeys(_LOGICAL, _logical),
    "!=": lambda _, a, b: apply("Not", apply("Equal", a, b)),
    "%": _remainder,
    "//": _floor_divide,
    "<<": _shift,
    ">>": _shift,
}


def unary(symbol: str, tensor: Tensor) -> Any:
    """``-x``, ``+x``, ``~x``, ``abs(x)`` or ``not x``."""
    if tensor.kind is not Kind.TENSOR and isinstance(tensor, Concrete):
        with running(Eager()):
            return _unary(symbol, tensor)
    return _unary(symbol, tensor)


def _unary(symbol: str, tensor: Tensor) -> Any:
    x = tensor.of_kind(Kind.TENSOR)
    if tensor.kind is Kind.NUMBER and x.element == BOOL and symbol != "not":
        x = cast(x, INT64)
    if symbol == "not" or (symbol == "~" and not is_integer(x.element)):
        result = apply("Not", cast(x, BOOL) if symbol == "not" and x.element else x)
    elif symbol == "~" and x.element is not None:
        result = (-1 if x.element.is_signed() else int(x.element.max)) - x
    elif (
        symbol == "-"
        and x.element is not None
        and is_integer(x.element)
        and not x.element.is_signed()
    ):
        result = 0 - x
    else:
        result = x if symbol == "+" else apply("Neg" if symbol == "-" else "Abs", x)
    return number_if_known(result.of_kind(tensor.kind))

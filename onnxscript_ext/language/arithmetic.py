"""Python's operators on tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext.builder.refusals import Mismatch, Refusal
from onnxscript_ext.language.eager import Eager, engine
from onnxscript_ext.language.engines import running
from onnxscript_ext.language.known import check_not_optional, collapsed
from onnxscript_ext.language.operands import (
    BOOL,
    DOUBLE,
    INT64,
    NUMERIC,
    adapt,
    adapt_like,
    cast,
    is_float,
    is_integer,
    operand,
    unify,
)
from onnxscript_ext.language.operators import OLDEST_OWN_OPSET, apply
from onnxscript_ext.language.tensor import Concrete, Kind, Tensor, Traced
from onnxscript_ext.language.tracer import Tracer
from onnxscript_ext.shapes.dims import less_equal
from onnxscript_ext.shapes.types import as_tensor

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
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_MAX_MULTIPLIED = 8
_LOGICAL = {"&": "And", "|": "Or", "^": "Xor"}


def binary(symbol: str, left: Any, right: Any) -> Any:
    """``left symbol right``, where at least one is a tensor."""
    if not (isinstance(left, NUMERIC) and isinstance(right, NUMERIC)):
        tensor, other = (left, right) if isinstance(left, Tensor) else (right, left)
        is_sequence = isinstance(other, list | tuple | str)
        if is_sequence and tensor.kind is Kind.NUMBER and tensor.dims == ():
            # As for any Python number: `[0] * n` repeats the list, and `n + [0]` is an error.
            return other * tensor.__index__() if symbol == "*" else NotImplemented
        if not is_sequence and symbol in ("==", "!="):
            check_not_optional(tensor)
            return NotImplemented
    a, b = operand(left), operand(right)
    if BOOL in (a.element, b.element) and symbol not in _LOGICAL:
        a, b = _counted(a, b), _counted(b, a)
    if a.kind is not Kind.TENSOR and b.kind is not Kind.TENSOR:
        if isinstance(a, Concrete) and isinstance(b, Concrete):
            with running(Eager()):
                return _between_numbers(symbol, a, b)
        return _between_numbers(symbol, a, b)

    if symbol in _COMPARISONS and (wide := _wide_enough(a, b) or _wide_enough(b, a)):
        a, b = cast(a, wide), cast(b, wide)
    elif symbol in ("/", "**"):
        _check_whole(symbol, a, b)
    if a.kind is not Kind.TENSOR:
        a = adapt_like(a, b)
    elif b.kind is not Kind.TENSOR:
        b = adapt_like(b, a)
    elif a.element != b.element and a.element and b.element and symbol != "**":
        raise Mismatch(
            f"the two sides of `{symbol}` are {a.type} and {b.type}",
            "Give them one dtype with op.Cast or op.CastLike.",
        )
    if symbol == "%" and not a.element and not b.element and isinstance(right, float):
        return apply("Mod", a, b, fmod=1)
    return _lower(symbol, a, b)


def _counted(truths: Tensor, number: Tensor) -> Tensor:
    """As in NumPy, truth values that meet a number count as 0 and 1."""
    is_number = number.kind is not Kind.TENSOR and number.element not in (None, BOOL)
    if truths.element != BOOL or truths.kind is not Kind.TENSOR or not is_number:
        return truths
    return cast(truths, number.element or INT64).of_kind(number.kind)


def _check_whole(symbol: str, a: Tensor, b: Tensor) -> None:
    """Whoever writes `pixels / 255.0` expects fractions, and ONNX would give integers."""
    for whole, other in ((a, b), (b, a)) if symbol == "/" else ((a, b),):
        gives_integers = (other.kind is Kind.TENSOR) == (symbol == "**")
        is_cut = is_integer(whole.element) and is_float(other.element) and gives_integers
        if is_cut and whole.kind is Kind.TENSOR:
            raise Mismatch(
                f"`{symbol}` between {whole.type} and a float would be cut to an integer",
                "Cast the integers with op.Cast, or give an integer on both sides.",
            )


def _wide_enough(number: Tensor, tensor: Tensor) -> ir.DataType | None:
    """As in NumPy, a number is compared by its value, even if the integer tensor cannot hold it."""
    element = tensor.element
    if number.kind is Kind.TENSOR or element is None or not is_integer(element):
        return None
    value = engine().known(number)
    if is_float(number.element):
        return DOUBLE if value is None or np.any(value != np.round(value)) else None
    fits = value is not None and np.all((element.min <= value) & (value <= element.max))
    return INT64 if number.element == INT64 and element.bitwidth < 64 and not fits else None


def _between_numbers(symbol: str, a: Tensor, b: Tensor) -> Any:
    """Numbers and arrays combine as they do in Python and NumPy, and stay adaptable."""
    (x, y), kind = unify((a, b))
    as_python = kind is not Kind.CONSTANT
    if x.element == BOOL and symbol not in (*_LOGICAL, "==", "!="):
        if kind is Kind.ARRAY and symbol in ("+", "*"):
            return _lower(symbol, x, y).of_kind(kind)
        x, y = adapt(x, INT64), adapt(y, INT64)
    tracer = engine()
    if symbol in ("**", "<<") and is_integer(x.element) and isinstance(tracer, Tracer):
        tracer.python_only += not isinstance(b, Concrete)  # It may outgrow 64 bits.
    fraction = symbol == "/" or (symbol == "**" and kind is Kind.NUMBER and _may_be_negative(b))
    if as_python and fraction and is_integer(x.element):
        x, y = adapt(x, DOUBLE), adapt(y, DOUBLE)
    if as_python and symbol == "%" and is_float(x.element):
        remainder = apply("Mod", x, y, fmod=1)
        result = remainder + y * cast(_signs_differ(remainder, y), x.element or DOUBLE)
    else:
        result = _lower(symbol, x, y)
    tensors_differ = symbol == "/" or (symbol == "%" and is_float(x.element))
    if as_python and tensors_differ and isinstance(tracer, Tracer) and isinstance(result, Traced):
        tracer.divided[result.ir_value] = symbol
    return collapsed(result.of_kind(kind))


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
    if name is None:
        return _COMPOSITE[symbol](symbol, a, b)
    current = engine()
    version = current.version_for("", None)
    if version < OLDEST_OWN_OPSET:
        return apply(name, a, b)
    return current.run(("", name, version), (a, b), (), 1)[0]  # As `apply`, with nothing to check.


def _small_power(base: Tensor, exponent: Tensor) -> Tensor | None:
    """By multiplying, because onnxruntime's Pow goes through floats and loses large integers."""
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
    """As NumPy does it, from the remainder: Floor(1 / 0.1) is 10, but 1 // 0.1 is 9."""
    element = a.element or b.element
    if element is None:
        raise Refusal(
            "`//` needs to know whether its operands are integers",
            "Give the inputs types, or write op.Floor(a / b) for floats.",
        )
    remainder = _remainder("%", a, b)
    quotient: Tensor = (a - remainder) / b
    if is_integer(element):
        return quotient
    quotient = apply("Sub", apply("Round", quotient), cast(_signs_differ(remainder, b), element))
    divisor = engine().known(b)
    if divisor is not None and np.all(divisor != 0):
        return quotient
    return apply("Where", b == 0, a / b, quotient)


def _shift(symbol: str, a: Tensor, b: Tensor) -> Tensor:
    element = a.element or b.element
    if element is None or not is_integer(element):
        raise Mismatch(f"`{symbol}` needs integers, but is given {a.type}")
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
    return collapsed(result.of_kind(tensor.kind))

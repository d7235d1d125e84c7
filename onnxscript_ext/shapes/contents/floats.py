"""Floating-point values that decide a shape: Resize's scales, or sizes computed in floats.

Types carry only integer contents, so these are worked out from the producers when a rule asks.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, Expr
from onnxscript_ext.graphs.constants import tensor_in
from onnxscript_ext.graphs.walk import is_standard
from onnxscript_ext.shapes.types import MAX_CONTENTS, TensorType, constants

if TYPE_CHECKING:
    from onnxscript_ext.shapes.inferencer import Inferencer

_MAX_NODES = 32
_MAX_SCALE = 256  # With sizes below 2**16, float32 arithmetic on such multiples is exact.
_FLOATS = (ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Neg": operator.neg,
    "Floor": np.floor,
    "Ceil": np.ceil,
}
_KEEPING = ("Identity", "Squeeze", "Unsqueeze", "Reshape", "Cast", "CastLike")


class Scaled(NamedTuple):
    """The number ``top / bottom``, where ``bottom`` is small.

    Unless that is a power of two, a float holds the number only so well that rounding it is exact.
    """

    top: Dim
    bottom: int = 1


Number: TypeAlias = float | Scaled


def constant_floats(inferencer: Inferencer, value: ir.Value | None) -> tuple[float, ...] | None:
    """The flat contents of a small floating-point value, if they are constant."""
    numbers = float_contents(inferencer, value) or ()
    floats = tuple(number for number in numbers if isinstance(number, float))
    return floats if floats and len(floats) == len(numbers) else None


def float_contents(inferencer: Inferencer, value: ir.Value | None) -> list[Number] | None:
    """The flat contents of a small floating-point value, if they are known exactly."""
    budget = iter(range(_MAX_NODES))

    def evaluate(value: ir.Value | None, *, integers: bool = False) -> list[Number] | None:
        type_ = None if value is None else inferencer.type_of(value)
        if value is None or not isinstance(type_, TensorType) or next(budget, None) is None:
            return None
        if integers and type_.data is not None and None not in type_.data:
            return [_from_integer(element) for element in type_.data if element is not None]
        shape = constants(type_.shape)
        if type_.dtype not in _FLOATS or shape is None or math.prod(shape) > MAX_CONTENTS:
            return None
        node = value.producer()
        if node is None and value.is_graph_input():
            return list(inferencer.calls.arguments.get(value) or ()) or None
        if node is None:
            return _read(value.const_value)
        if not is_standard(node):
            return None
        numbers: list[Number] | None = None
        if node.op_type == "Constant":
            numbers = _constant(inferencer, node)
        elif node.op_type in _KEEPING:
            numbers = evaluate(node.inputs[0], integers=True)
        elif node.op_type in ("Gather", "Slice"):
            numbers = _picked(inferencer, node, evaluate(node.inputs[0]))
        elif node.op_type in _ARITHMETIC or (node.op_type == "Concat" and len(shape) == 1):
            numbers = _combine(node.op_type, [evaluate(operand) for operand in node.inputs])
        assert type_.dtype is not None
        return None if numbers is None else _rounded(numbers, type_.dtype)

    return evaluate(value)


def cast_integer(inferencer: Inferencer, value: ir.Value | None) -> Dim | None:
    """The integer that a float of one element, and of 32 bits or more, was rounded from."""
    node = None if value is None else value.producer()
    if inferencer.tensor_of(value).dtype not in (ir.DataType.FLOAT, ir.DataType.DOUBLE):
        return None
    source = node.inputs[0] if node is not None and is_standard(node, "Cast") else None
    if (integer := inferencer.tensor_of(source).scalar) is not None:
        return integer
    numbers = constant_floats(inferencer, value) or ()
    return int(numbers[0]) if len(numbers) == 1 and numbers[0].is_integer() else None


def as_scaled(number: Number) -> Scaled | None:
    """The number as a fraction, if it is one with which float32 computes exactly."""
    if isinstance(number, Scaled):
        return number if number.bottom.bit_count() == 1 else None
    if not math.isfinite(number):
        return None
    top, bottom = number.as_integer_ratio()
    return Scaled(top, bottom) if bottom <= _MAX_SCALE and abs(top) < 2**16 else None


def _from_integer(element: Dim) -> Number:
    return float(element) if isinstance(element, int) else Scaled(element)


def _read(tensor: ir.TensorProtocol | None) -> list[Number] | None:
    if tensor is None or isinstance(tensor, ir.ExternalTensor):
        return None
    return [float(element) for element in tensor.numpy().ravel()]


def _constant(inferencer: Inferencer, node: ir.Node) -> list[Number] | None:
    name, attribute = next(iter(node.attributes.items()))
    given = inferencer.attributes.get(attribute.ref_attr_name or "", attribute)
    return None if given is None else _read(tensor_in(name, given))


def _picked(
    inferencer: Inferencer, node: ir.Node, vector: list[Number] | None
) -> list[Number] | None:
    """What a Gather, or a Slice in steps of 1, takes from a vector."""
    source, *operands = (inferencer.tensor_of(value) for value in node.inputs if value is not None)
    numbers = [constants(operand.data) or () for operand in operands]
    if vector is None or source.rank != 1 or not numbers or not all(numbers):
        return None
    if node.op_type == "Gather":
        inside = all(-len(vector) <= index < len(vector) for index in numbers[0])
        return [vector[index] for index in numbers[0]] if inside else None
    has_steps = len(node.inputs) > 4 and node.inputs[4] is not None
    return None if has_steps and numbers[-1] != (1,) else vector[numbers[0][0] : numbers[1][0]]


def _rounded(numbers: list[Number], dtype: ir.DataType) -> list[Number] | None:
    rounded: list[Number] = []
    for number in numbers:
        if isinstance(number, float):
            with np.errstate(all="ignore"):
                rounded.append(float(np.array(number).astype(dtype.numpy())))
        elif dtype.bitwidth >= 32 and _is_exact(number):
            rounded.append(number)
        else:
            return None
    return rounded


def _is_exact(number: Scaled) -> bool:
    terms = number.top.terms if isinstance(number.top, Expr) else ()
    small = all(len(m) <= 1 and abs(c) <= (_MAX_SCALE if m else 2**16) for m, c in terms)
    return small and number.bottom <= _MAX_SCALE


def _combine(op_type: str, operands: list[list[Number] | None]) -> list[Number] | None:
    known = [operand for operand in operands if operand is not None]
    if len(known) != len(operands):
        return None
    if op_type == "Concat":
        return [number for operand in known for number in operand]
    longer = [operand for operand in known if len(operand) != 1]
    if len(longer) > 1:
        return None  # Flat contents do not tell how two such operands broadcast.
    count = len(longer[0]) if longer else 1
    results = [_apply(op_type, [o[k % len(o)] for o in known]) for k in range(count)]
    return None if None in results else [result for result in results if result is not None]


def _apply(op_type: str, numbers: list[Number]) -> Number | None:
    if all(isinstance(number, float) for number in numbers):
        with np.errstate(all="ignore"):
            return float(_ARITHMETIC[op_type](*(np.array(number) for number in numbers)))
    if op_type in ("Floor", "Ceil") and isinstance(x := numbers[0], Scaled):
        return Scaled(x.top // x.bottom if op_type == "Floor" else -(-x.top // x.bottom))
    a, b = as_scaled(numbers[0]), as_scaled(numbers[-1])
    if a is None or b is None:
        return None
    if op_type == "Neg":
        return Scaled(-a.top, a.bottom)
    if op_type == "Div":
        if not isinstance(b.top, int) or b.top == 0:
            return None
        inverse = Fraction(b.bottom, b.top)
        if inverse.denominator.bit_count() != 1 and (a.bottom, b.bottom) != (1, 1):
            return None
        op_type, b = "Mul", Scaled(inverse.numerator, inverse.denominator)
    if op_type == "Mul":
        return Scaled(a.top * b.top, a.bottom * b.bottom)
    bottom = max(a.bottom, b.bottom)
    tops = a.top * (bottom // a.bottom), b.top * (bottom // b.bottom)
    return Scaled(_ARITHMETIC[op_type](*tops), bottom)

"""Operators that keep or broadcast their inputs' shapes, and their arithmetic on contents."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, product
from onnxscript_ext.dims.facts import Relation, relate
from onnxscript_ext.graphs.walk import is_standard
from onnxscript_ext.operators.traits import BROADCASTING, BROADCASTING_SINCE, ELEMENTWISE
from onnxscript_ext.shapes.contents.conditions import COMPARISONS, equivalent_relation
from onnxscript_ext.shapes.contents.floats import Number, Scaled, float_contents
from onnxscript_ext.shapes.contents.integers import truncated_quotient, unless_overflowing
from onnxscript_ext.shapes.op import Op, flat, rule
from onnxscript_ext.shapes.typed_node import Elements, Undetermined
from onnxscript_ext.shapes.types import (
    INTEGER_RANGES,
    MAX_CONTENTS,
    UNKNOWN,
    TensorType,
    Type,
    constants,
)

_BOOL = ir.DataType.BOOL
_FIRST_CLIP_WITH_INPUTS = 11
_Element = Dim | None


@rule(ELEMENTWISE)  # Those that keep or compute contents get rules of their own below.
@rule(
    "GroupNormalization InstanceNormalization LRN LpNormalization MeanVarianceNormalization PRelu "
    "RegexFullMatch ReverseSequence RotaryEmbedding TensorScatter Trilu"
)
def same_shape(op: Op) -> Type:
    x = op.input(0)
    return x if x.data is None and op.dtypes == (x.dtype,) else op.tensor(x.shape)


@rule("Identity")
def identity(op: Op) -> Type:
    return op.inputs[0] or UNKNOWN


@rule("Clip")
def clip(op: Op) -> Type:
    data = op.input(0).data
    if data is None or op.version < _FIRST_CLIP_WITH_INPUTS:
        return same_shape(op)
    for index, pick in ((1, op.facts.maximum), (2, op.facts.minimum)):
        if op.has(index):
            bound = op.scalar(index)
            data = tuple(None if e is None or bound is None else pick(e, bound) for e in data)
    return op.tensor(op.input(0).shape, data)


@rule("Softmax LogSoftmax Hardmax", since=13)
def along_an_axis(op: Op) -> Type:
    with contextlib.suppress(Undetermined):
        op.axis(op.integer("axis", -1), len(op.shape(0)))
    return same_shape(op)


@rule("CumSum CumProd LogCumSumExp")
def cumulative(op: Op) -> Type:
    rank, axis = op.input(0).rank, op.scalar(1) if op.has(1) else None
    if rank is not None and isinstance(axis, int):
        op.axis(axis, rank)
    return same_shape(op)


@rule("Dropout")
def dropout(op: Op) -> list[Type]:
    return op.tensors(op.input(0).shape, op.input(0).shape)


@rule("Cast", since=6)
def cast(op: Op) -> Type:
    try:
        return _converted(op, op.element_type(op.integer("to")))
    except Undetermined:
        return TensorType(None, op.input(0).shape)


@rule("CastLike")
def cast_like(op: Op) -> Type:
    return _converted(op, op.input(1).dtype)


def _converted(op: Op, dtype: ir.DataType | None) -> Type:
    x = op.input(0)
    if dtype == x.dtype and dtype is not None:
        return x
    if dtype not in INTEGER_RANGES:
        return TensorType(dtype, x.shape)
    data = x.data
    if dtype == _BOOL:
        data = data and tuple(e if e is None else _truth(op, Relation(e, "!=")) for e in data)
    elif data is None and (numbers := float_contents(op.inferencer, op.node.inputs[0])):
        data = tuple(_truncated(op, number) for number in numbers)
    return op.tensor(
        x.shape, data and tuple(unless_overflowing(e, dtype) for e in data), dtype=dtype
    )


def _truncated(op: Op, number: Number) -> _Element:
    if isinstance(number, Scaled):
        return truncated_quotient(op.facts, *number)
    return int(number) if math.isfinite(number) else None


def _truth(op: Op, relation: Relation) -> int | None:
    answer = op.facts.holds(relation)
    return None if answer is None else int(answer)


def _known(function: Callable[..., _Element]) -> Callable[..., _Element]:
    return lambda op, *elements: None if None in elements else function(op, *elements)


def _times(op: Op, a: _Element, b: _Element) -> _Element:
    return 0 if 0 in (a, b) else None if a is None or b is None else a * b


def _modulo(op: Op, a: Dim, b: Dim) -> _Element:
    if b == 0:
        return None
    if not op.integer("fmod", 0):
        return a % b
    if isinstance(a, int) and abs(a) > 2**53:
        return None  # onnxruntime computes this one in doubles.
    quotient = truncated_quotient(op.facts, a, b)
    return None if quotient is None else a - b * quotient


def _power(op: Op, base: Dim, exponent: Dim) -> _Element:
    if not isinstance(exponent, int) or not 0 <= exponent < 64:
        return None
    if isinstance(base, int):  # Runtimes go through doubles.
        return int(base**exponent) if abs(base**exponent) < 2**53 else None
    return product([base] * exponent) if exponent <= 2 else None


def _where(op: Op, condition: _Element | Relation, a: _Element, b: _Element) -> _Element:
    if condition in (0, 1) or a == b:
        return b if condition == 0 else a
    if not isinstance(condition, Relation) or a is None or b is None:
        return None
    return op.facts.either(condition, a, b)


def _condition_elements(op: Op, truths: Elements) -> Elements:
    """Where's condition, with what an open element means, if that can be told."""
    node = None if op.node.inputs[0] is None else op.node.inputs[0].producer()
    meanings = [equivalent_relation(op.inferencer, op.node.inputs[0])] * truths.size
    if truths.size > 1 and node is not None and is_standard(node, *COMPARISONS):
        sides = [op.inferencer.tensor_of(value).data or () for value in node.inputs]
        if all(len(side) in (1, truths.size) for side in sides):
            pairs = zip(*(side * (truths.size // len(side)) for side in sides), strict=True)
            sign = COMPARISONS[node.op_type]
            meanings = [None if a is None or b is None else relate(a, sign, b) for a, b in pairs]
    tests = truths.copy()
    for index, relation in zip(np.ndindex(tests.shape), meanings, strict=True):
        tests[index] = relation if tests[index] is None else tests[index]
    return tests


def _comparison(sign: str) -> Callable[..., _Element]:
    return _known(lambda op, a, b: _truth(op, relate(a, sign, b)))


_ON_ELEMENTS: dict[str, Callable[..., _Element]] = {
    "Add": _known(lambda op, a, b: a + b),
    "Sub": _known(lambda op, a, b: a - b),
    "Mul": _times,
    "Div": _known(lambda op, a, b: truncated_quotient(op.facts, a, b)),
    "Mod": _known(_modulo),
    "Pow": _known(_power),
    "Neg": _known(lambda op, a: -a),
    "Abs": _known(lambda op, a: op.facts.maximum(a, -a)),
    "Max": _known(lambda op, *elements: op.facts.maximum(*elements)),
    "Min": _known(lambda op, *elements: op.facts.minimum(*elements)),
    "Not": _known(lambda op, a: 1 - a),
    # A truth that a loop carries is a symbol, so these are arithmetic on 0 and 1.
    "And": _times,
    "Or": lambda op, a, b: 1 if 1 in (a, b) else None if None in (a, b) else a + b - a * b,
    "Xor": _known(lambda op, a, b: a + b - 2 * a * b),
    "Where": _where,
    **{op_type: _comparison(sign) for op_type, sign in COMPARISONS.items()},
}


@rule([*BROADCASTING, *_ON_ELEMENTS, "StringConcat"], since=BROADCASTING_SINCE)
def broadcasting(op: Op) -> Type:
    first = op.input(0)
    shape, any_data = first.shape, first.data is not None
    for index in range(1, len(op.inputs)):
        other = op.input(index)
        any_data = any_data or other.data is not None
        if shape is None or other.shape is None:
            shape = None
        elif other.shape and (other.shape != shape or None in shape):
            shape = op.broadcast(op.named(shape), op.named(other.shape))
    if not any_data:
        return first if shape is first.shape and op.dtypes == (first.dtype,) else op.tensor(shape)

    function = _ON_ELEMENTS.get(op.node.op_type)
    sizes = constants(shape)
    dtype = op.dtypes[0] if op.dtypes else None
    if function is None or sizes is None or math.prod(sizes) > MAX_CONTENTS:
        return op.tensor(shape)
    operands = [op.elements(index) for index in range(len(op.inputs))]
    if dtype not in INTEGER_RANGES or any(operand is None for operand in operands):
        return op.tensor(shape)
    if op.node.op_type == "Where" and operands[0] is not None:
        operands[0] = _condition_elements(op, operands[0])
    columns = [
        flat(operand if operand.shape == sizes else np.broadcast_to(operand, sizes))
        for operand in operands
        if operand is not None
    ]
    elements = map(functools.partial(function, op), *columns)
    return op.tensor(shape, tuple(unless_overflowing(element, dtype) for element in elements))

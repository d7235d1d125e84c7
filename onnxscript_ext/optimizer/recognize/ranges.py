"""Bounds on the elements of a value, found from the operators that make it."""

from __future__ import annotations

import math
from dataclasses import dataclass

import onnx_ir as ir

from onnxscript_ext.graphs.constants import fixed_constant_of
from onnxscript_ext.graphs.producers import made_by, operands
from onnxscript_ext.graphs.tensors import is_readable
from onnxscript_ext.optimizer.context import Context
from onnxscript_ext.optimizer.recognize.reader import RESHAPES

_MAX_DEPTH = 10
_MAX_ELEMENTS = 2**20


@dataclass(frozen=True)
class Range:
    """The numbers from ``low`` to ``high``. The operators bound their results, and `|` joins."""

    low: float
    high: float

    def __add__(self, other: Range) -> Range:
        return Range(self.low + other.low, self.high + other.high)

    def __neg__(self) -> Range:
        return Range(-self.high, -self.low)

    def __sub__(self, other: Range) -> Range:
        return self + -other

    def __mul__(self, other: Range) -> Range:
        ends = [a and b and a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        return Range(min(ends), max(ends))

    def __or__(self, other: Range) -> Range:
        return Range(min(self.low, other.low), max(self.high, other.high))

    def within(self, low: float, high: float) -> bool:
        return low <= self.low and self.high <= high


ANY, ZERO, ONE = Range(-math.inf, math.inf), Range(0, 0), Range(1, 1)

_OF_RESULT = {
    **dict.fromkeys(("Sigmoid", "HardSigmoid", "Softmax"), Range(0, 1)),
    **dict.fromkeys(("Tanh", "Sin", "Cos", "Softsign"), Range(-1, 1)),
    **dict.fromkeys(("Abs", "Exp", "Relu", "Softplus"), Range(0, math.inf)),
}


def range_of(context: Context, value: ir.Value, depth: int = _MAX_DEPTH) -> Range:
    """Bounds that hold for each element that is not NaN."""
    tensor = fixed_constant_of(value)
    if tensor is not None:
        if not is_readable(tensor) or not 0 < tensor.size <= _MAX_ELEMENTS:
            return ANY
        numbers = tensor.numpy()
        low, high = float(numbers.min()), float(numbers.max())
        return Range(low, high) if math.isfinite(low) and math.isfinite(high) else ANY
    node = made_by(value)
    if node is None or depth == 0:
        return ANY

    def of(index: int) -> Range:
        return range_of(context, operands(node)[index], depth - 1)

    match node.op_type:
        case "Add":
            return of(0) + of(1)
        case "Sub":
            return of(0) - of(1)
        case "Mul":
            return of(0) * of(1)
        case "Neg":
            return -of(0)
        case "Exp" if of(0).high <= 0:
            return Range(0, 1)
        case "Cast" if context.type_of(operands(node)[0]).dtype == ir.DataType.BOOL:
            return Range(0, 1)
        case op_type if op_type in (*RESHAPES, "Expand", "Slice", "Split", "Transpose"):
            return of(0)
    return _OF_RESULT.get(node.op_type, ANY)

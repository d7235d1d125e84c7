"""Bounds on values that are computed from positions, such as the indices of an interpolation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
import onnx_ir as ir

_WIDE = (ir.DataType.INT32, ir.DataType.INT64, ir.DataType.FLOAT, ir.DataType.DOUBLE)
_LARGEST = 2**20  # Larger constants could be rounded when a position is added.


@dataclass(frozen=True)
class Course:
    """At position ``p``, each element lies from ``slope * p + low`` to ``slope * p + high``."""

    slope: Fraction
    low: Fraction
    high: Fraction
    is_clipped: bool = False
    """Whether it was clipped so that it is never negative."""

    @classmethod
    def of_constant(cls, array: np.ndarray | None) -> Course | None:
        is_numeric = array is not None and array.size and array.dtype.kind in "iuf"
        if array is None or not is_numeric or not np.abs(array).max() < _LARGEST:
            return None
        return cls(Fraction(0), Fraction(float(array.min())), Fraction(float(array.max())))

    @property
    def is_natural(self) -> bool:
        """Whether it is never negative."""
        return self.is_clipped or (self.slope >= 0 and self.low >= 0)

    @property
    def ramp(self) -> tuple[int, int] | None:
        """The start and the step, if it counts in whole numbers."""
        is_whole = self.low == self.high and self.low.denominator == self.slope.denominator == 1
        return (int(self.low), int(self.slope)) if is_whole else None

    def delay_behind(self, delay: int) -> int:
        """The delay at which, as an index, it stays within frames that have this ``delay``."""
        return math.floor((self.high + delay) / self.slope)

    def plus(self, other: Course) -> Course:
        sums = self.slope + other.slope, self.low + other.low, self.high + other.high
        return Course(*sums, self.is_natural and other.is_natural)

    def times(self, factor: Fraction) -> Course:
        low, high = sorted((self.low * factor, self.high * factor))
        return Course(self.slope * factor, low, high, self.is_natural and factor >= 0)

    def floored(self) -> Course:
        return self if self.ramp else replace(self, low=self.low - 1, is_clipped=self.is_natural)

    def at_least(self, bound: Course | None) -> Course | None:
        """The course of the greater of this and a constant."""
        if bound is None or bound.slope or self.slope < 0:
            return None
        is_clipped = self.is_natural or bound.is_natural
        return replace(self, high=max(self.high, bound.high), is_clipped=is_clipped)


def course_after(
    op_type: str, operands: Sequence[Course], element: ir.DataType | None
) -> Course | None:
    """The course of an elementwise operator's result, which has the dtype ``element``."""
    if element is None or element not in _WIDE:
        return None
    first, last = operands[0], operands[-1]
    if op_type in ("Add", "Sub"):
        return first.plus(last if op_type == "Add" else last.times(Fraction(-1)))
    if op_type == "Neg":
        return first.times(Fraction(-1))
    if op_type == "Floor":
        return first.floored()
    if op_type in ("Clip", "Max") and len(operands) == 2:
        return first.at_least(last)
    if op_type == "Mul" and not first.slope:
        first, last = last, first
    if op_type in ("Mul", "Div") and not last.slope and last.low == last.high != 0:
        first = first.times(last.low if op_type == "Mul" else 1 / last.low)
    elif op_type not in ("Cast", "Identity"):
        return None
    if op_type in ("Cast", "Div") and element.is_integer():  # These round towards 0.
        return first.floored() if first.is_natural or first.ramp else None
    return first

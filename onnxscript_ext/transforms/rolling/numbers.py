"""Finding the numbers that an exporter may have computed from the length of a sequence.

A file does not say where a number came from, so this compares each with the usual formulas.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import onnx_ir as ir

from onnxscript_ext.graphs.constants import fixed_constant_of
from onnxscript_ext.graphs.producers import operands
from onnxscript_ext.graphs.walk import is_standard
from onnxscript_ext.operators.traits import ELEMENTWISE
from onnxscript_ext.transforms.rolling.rows import contents

_ROUNDING = {ir.DataType.FLOAT16: 1e-3, ir.DataType.BFLOAT16: 4e-3}
_FLOAT_ROUNDING = 3e-7
_LARGEST_FILLED = 4096
_QUANTIZED_RANGES = (127, 255)


class Suspect(NamedTuple):
    """A number that equals a formula of the length."""

    number: float
    formula: str
    may_be_chance: bool


class Formulas:
    """The usual formulas at one length. ``sizes`` are the model's other fixed sizes."""

    def __init__(self, name: str, length: int, sizes: Collection[int]) -> None:
        self._name, self._length, self._sizes = name, length, sizes
        values = {
            "{}": length,
            "{} - 1": length - 1,
            "{} + 1": length + 1,
            "sqrt({})": math.sqrt(length),
            "sqrt({} / 2)": math.sqrt(length / 2),
            "sqrt(2 * {})": math.sqrt(2 * length),
            "{} ** 2": length**2,
            "log({})": math.log(length),
            "log2({})": math.log2(length),
            "1 - 1 / {}": 1 - 1 / length,
            "2 / ({} + 1)": 2 / (length + 1),
            "1 - 2 / ({} + 1)": 1 - 2 / (length + 1),
            "pi / {}": math.pi / length,
            "2 * pi / {}": 2 * math.pi / length,
        }
        self._values = {text.format(name): value for text, value in values.items()}

    def suspects(self, node: ir.Node) -> Iterator[Suspect]:
        """Those among the numbers that the node computes with."""
        for number, dtype in _numbers(node):
            size, rounding = abs(number), _ROUNDING.get(dtype, _FLOAT_ROUNDING)
            if size in (0, 1) or not math.isfinite(size):
                continue
            if formula := _named(size, self._values, rounding):
                # Attention scales by the root of a width, which may be the length or its double.
                roots = {str(other): math.sqrt(other) for other in self._sizes}
                is_width = self._length in self._sizes or bool(_named(size, roots, rounding))
                yield Suspect(number, formula, is_width or _is_ordinary(size, rounding))
            elif formula := self._multiple(size, rounding):
                yield Suspect(number, formula, True)

    def _multiple(self, size: float, rounding: float) -> str:
        """The formula of a count of elements, as in a mean, or of a span cut into steps."""
        counts = {f"{other} * {self._name}": other * self._length for other in self._sizes}
        span = size * self._length
        if _has_digits(span, 2, rounding) and not _has_digits(size, 3, rounding):
            return f"{span:.2g} / {self._name}"
        return _named(size, counts, rounding)


def _numbers(node: ir.Node) -> Iterator[tuple[float, ir.DataType]]:
    """Its float attributes, and its constant operands that hold one number throughout."""
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.FLOAT and not attribute.is_ref():
            yield attribute.as_float(), ir.DataType.FLOAT
    for value in operands(node):
        tensor = fixed_constant_of(value)
        if tensor is None or not 0 < tensor.size <= _LARGEST_FILLED:
            continue
        # Elsewhere integers are sizes and positions, which the types speak for.
        counts = tensor.dtype.is_integer() and is_standard(node, *ELEMENTWISE)
        array = contents(value) if counts or tensor.dtype.is_floating_point() else None
        if array is not None and (array == array.flat[0]).all():
            yield float(array.flat[0]), tensor.dtype


def _named(size: float, values: Mapping[str, float], rounding: float) -> str:
    for formula, value in values.items():
        if math.isclose(size, value, rel_tol=rounding):
            return formula
        if math.isclose(size * value, 1, rel_tol=rounding):
            return f"1 / ({formula})"
    return ""


def _has_digits(size: float, digits: int, rounding: float) -> bool:
    return math.isclose(size, float(f"{size:.{digits}g}"), rel_tol=rounding)


def _is_ordinary(size: float, rounding: float) -> bool:
    """Whether people write this number for other reasons too: 12, 0.95, 1 / 6 or 1 / 64."""
    divisors = (2 ** round(-math.log2(size)), *_QUANTIZED_RANGES)
    return (
        size.is_integer()
        or _has_digits(size, 2, rounding)
        or _has_digits(1 / size, 1, rounding)
        or any(math.isclose(size * divisor, 1, rel_tol=rounding) for divisor in divisors)
    )

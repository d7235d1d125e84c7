"""Integer arithmetic on symbolic elements, as a runtime does it."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, less_equal
from onnxscript_ext.dims.facts import Facts
from onnxscript_ext.shapes.types import INTEGER_RANGES


def unless_overflowing(element: Dim | None, dtype: ir.DataType | None) -> Dim | None:
    """The element, unless it may overflow the type.

    Sizes are taken to fit in 32 bits, and so are modest formulas of them.
    """
    allowed = INTEGER_RANGES.get(dtype)
    if element is None or allowed is None or dtype is None:
        return None
    if isinstance(element, int):
        return element if element in allowed else None
    if dtype.bitwidth >= 32 and _is_modest(element, dtype.bitwidth):
        return element if allowed.start < 0 or less_equal(0, element) else None
    within = less_equal(allowed.start, element) and less_equal(element, allowed.stop - 1)
    return element if within else None


def _is_modest(element: Dim, bits: int) -> bool:
    if isinstance(element, int):
        return abs(element) < 1 << (bits - 2)
    return all(
        abs(coefficient) < 2 ** (bits // 2 if monomial else bits - 2)
        and len(monomial) - len(set(monomial)) < bits // 32 + bits // 64
        and all(_is_modest(arg, bits) for atom in monomial for arg in atom.args)
        for monomial, coefficient in element.terms
    )


def truncated_quotient(facts: Facts, a: Dim, b: Dim) -> Dim | None:
    """``a / b`` rounded toward zero."""
    if b == 0:
        return None
    if facts.less_equal(b, 0):
        a, b = -a, -b
    if a % b == 0:
        return a // b
    if not facts.less_equal(0, b):
        return None
    if facts.less_equal(0, a):
        return a // b
    if facts.less_equal(a, 0):
        return -(-a // b)
    # Of the two roundings, the one nearer to zero.
    return facts.maximum(a // b, facts.minimum(-(-a // b), 0))

"""Recognising the mask by which some rows of the batch skip a step."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import onnx_ir as ir

from onnxscript_ext.dims.algebra import product
from onnxscript_ext.errors import require
from onnxscript_ext.graphs.producers import made_by, operands, original
from onnxscript_ext.optimizer.context import Context
from onnxscript_ext.optimizer.recognize.reader import RESHAPES


@dataclass(frozen=True)
class Mask:
    """A condition for each row of the batch. Where it is ``keeps``, the step has no effect."""

    condition: ir.Value
    keeps: bool


def choices(context: Context, value: ir.Value) -> list[tuple[Mask, ir.Value, ir.Value | None]]:
    """The ways to see a value as a choice of whole rows: by a mask, between what a step gives and
    what a skipped step gives. None stands for zero.
    """
    found = _choice(context, original(value))
    if found is None:
        return []
    condition, yes, no = found
    while source := made_by(condition, "Not", *RESHAPES):
        if source.op_type == "Not":
            yes, no = no, yes
        condition = operands(source)[0]
    both = (Mask(condition, False), yes, no), (Mask(condition, True), no, yes)
    return [(mask, stepped, skipped) for mask, stepped, skipped in both if stepped is not None]


def _choice(
    context: Context, value: ir.Value
) -> tuple[ir.Value, ir.Value | None, ir.Value | None] | None:
    """``Where(m, a, b)``; or ``m * a + (1 - m) * b`` or ``m * a``, for a Cast ``m`` of booleans."""
    if node := made_by(value, "Where"):
        condition, *arms = map(original, operands(node))
        require(_is_column(context, condition), "its Where chooses by column, not by row")
        yes, no = (None if context.uniform(arm) == 0 else arm for arm in arms)
        return condition, yes, no
    node = made_by(value, "Add")
    arms_by_truth: dict[bool, ir.Value] = {}
    conditions = set()
    for term in operands(node) if node else [value]:
        scaled = made_by(term, "Mul")
        for factor, arm in itertools.permutations(operands(scaled) if scaled else (), 2):
            if flag := _flag(context, factor):
                conditions.add(flag[0])
                arms_by_truth[flag[1]] = original(arm)
                break
    if len(conditions) != 1 or len(arms_by_truth) != (2 if node else 1):
        return None
    return conditions.pop(), arms_by_truth.get(True), arms_by_truth.get(False)


def _flag(context: Context, factor: ir.Value) -> tuple[ir.Value, bool] | None:
    """For a column of ones and zeros: the booleans it is made of, and which of them gives 1."""
    truth = True
    if not _is_column(context, factor):
        return None
    while node := made_by(factor, "Cast", "Sub", "Not", *RESHAPES):
        factor, *rest = operands(node)
        if node.op_type == "Sub":
            if context.uniform(factor) != 1 or product(context.required_shape(factor)) != 1:
                return None
            (factor,) = rest
        truth ^= node.op_type in ("Sub", "Not")
        if node.op_type == "Cast" and context.type_of(node.outputs[0]).dtype == ir.DataType.BOOL:
            return node.outputs[0], truth
    return (factor, truth) if context.type_of(factor).dtype == ir.DataType.BOOL else None


def _is_column(context: Context, value: ir.Value) -> bool:
    return (1, *context.required_shape(value))[-1] == 1

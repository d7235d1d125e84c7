"""Seeing that a Loop takes a step from the If around it, when its limits have no formula."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.graphs.loops import limits_of
from onnxscript_ext.graphs.walk import is_standard
from onnxscript_ext.shapes.op import Op

_MAX_TESTS = 8


def is_guarded(op: Op) -> bool:
    """Whether the Loop lies in the branch taken if ``trips > 0 and condition``."""
    path = op.inferencer.path
    if not path or path[-1][1] != "then_branch" or not is_standard(path[-1][0], "If"):
        return False
    true = list(path[-1][0].inputs[:1])
    positive = []
    for value in true:
        node = None if value is None else value.producer()
        if node is not None and is_standard(node, "And") and len(true) < _MAX_TESTS:
            true += node.inputs
        elif node is not None and is_standard(node, "Greater") and _is(op, node.inputs[-1], 0):
            positive.append(node.inputs[0])
    trips, condition = limits_of(op.node)
    has_trips = trips is None or trips in positive
    return has_trips and (condition is None or condition in true or _is(op, condition, 1))


def _is(op: Op, value: ir.Value | None, number: int) -> bool:
    return op.inferencer.tensor_of(value).scalar == number

"""Inputs on which onnxruntime would end the process, turned into errors.

Eager mode looks at the arrays. A compiled model gets a guard before each node at risk: a Gather
whose index is out of range for those inputs alone, which onnxruntime reports as it should.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext.graphs.constants import constant_of
from onnxscript_ext.graphs.walk import is_standard

REASONS = {
    "Div": "the smallest integer is divided by -1, and the result does not fit its dtype",
    "GRU": "onnxruntime's GRU cannot take an empty input, such as zero steps or an empty batch",
    "LSTM": "onnxruntime's LSTM cannot take an empty batch",
}
"""What to say, for each operator that is at risk."""

_TRAPPING = (np.dtype(np.int32), np.dtype(np.int64))  # Narrower ones are widened to divide.
_NEVER_EMPTY = {"GRU": (0, 1, 2), "LSTM": (1,)}  # Axes of the first input.


def would_abort(op_type: str, feeds: Mapping[str, Any]) -> bool:
    """Whether an operator of `REASONS` would end the process on these inputs.

    The inputs are named by their positions.
    """
    first, second = feeds.get("0"), feeds.get("1")
    if not isinstance(first, np.ndarray) or not isinstance(second, np.ndarray):
        return False
    if op_type != "Div":
        return first.ndim == 3 and any(first.shape[axis] == 0 for axis in _NEVER_EMPTY[op_type])
    if first.dtype not in _TRAPPING or not (is_minus_one := second == -1).any():
        return False
    try:
        return bool((is_minus_one & (first == np.iinfo(first.dtype).min)).any())
    except ValueError:  # The shapes do not broadcast, which onnxruntime reports.
        return False


def add_guard(node: ir.Node) -> ir.Node | None:
    """Guard a node, if it is at risk. Gives the new node that fails in its place.

    The node must have a unique name, after which the new values are named.
    """
    order_operands(node)
    if node.op_type not in REASONS or not is_standard(node):
        return None
    return _Guard(node).division() if node.op_type == "Div" else _Guard(node).recurrence()


def order_operands(node: ir.Node) -> None:
    """Give an Einsum its operands with the axes in the order in which they first appear.

    It would transpose them so itself, and end the process on an empty one. An Einsum of one
    operand does not, unless its ``...`` follows a letter. The node must have a unique name.
    """
    if not is_standard(node, "Einsum") or node.attributes["equation"].is_ref():
        return
    left, arrow, result = node.attributes.get_string("equation", "").partition("->")
    terms = left.replace(" ", "").replace("...", ".").split(",")
    order = "." + "".join(terms)
    for index, (term, value) in enumerate(zip(terms, node.inputs, strict=False)):
        ordered = "".join(sorted(term, key=order.index))
        if index and ordered != term and len(set(term)) == len(term):
            equation = f"{term}->{ordered}".replace(".", "...")
            moved = ir.node("Einsum", [value], {"equation": equation})
            moved.name = moved.outputs[0].name = f"{node.name}guard{index}"
            node.prepend(moved)
            node.replace_input_with(index, moved.outputs[0])
            terms[index] = ordered
    equation = ",".join(terms).replace(".", "...") + arrow + result
    node.attributes["equation"] = ir.AttrString("equation", equation)


class _Guard:
    """Builds the nodes that raise an error before a node could end the process.

    The node's first input is made to depend on the check, so that the check runs first.
    """

    def __init__(self, node: ir.Node) -> None:
        self._node, self._numbers = node, itertools.count()

    def division(self) -> ir.Node | None:
        dividend, divisor = self._node.inputs
        assert dividend is not None and divisor is not None
        if dividend.dtype is None or (dtype := dividend.dtype.numpy()) not in _TRAPPING:
            return None
        fatal = [(dividend, np.iinfo(dtype).min), (divisor, -1)]
        if not all(_may_hold(value, number) for value, number in fatal):
            return None
        matches = [self._emit("Equal", value, self._constant(n, dtype)) for value, n in fatal]
        zeros = self._zeros_unless(self._emit("And", *matches), dtype)
        self._node.replace_input_with(0, self._emit("Add", dividend, zeros))
        return zeros.producer()

    def recurrence(self) -> ir.Node | None:
        steps, axes = self._node.inputs[0], _NEVER_EMPTY[self._node.op_type]
        assert steps is not None
        if steps.shape and all(isinstance(steps.shape[a], int) and steps.shape[a] for a in axes):
            return None
        shape = self._emit("Shape", steps)
        fatal = self._constant([0 if axis in axes else -1 for axis in range(3)], np.int64)
        zeros = self._zeros_unless(self._emit("Equal", shape, fatal), np.int64)
        checked = self._emit("Reshape", steps, self._emit("Add", shape, zeros))
        self._node.replace_input_with(0, checked)
        return zeros.producer()

    def _zeros_unless(self, is_fatal: ir.Value, dtype: Any) -> ir.Value:
        index = self._emit("Cast", is_fatal, to=int(ir.DataType.INT64))
        return self._emit("Gather", self._constant([0], dtype), index)

    def _constant(self, numbers: Any, dtype: Any) -> ir.Value:
        return self._emit("Constant", value=ir.Tensor(np.array(numbers, dtype)))

    def _emit(self, op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        assert self._node.graph is not None
        node = ir.node(op_type, inputs, attributes)
        node.name = node.outputs[0].name = f"{self._node.name}guard{next(self._numbers)}"
        self._node.graph.insert_before(self._node, node)
        return node.outputs[0]


def _may_hold(value: ir.Value, number: int) -> bool:
    tensor = None if value.is_graph_input() else constant_of(value)
    return tensor is None or bool((tensor.numpy() == number).any())

"""Following a value back to the node that makes it, and to what that node reads."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.graphs.walk import is_standard


def operands(node: ir.Node) -> list[ir.Value]:
    """The inputs that are present."""
    return [value for value in node.inputs if value is not None]


def made_by(value: ir.Value, *op_types: str) -> ir.Node | None:
    """The value's producer, if it is one of these standard operators."""
    node = value.producer()
    return node if node is not None and is_standard(node, *op_types) else None


def original(value: ir.Value) -> ir.Value:
    """The value behind any Identity nodes."""
    while node := made_by(value, "Identity"):
        value = operands(node)[0]
    return value


def input_of(node: ir.Node, index: int) -> ir.Value | None:
    """An optional input."""
    return node.inputs[index] if index < len(node.inputs) else None

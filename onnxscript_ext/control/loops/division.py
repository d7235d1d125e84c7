"""Refusing a state whose `/` or `%` would change its meaning after the first step."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from onnxscript_ext import trees
from onnxscript_ext.builder.scopes import Scope
from onnxscript_ext.errors import Refusal
from onnxscript_ext.graphs.walk import bodies, is_standard, reads
from onnxscript_ext.tensors.engines.tracer import Tracer
from onnxscript_ext.tensors.operands import (
    is_integer,
)
from onnxscript_ext.tensors.run_time_numbers import RunTimeNumbers
from onnxscript_ext.tensors.tensor import Tensor, Traced


def check_division(
    tracer: Tracer, path: trees.Path, scope: Scope, inner: Traced, start: Tensor
) -> None:
    """Refuse if the body divides a state that was a Python number, and now starts as a tensor.

    Python would divide a number in the first step and a tensor in the rest, and those differ.
    ``inner`` is the body's input for the state.
    """
    if not (divided := tracer.state(RunTimeNumbers).divided):
        return
    symbol = "/" if is_integer(start.element) else "%"
    if any(divided.get(value) == symbol for value in _computed_from(inner.ir_value, scope)):
        python, onnx = ("np.divide", "op.Div") if symbol == "/" else ("np.mod", "np.fmod")
        raise Refusal(
            f"`{trees.label(path)}` starts as a Python number and becomes a tensor, "
            f"and `{symbol}` means something else for each",
            f"Write {python} for Python's meaning at every step, or {onnx} for the tensor's.",
        )


def _computed_from(source: ir.Value, scope: Scope) -> set[ir.Value]:
    """The values, at any depth, into which the elements of the source enter."""
    reached = {source}
    for node in (node for top in scope.nodes for node in _inner_first(top)):
        if is_standard(node, "If"):  # Its condition passes no value on.
            arms = zip(node.outputs, *(arm.outputs for arm in bodies(node)), strict=True)
            reached.update(output for output, *own in arms if not reached.isdisjoint(own))
        elif not is_standard(node, "Shape", "Size") and not reached.isdisjoint(reads(node)):
            reached.update(node.outputs)
    return reached


def _inner_first(node: ir.Node) -> Iterator[ir.Node]:
    for body in bodies(node):
        for inner in body:
            yield from _inner_first(inner)
    yield node

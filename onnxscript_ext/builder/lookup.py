"""Questions about the values made so far: which has a size or type, and what it comes from."""

from __future__ import annotations

import itertools

import onnx_ir as ir

from onnxscript_ext.builder.scopes import Builder
from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.graphs.loops import layout_of
from onnxscript_ext.operators.schemas import find_schema
from onnxscript_ext.shapes.types import constants


def find_axis(builder: Builder, size: Dim) -> tuple[ir.Value, int] | None:
    """A value in scope, and its axis that has this size."""
    scopes = list(builder.scope.outwards())
    inputs = (value for scope in scopes for value in scope.inputs)
    computed = (v for scope in scopes for node in reversed(scope.nodes) for v in node.outputs)
    for value in itertools.chain(inputs, computed):
        if size in (shape := builder.inferencer.tensor_of(value).shape or ()):
            return value, shape.index(size)
    return None


def find_same_dtype(builder: Builder, value: ir.Value) -> ir.Value | None:
    """A value in scope with the element type of ``value``, which may lie in a closed body.

    It serves where that type is unknown, so it goes by the type variables of the schemas.
    """
    visible = {
        candidate
        for scope in builder.scope.outwards()
        for group in (scope.inputs, *(node.outputs for node in scope.nodes))
        for candidate in group
    }
    pending, seen = [value], {value}
    while pending:
        current = pending.pop()
        if current in visible:
            return current
        fresh = [source for source in _typed_alike(builder, current) if source not in seen]
        seen.update(fresh)
        pending += fresh
    return None


def _typed_alike(builder: Builder, value: ir.Value) -> list[ir.Value]:
    node, index = value.producer(), value.index() or 0
    if node is None or node.domain != "":
        return []
    if node.op_type == "If":
        return [branch.as_graph().outputs[index] for branch in node.attributes.values()]
    if node.op_type in ("Scan", "Loop"):
        return [node.attributes["body"].as_graph().outputs[layout_of(node).results][index]]
    schema = find_schema("", node.op_type, builder.opsets[""])
    variable = schema and schema.outputs[min(index, len(schema.outputs) - 1)].variable
    if not schema or not variable:
        return []
    return [v for i, v in enumerate(node.inputs) if v and schema.input(i).variable == variable]


def depends_on_constants_alone(builder: Builder, value: ir.Value | None) -> bool:
    """Whether a runtime could compute the value when it loads the model."""
    is_proved = constants(builder.inferencer.tensor_of(value).data) is not None
    return value is None or is_proved or value in builder.known_at_load

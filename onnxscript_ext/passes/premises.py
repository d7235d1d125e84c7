"""All that the simplifier takes on trust: the types of the inputs of a root graph."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import onnx_ir as ir

from onnxscript_ext.passes.workspace import Workspace, input_of
from onnxscript_ext.shapes.inferencer import Inferencer
from onnxscript_ext.shapes.inputs import InputShapes, input_types
from onnxscript_ext.shapes.types import UNKNOWN, Type, join, without_contents


def model_input_types(
    model: ir.Model, inputs: InputShapes | None, assume: Sequence[str]
) -> list[Type]:
    """As declared, once ``inputs`` is written into the model. No default value is counted on."""
    inferencer = Inferencer(model.opset_imports, assume=assume, strict=True)
    return list(map(without_contents, input_types(model, inputs, assume, inferencer)))


def argument_types(function: ir.Graph, calls: Sequence[tuple[ir.Node, Workspace]]) -> list[Type]:
    """What holds of each argument in every call."""
    types = []
    for index in range(len(function.inputs)):
        given = [
            UNKNOWN if (value := input_of(call, index)) is None else work.inferencer.type_of(value)
            for call, work in calls
        ]
        types.append(functools.reduce(join, given or [UNKNOWN]))
    return types

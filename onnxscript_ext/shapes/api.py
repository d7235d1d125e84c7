"""The public functions of shape inference."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from typing import TypeVar

import onnx
import onnx_ir as ir

from onnxscript_ext.errors import Error, ModelWarning
from onnxscript_ext.files.copies import working_copy
from onnxscript_ext.graphs.models import Model, same_kind
from onnxscript_ext.graphs.walk import root_graphs
from onnxscript_ext.shapes.analysis import ShapeAnalysis, analysis_of, mismatches_of
from onnxscript_ext.shapes.annotate import annotate_inputs
from onnxscript_ext.shapes.custom import checked_rule
from onnxscript_ext.shapes.inferencer import infer_model
from onnxscript_ext.shapes.inputs import InputShapes
from onnxscript_ext.shapes.op import RULES, Rule

_Rule = TypeVar("_Rule", bound=Rule)


def infer_shapes(
    model: Model,
    *,
    inputs: InputShapes | None = None,
    assume: Iterable[str] = (),
    strict: bool = False,
) -> Model:
    """A copy of the model with a type and shape on every value, at every depth.

    Args:
        model: An ``onnx.ModelProto`` or ``onnx_ir.Model``. It is left as it was.
        inputs: New shapes for inputs, as in ``{"x": [1, 3, "H", "W"]}``.
        assume: Facts about the symbols, as in ``["T >= 1", "H % 32 == 0"]``.
        strict: Write only formulas that also hold where a size is 0.

    Raises:
        ShapeError: A node cannot run, whatever the symbols stand for. If it is in a branch that
            may never be taken, there is only a ``ModelWarning``.
    """
    result = working_copy(model)
    inferencer = infer_model(result, inputs=inputs, assume=assume, strict=strict)
    mismatches = mismatches_of(inferencer)
    if mismatches:
        more = f" (and {len(mismatches) - 1} more)" if len(mismatches) > 1 else ""
        warnings.warn(f"{mismatches[0]}{more}", ModelWarning, stacklevel=2)
    for graph in root_graphs(result):
        inferencer.annotate(graph)
    annotate_inputs(inferencer, result.graph)
    return same_kind(result, model)


def analyze_shapes(
    model: onnx.ModelProto | ir.Model,
    *,
    inputs: InputShapes | None = None,
    assume: Iterable[str] = (),
    strict: bool = False,
) -> ShapeAnalysis:
    """Infer as ``infer_shapes`` does, and give the findings instead of a model."""
    copy = working_copy(model)
    return analysis_of(copy, infer_model(copy, inputs=inputs, assume=assume, strict=strict))


def register_shape_rule(domain: str, op_type: str) -> Callable[[_Rule], _Rule]:
    """A decorator that makes a function the shape rule of an operator, in this process.

    The function takes the node, and returns the type of its output or a list of them::

        @register_shape_rule("my.domain", "Twice")
        def twice(op):
            rows, *rest = op.shape(0)
            return op.tensor([2 * rows, *rest])
    """
    if not isinstance(domain, str) or not isinstance(op_type, str) or not op_type:
        raise Error("write @register_shape_rule(domain, op_type), with two strings")

    def register(function: _Rule) -> _Rule:
        RULES["" if domain == "ai.onnx" else domain, op_type] = (0, checked_rule(function))
        return function

    return register

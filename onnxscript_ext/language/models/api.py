"""`from_onnx`: an existing model as a script."""

from __future__ import annotations

import copy
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from onnxscript import values

from onnxscript_ext.control.interpreting.splicing import is_same_operator
from onnxscript_ext.errors import Error, Refusal
from onnxscript_ext.files.copies import working_copy
from onnxscript_ext.files.loading import SOURCE, load
from onnxscript_ext.graphs.inlining import expand_calls
from onnxscript_ext.graphs.names import make_names_unique
from onnxscript_ext.graphs.source_lines import SourceLine
from onnxscript_ext.graphs.tensors import SMALL_BYTES, is_readable, tensor_slots
from onnxscript_ext.graphs.walk import all_nodes, is_standard
from onnxscript_ext.language.models.function import ModelFunction
from onnxscript_ext.language.scripts.definition import Definition
from onnxscript_ext.language.scripts.script import Script
from onnxscript_ext.operators.schemas import opset_version
from onnxscript_ext.operators.versions import OLDEST_RUNNING_OPSET, PLAIN_INITIALIZERS_SINCE
from onnxscript_ext.runtime.sessions import max_opset
from onnxscript_ext.shapes.findings import describe_node
from onnxscript_ext.tensors.engines.eager import engine
from onnxscript_ext.transforms.cutting import Names, cut

_MODEL_FIELDS = ("doc_string", "domain", "model_version")


def from_onnx(
    model: str | os.PathLike[str] | onnx.ModelProto | ir.Model,
    *,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
) -> Script:
    """A script that computes what an existing model does.

    Its parameters are the model's inputs, with their names and types. It returns one output bare,
    and several as a tuple. Weights in external files stay there.

    Args:
        model: A file, an ``onnx.ModelProto`` or an ``onnx_ir.Model``. It is left as it was.
        inputs: Values of the main graph to take as inputs, which may be weights. They come first,
            and then the model's own inputs that are still needed.
        outputs: Values of the main graph to return, in place of the model's own outputs.
    """
    place = SourceLine.of(sys._getframe(1))
    if isinstance(model, str | os.PathLike):
        return _as_script(load(model), Path(model).stem, place, inputs, outputs)
    if isinstance(model, onnx.ModelProto):
        model = copy.deepcopy(model)  # The caller may go on to change its weights.
    elif not isinstance(model, ir.Model):
        raise Error(
            "`from_onnx` takes the path of a file, an onnx.ModelProto or an onnx_ir.Model, "
            f"but is given a {type(model).__name__}"
        )
    return _as_script(working_copy(model), model.graph.name, place, inputs, outputs)


class _BareModels(dict[int, tuple[object, Script]]):
    """The models that one conversion or eager call has used as functions, by their ids."""


def as_callee(model: onnx.ModelProto | ir.Model) -> Script:
    """The script for a bare model, which is made once for each conversion or eager call."""
    seen = engine().state(_BareModels)
    if id(model) not in seen:
        place = SourceLine(__file__, 1, "from_onnx")
        try:
            seen[id(model)] = model, _as_script(working_copy(model), model.graph.name, place)
        except Error as error:
            raise Refusal(str(error)) from None
    return seen[id(model)][1]


def _as_script(
    model: ir.Model,
    name: str | None,
    place: SourceLine,
    inputs: Names = None,
    outputs: Names = None,
) -> Script:
    """The script for a model that is ours to change."""
    for tensor, replace in tensor_slots(model):
        if not is_readable(tensor):
            raise Error(
                f"`{name}` has external weights, and a ModelProto does not say where they are; "
                "give `from_onnx` the path of its file"
            )
        if isinstance(tensor, ir.ExternalTensor) and tensor.nbytes <= SMALL_BYTES:
            replace(ir.Tensor(tensor.numpy(), tensor.dtype, name=tensor.name))  # Shapes need it.
    cut(model, inputs, outputs)
    meta = dict(model.graph.meta)
    expand_calls(model)
    model.graph.meta.update(meta)
    _settle_opset(model, name)
    model.ir_version = max(model.ir_version, PLAIN_INITIALIZERS_SINCE)
    function = ModelFunction(model, name or "model", place)
    return Script(_ModelDefinition(function, values.Opset("this", 1)))


def _settle_opset(model: ir.Model, name: str | None) -> None:
    """Refuse an opset that onnxruntime lacks, but raise an early one if that changes no node."""
    opset = opset_version(model.opset_imports) or OLDEST_RUNNING_OPSET
    if opset > max_opset():
        raise Error(f"`{name}` has opset {opset}, but onnxruntime runs none after {max_opset()}")
    if opset >= OLDEST_RUNNING_OPSET:
        return
    for node in filter(is_standard, all_nodes(model.graph)):
        if not is_same_operator("", node.op_type, opset, OLDEST_RUNNING_OPSET):
            raise Error(
                f"the {describe_node(node)} of `{name}` is written for opset {opset}, which is "
                f"before {OLDEST_RUNNING_OPSET}; convert the model with onnx.version_converter"
            )
    model.opset_imports[""] = OLDEST_RUNNING_OPSET


@dataclass(eq=False)
class _ModelDefinition(Definition):
    """A model with the arguments that have been bound to it."""

    body: ModelFunction
    is_always_expanded = True

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            given = super().arguments(args, kwargs)
        except Refusal as error:
            raise Refusal(error.reason, self.body.usage) from None
        for name, value in given.items():
            self.body.check_dtype(name, value)
        return given

    def call(self, given: dict[str, Any]) -> Any:
        result, with_rank = super().call(given), self.body.splicer.with_rank
        if not isinstance(result, tuple):
            return with_rank(result, 0)
        return tuple(with_rank(output, index) for index, output in enumerate(result))

    def standard_opset(self, fallback: int | None) -> int:
        """By itself a model keeps its opset, unless a later one is asked for."""
        own = opset_version(self.body.model.opset_imports)
        return max(own or 0, fallback or 0) or super().standard_opset(fallback)

    def describe(self, model: ir.Model) -> None:
        """Give the export the names, symbols and fields of the file."""
        super().describe(model)
        original, graph = self.body.model, model.graph
        declared = {value.name: value for value in original.graph.inputs}
        for value in graph.inputs:
            old = declared.get(value.name)
            if old is not None and value.name not in self.types:
                value.shape = _with_claims(value.shape, old.shape)
        taken = {value.name for value in graph.inputs}
        for value, old in zip(graph.outputs, original.graph.outputs, strict=True):
            value.name = f"{old.name}_out" if old.name in taken else old.name
            value.type = value.type or old.type
            if value.shape is None or not self.types:
                value.shape = _with_claims(value.shape, old.shape)
        make_names_unique(graph)
        for field in _MODEL_FIELDS:
            setattr(model, field, getattr(original, field))
        if SOURCE in original.graph.meta:
            graph.meta[SOURCE] = original.graph.meta[SOURCE]


def _with_claims(found: ir.Shape | None, claimed: ir.Shape | None) -> ir.Shape | None:
    """The shape with the file's name for each size that is not a number."""
    if found is None or claimed is None or len(found) != len(claimed):
        return claimed.copy() if found is None and claimed is not None else found
    return ir.Shape(
        theirs if not isinstance(ours, int) and getattr(theirs, "value", None) else ours
        for ours, theirs in zip(found, claimed, strict=True)
    )

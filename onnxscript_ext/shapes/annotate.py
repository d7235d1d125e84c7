"""Writing inferred types on the values of a graph."""

from __future__ import annotations

import functools
import json
from typing import TYPE_CHECKING

import onnx_ir as ir

from onnxscript_ext.graphs.walk import all_graphs, defined_values
from onnxscript_ext.shapes.dims import Dim
from onnxscript_ext.shapes.parse import parse_dim
from onnxscript_ext.shapes.types import OptionalType, SequenceType, TensorType, Type, declared_type

if TYPE_CHECKING:
    from onnxscript_ext.shapes.inferencer import Inferencer

SYM_DATA = "pkg.onnx_shape_inference.sym_data"
"""The metadata key under which other tools, too, look for a value's symbolic contents."""


def annotate(inferencer: Inferencer, root: ir.Graph) -> None:
    """Replace the annotations in a graph and its bodies by what is proved."""

    is_main = not inferencer.interface.isdisjoint(root.inputs)
    # A formula that an input has keeps the input's spelling, by which other tools match it.
    spellings = {
        parse_dim(dim.value): dim.value
        for value in root.inputs
        for dim in (value in inferencer.interface and value.shape) or ()
        if not isinstance(dim, int) and dim.value
    }

    @functools.cache
    def spell(dim: Dim | None) -> int | str | None:
        if dim is None or isinstance(dim, int):
            return dim
        dim = inferencer.facts.shorten(dim)
        return spellings.get(dim) or str(dim)

    for graph in all_graphs(root):
        for value in defined_values(graph):
            if value in inferencer.interface:
                continue
            type_ = inferencer.type_of(value)
            value.type = _ir_type(type_) or value.type
            tensor = _innermost(type_)
            if tensor is not None and tensor.shape is not None and value.type is not None:
                value.shape = ir.Shape(list(map(spell, tensor.shape)))
            elif not (value.is_graph_output() and graph is root and is_main):
                value.shape = None
            elif value.shape is not None and not inferencer.strict:
                # The checker wants a rank on each output of a model.
                value.shape = ir.Shape([None] * len(value.shape))
            data = type_.data if isinstance(type_, TensorType) else None
            if data and value.producer() is not None and value.dtype != ir.DataType.BOOL:
                spelled = ["?" if element is None else spell(element) for element in data]
                value.metadata_props[SYM_DATA] = json.dumps(spelled)
            else:
                value.metadata_props.pop(SYM_DATA, None)


def annotate_inputs(inferencer: Inferencer, graph: ir.Graph) -> None:
    """Write on a model's inputs the names given to blank sizes, and the sizes assumed."""
    for value in graph.inputs:
        type_, declared = inferencer.type_of(value), _innermost(declared_type(value))
        if isinstance(type_, TensorType) and value.shape and declared and declared.shape:
            sizes = zip(value.shape, declared.shape, type_.shape or (), strict=True)
            value.shape = ir.Shape(
                new if isinstance(new, int) else str(new) if old is None else text
                for text, old, new in sizes
            )


def _innermost(type_: Type | None) -> TensorType | None:
    return type_ if type_ is None or isinstance(type_, TensorType) else _innermost(type_.element)


def _ir_type(type_: Type | None) -> ir.TypeProtocol | None:
    if isinstance(type_, SequenceType | OptionalType):
        element = _ir_type(type_.element)
        wrap = ir.SequenceType if isinstance(type_, SequenceType) else ir.OptionalType
        return None if element is None else wrap(element)
    return None if type_ is None or type_.dtype is None else ir.TensorType(type_.dtype)

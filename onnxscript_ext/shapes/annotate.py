"""Writing inferred types on the values of a graph."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from typing import TYPE_CHECKING

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim, substitute, symbol
from onnxscript_ext.dims.expr import name_of
from onnxscript_ext.dims.parse import parse_dim
from onnxscript_ext.graphs.annotations import declare_shape, declare_type, is_foreign
from onnxscript_ext.graphs.loops import layout_of
from onnxscript_ext.graphs.walk import (
    all_graphs,
    all_nodes,
    bodies,
    defined_values,
    has_body,
    is_standard,
    reads,
)
from onnxscript_ext.shapes.shape_tensors import reads_as_shape
from onnxscript_ext.shapes.types import (
    OptionalType,
    SequenceType,
    TensorType,
    Type,
    declared_type,
    dims_of,
    innermost,
)

if TYPE_CHECKING:
    from onnxscript_ext.shapes.inferencer import Inferencer

SYM_DATA = "pkg.onnx_shape_inference.sym_data"
"""The metadata key under which other tools, too, look for a value's symbolic contents."""


def annotate(inferencer: Inferencer, root: ir.Graph) -> None:
    """Replace the annotations in a graph and its bodies by what is proved."""
    withheld = _values_to_leave_unshaped(inferencer, root)
    results = set() if inferencer.interface.isdisjoint(root.inputs) else set(root.outputs)
    spell = _dimension_writer(inferencer, root)
    for value in (value for graph in all_graphs(root) for value in defined_values(graph)):
        if value in inferencer.interface or is_foreign(value.type):
            continue
        type_ = inferencer.type_of(value)
        if (proved := ir_type(type_)) is not None:
            declare_type(value, proved)
        shape = None if value in withheld or value.type is None else innermost(type_).shape
        if shape is None and value in results and not inferencer.strict:
            # The checker wants a rank on each output of a model.
            shape = None if value.shape is None else (None,) * len(value.shape)
        elif shape is None and (value in results or value.producer() in inferencer.opaque):
            # Not relied on, but not lost.
            shape = innermost(inferencer.claims.believed(value)).shape
        if shape is None:
            value.shape = None
        else:
            declare_shape(value, map(spell, shape))

        data = type_.data if isinstance(type_, TensorType) else None
        if data and not value.is_initializer() and value.dtype != ir.DataType.BOOL:
            spelled = ["?" if element is None else spell(element) for element in data]
            value.metadata_props[SYM_DATA] = json.dumps(spelled)
        else:
            value.metadata_props.pop(SYM_DATA, None)


def _dimension_writer(
    inferencer: Inferencer, root: ir.Graph
) -> Callable[[Dim | None], int | str | None]:
    """Make a function that writes a dimension, by the name that an input or output has for it."""
    spellings = {
        parse_dim(dim.value): dim.value
        for value in root.inputs
        for dim in (value in inferencer.interface and value.shape) or ()
        if not isinstance(dim, int) and dim.value
    }
    renamed: dict[str, Dim] = {}
    for value in root.outputs if inferencer.interface else ():
        declared, inferred = dims_of(declared_type(value)), dims_of(inferencer.type_of(value))
        if declared and inferred and len(declared) == len(inferred):
            for theirs, ours in zip(map(name_of, declared), map(name_of, inferred), strict=True):
                free = theirs and not inferencer.is_taken(theirs) and ours not in renamed
                if theirs and ours and free and inferencer.invented_since(0, symbol(ours)):
                    renamed[ours] = symbol(theirs)
                    inferencer.reserve([theirs])

    @functools.cache
    def spell(dim: Dim | None) -> int | str | None:
        if dim is None or isinstance(dim, int):
            return dim
        dim = inferencer.facts.shorten(substitute(dim, renamed))
        return spellings.get(dim) or str(dim)

    return spell


def _values_to_leave_unshaped(inferencer: Inferencer, root: ir.Graph) -> set[ir.Value]:
    """The values whose shapes would show a runtime that a node cannot run.

    onnxruntime refuses a whole model for such a node, even in a branch that is never taken. So
    what leads to one is annotated only as far as the runtime can work it out alone.
    """
    if not inferencer.failed:
        return set()
    beyond_onnx: set[ir.Value] = set()
    for node in all_nodes(root):
        inputs = [(index, value) for index, value in enumerate(node.inputs) if value is not None]
        if (
            has_body(node)
            or not is_standard(node)
            or any(
                value in beyond_onnx or (reads_as_shape(node, index) and not _is_literal(value))
                for index, value in inputs
            )
        ):
            # A Loop's counter and condition need shapes.
            first = layout_of(node).state.start if is_standard(node, "Loop") else 0
            beyond_onnx.update(node.outputs, *(body.inputs[first:] for body in bodies(node)))

    withheld: set[ir.Value] = set()
    pending = [value for node in inferencer.failed for value in reads(node)]
    while pending:
        value = pending.pop()
        if value in beyond_onnx and value not in withheld:
            withheld.add(value)
            if (producer := value.producer()) is not None:
                pending += reads(producer)
                pending += (output for body in bodies(producer) for output in body.outputs)
    return withheld - set(root.outputs)


def _is_literal(value: ir.Value) -> bool:
    producer = value.producer()
    return value.is_initializer() if producer is None else is_standard(producer, "Constant")


def annotate_inputs(inferencer: Inferencer, graph: ir.Graph) -> None:
    """Write on a model's inputs the names given to blank sizes, and the sizes assumed."""
    for value in graph.inputs:
        type_, declared = inferencer.type_of(value), innermost(declared_type(value)).shape
        if isinstance(type_, TensorType) and value.shape and declared:
            sizes = zip(value.shape, declared, type_.shape or (), strict=True)
            named = [
                new if isinstance(new, int) else str(new) if old is None else text
                for text, old, new in sizes
            ]
            declare_shape(value, named)


def ir_type(type_: Type | None) -> ir.TypeProtocol | None:
    """The type as the IR writes it, without its shape. None if its dtype is not known."""
    if isinstance(type_, SequenceType | OptionalType):
        element = ir_type(type_.element)
        wrap = ir.SequenceType if isinstance(type_, SequenceType) else ir.OptionalType
        return None if element is None else wrap(element)
    return None if type_ is None or type_.dtype is None else ir.TensorType(type_.dtype)

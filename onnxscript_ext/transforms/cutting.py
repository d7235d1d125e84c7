"""Cutting a model at values of its main graph."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnxscript_ext.dims.expr import name_of
from onnxscript_ext.errors import Error
from onnxscript_ext.graphs.dataflow import drop_unneeded
from onnxscript_ext.graphs.names import make_names_unique
from onnxscript_ext.graphs.walk import all_graphs, defined_values, reads
from onnxscript_ext.shapes.annotate import ir_type
from onnxscript_ext.shapes.inferencer import attempt_model
from onnxscript_ext.shapes.types import Type, declared_symbols, innermost
from onnxscript_ext.spelling import offer

Names = Sequence[str] | str | None


def cut(model: ir.Model, inputs: Names, outputs: Names) -> None:
    """Make the named values the model's inputs and outputs, and drop what is then not needed.

    The named inputs come first, and then those of the model's own that are still read. A weight is
    an input afterwards only if it is named. With no names, the model keeps all its other inputs.
    """
    graph = model.graph
    first = _find(graph, inputs, "inputs")
    last = list(graph.outputs) if outputs is None else _find(graph, outputs, "outputs")
    if not last:
        raise Error("the model would have no output")
    own = [value for value in graph.inputs if not value.is_initializer()]
    if inner := [v for v in (*first, *last) if v not in own and not v.is_graph_output()]:
        _declare(model, inner)
    graph.inputs.clear()
    graph.outputs.clear()
    graph.outputs.extend(last)
    first = [_as_input(value) for value in first]
    needed = _prune(graph)
    keeps_all = inputs is None and outputs is None
    rest = [value for value in own if value not in first and (keeps_all or value in needed)]
    graph.inputs.extend([*first, *rest])
    if first:
        make_names_unique(graph)  # A node with several outputs may still make a value that was cut.


def _find(graph: ir.Graph, names: Names, role: str) -> list[ir.Value]:
    wanted = [names] if isinstance(names, str) else [] if names is None else names
    if not isinstance(wanted, Sequence) or not all(isinstance(name, str) for name in wanted):
        raise Error(f"`{role}` must be a list of the names of values, not {names!r:.80}")
    values = {value.name: value for value in defined_values(graph) if value.name}
    for index, name in enumerate(wanted):
        if name in wanted[:index]:
            raise Error(f"`{role}` names {name!r} twice")
        if name in values:
            continue
        if any(v.name == name for body in all_graphs(graph) for v in defined_values(body)):
            raise Error(
                f"{name!r} is inside a branch or loop, and a model is cut only in its main graph"
            )
        raise Error(f"the model has no value {name!r}; {offer(name, values, 'values')}")
    return [values[name] for name in wanted]


def _declare(model: ir.Model, values: Sequence[ir.Value]) -> None:
    """Give inner values the types that inference finds, or else leave them those of the file."""
    inferencer, _ = attempt_model(model, strict=True)
    symbols = declared_symbols(model.graph.inputs)
    for value in values:
        known: Type = inferencer.type_of(value)
        value.type = ir_type(known) or value.type
        if (shape := innermost(known).shape) is not None:
            value.shape = ir.Shape(
                size if isinstance(size, int) else name if name in symbols else None
                for size, name in zip(shape, map(name_of, shape), strict=True)
            )


def _as_input(value: ir.Value) -> ir.Value:
    """A value with no producer and no data, which all that read ``value`` now read."""
    if value.producer() is None and not value.is_initializer():
        return value
    if value.type is None:
        raise Error(
            f"the model cannot be cut at {value.name!r}, whose element type is not known; "
            "add it to the model's value_info"
        )
    new = ir.Value(name=value.name, type=value.type, shape=value.shape)
    value.replace_all_uses_with(new, replace_graph_outputs=True)
    return new


def _prune(graph: ir.Graph) -> set[ir.Value]:
    """Remove the nodes and weights that no output needs, and give the values that are needed."""
    drop_unneeded(graph)
    needed = {*graph.outputs, *(value for node in graph for value in reads(node))}
    for name in [name for name, value in graph.initializers.items() if value not in needed]:
        del graph.initializers[name]
    return needed

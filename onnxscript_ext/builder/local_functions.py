"""Model-local functions, traced once for each way they are called and merged where equal."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

import onnx_ir as ir

from onnxscript_ext.builder.scopes import Builder
from onnxscript_ext.dims.algebra import symbols_of
from onnxscript_ext.graphs.equality import graph_key
from onnxscript_ext.graphs.names import NameSupply
from onnxscript_ext.graphs.walk import all_graphs, all_nodes, defined_values
from onnxscript_ext.shapes.types import UNKNOWN, TensorType, Type, join, map_dims, without_contents


def only_symbols(value_type: Type, allowed: frozenset[str]) -> Type:
    """The type without contents, and with each size that uses another symbol unknown."""
    known = map_dims(value_type, lambda size: size if symbols_of(size) <= allowed else None)
    return without_contents(known)


class LocalFunctions:
    """The functions of a model under construction.

    Until ``finish``, overloads tell apart the functions that share a name.
    """

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._by_structure: dict[Hashable, ir.Function] = {}
        self._types: dict[ir.Value, Type] = {}
        self.model_symbols: frozenset[str] = frozenset()
        """The symbols of the model's inputs: no other names one size in every call."""

    def define(
        self, domain: str, name: str, graph: ir.Graph, attributes: Sequence[ir.Attr]
    ) -> tuple[ir.Function, list[ir.Value]]:
        """A function with this body, and the outer values that a call must pass last."""
        captured = self._builder.captures[graph]
        self._turn_into_inputs(graph, captured)
        types = {
            value: only_symbols(self._builder.inferencer.type_of(value), self.model_symbols)
            for value in _all_values(graph)
        }
        declared = tuple((attribute.name, repr(attribute.value)) for attribute in attributes)
        # onnxruntime relies on the types inside bodies, so those must be equal as well.
        in_bodies = tuple(type_ for value, type_ in types.items() if value.graph is not graph)
        key = (domain, name, declared, graph_key(graph), in_bodies)
        function = self._by_structure.get(key)
        if function is None:
            overload = str(len(self._by_structure))
            graph.opset_imports.update(self._builder.opsets)
            function = ir.Function(domain, name, overload, graph=graph, attributes=attributes)
            self._by_structure[key] = self._builder.functions[function.identifier()] = function
            self._types.update(types)
        else:
            for value, other in zip(_all_values(function.graph), types.values(), strict=True):
                self._types[value] = _common(self._types[value], other)
        return function, captured

    def finish(self, main: ir.Graph) -> list[ir.Function]:
        """The functions that ``main`` reaches, callees first, named and typed."""
        reached: dict[ir.Function, list[ir.Node]] = {}

        def visit(graph: ir.Graph) -> None:
            for node in all_nodes(graph):
                function = self._builder.functions.get(node.op_identifier())
                if function is not None:
                    if function not in reached:
                        visit(function.graph)
                    reached.setdefault(function, []).append(node)

        if self._by_structure:
            visit(main)
        names = NameSupply()
        self._builder.inferencer.types.update(self._types)
        for function, calls in reached.items():
            self._builder.inferencer.annotate(function.graph)
            function.name, function.overload = names.take(function.name), ""
            for call in calls:
                call.op_type, call.overload = function.name, ""
        return list(reached)

    def _turn_into_inputs(self, graph: ir.Graph, captured: Sequence[ir.Value]) -> None:
        """Turn the values that the graph captures into inputs of it.

        A function can read nothing outside itself, not even an initializer.
        """
        inputs = {outer: ir.Value(name=outer.name or "captured") for outer in captured}
        for outer, inner in inputs.items():
            self._builder.inferencer.types[inner] = self._builder.inferencer.type_of(outer)
            graph.inputs.append(inner)
        for node in all_nodes(graph) if inputs else ():
            for index, value in enumerate(node.inputs):
                if value in inputs:
                    node.replace_input_with(index, inputs[value])


def _all_values(graph: ir.Graph) -> Iterator[ir.Value]:
    return (value for inner in all_graphs(graph) for value in defined_values(inner))


def _common(a: Type, b: Type) -> Type:
    if isinstance(a, TensorType) and isinstance(b, TensorType) and a.dtype == b.dtype:
        return join(a, b)
    return a if a == b else UNKNOWN

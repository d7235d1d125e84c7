"""Copy nodes as they are, with their bodies, names, annotations and origins."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from onnxscript_ext.errors import Error
from onnxscript_ext.graphs.walk import GRAPH_ATTRIBUTES


def copy_node(node: ir.Node, renamed: dict[ir.Value, ir.Value]) -> ir.Node:
    """Return a copy that reads ``renamed[value]`` for each value there, in its bodies too.

    The copy belongs to no graph. The values that it defines are entered in ``renamed``, so copying
    several nodes in order with one dictionary connects the copies as the originals were.
    """
    return Copier(renamed).node(node)


class Copier:
    """Copies nodes and graphs. A value that has no entry in ``renamed`` is read as it is.

    Inlining overrides ``nodes`` and ``attributes`` to expand calls on the way.
    """

    def __init__(self, renamed: dict[ir.Value, ir.Value]) -> None:
        self.renamed = renamed
        self.omitted: set[ir.Value] = set()
        """The inputs of a function that its call leaves out."""

    def read(self, value: ir.Value | None) -> ir.Value | None:
        """What a copy reads in the place of an input."""
        return None if value is None or value in self.omitted else self.renamed.get(value, value)

    def result(self, value: ir.Value) -> ir.Value:
        """What a copy returns in the place of an output."""
        if value in self.omitted:
            raise Error(f"a function returns its input {value.name!r}, which a call leaves out")
        return self.renamed.get(value, value)

    def node(self, node: ir.Node) -> ir.Node:
        copy = ir.Node(
            node.domain,
            node.op_type,
            [self.read(value) for value in node.inputs],
            self.attributes(node),
            overload=node.overload,
            outputs=[self._define(value) for value in node.outputs],
            name=node.name or "",
            doc_string=node.doc_string,
            metadata_props=dict(node.metadata_props),
        )
        copy.meta.update(node.meta)
        return copy

    def nodes(self, nodes: Iterable[ir.Node]) -> list[ir.Node]:
        return [self.node(node) for node in nodes]

    def attributes(self, node: ir.Node) -> list[ir.Attr]:
        return [self.attribute(name, attribute) for name, attribute in node.attributes.items()]

    def attribute(self, name: str, attribute: ir.Attr) -> ir.Attr:
        """The attribute under this name, with a copy of each graph that it holds."""
        kind, value = attribute.type, attribute.value
        if kind in GRAPH_ATTRIBUTES and not attribute.is_ref():
            is_one = kind == ir.AttributeType.GRAPH
            value = self.graph(value) if is_one else [self.graph(graph) for graph in value]
        elif name == attribute.name:
            return attribute
        return ir.Attr(name, kind, value, attribute.ref_attr_name, doc_string=attribute.doc_string)

    def graph(self, graph: ir.Graph) -> ir.Graph:
        given = dict.fromkeys([*graph.inputs, *graph.initializers.values()])
        copies = {value: self._define(value) for value in given}
        nodes = self.nodes(graph)
        return ir.Graph(
            [copies[value] for value in graph.inputs],
            [self.result(value) for value in graph.outputs],
            nodes=nodes,
            initializers=[copies[value] for value in graph.initializers.values()],
            name=graph.name,
            doc_string=graph.doc_string,
            metadata_props=dict(graph.metadata_props),
        )

    def _define(self, value: ir.Value) -> ir.Value:
        copy = self.renamed[value] = ir.Value(
            name=value.name,
            type=value.type,
            shape=None if value.shape is None else value.shape.copy(),
            doc_string=value.doc_string,
            const_value=value.const_value,
            metadata_props=dict(value.metadata_props),
        )
        return copy

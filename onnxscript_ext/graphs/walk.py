"""Walking a graph and the bodies nested in it."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

GRAPH_ATTRIBUTES = _GRAPH, _GRAPHS = ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS


def is_standard(node: ir.Node, *op_types: str) -> bool:
    """Whether the node is in ONNX's own domain and, if any are given, one of ``op_types``."""
    return (not op_types or node.op_type in op_types) and node.domain in ("", "ai.onnx")


def bodies(node: ir.Node) -> Iterator[ir.Graph]:
    """The graphs that the node holds directly."""
    for attribute in node.attributes.data.values():
        if attribute.type == _GRAPH and not attribute.is_ref():
            yield attribute.value
        elif attribute.type == _GRAPHS and not attribute.is_ref():
            yield from attribute.value


def has_body(node: ir.Node) -> bool:
    return next(bodies(node), None) is not None


def all_graphs(graph: ir.Graph) -> Iterator[ir.Graph]:
    """The graph and its bodies at every depth, outer before inner."""
    yield graph
    for node in graph:
        for body in bodies(node):
            yield from all_graphs(body)


def all_nodes(graph: ir.Graph) -> Iterator[ir.Node]:
    """The nodes at every depth, each before those of its bodies."""
    for node in graph:
        yield node
        for body in bodies(node):
            yield from all_nodes(body)


def root_graphs(model: ir.Model) -> list[ir.Graph]:
    """The main graph, then the body of each local function."""
    return [model.graph, *(function.graph for function in model.functions.values())]


def defined_values(graph: ir.Graph) -> Iterator[ir.Value]:
    """The values that this graph itself defines, each once."""
    yield from graph.inputs
    yield from (value for value in graph.initializers.values() if not value.is_graph_input())
    for node in graph:
        yield from node.outputs


def captures(body: ir.Graph) -> list[ir.Value]:
    """The values of outer scopes that a body reads at any depth, in order of first use."""
    local = set(defined_values(body))
    read = [value for node in body for value in reads(node)]
    return [value for value in dict.fromkeys([*read, *body.outputs]) if value not in local]


def reads(node: ir.Node) -> list[ir.Value]:
    """All that a node depends on: its inputs, and what its bodies capture."""
    values = [value for value in node.inputs if value is not None]
    for body in bodies(node):
        values += captures(body)
    return values


def detach(node: ir.Node) -> None:
    """Make a node that is being thrown away, and those in its bodies, stop counting as users."""
    for index in range(len(node.inputs)):
        node.replace_input_with(index, None)
    for body in bodies(node):
        for inner in body:
            detach(inner)

"""What depends on what, among nodes that are in order."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence

import onnx_ir as ir

from onnxscript_ext.graphs.walk import detach, reads


def needed(
    nodes: Sequence[ir.Node], results: Iterable[ir.Value], given: Container[ir.Value] = ()
) -> list[ir.Node]:
    """Those of the sorted nodes that compute the results from the given values, in order."""
    wanted = set(results)
    found = []
    for node in reversed(nodes):
        if any(value in wanted and value not in given for value in node.outputs):
            found.append(node)
            wanted.update(reads(node))
    return found[::-1]


def dependents(nodes: Iterable[ir.Node], values: Iterable[ir.Value]) -> set[ir.Value]:
    """The values, and all that the nodes compute from them."""
    found = set(values)
    for node in nodes:
        if not found.isdisjoint(reads(node)):
            found.update(node.outputs)
    return found


def drop_unneeded(graph: ir.Graph) -> None:
    """Remove the nodes that no output of the graph needs. The bodies of the others stay whole."""
    dead = set(graph).difference(needed(list(graph), graph.outputs))
    for node in dead:
        detach(node)
    graph.remove(dead)

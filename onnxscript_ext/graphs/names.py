"""Names that are unique in a whole model, as onnxruntime needs them."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnxscript_ext.graphs.walk import all_graphs, defined_values


class NameSupply:
    """Hands out each name once: ``h``, then ``h_1``, ``h_2`` and so on."""

    def __init__(self) -> None:
        self._next_suffix: dict[str, int] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._next_suffix

    def take(self, wanted: str) -> str:
        """The wanted name if it is free, else the next free one like it."""
        name = wanted
        while name in self._next_suffix:
            name = f"{wanted}_{self._next_suffix[wanted]}"
            self._next_suffix[wanted] += 1
        self._next_suffix[name] = 1
        return name


def name_of(node: ir.Node) -> str:
    """The node's name, or else that of its first output."""
    return node.name or next((value.name for value in node.outputs if value.name), "")


def make_names_unique(root: ir.Graph) -> None:
    """Rename values and nodes whose name is taken at any depth.

    The root's inputs and outputs keep their names, and so does every name that is used once.
    """
    graphs = list(all_graphs(root))
    defined = [value for graph in graphs for value in defined_values(graph)]
    values = NameSupply()
    clashes = []
    for value in dict.fromkeys([*root.inputs, *root.outputs, *defined]):
        if value.name == "" and not value.uses() and not value.is_graph_output():
            continue  # An optional output that is left out.
        if not value.name or value.name in values:
            clashes.append(value)
        else:
            values.take(value.name)
    for value in clashes:
        value.name = values.take(value.name or "value")

    nodes = NameSupply()
    for graph in graphs:
        for node in graph:
            if node.name:
                node.name = nodes.take(node.name)


def keep_bodies_apart(main: ir.Graph, functions: Sequence[ir.Graph]) -> None:
    """Rename values in the bodies inside functions, if the model has their names elsewhere.

    onnxruntime keeps those names when it expands a call, and takes them for the caller's values.
    """
    roots = [main, *functions] if functions else []
    inner = [body for root in functions for body in all_graphs(root) if body is not root]
    movable = dict.fromkeys(value for body in inner for value in defined_values(body))
    names = NameSupply()
    for value in (v for root in roots for graph in all_graphs(root) for v in defined_values(graph)):
        if value not in movable and value.name and value.name not in names:
            names.take(value.name)
    for value in movable:
        if value.name:
            value.name = names.take(value.name)

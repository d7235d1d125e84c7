"""The boxes within boxes of a drawing: bodies, calls, and the modules of a large graph."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import dataclass

import onnx_ir as ir

from onnxscript_ext.graphs.constants import is_constant
from onnxscript_ext.graphs.inlining import ExpandedCall, calls_around
from onnxscript_ext.graphs.walk import all_nodes, bodies

READABLE_BOXES = 300
"""Unless a depth is given, a drawing is folded until it has no more than about this many."""

_MODULES_FROM = 60  # Nodes in one graph.
_MAX_MODULE_DEPTH = 8


@dataclass
class Group:
    """The nodes of one function call, or of one module."""

    title: str
    members: list[ir.Node | Group]

    def nodes(self) -> Iterator[ir.Node]:
        for member in self.members:
            yield from member.nodes() if isinstance(member, Group) else [member]


class Nesting:
    """What is drawn of a graph, given the values that are written as text and need no box."""

    def __init__(self, root: ir.Graph, written: Set[ir.Value]) -> None:
        self._root = root
        self._left_out = {node for node in all_nodes(root) if is_constant(node)}

        def is_needless(value: ir.Value) -> bool:
            users = [use.node for use in value.uses()]
            unused = users and self._left_out.issuperset(users) and not value.is_graph_output()
            return value in written or bool(unused)

        for node in reversed(list(all_nodes(root))):
            if node.outputs and all(map(is_needless, node.outputs)):
                self._left_out.add(node)

    def members(self, graph: ir.Graph) -> list[ir.Node | Group]:
        """The graph's nodes, grouped by call or by module.

        Exporters name nodes by module, as in /layer.0/attention/Add.
        """
        nodes = [node for node in graph if node not in self._left_out]

        def path(node: ir.Node) -> list[ExpandedCall | str]:
            modules = (node.name or "").split("/")[:-1] if len(nodes) >= _MODULES_FROM else []
            return [*(calls_around(node) or [name for name in modules if name][:_MAX_MODULE_DEPTH])]

        return _group({node: path(node) for node in nodes})

    def readable_depth(self) -> int:
        """The greatest depth at which the drawing is not crowded; 0 if it is at any."""
        boxes: Counter[int] = Counter()

        def count(members: list[ir.Node | Group], level: int) -> None:
            boxes[level] += len(members)
            for member in members:
                if isinstance(member, Group):
                    count(member.members, level + 1)
                else:
                    for body in bodies(member):
                        count(self.members(body), level + 1)

        count(self.members(self._root), 0)
        totals = itertools.accumulate(boxes[level] for level in range(len(boxes)))
        return max(sum(total <= READABLE_BOXES for total in totals) - 1, 0)


def _group(paths: dict[ir.Node, list[ExpandedCall | str]]) -> list[ir.Node | Group]:
    parts: dict[ir.Node | ExpandedCall | str, dict[ir.Node, list[ExpandedCall | str]]] = {}
    for node, path in paths.items():
        parts.setdefault(path[0] if path else node, {})[node] = path[1:]
    members: list[ir.Node | Group] = []
    for key, part in parts.items():
        if isinstance(key, ExpandedCall):
            members.append(Group(key.function, _group(part)))
        elif isinstance(key, ir.Node) or len(part) == 1:
            members += part
        elif len(inner := _group(part)) == 1 and isinstance(only := inner[0], Group):
            members.append(Group(f"{key}/{only.title}", only.members))
        else:
            members.append(Group(key, inner))
    return members


def named_bodies(node: ir.Node) -> list[tuple[str, ir.Graph]]:
    """The node's bodies with the names of their attributes, an If's `then` before its `else`."""
    found = [
        (name, body)
        for name, attribute in node.attributes.items()
        for body in (attribute.value if isinstance(attribute.value, tuple) else [attribute.value])
        if isinstance(body, ir.Graph)
    ]
    return sorted(found, key=lambda pair: pair[0] != "then_branch")

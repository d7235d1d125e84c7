"""The boxes within boxes of a drawing: bodies, calls, and the modules of a large graph."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from onnxscript_ext.graphs.calls import Call, calls_around
from onnxscript_ext.graphs.walk import bodies
from onnxscript_ext.reports.constants import is_constant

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


def grouped(graph: ir.Graph) -> list[ir.Node | Group]:
    """The nodes that compute something. Exporters name them by module: /layer.0/attention/Add."""
    nodes = [node for node in graph if not is_constant(node)]

    def path(node: ir.Node) -> list[Call | str]:
        modules = (node.name or "").split("/")[:-1] if len(nodes) >= _MODULES_FROM else []
        return [*(calls_around(node) or [name for name in modules if name][:_MAX_MODULE_DEPTH])]

    return _group({node: path(node) for node in nodes})


def _group(paths: dict[ir.Node, list[Call | str]]) -> list[ir.Node | Group]:
    parts: dict[ir.Node | Call | str, dict[ir.Node, list[Call | str]]] = {}
    for node, path in paths.items():
        parts.setdefault(path[0] if path else node, {})[node] = path[1:]
    members: list[ir.Node | Group] = []
    for key, part in parts.items():
        if isinstance(key, Call):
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


def readable_depth(graph: ir.Graph) -> int:
    """The greatest depth at which the drawing is not crowded; 0 if it is at any."""
    boxes: Counter[int] = Counter()

    def count(members: list[ir.Node | Group], level: int) -> None:
        boxes[level] += len(members)
        for member in members:
            if isinstance(member, Group):
                count(member.members, level + 1)
            else:
                for body in bodies(member):
                    count(grouped(body), level + 1)

    count(grouped(graph), 0)
    totals = itertools.accumulate(boxes[level] for level in range(len(boxes)))
    return max(sum(total <= READABLE_BOXES for total in totals) - 1, 0)

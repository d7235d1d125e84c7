"""Compute each value once: within a graph, and across a graph and the bodies in it."""

from __future__ import annotations

from collections import ChainMap, Counter, defaultdict
from collections.abc import Hashable

import onnx_ir as ir

from onnxscript_ext.graphs.equality import node_key
from onnxscript_ext.graphs.walk import all_nodes, bodies, has_body
from onnxscript_ext.simplifier.half_precision import may_be_wider
from onnxscript_ext.simplifier.workspace import Workspace


def merge_repeats(work: Workspace) -> None:
    """Merge the nodes that compute the same thing.

    Two nodes are one if they have the same key, or provably hold the same sizes.
    """
    _Merger(work).visit(work.root, ChainMap())


class _Merger:
    def __init__(self, work: Workspace) -> None:
        self._work = work
        self._seen: dict[Hashable, list[ir.Node]] = defaultdict(list)  # In bodies.
        self._owners: dict[ir.Graph, ir.Node] = {}
        self._positions: dict[ir.Node, int] = {}
        self._outlines = Counter(map(_outline, filter(has_body, all_nodes(work.root))))

    def visit(self, graph: ir.Graph, visible: ChainMap[Hashable, ir.Node]) -> None:
        work = self._work
        for node in list(graph):
            if node.graph is None:
                continue
            self._positions[node] = len(self._positions)
            keys = self._keys(node)
            earlier = (visible[key] for key in keys if key in visible)
            twin = next((other for other in earlier if other.graph is not None), None)
            if twin is not None and self._merge(node, twin):
                continue
            if keys and not has_body(node):
                self._absorb_inner_twins(node, keys[0])
            for body in work.open_bodies(node):
                self._owners[body] = node
                self.visit(body, visible.new_child())
            visible.update(dict.fromkeys(keys, node))  # Its own bodies cannot read its result.

    def _keys(self, node: ir.Node) -> list[Hashable]:
        # The Identity nodes that are left give outputs a node of their own.
        if node.op_type == "Identity":
            return []
        # The key of a body is long, and of no use unless another node could have the same.
        is_unique = has_body(node) and self._outlines[_outline(node)] < 2
        keys = [] if is_unique else [node_key(node)]
        if len(node.outputs) == 1:
            known = self._work.type_of(node.outputs[0])
            if known.data and known.shape is not None and None not in (*known.data, *known.shape):
                keys.append(known)
        return keys if keys and self._work.is_pure(node) else []

    def _merge(self, node: ir.Node, twin: ir.Node) -> bool:
        if not all(map(self._work.can_replace, node.outputs)):
            return False
        is_wide = (may_be_wider(value, self._work.inferencer) for value in node.outputs)
        if node.graph is not twin.graph and any(is_wide):
            return False
        self._work.note("repeated-node", node)
        self._work.replace(node, twin.outputs)
        return True

    def _absorb_inner_twins(self, node: ir.Node, key: Hashable) -> None:
        """Move the node ahead of earlier bodies that repeat it. It runs anyway, so that is free."""
        graph = node.graph
        if graph is None:
            return
        twins, holders = self._seen[key], []
        while twins and self._positions[twins[-1]] > self._entered(graph):
            twin = twins.pop()
            if (holder := self._holder(twin, graph)) is None:
                continue
            users = [user for value in twin.outputs for user in value.consumers()]
            if self._merge(twin, node):
                holders.append(holder)
                for user in users:
                    if user in self._positions and (keys := self._keys(user)):
                        self._seen[keys[0]].append(user)
        if holders:
            graph.insert_before(min(holders, key=self._positions.__getitem__), node)
        if graph is not self._work.root:
            twins.append(node)

    def _entered(self, graph: ir.Graph) -> int:
        return self._positions[self._owners[graph]] if graph in self._owners else -1

    def _holder(self, inner: ir.Node, graph: ir.Graph) -> ir.Node | None:
        """The node of ``graph`` in one of whose bodies ``inner`` is."""
        while inner.graph is not None and inner.graph in self._owners:
            inner = self._owners[inner.graph]
            if inner.graph is graph:
                return inner
        return None


def _outline(node: ir.Node) -> Hashable:
    """What nodes with the same key have in common, at a glance."""
    return node.op_type, *sorted(map(len, bodies(node)))

"""Fold the work on a weight as a whole, where no single node of it would pay.

Three Slices that cut a weight apart, or the same Transpose in both branches of an If, free the
weight only together.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

import onnx_ir as ir

from onnxscript_ext.graphs.equality import node_key
from onnxscript_ext.simplifier.evaluation import NotComputable, bytes_of, evaluate, why_not_foldable
from onnxscript_ext.simplifier.rules.folding import ALLOWANCE
from onnxscript_ext.simplifier.workspace import Workspace

MAX_SCRATCH = 2**24
"""The most bytes that a group may expand to on the way to a small result."""


def fold_shared_weights(work: Workspace) -> None:
    """Fold each group of nodes that works on the same weights as a whole.

    All constant work is tried first, and then only the nodes that do not expand their inputs.
    """
    for may_expand in (True, False):
        for group in _groups(work, may_expand):
            _fold_group(group, work)


def _groups(work: Workspace, may_expand: bool) -> list[list[ir.Node]]:
    """Nodes that depend on constants alone, grouped by the weights and results that they share."""
    sizes: dict[ir.Value, int] = {}
    leaders: dict[ir.Value | ir.Node, ir.Value | ir.Node] = {}

    def leader(item: ir.Value | ir.Node) -> ir.Value | ir.Node:
        while (above := leaders.get(item, item)) is not item:
            leaders[item] = leaders.get(above, above)
            item = above
        return item

    nodes = []
    for graph in work.graphs():
        for node in graph:
            inputs = [value for value in node.inputs if value is not None]
            if not all(value in sizes or work.tensor_of(value) is not None for value in inputs):
                continue
            made = [bytes_of(value, work) for value in node.outputs]
            if None in made or why_not_foldable(node, work):
                continue
            read = {value: bytes_of(value, work) or 0 for value in inputs}
            if not may_expand and sum(filter(None, made)) > sum(read.values()) + ALLOWANCE:
                continue
            nodes.append(node)
            for value, size in read.items():
                if value in sizes or size > ALLOWANCE:
                    leaders[leader(value.producer() or value)] = leader(node)
            sizes.update({value: size or 0 for value, size in zip(node.outputs, made, strict=True)})
    groups = defaultdict(list)
    for node in nodes:
        groups[leader(node)].append(node)
    return [group for group in groups.values() if len(group) > 1]


def _fold_group(group: list[ir.Node], work: Workspace) -> None:
    members = set(group)

    def escapes(value: ir.Value) -> bool:
        return value.is_graph_output() or not members.issuperset(value.consumers())

    # Equal nodes in sibling bodies give one result.
    first: dict[Hashable, ir.Node] = {}
    aliases: dict[ir.Value, ir.Value] = {}
    for node in group:
        twin = first.setdefault(node_key(node, aliases), node)
        aliases.update(zip(node.outputs, twin.outputs, strict=True))
    results = {aliases[value] for value in aliases if escapes(value)}
    tensors = {v: t for n in group for v in n.inputs if v and (t := work.tensor_of(v)) is not None}
    freed = sum(t.nbytes for v, t in tensors.items() if t.nbytes > ALLOWANCE and not escapes(v))
    sizes = {value: bytes_of(value, work) or 0 for value in aliases.values()}
    if sum(sizes[value] for value in results) > freed + ALLOWANCE:
        return
    if max(sizes.values()) > max(2 * freed, MAX_SCRATCH):
        return

    readers = {aliases.get(v, v): node for node in first.values() for v in node.inputs if v}
    try:
        for node in first.values():
            read = [aliases.get(value, value) for value in node.inputs if value is not None]
            for index, value in enumerate(node.outputs):
                tensors[value] = evaluate(node, index, [tensors[v] for v in read], work)
            for value in set(read) - results:
                if readers[value] is node:
                    del tensors[value]
    except NotComputable:
        return
    constants = {value: work.constant(tensors[value]) for value in sizes if value in results}
    for node in group:
        work.note("fold-constant", node)
    for node in reversed(group):
        if node.graph is not None:
            work.replace(node, [constants.get(aliases[value]) for value in node.outputs])

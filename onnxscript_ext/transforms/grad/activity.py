"""Which values lie between the arguments and the results of a gradient. Only those are active."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import onnx_ir as ir

from onnxscript_ext.graphs import walk
from onnxscript_ext.graphs.loops import view_loop
from onnxscript_ext.shapes.types import Type, innermost
from onnxscript_ext.transforms.grad.table import RULES, Rule

_Edges = dict[ir.Value, list[ir.Value]]


def active_values(
    graph: ir.Graph,
    arguments: Iterable[ir.Value],
    results: Iterable[ir.Value],
    type_of: Callable[[ir.Value], Type],
) -> set[ir.Value]:
    """The values, at any depth, through which a derivative passes from an argument to a result."""
    forwards: _Edges = defaultdict(list)
    backwards: _Edges = defaultdict(list)
    for node in walk.all_nodes(graph):
        for source, target in _influences(node):
            if may_be_float(type_of(source)) and may_be_float(type_of(target)):
                forwards[source].append(target)
                backwards[target].append(source)
    return _reached(arguments, forwards) & _reached(results, backwards)


def may_be_float(known: Type) -> bool:
    """Whether a value of this type may hold floats."""
    dtype = innermost(known).dtype
    return dtype is None or dtype.is_floating_point()


def rule_for(node: ir.Node) -> Rule | None:
    """The node's entry in the table of rules."""
    return RULES.get(("" if walk.is_standard(node) else node.domain, node.op_type))


def _influences(node: ir.Node) -> Iterator[tuple[ir.Value, ir.Value]]:
    """Each value that the node reads or passes on, with a value that varies with it."""
    if (view := view_loop(node)) is not None:
        for state in view.states:
            for source in (state.initial, state.updated):
                yield from ((source, state.inner), (source, state.final))
        yield from ((scanned.outer, scanned.inner) for scanned in view.scanned)
        yield from ((stacked.inner, stacked.outer) for stacked in view.stacked)
    elif walk.is_standard(node, "If"):
        for arm in walk.bodies(node):
            yield from zip(arm.outputs, node.outputs, strict=True)
    else:
        entry = rule_for(node)
        smooth = None if entry is None else entry.inputs
        sources = [v for k, v in enumerate(node.inputs) if v and (smooth is None or k in smooth)]
        sources += [value for body in walk.bodies(node) for value in walk.captures(body)]
        yield from ((source, target) for source in sources for target in node.outputs)


def _reached(starts: Iterable[ir.Value], edges: _Edges) -> set[ir.Value]:
    found = set(starts)
    pending = list(found)
    while pending:
        fresh = set(edges.get(pending.pop(), ())) - found
        found |= fresh
        pending += fresh
    return found

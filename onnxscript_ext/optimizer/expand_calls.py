"""Choosing the local functions that would hide a loop, or the work in one, to expand them."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.graphs.inlining import MAX_EXPANDED_NODES, common_opsets, expand_in_main_graph
from onnxscript_ext.graphs.loops import holds_loop, is_loop
from onnxscript_ext.graphs.walk import GRAPH_ATTRIBUTES, all_nodes, bodies, root_graphs
from onnxscript_ext.operators.schemas import schema_of
from onnxscript_ext.simplifier.report import Note, Report


def inline_around_loops(model: ir.Model, report: Report) -> None:
    """Inline the functions that hold a loop and those that a loop calls, at any depth."""
    functions = model.functions
    nodes = [node for root in root_graphs(model) for node in all_nodes(root)]
    calls = {
        key: [n.op_identifier() for n in all_nodes(f.graph) if n.op_identifier() in functions]
        for key, f in functions.items()
    }
    holders = {k for k, f in functions.items() if holds_loop(f.graph)}
    while more := {k for k in functions if k not in holders and not holders.isdisjoint(calls[k])}:
        holders |= more
    in_loops = (n for loop in filter(is_loop, nodes) for b in bodies(loop) for n in all_nodes(b))
    called = {node.op_identifier() for node in in_loops}.intersection(functions)
    while more := {callee for key in called for callee in calls[key]} - called:
        called |= more

    sizes: dict[ir.OperatorIdentifier, int] = {}

    def size(key: ir.OperatorIdentifier) -> int:
        if key not in sizes:
            sizes[key] = len(functions[key]) + sum(map(size, calls[key]))
        return sizes[key]

    wanted = {key: f for key, f in functions.items() if key in holders or key in called}
    total = sum(size(n.op_identifier()) for n in nodes if n.op_identifier() in wanted)
    takes_graphs = {node.op_identifier() for node in nodes if _has_graph_attribute(node)}
    chosen, opsets = set(), common_opsets(model)
    for key, function in wanted.items():
        if total > MAX_EXPANDED_NODES:
            reason = f"the functions would expand to over {MAX_EXPANDED_NODES:,} nodes"
        elif key in takes_graphs or _has_graph_attribute(function):
            reason = "it takes a graph as an attribute"
        else:
            reason = _obstacle(function, opsets)
        report.append(Note("inline", f"function {function.name}", not reason, reason))
        if not reason:
            chosen.add(key)
    if chosen:
        expand_in_main_graph(model, chosen)


def _has_graph_attribute(owner: ir.Node | ir.Function) -> bool:
    return any(attribute.type in GRAPH_ATTRIBUTES for attribute in owner.attributes.values())


def _obstacle(function: ir.Function, opsets: dict[str, int]) -> str:
    """Why the function's nodes cannot stand in a graph with these versions. Empty if they can."""
    for node in all_nodes(function.graph):
        own, common = (schema_of(node, imports) for imports in (function.opset_imports, opsets))
        if (own and own.since) != (common and common.since):
            return f"it imports another version of {node.op_type} than the model"
    if any(value.producer() is None for value in function.outputs):
        return "it returns one of its inputs"
    return ""

"""Remove what no output depends on: nodes, weights, and the parts of If, Loop and Scan."""

from __future__ import annotations

import onnx_ir as ir

from onnxscript_ext.graphs.loops import LoopView, rebuild_loop, view_loop
from onnxscript_ext.graphs.walk import bodies, detach, reads
from onnxscript_ext.shapes.types import MAX_CONTENTS
from onnxscript_ext.simplifier.workspace import Workspace, keep_parts


def remove_dead(work: Workspace) -> None:
    """Remove the nodes, weights and parts of control flow that no output depends on.

    What is needed is found for all depths at once, because a state may be read only by itself.
    """
    needs: dict[ir.Value | ir.Node, list[ir.Value | ir.Node]] = {}
    for graph in work.graphs():
        for node in graph:
            if work.open_bodies(node):
                _record_parts(node, needs, work)
    live: set[ir.Value | ir.Node] = set()
    pending: list[ir.Value | ir.Node] = list(work.root.outputs)
    while pending:
        if (item := pending.pop()) in live:
            continue
        live.add(item)
        if isinstance(item, ir.Node):
            pending += needs[item] if item in needs else reads(item)
        else:
            pending += needs.get(item, ())
            if (producer := item.producer()) is not None:
                pending.append(producer)

    _prune(work.root, live, work)
    for name, value in list(work.root.initializers.items()):
        if value not in live and not value.is_graph_input() and not work.is_named_in_a_note(value):
            if value.const_value is not None and value.const_value.size > MAX_CONTENTS:
                work.note("unused-weight", name)
            work.drop(value)


def _record_parts(
    node: ir.Node, needs: dict[ir.Value | ir.Node, list[ir.Value | ir.Node]], work: Workspace
) -> None:
    """Record what a node with bodies needs to run, and what its outputs and body inputs need."""
    if node.op_type == "If":
        needs[node] = [value for value in node.inputs if value is not None]
        for index, output in enumerate(node.outputs):
            needs[output] = [branch.outputs[index] for branch in bodies(node)]
    elif (view := view_loop(node)) is None or (view.control is not None and work.opset < 11):
        needs[node] = [value for value in node.inputs if value is not None]
        needs[node] += [value for body in bodies(node) for value in body.outputs]
        needs[node] += [*node.outputs, *(v for body in bodies(node) for v in body.inputs)]
    else:
        for state in view.states:
            needs[state.final] = [state.inner]
            needs[state.inner] = [state.initial, state.updated]
        needs.update({stacked.outer: [stacked.inner] for stacked in view.stacked})
        needs.update({scanned.inner: [scanned.outer] for scanned in view.scanned})
        if (control := view.control) is not None:
            given = (control.trips, control.condition, control.updated_condition)
            needs[node] = [value for value in given if value is not None]
        else:  # A Scan takes its length from its inputs, so one of them has to stay.
            cheapest = min(
                view.scanned, key=lambda s: (not s.inner.uses(), s.outer.producer() is not None)
            )
            needs[node] = [cheapest.inner]


def _prune(graph: ir.Graph, live: set[ir.Value | ir.Node], work: Workspace) -> None:
    # Users go before their producers, so that a dropped output has none left.
    dead = []
    for node in list(reversed(graph)):
        if node not in live:
            work.note("dead-node", node)
            dead.append(node)
            detach(node)
        elif inner := work.open_bodies(node):
            if node.op_type == "If":
                _prune_branches(node, live, work)
            elif (view := view_loop(node)) is not None:
                _prune_loop(view, live, work)
            for body in inner:
                _prune(body, live, work)
    graph.remove(dead)  # At once, since each call goes through all the graph's outputs.


def _prune_branches(node: ir.Node, live: set[ir.Value | ir.Node], work: Workspace) -> None:
    kept = [index for index, output in enumerate(node.outputs) if output in live]
    if len(kept) == len(node.outputs):
        return
    work.note("unused-output", node)
    for branch in bodies(node):
        branch.outputs[:] = [branch.outputs[index] for index in kept]
    keep_parts(node, node.inputs, kept)


def _prune_loop(view: LoopView, live: set[ir.Value | ir.Node], work: Workspace) -> None:
    dropped = [("unused-state", s.inner) for s in view.states if s.inner not in live]
    dropped += [("unused-scan-input", s.inner) for s in view.scanned if s.inner not in live]
    dropped += [("unused-output", s.outer) for s in view.stacked if s.outer not in live]
    for rule, value in dropped:
        work.note(rule, view.node, value.name or "")
    if dropped:
        view.states = [state for state in view.states if state.inner in live]
        view.scanned = [scanned for scanned in view.scanned if scanned.inner in live]
        view.stacked = [stacked for stacked in view.stacked if stacked.outer in live]
        rebuild_loop(view)

"""State that never changes becomes a capture, and what a loop reads or stacks twice is merged."""

from __future__ import annotations

from collections import defaultdict

import onnx_ir as ir

from onnxscript_ext.graphs.loops import LoopView, StateValue, view_loop
from onnxscript_ext.shapes.types import OptionalType
from onnxscript_ext.simplifier.workspace import Workspace


def trim_loops(work: Workspace) -> None:
    """Bypass each loop's unchanging state, and whatever it reads or stacks twice.

    This only redirects readers. ``remove_dead`` then drops the parts that have none.
    """
    for graph in work.graphs():
        for node in graph:
            if work.open_bodies(node) and (view := view_loop(node)) is not None:
                _trim(view, work)


def _trim(view: LoopView, work: Workspace) -> None:
    def redirect(rule: str, old: ir.Value, new: ir.Value) -> None:
        if (old.uses() or old.is_graph_output()) and work.can_replace(old):
            work.note(rule, view.node, old.name or "")
            copies = work.redirect(old, new)
            if old.producer() is view.node:
                view.node.append(copies)
            else:
                view.body.extend(copies)

    for state in _unchanging_states(view.states, work):
        redirect("fixed-state", state.inner, state.initial)
        redirect("fixed-state", state.final, state.initial)
    first: dict[object, ir.Value] = {}
    for scanned in view.scanned:
        same = first.setdefault(("in", scanned.outer, scanned.axis, scanned.reverse), scanned.inner)
        if same is not scanned.inner:
            redirect("repeated-scan-input", scanned.inner, same)
    for stacked in view.stacked:
        key = ("out", _source(stacked.inner, work), stacked.axis, stacked.reverse)
        if (same := first.setdefault(key, stacked.outer)) is not stacked.outer:
            redirect("repeated-output", stacked.outer, same)


def _unchanging_states(states: list[StateValue], work: Workspace) -> list[StateValue]:
    """The states that are only ever given their first value, or another fixed state that has it."""
    firsts = {state.inner: _source(state.initial, work) for state in states}
    copies = defaultdict(list)
    changing = []
    for state in states:
        source = _source(state.updated, work)
        copies[source].append(state.inner)
        # A Loop may take an optional in and hand its contents on.
        is_optional = isinstance(work.inferencer.type_of(state.initial), OptionalType)
        if is_optional or firsts.get(source, source) is not firsts[state.inner]:
            changing.append(state.inner)
    while changing:
        if firsts.pop(inner := changing.pop(), None) is not None:
            changing += copies[inner]
    return [state for state in states if state.inner in firsts]


def _source(value: ir.Value, work: Workspace) -> ir.Value:
    while (copy := work.producer_of(value, "Identity")) and copy.inputs[0] is not None:
        value = copy.inputs[0]
    return value

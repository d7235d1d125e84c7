"""Merge the states of a loop that start alike and are updated alike.

Keras's masked layers carry the last output beside the hidden state, although the two never differ.
"""

from __future__ import annotations

import itertools

import onnx_ir as ir

from onnxscript_ext.graphs.equality import node_key
from onnxscript_ext.graphs.loops import StateValue, view_loop
from onnxscript_ext.graphs.producers import operands, original
from onnxscript_ext.graphs.walk import has_body
from onnxscript_ext.simplifier.workspace import Workspace

_MAX_STATES = 16  # Each pair is compared.
_MAX_DEPTH = 8
_COMMUTATIVE = ("Add", "Mul")


def merge_equal_states(work: Workspace) -> None:
    """Make a body read only one of two equal states. ``merge_repeats`` then joins their updates."""
    for graph in work.graphs():
        for node in graph:
            view = view_loop(node) if work.open_bodies(node) else None
            if view is None or len(view.states) > _MAX_STATES:
                continue
            for kept, other in itertools.combinations(view.states, 2):
                if _stay_equal(kept, other, work):
                    work.note("repeated-state", node, other.inner.name or "")
                    view.body.extend(work.redirect(other.inner, kept.inner))


def _stay_equal(first: StateValue, second: StateValue, work: Workspace) -> bool:
    """Whether two states, both of them read, are equal at every step, by induction."""
    if not all(s.inner.uses() and not s.inner.is_graph_output() for s in (first, second)):
        return False
    equal = {(first.inner, second.inner): True}

    def same(a: ir.Value | None, b: ir.Value | None, depth: int) -> bool:
        if a is None or b is None:
            return a is b
        a, b = original(a), original(b)
        if a is not b and (a, b) not in equal:
            equal[a, b] = depth < _MAX_DEPTH and same_work(a, b, depth + 1)
        return a is b or equal[a, b]

    def same_work(a: ir.Value, b: ir.Value, depth: int) -> bool:
        x, y = a.producer(), b.producer()
        if x is None or y is None or a.index() != b.index() or not _same_operator(x, y, work):
            return False
        commutes = x.op_type in _COMMUTATIVE and not x.attributes
        orders = [y.inputs, y.inputs[::-1]] if commutes else [y.inputs]
        return any(all(map(same, x.inputs, order, itertools.repeat(depth))) for order in orders)

    return _start_equal(first.initial, second.initial, work) and same(
        first.updated, second.updated, 0
    )


def _start_equal(a: ir.Value, b: ir.Value, work: Workspace) -> bool:
    if a is b:
        return True
    filler = work.uniform(a)
    # Compared as text, which tells 0.0 from -0.0.
    alike = filler is not None and repr(filler) == repr(work.uniform(b))
    return alike and work.type_of(a).dtype == work.type_of(b).dtype and work.same_shape(a, b)


def _same_operator(x: ir.Node, y: ir.Node, work: Workspace) -> bool:
    """Whether the nodes give the same results for the same inputs."""
    if (
        has_body(x)
        or has_body(y)
        or not work.is_plain(x)
        or not work.is_pure(x)
        or not work.is_pure(y)
    ):
        return False
    return node_key(x, dict.fromkeys(operands(x))) == node_key(y, dict.fromkeys(operands(y)))

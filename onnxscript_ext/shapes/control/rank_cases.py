"""Settling an If whose branches differ in rank, by what comes after it.

PyTorch exports ``x.squeeze(k)`` as an If on whether that size is 1. Often the nodes that follow
can only run in one of the two cases, which is then a constraint of the model.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import onnx_ir as ir

from onnxscript_ext.dims.expr import terms_of
from onnxscript_ext.dims.facts import Relation
from onnxscript_ext.graphs.walk import bodies, is_standard
from onnxscript_ext.shapes.contents.conditions import equivalent_relation
from onnxscript_ext.shapes.findings import Requirement

if TYPE_CHECKING:
    from onnxscript_ext.shapes.inferencer import Inferencer

_LOOKAHEAD = 100
_FIXED_RANKS = ("Conv", "ConvTranspose", "GRU", "LSTM", "RNN")


def settle_rank(inferencer: Inferencer, nodes: Sequence[ir.Node], index: int) -> bool:
    """If an inferred If lost a rank, and only equality lets the graph go on, assume that.

    True if it looked ahead, after which the If must be inferred again.
    """
    node, ahead = nodes[index], nodes[index : index + _LOOKAHEAD]
    condition = (
        equivalent_relation(inferencer, node.inputs[0]) if _loses_rank(inferencer, node) else None
    )
    if condition is None or condition.sign == ">=" or inferencer.trials.looking_ahead:
        return False
    equal, unequal = Relation(condition.gap, "=="), Relation(condition.gap, "!=")
    if inferencer.facts.holds(equal) is not None:
        return False
    if not _can_go_on(inferencer, ahead, unequal) and _can_go_on(inferencer, ahead, equal):
        offset = dict(terms_of(equal.gap)).get((), 0)
        pair = (equal.gap - offset, -offset)
        inferencer.findings.append(Requirement(node, inferencer.path, (pair,)))
        inferencer.facts = inferencer.facts.assuming(equal)
    return True


def viable_branch(inferencer: Inferencer, node: ir.Node) -> bool | None:
    """The way that an inferred If must go, since the rank from the other surely stops the graph.

    This is a proof, where ``settle_rank`` is an assumption. It changes nothing that was inferred.
    """
    if node.graph is None or not _loses_rank(inferencer, node):
        return None
    later = itertools.dropwhile(lambda other: other is not node, node.graph)
    ahead = list(itertools.islice(later, 1, _LOOKAHEAD))
    if not any(is_standard(other, *_FIXED_RANKS) for other in ahead):
        return None
    then, otherwise = (
        _meets_wrong_rank(inferencer, node, node.attributes[name].as_graph(), ahead)
        for name in ("then_branch", "else_branch")
    )
    return None if then == otherwise else otherwise


def _meets_wrong_rank(
    inferencer: Inferencer, node: ir.Node, branch: ir.Graph, ahead: Sequence[ir.Node]
) -> bool:
    saved = inferencer.types, inferencer.loops, inferencer.findings, inferencer.failed
    taken = dict(zip(node.outputs, map(inferencer.type_of, branch.outputs), strict=True))
    inferencer.types = inferencer.types | taken
    inferencer.loops, inferencer.findings, inferencer.failed = {}, [], set()
    try:
        with inferencer.trials.trial():
            inferencer.infer_nodes(ahead)
        return any(_has_wrong_rank(inferencer, other) for other in ahead)
    finally:
        inferencer.types, inferencer.loops, inferencer.findings, inferencer.failed = saved


def _has_wrong_rank(inferencer: Inferencer, node: ir.Node) -> bool:
    """Whether the first input's rank differs from that of the weights, which no runtime allows."""
    if not is_standard(node, *_FIXED_RANKS):
        return False
    return len({inferencer.tensor_of(value).rank for value in node.inputs[:2]} - {None}) > 1


def _loses_rank(inferencer: Inferencer, node: ir.Node) -> bool:
    for values in zip(*(body.outputs for body in bodies(node)), strict=False):
        if len({inferencer.tensor_of(value).rank for value in values} - {None}) > 1:
            return True
    return False


def _can_go_on(inferencer: Inferencer, nodes: Sequence[ir.Node], case: Relation) -> bool:
    facts, findings = inferencer.facts, len(inferencer.findings)
    inferencer.facts, inferencer.trials.looking_ahead = facts.assuming(case), True
    try:
        with inferencer.trials.trial():
            return inferencer.infer_nodes(nodes) is None
    finally:
        inferencer.facts, inferencer.trials.looking_ahead = facts, False
        del inferencer.findings[findings:]

"""Rules that remove an If or a Loop, or a part of one, when it is known how it will run."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from onnxscript_ext.graphs.equality import graph_key
from onnxscript_ext.graphs.loops import StackedOutput, view_loop
from onnxscript_ext.graphs.walk import bodies
from onnxscript_ext.shapes.control.rank_cases import viable_branch
from onnxscript_ext.shapes.types import OptionalType, TensorType, declared_type
from onnxscript_ext.simplifier.sweep import Replacement, Rule
from onnxscript_ext.simplifier.workspace import Workspace, is_used

_WHERE_DTYPES = ("float32", "float64", "int32", "int64")


def _inline_branch(node: ir.Node, work: Workspace) -> Replacement:
    condition = work.type_of(node.inputs[0]).scalar
    if not isinstance(condition, int):
        if not _are_twins(node):
            return None
        work.inferencer.forget_bodies(node)  # Those types hold only under a branch's condition.
    return _take_branch(node, bool(condition), work)


def _only_viable_branch(node: ir.Node, work: Workspace) -> Replacement:
    """Inline one branch of an If, if the rank that the other gives must make a later node fail."""
    truth = viable_branch(work.inferencer, node)
    if truth is None:
        return None
    work.inferencer.forget_bodies(node)
    return _take_branch(node, truth, work)


def _take_branch(node: ir.Node, truth: bool, work: Workspace) -> Replacement:
    branch = node.attributes["then_branch" if truth else "else_branch"].as_graph()
    nodes, results = list(branch), list(branch.outputs)
    branch.outputs.clear()
    branch.remove(nodes)
    work.emitted += nodes
    return results


def _are_twins(node: ir.Node) -> bool:
    """Whether both branches of an If compute the same."""
    then, otherwise = node.attributes["then_branch"], node.attributes["else_branch"]
    if len(then.value) != len(otherwise.value):
        return False
    return graph_key(then.value) == graph_key(otherwise.value)


def _condition_inside(node: ir.Node, work: Workspace) -> None:
    """Replace an If's condition by a constant in its branches, which decides inner Ifs on it."""
    condition = node.inputs[0]
    if condition is None or (shape := work.shape_of(condition)) is None:
        return
    for side, truth in (("then_branch", True), ("else_branch", False)):
        for graph in work.graphs(node.attributes[side].as_graph()):
            for inner in graph:
                if work.is_plain(inner, "If", "Not", "Where") and inner.inputs[0] is condition:
                    work.note("known-condition", inner)
                    inner.replace_input_with(0, work.constant(np.full([1] * len(shape), truth)))


def _same_in_both_branches(node: ir.Node, work: Workspace) -> None:
    """Bypass an output of an If that both branches copy from the same outer value."""
    for index, output in enumerate(node.outputs):
        copies = [work.producer_of(branch.outputs[index], "Identity") for branch in bodies(node)]
        sources = {copy.inputs[0] if copy else None for copy in copies}
        if len(sources) == 1 and (source := sources.pop()) is not None and is_used(output):
            work.note("same-in-both-branches", node, output.name or "")
            node.append(work.redirect(output, source))


def _negated_condition(node: ir.Node, work: Workspace) -> None:
    if (negation := work.feeder_of(node, 0, "Not")) is not None:
        work.note("swap-branches", node)
        then, otherwise = (node.attributes[f"{side}_branch"].value for side in ("then", "else"))
        node.attributes.add(ir.AttrGraph("then_branch", otherwise))
        node.attributes.add(ir.AttrGraph("else_branch", then))
        node.replace_input_with(0, negation.inputs[0])
        work.remove(negation)


def _choice_of_numbers(node: ir.Node, work: Workspace) -> Replacement:
    """In a body, ``1 if c else -1`` becomes a Where, which is faster and can leave a loop."""
    if node.graph is work.root or work.opset < 9 or work.shape_of(node.inputs[0]) != ():
        return None
    numbers = []
    for side in ("then", "else"):
        branch = node.attributes[f"{side}_branch"].as_graph()
        copy = work.producer_of(branch.outputs[0], "Identity") if len(node.outputs) == 1 else None
        number = work.array_of(copy.inputs[0]) if copy and len(branch) == 1 else None
        if copy is None or number is None or number.ndim or number.dtype.name not in _WHERE_DTYPES:
            return None
        if number == 0 and np.signbit(number):  # onnxruntime's Where would lose the sign.
            return None
        numbers.append(copy.inputs[0])
    return [work.emit("Where", [node.inputs[0], *numbers])]


def _skip_idle_loop(node: ir.Node, work: Workspace) -> Replacement:
    view = view_loop(node)
    if view is None or view.control is None:
        return None
    no_trips = work.inferencer.less_equal(work.type_of(view.control.trips).scalar, 0)
    if not no_trips and work.type_of(view.control.condition).scalar != 0:
        return None
    if any(isinstance(work.inferencer.type_of(s.initial), OptionalType) for s in view.states):
        return None
    empties = {s.outer: _no_rows(s, work) for s in view.stacked if is_used(s.outer)}
    if any(array is None for array in empties.values()):
        work.decline("idle-loop", node, "the shape of what it stacks is not declared")
        return None
    stacks = [empties.get(stacked.outer) for stacked in view.stacked]
    constants = [None if array is None else work.constant(array) for array in stacks]
    return [*(state.initial for state in view.states), *constants]


def _no_rows(stacked: StackedOutput, work: Workspace) -> np.ndarray | None:
    """The stacked output of a Loop that never runs.

    onnxruntime gives it the declared shape of a row, with 0 for each symbol.

    None if more can be inferred than is declared, as there is no telling whether it does.
    """
    declared, proved = declared_type(stacked.inner), work.type_of(stacked.inner)
    if not isinstance(declared, TensorType) or declared.shape is None:
        return None
    sizes = [dim if isinstance(dim, int) else 0 for dim in declared.shape]
    inferred = declared.shape if proved.shape is None else proved.shape
    pairs = zip(inferred, sizes, strict=False)
    if len(inferred) != len(sizes) or any(isinstance(a, int) and a != b for a, b in pairs):
        return None
    dtype = proved.dtype or declared.dtype
    if dtype is None or dtype == ir.DataType.STRING or math.prod(filter(None, sizes)) >= 2**48:
        return None
    return np.zeros([0, *sizes], dtype.numpy())


RULES = (
    Rule("decided-branch", ("If",), _inline_branch),
    Rule("only-viable-branch", ("If",), _only_viable_branch),
    Rule("same-in-both-branches", ("If",), _same_in_both_branches),
    Rule("known-condition", ("If",), _condition_inside),
    Rule("swap-branches", ("If",), _negated_condition),
    Rule("choice-of-numbers", ("If",), _choice_of_numbers),
    Rule("idle-loop", ("Loop",), _skip_idle_loop),
)

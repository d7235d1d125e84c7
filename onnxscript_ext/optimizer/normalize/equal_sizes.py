"""A guard under which a loop may count on it that input axes of one name have one size."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial, reduce

import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.graphs.loops import FINISHED
from onnxscript_ext.graphs.producers import operands
from onnxscript_ext.graphs.walk import all_graphs, bodies, is_standard, reads
from onnxscript_ext.optimizer.context import Context
from onnxscript_ext.optimizer.normalize.short_runs import length_first, shortcut
from onnxscript_ext.simplifier.premises import Axis
from onnxscript_ext.transforms.emitter import Emitter
from onnxscript_ext.transforms.fragments import Fragment, ends
from onnxscript_ext.transforms.size_sources import axis_size

_INFALLIBLE = ("Constant", "Identity", "Shape", "Size")


class SizeClaims:
    """Tells which claims of equal sizes the types in each loop rest on."""

    def __init__(self, root: ir.Graph, shared: Mapping[str, Mapping[Axis, Dim]]) -> None:
        self._shared = shared
        sources = {value: frozenset([value]) for value in root.inputs}
        self._sources: dict[ir.Node, frozenset[ir.Value]] = {}
        # In a body, types also rest on the conditions around it. So a whole node counts as one.
        for node in root if shared else ():
            behind = frozenset[ir.Value]().union(*(sources.get(v, ()) for v in reads(node)))
            sources.update(dict.fromkeys(node.outputs, behind))
            inner = (n for body in bodies(node) for graph in all_graphs(body) for n in graph)
            self._sources.update(dict.fromkeys([node, *inner], behind))

    def behind(self, loop: ir.Node) -> list[list[Axis]]:
        """The groups of axes that must each have one size for the loop's types to hold."""
        claims = []
        for axes in self._shared.values():
            found = {size: axis for axis, size in axes.items() if axis.value in self._sources[loop]}
            if len(found) > 1:
                claims.append(list(found.values()))
        return claims


def guard_sizes(context: Context, loop: ir.Node, claims: list[list[Axis]]) -> ir.Node:
    """Replace the loop by an If with a copy of it in each branch. The first may be rewritten."""
    emit = Emitter(context)
    # With its join beside it, a sequence can become a stacked output.
    joins = [
        user
        for value in loop.outputs
        if len(value.uses()) == 1 and not value.is_graph_output()
        for user in value.consumers()
        if is_standard(user, "ConcatFromSequence") and user.graph is loop.graph
    ]

    def copied(into: Emitter) -> Fragment:
        renamed: dict[ir.Value, ir.Value] = {}
        for node in (loop, *joins):
            into.copy(node, renamed)
        return Fragment(into, [renamed[value] for value in ends(loop, joins)])

    conditions = [_all_equal(emit, axes) for axes in claims]
    equal = copied(emit)
    equal.conditions = conditions
    guarded = equal.otherwise(copied(Emitter(context)))
    guard = guarded.emitter.nodes[-1]
    guard.metadata_props[FINISHED] = "equal sizes"
    guarded.replace(loop, joins)
    return guard


def _all_equal(emit: Emitter, axes: list[Axis]) -> ir.Value:
    """Whether the axes have one size. Many take fewer nodes as a vector than in pairs."""
    if len(axes) > 3 and emit.proofs.opset >= 15:
        sizes = emit.concat([axis_size(emit, axis.value, axis.position) for axis in axes], 0)
        ends = (emit.op(end, sizes, keepdims=0) for end in ("ReduceMin", "ReduceMax"))
        return emit.op("Equal", *ends)
    first, *rest = (emit.op("Gather", emit.op("Shape", a.value), a.position) for a in axes)
    return reduce(partial(emit.op, "And"), (emit.op("Equal", first, size) for size in rest))


def merge_with_inner_guard(context: Context, guard: ir.Node, depth: int) -> None:
    """Let the fastest way pass one If and not two, if the first branch is only another guard.

    The result is ``fast if equal and suited else (slow if equal else plain)``. Where a short
    sequence gains nothing that way, its length is tested before all that.
    """
    graph, branch = guard.graph, guard.attributes["then_branch"].as_graph()
    *before, inner = branch
    is_guard = is_standard(inner, "If") and list(inner.outputs) == list(branch.outputs)
    if graph is None or not is_guard or not all(_is_harmless(context, node) for node in before):
        return
    branch.remove(before)

    def branch_of(node: ir.Node, side: str) -> Fragment:
        body, emit = node.attributes[f"{side}_branch"].as_graph(), Emitter(context)
        emit.nodes, outputs = list(body), list(body.outputs)
        body.outputs.clear()
        body.remove(emit.nodes)
        return Fragment(emit, outputs)

    fast, slow, plain = branch_of(inner, "then"), branch_of(inner, "else"), branch_of(guard, "else")
    (equal,), (suited,), loop = operands(guard), operands(inner), plain.emitter.nodes[0]
    # Only in the main graph is there surely room for another level of nesting.
    few_steps = None if depth else shortcut(context, suited, slow, loop)
    slow.conditions, fast.conditions = [equal], [equal, suited]
    merged = fast.otherwise(slow.otherwise(plain))
    merged.emitter.nodes[-1].metadata_props[FINISHED] = "guard"
    if few_steps:
        tests = _computing(equal)
        graph.remove(tests)
        merged.emitter.nodes = [*tests, *before, *merged.emitter.nodes]
        merged = length_first(merged, loop, *few_steps)
    else:
        graph.insert_before(guard, before)
    merged.replace(guard)


def _computing(condition: ir.Value) -> list[ir.Node]:
    """The nodes that ``guard_sizes`` wrote for its condition, in order."""
    found: list[ir.Node] = []
    pending = [condition]
    while pending:
        if node := pending.pop().producer():
            found.append(node)
            pending += operands(node)
    return list(dict.fromkeys(reversed(found)))


def _is_harmless(context: Context, node: ir.Node) -> bool:
    """Whether the node is cheap and cannot fail, whatever the sizes are."""
    if is_standard(node, *_INFALLIBLE) or all(map(context.is_foldable, node.outputs)):
        return True
    if is_standard(node, "Gather"):
        shape, index = node.inputs
        maker = shape and shape.producer()
        return bool(maker and is_standard(maker, "Shape") and index and context.is_foldable(index))
    if is_standard(node, "ReduceSumSquare"):  # The test for finite inputs: one quick pass.
        return len(node.inputs) == 1 and "axes" not in node.attributes
    on_scalars = all(context.type_of(value).rank == 0 for value in reads(node))
    return on_scalars and is_standard(node, "And", "Equal", "Greater", "Less", "Mul")

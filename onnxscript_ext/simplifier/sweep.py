"""One walk over all nodes that infers their types and tries the rules on each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import onnx_ir as ir

from onnxscript_ext.errors import ShapeError
from onnxscript_ext.graphs.outputs import take_over
from onnxscript_ext.shapes.types import TensorType, declared_type
from onnxscript_ext.simplifier.passes.declared_types import stacked_outputs
from onnxscript_ext.simplifier.workspace import Workspace, is_used
from onnxscript_ext.workarounds.sources import is_barrier

Replacement = Sequence[ir.Value | None] | None


class Rule(NamedTuple):
    """A rewrite of one node, with its name in the report and the operators that it is tried on.

    ``rewrite`` returns the values that replace the node's outputs, made with ``work.emit`` and
    ``work.constant``, or None having changed nothing. It must make the graph simpler, because the
    rules are tried again on what it emits.
    """

    name: str
    op_types: Sequence[str]
    """The standard operators that it is tried on. None given means all."""
    rewrite: Callable[[ir.Node, Workspace], Replacement]


class Sweep:
    """A pass that visits every node and applies the first rule that fits it."""

    def __init__(self, rules: Sequence[Rule], *, infer: bool = True) -> None:
        """Index the rules by operator. Without ``infer``, an earlier sweep's types are used."""
        self._infers = infer
        self._general = [rule for rule in rules if not rule.op_types]
        self._rules = {
            op_type: [rule for rule in rules if op_type in rule.op_types or not rule.op_types]
            for op_type in {op_type for rule in rules for op_type in rule.op_types}
        }

    def __call__(self, work: Workspace) -> None:
        self._visit(work.root, None, work)

    def _visit(self, graph: ir.Graph, owner: ir.Node | None, work: Workspace) -> None:
        pending = list(reversed(graph))
        while pending:
            node = pending.pop()
            if node.graph is None or not self._infer(node, work):
                continue
            if work.is_plain(node, "Identity"):
                _skip_identity(node, owner, work)
            elif (added := self._rewrite(node, work)) is not None:
                pending += reversed(added)
            else:
                for body in work.open_bodies(node):
                    self._visit(body, node, work)

    def _rewrite(self, node: ir.Node, work: Workspace) -> list[ir.Node] | None:
        # Before opset 7 broadcasting had other rules, and onnxruntime runs no such model.
        if work.opset < 7 or not work.is_plain(node):
            return None
        if is_barrier(node) and (work.tensor_of(node.inputs[0]) is None or _is_dequantized(node)):
            return None
        if all(map(work.can_replace, node.outputs)):
            for rule in self._rules.get(node.op_type, self._general):
                if (values := rule.rewrite(node, work)) is not None:
                    work.note(rule.name, node)
                    return work.replace(node, values)
        return None

    def _infer(self, node: ir.Node, work: Workspace) -> bool:
        """Infer the node's types. False if it is in a body and cannot run, and so is left alone.

        A body was typed along with its owner, and knowing more: under which condition it runs.
        """
        if self._infers and node.graph is work.root:
            work.inferencer.infer_node(node)
        elif not all(value in work.inferencer.types for value in node.outputs):
            try:
                work.inferencer.infer_node(node)
            except ShapeError:
                return False
        return True


def _skip_identity(node: ir.Node, owner: ir.Node | None, work: Workspace) -> None:
    """Make the readers of an Identity read its input, and remove it if possible.

    An output keeps its Identity unless the node before it can make that output instead.
    """
    (source,), (copy,), graph = node.inputs, node.outputs, node.graph
    assert source is not None and graph is not None
    had_readers = bool(copy.uses())
    for user, index in copy.uses():
        user.replace_input_with(index, source)
    if copy.is_graph_output():
        producer = source.producer()
        is_own = producer is not None and producer.graph is graph and not source.is_graph_output()
        if not is_own or (len(source.uses()) > 1 and _claims_too_much(copy, owner, work)):
            if had_readers:
                work.note("no-op", node)
            return
        take_over(source, copy)
        copy.replace_all_uses_with(source, replace_graph_outputs=True)
    work.note("no-op", node)
    if not is_used(copy):
        work.remove(node)


def _claims_too_much(output: ir.Value, owner: ir.Node | None, work: Workspace) -> bool:
    """Whether the output declares a size that is not proved, and will go on declaring it.

    A runtime would believe that size in the other nodes that read the value.
    """
    stays = work.root is work.model.graph if owner is None else output in stacked_outputs(owner)
    claimed, proved = declared_type(output), work.shape_of(output)
    if not stays or not isinstance(claimed, TensorType) or claimed.shape is None:
        return False
    if proved is None or len(proved) != len(claimed.shape):
        return True
    return any(a is not None and a != b for a, b in zip(claimed.shape, proved, strict=True))


def _is_dequantized(barrier: ir.Node) -> bool:
    """Whether the barrier copies a quantised weight, the one constant that needs a barrier."""
    return any(use.node.op_type == "DequantizeLinear" for use in barrier.outputs[0].uses())

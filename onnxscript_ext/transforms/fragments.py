"""Nodes that stand in for a loop: under a guard where they need one, and in its place."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from onnxscript_ext.graphs.dataflow import needed
from onnxscript_ext.graphs.outputs import owned, take_over
from onnxscript_ext.graphs.source_lines import frames_of, set_origin
from onnxscript_ext.graphs.walk import detach
from onnxscript_ext.transforms.emitter import Emitter, declare_ends


def ends(node: ir.Node, readers: Sequence[ir.Node]) -> list[ir.Value]:
    """The node's outputs, with the result of each reader in the place of what it reads."""
    results = {reader.inputs[0]: reader.outputs[0] for reader in readers}
    return [results.get(value, value) for value in node.outputs]


@dataclass
class Fragment:
    """Nodes that can stand in for a node, wherever all the conditions hold."""

    emitter: Emitter
    outputs: list[ir.Value]
    conditions: list[ir.Value] = field(default_factory=list)

    def otherwise(self, other: Fragment) -> Fragment:
        """An If that runs this fragment when its conditions hold, and else ``other``."""
        emitter = self.emitter
        condition, *more = self.conditions
        for further in more:
            condition = emitter.op("And", condition, further)
        nodes = emitter.keep([condition, *self.outputs])
        emitter.nodes = needed(nodes, [condition])
        before = set(emitter.nodes)
        branches = {
            "then_branch": self._branch([node for node in nodes if node not in before], "fast"),
            "else_branch": other._branch(other.emitter.keep(other.outputs), "fallback"),
        }
        node = ir.node("If", [condition], branches, num_outputs=len(self.outputs), name="")
        emitter.nodes.append(node)
        inferencer = emitter.proofs.inferencer
        for output, inner in zip(node.outputs, self.outputs, strict=True):
            output.name, inferencer.types[output] = inner.name, inferencer.type_of(inner)
        return Fragment(emitter, list(node.outputs))

    def _branch(self, nodes: list[ir.Node], name: str) -> ir.Graph:
        outputs = self._own_outputs(nodes)
        graph = ir.Graph([], outputs, nodes=nodes, name=name)
        declare_ends(self.emitter.proofs, graph)
        return graph

    def _own_outputs(self, nodes: list[ir.Node]) -> list[ir.Value]:
        """The outputs, each made by one of ``nodes`` for it alone. Adds the copies this takes."""
        copies = Emitter(self.emitter.proofs)
        outputs = owned(self.outputs, nodes, lambda value: copies.op("Identity", value))
        nodes += copies.nodes
        return outputs

    def replace(self, old: ir.Node, readers: Sequence[ir.Node] = ()) -> list[ir.Value]:
        """Put the nodes in the place of ``old``. The outputs take over its names and types.

        Each of ``readers`` is the only reader of one output, and is replaced along with it.
        """
        graph, inferencer = old.graph, self.emitter.proofs.inferencer
        assert graph is not None
        results = self._own_outputs(self.emitter.nodes)
        for node in self.emitter.keep(results):
            set_origin(node, frames_of(node) or frames_of(old))
        graph.insert_before(old, self.emitter.nodes)
        for before, after in zip(ends(old, readers), results, strict=True):
            take_over(after, before)
            inferencer.types[after] = inferencer.type_of(before)
            before.replace_all_uses_with(after, replace_graph_outputs=True)
        for node in (*readers, old):
            graph.remove(node)
            detach(node)
        return results

    def discard(self) -> None:
        """Stop counting as a user of the model's values."""
        self.emitter.keep([])

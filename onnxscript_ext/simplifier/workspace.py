"""What every pass is given: one root graph, what is proved about it, and safe ways to edit it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims.algebra import symbols_of
from onnxscript_ext.graphs.annotations import QUANTIZATION_NOTE
from onnxscript_ext.graphs.names import NameSupply, make_names_unique
from onnxscript_ext.graphs.outputs import take_over
from onnxscript_ext.graphs.tensors import SMALL_BYTES
from onnxscript_ext.graphs.walk import all_graphs, bodies, defined_values, detach
from onnxscript_ext.operators.schemas import opset_version
from onnxscript_ext.shapes.inferencer import Inferencer
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.shapes.types import (
    SequenceType,
    Type,
    map_dims,
    type_of_tensor,
)
from onnxscript_ext.simplifier.report import Note, Report, subject_of


class Workspace(Proofs):
    """The main graph or a local function, while it is simplified.

    All its constants, at any depth, are initializers of ``root`` meanwhile.
    """

    def __init__(self, model: ir.Model, root: ir.Graph, notes: Report) -> None:
        opsets = {**model.opset_imports, **root.opset_imports}
        super().__init__(Inferencer(opsets, model.functions, strict=True))
        self.model = model
        self.root = root
        self.notes = notes
        self.declined: dict[ir.Node, Note] = {}
        self.emitted: list[ir.Node] = []
        self.probes: dict[object, bytes] = {}  # What was read of weights to compare them.
        self._unnamed: set[ir.Value] = set()
        self._scales: set[str] = set()
        make_names_unique(root)
        self._names = NameSupply()
        for graph in all_graphs(root):
            for value in defined_values(graph):
                self._names.take(value.name or "")
                self._scales.update(value.meta.get(QUANTIZATION_NOTE, {}).values())

    def restart(self, inputs: Sequence[Type], assume: Sequence[str] = ()) -> None:
        """Forget all types but those of the constants, and start from these of the inputs."""
        known = self.inferencer
        super().__init__(Inferencer(self.opsets, self.model.functions, assume, strict=True))
        types = self.inferencer.types
        types.update({value: known.type_of(value) for value in self.root.initializers.values()})
        known.types.clear()  # It is part of a cycle, and the collector is paused.
        types.update(zip(self.root.inputs, inputs, strict=True))
        for type_ in inputs:
            map_dims(type_, lambda dim: self.inferencer.reserve(symbols_of(dim)))

    # What may be edited

    def open_bodies(self, node: ir.Node) -> list[ir.Graph]:
        """The bodies that passes may edit: those of operators whose meaning we know."""
        if node.op_type not in ("If", "Loop", "Scan", "SequenceMap") or not self.is_plain(node):
            return []
        return [] if node.op_type == "Scan" and self.opset < 9 else list(bodies(node))

    def graphs(self, graph: ir.Graph | None = None) -> Iterator[ir.Graph]:
        """The root and its open bodies at every depth, outer before inner."""
        yield (graph := self.root if graph is None else graph)
        for node in graph:
            for body in self.open_bodies(node):
                yield from self.graphs(body)

    def can_replace(self, value: ir.Value) -> bool:
        """Whether a rule may replace the value.

        It may not if the value is a graph's output, and the Identity of this opset could not make
        it.
        """
        if not value.is_graph_output() or self.opset >= 16:
            return True
        if isinstance(self.inferencer.type_of(value), SequenceType):
            return self.opset >= 14
        return self.opset > 0 and self.type_of(value).dtype is not None

    def is_named_in_a_note(self, constant: ir.Value) -> bool:
        """Whether a note on quantisation refers to the initializer, which must then stay."""
        return constant.name in self._scales

    # Edits

    def note(self, rule: str, subject: ir.Node | str, reason: str = "") -> None:
        """Record a change. The simplifier goes on until a round records none."""
        name = subject if isinstance(subject, str) else subject_of(subject)
        self.notes.append(Note(rule, name, reason=reason))

    def decline(self, rule: str, node: ir.Node, reason: str) -> None:
        """Record why a node stays. It is reported if the node is still there at the end."""
        self.declined[node] = Note(rule, subject_of(node), applied=False, reason=reason)

    def fresh_name(self, hint: str) -> str:
        return self._names.take(hint)

    def constant(self, data: ir.TensorProtocol | np.ndarray | Sequence[int]) -> ir.Value:
        """A new constant. A list of numbers becomes INT64."""
        if isinstance(data, Sequence):
            data = np.array(data, np.int64)
        tensor = ir.Tensor(data) if isinstance(data, np.ndarray) else data
        value = ir.Value(name=self.fresh_name("const"), const_value=tensor)
        self.root.initializers.add(value)
        self.inferencer.types[value] = type_of_tensor(tensor)
        self._unnamed.add(value)
        return value

    def emit(
        self, op_type: str, inputs: Sequence[ir.Value | None], /, **attributes: Any
    ) -> ir.Value:
        """The output of a new node, which goes in before the one that a rule replaces."""
        return self.emit_all(op_type, inputs, 1, **attributes)[0]

    def emit_all(
        self, op_type: str, inputs: Sequence[ir.Value | None], count: int, /, **attributes: Any
    ) -> Sequence[ir.Value]:
        """`emit` for a node with this many outputs."""
        node = ir.node(op_type, inputs, attributes, num_outputs=count, name="")
        for output in node.outputs:
            output.name = self.fresh_name("value")
        self.emitted.append(node)
        self._unnamed.update(node.outputs)
        return node.outputs

    def replace(self, node: ir.Node, values: Sequence[ir.Value | None]) -> list[ir.Node]:
        """Make the node's users read ``values``, and remove it with all that only it needed.

        None stands for an unused output. Returns the nodes that were put in its place.
        """
        graph = node.graph
        assert graph is not None
        added, self.emitted = self.emitted, []
        if added and not added[-1].name:
            added[-1].name = node.name
        for old, new in zip(node.outputs, values, strict=True):
            if new is None:
                continue
            if new in self._unnamed and not old.is_graph_output():
                self._unnamed.remove(new)
                take_over(new, old)
            added += self.redirect(old, new)
        graph.insert_before(node, added)
        self.remove(node)
        return added

    def redirect(self, old: ir.Value, new: ir.Value) -> list[ir.Node]:
        """Make all readers of ``old`` read ``new``.

        A graph's output must come from a node of its own, so the caller has to insert the Identity
        that is returned for one.
        """
        for user, index in old.uses():
            user.replace_input_with(index, new)
        if not old.is_graph_output():
            return []
        if opset_version(self.root.opset_imports) is None:  # A function of nothing but calls.
            self.root.opset_imports[""] = self.opset
        copy = ir.node("Identity", [new], name="")
        take_over(copy.outputs[0], old)
        old.replace_all_uses_with(copy.outputs[0], replace_graph_outputs=True)
        old.name = self.fresh_name("value")
        return [copy]

    def remove(self, node: ir.Node) -> None:
        """Remove a node that nothing reads, then the nodes and weights that this leaves unread."""
        pending = [node]
        while pending:
            node = pending.pop()
            if node.graph is None:
                continue
            operands = dict.fromkeys(value for value in node.inputs if value is not None)
            node.graph.remove(node)
            detach(node)
            for value in operands:
                if (producer := value.producer()) is not None:
                    if not any(map(is_used, producer.outputs)):
                        pending.append(producer)
                elif self._is_weight(value) and not (
                    is_used(value) or self.is_named_in_a_note(value)
                ):
                    self.drop(value)

    def drop(self, constant: ir.Value) -> None:
        """Remove an initializer, and free its data now: cycles keep the value itself for long."""
        del self.root.initializers[constant.name or ""]
        constant.const_value = None

    def _is_weight(self, value: ir.Value) -> bool:
        return (tensor := self.tensor_of(value)) is not None and tensor.nbytes > SMALL_BYTES


def is_used(value: ir.Value) -> bool:
    return value.is_graph_output() or bool(value.uses())


def keep_parts(node: ir.Node, inputs: Sequence[ir.Value | None], outputs: Sequence[int]) -> None:
    """Replace the node by one with these inputs, and only its outputs at these positions."""
    assert node.graph is not None
    kept = [node.outputs[index] for index in outputs if index < len(node.outputs)]
    new = ir.Node(
        node.domain,
        node.op_type,
        inputs,
        node.attributes,
        overload=node.overload,
        num_outputs=len(kept),
        name=node.name,
        doc_string=node.doc_string,
        metadata_props=node.metadata_props,
    )
    for old, output in zip(kept, new.outputs, strict=True):
        take_over(output, old)
        old.replace_all_uses_with(output, replace_graph_outputs=True)
    node.graph.insert_after(node, new)
    node.graph.remove(node)
    node.resize_inputs(0)

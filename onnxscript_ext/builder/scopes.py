"""Graphs under construction, with a type inferred for each value as it is made."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence

import onnx_ir as ir

from onnxscript_ext.builder.weights import Array, Weights, as_ir_tensor, content_key
from onnxscript_ext.errors import LimitReached, ShapeError, TypeMismatch
from onnxscript_ext.graphs.constants import KnownAtLoad
from onnxscript_ext.graphs.outputs import owned
from onnxscript_ext.graphs.source_lines import Frames, set_origin
from onnxscript_ext.graphs.validate import MAX_BODY_DEPTH
from onnxscript_ext.graphs.walk import bodies
from onnxscript_ext.shapes.inferencer import Inferencer
from onnxscript_ext.shapes.types import SequenceType, Type, constants
from onnxscript_ext.workarounds.operands import misshapen_operand

MAX_NODES = 500_000
"""Nodes made in one conversion, counting those of discarded trials."""

_SEQUENCE_IDENTITY_OPSET = 14


class Scope:
    """The nodes of one graph so far. Its values can be used only while it is open."""

    __slots__ = ("constants", "depth", "inputs", "is_open", "nodes", "parent")

    def __init__(self, parent: Scope | None, depth: int) -> None:
        self.parent = parent
        self.depth = depth
        self.inputs: list[ir.Value] = []
        self.nodes: list[ir.Node] = []
        self.constants: dict[Hashable, ir.Value] = {}
        self.is_open = parent is None

    def outwards(self) -> Iterator[Scope]:
        """This scope, then those around it."""
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent


class Builder:
    """One model under construction."""

    def __init__(
        self,
        opset: int,
        require_opset: Callable[[int], None] | None = None,
        inferencer: Inferencer | None = None,
    ) -> None:
        """With an ``inferencer``, the nodes may read the values of a model that it has typed."""
        self.opsets = {"": opset}
        self._require_opset = require_opset
        self.functions: dict[ir.OperatorIdentifier, ir.Function] = {}
        self.inferencer = inferencer or Inferencer(self.opsets, self.functions, strict=True)
        self.weights = Weights()
        self.root = self.scope = Scope(None, 0)
        self.made: list[ir.Node] = []
        self.captures: dict[ir.Graph, list[ir.Value]] = {}
        self.known_at_load = KnownAtLoad(self._unknown_inputs)
        """The values that a runtime might compute when it loads the model."""
        self._heights: dict[ir.Graph, int] = {}
        self._serial = itertools.count()

    def new_scope(self, *, is_function: bool = False) -> Scope:
        """A scope inside the current one. A function is written apart, so it adds no depth."""
        scope = Scope(self.scope, self.scope.depth + (not is_function))
        _check_depth(scope.depth)
        return scope

    @contextlib.contextmanager
    def inside(self, scope: Scope) -> Iterator[Scope]:
        """Send nodes to ``scope`` for a while."""
        previous, was_open = self.scope, scope.is_open
        self.scope, scope.is_open = scope, True
        try:
            yield scope
        finally:
            self.scope, scope.is_open = previous, was_open

    def input(self, name: str, value_type: Type) -> ir.Value:
        """A new input of the current scope."""
        value = ir.Value(name=name or None)  # An empty name would mean that it is left out.
        self.inferencer.types[value] = value_type
        self.scope.inputs.append(value)
        return value

    def emit(
        self,
        domain: str,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        attributes: Sequence[ir.Attr] = (),
        outputs: int = 1,
        origin: Frames = (),
    ) -> ir.Node:
        """Add a node to the current scope and infer its outputs."""
        node = self.add(ir.Node(domain, op_type, inputs, attributes, num_outputs=outputs), origin)
        if problem := misshapen_operand(node, self.inferencer):
            raise TypeMismatch(*problem)
        try:
            self.inferencer.infer_node(node)
        except ShapeError as error:
            raise TypeMismatch(error.reason) from None
        return node

    def add(self, node: ir.Node, origin: Frames = ()) -> ir.Node:
        """Add a node to the current scope, leaving its types to the caller."""
        if len(self.made) >= MAX_NODES:
            raise LimitReached(
                f"the conversion made more than {MAX_NODES:,} nodes",
                "Use a loop over a tensor or a range in place of unrolling or recursion.",
            )
        if origin:
            set_origin(node, origin)
        self.made.append(node)
        self.scope.nodes.append(node)
        return node

    def constant(self, array: Array) -> ir.Value:
        """A Constant node for a small array, shared within the current scope."""
        key = content_key(array)
        value = self.scope.constants.get(key)
        if value is None:
            node = self.emit("", "Constant", (), [ir.AttrTensor("value", as_ir_tensor(array))])
            value = self.scope.constants[key] = node.outputs[0]
        return value

    def close(
        self, scope: Scope, name: str, inputs: Sequence[ir.Value], outputs: Sequence[ir.Value]
    ) -> ir.Graph:
        """The scope as a graph, without the nodes that no output needs."""
        with self.inside(scope):
            results = owned(outputs, scope.nodes, self._copy)
        needed = dict.fromkeys(results)
        kept = []
        height = 0
        for node in reversed(scope.nodes):
            if not needed.keys().isdisjoint(node.outputs):
                kept.append(node)
                for value in node.inputs:
                    if value is not None:
                        needed[value] = None
                for body in bodies(node):
                    needed.update(dict.fromkeys(self.captures.get(body, ())))
                    height = max(height, self._heights.get(body, 0) + 1)
        _check_depth(height)  # The guard around a loop is a level that its scope did not count.
        kept.reverse()
        for value in inputs:
            value.name = value.name or "item"
        for node in kept:
            made_up = f"{node.op_type}_{next(self._serial)}"
            node.name = node.name or made_up
            for value in node.outputs:
                needed.pop(value, None)
                if value.name is None:
                    value.name = made_up.lower()
        graph = ir.Graph(inputs, results, nodes=kept, name=name)
        self._heights[graph] = height
        self.captures[graph] = [value for value in reversed(needed) if value.graph is not graph]
        return graph

    def _unknown_inputs(self, node: ir.Node) -> list[ir.Value]:
        inputs = (value for value in node.inputs if value is not None)
        return [v for v in inputs if constants(self.inferencer.tensor_of(v).data) is None]

    def _copy(self, value: ir.Value) -> ir.Value:
        is_old = self.opsets[""] < _SEQUENCE_IDENTITY_OPSET
        if (
            is_old
            and self._require_opset
            and isinstance(self.inferencer.type_of(value), SequenceType)
        ):
            self._require_opset(_SEQUENCE_IDENTITY_OPSET)
        (copy,) = self.emit("", "Identity", [value]).outputs
        copy.name = value.name and f"{value.name}_out"
        return copy


def _check_depth(depth: int) -> None:
    if depth > MAX_BODY_DEPTH:
        raise LimitReached(
            f"branches and loops on tensors are nested more than {MAX_BODY_DEPTH} deep",
            "Each `elif`, `and` and `or` on a tensor is a level too. Write a long chain as "
            "separate statements, and recursion on a tensor as a loop.",
        )

"""Writing new nodes off to the side, so that a rewrite can be tried and thrown away."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext.dims.algebra import Dim
from onnxscript_ext.errors import Declined, Refusal, listener, require
from onnxscript_ext.graphs.constants import TO_THE_END
from onnxscript_ext.graphs.copying import copy_node
from onnxscript_ext.graphs.dataflow import needed
from onnxscript_ext.graphs.loops import (
    LoopView,
    ScannedInput,
    StackedOutput,
    StateValue,
    rebuild_loop,
)
from onnxscript_ext.graphs.producers import made_by
from onnxscript_ext.graphs.source_lines import Frames
from onnxscript_ext.graphs.walk import detach, has_body
from onnxscript_ext.shapes.proofs import Proofs
from onnxscript_ext.tensors.axes import merge_axes, squeeze, unsqueeze
from onnxscript_ext.tensors.engines.engine import running
from onnxscript_ext.tensors.engines.tracer import Plan, Tracer
from onnxscript_ext.tensors.operands import operand
from onnxscript_ext.tensors.operators import apply, call_operator
from onnxscript_ext.tensors.sizes import compute_size
from onnxscript_ext.tensors.stacking import move_axis
from onnxscript_ext.tensors.tensor import Concrete, Tensor

Operand = ir.Value | int | Sequence[int] | None
"""Python integers stand for INT64 constants."""


class _DetachedTracer(Tracer):
    """A tracer for part of a model that exists already, whose types it extends."""

    def __init__(self, proofs: Proofs) -> None:
        super().__init__(Plan(proofs.opset), sys._getframe(), inferencer=proofs.inferencer)

    def require_opset(self, version: int) -> None:
        raise Declined(f"it needs opset {version}")

    def here(self) -> Frames:
        return ()  # No line of a script is running.

    def value_of(self, tensor: Tensor) -> ir.Value:
        if isinstance(tensor, Concrete):  # Never an initializer, as no graph would adopt it.
            return self.builder.constant(tensor.value)
        return super().value_of(tensor)


class Emitter:
    """Writes typed nodes that belong to no graph yet, and may read the values of any.

    It is a tracer with a scope of its own, for code that holds a graph's values and not tensors.
    ``compute`` runs any function of tensors on values, and the methods after it are short forms of
    that. What a conversion would refuse raises ``Declined``. A ``Fragment`` puts the nodes in a
    graph, and ``keep([])`` throws them away.
    """

    def __init__(self, proofs: Proofs) -> None:
        self.proofs = proofs
        self._tracer = _DetachedTracer(proofs)
        self._scope = self._tracer.builder.root

    @property
    def nodes(self) -> list[ir.Node]:
        """The nodes so far, in order."""
        return self._scope.nodes

    @nodes.setter
    def nodes(self, nodes: list[ir.Node]) -> None:
        self._scope.nodes = nodes
        self._scope.constants.clear()

    def compute(self, function: Callable[..., Any], *arguments: Any) -> list[ir.Value]:
        """Call a function with tensors in place of values, and return its one or more results."""
        tracer, first = self._tracer, len(self.nodes)
        given = [tracer.tensor_for(a) if isinstance(a, ir.Value) else a for a in arguments]
        token = listener.set(None)  # To a script that is running, these refusals mean nothing.
        try:
            with running(tracer):
                results = function(*given)
                results = results if isinstance(results, list | tuple) else [results]
                values = [tracer.value_of(operand(result)) for result in results]
        except Refusal as refusal:
            raise Declined(refusal.reason) from None
        finally:
            listener.reset(token)
        _name_after_operators(self.nodes[first:])
        return values

    def op(self, op_type: str, *inputs: Operand, **attributes: Any) -> ir.Value:
        """Add a standard operator that has one output."""
        return self.outputs_of(op_type, inputs, attributes, 1)[0]

    def outputs_of(
        self, op_type: str, inputs: Sequence[Operand], attributes: dict[str, Any], count: int
    ) -> list[ir.Value]:
        """Add a standard operator that has ``count`` outputs."""

        def call(*tensors: Tensor | None) -> Any:
            return call_operator("", op_type, self.proofs.opset, tensors, attributes, outputs=count)

        return self.compute(call, *(None if item is None else self.value(item) for item in inputs))

    def value(self, item: ir.Value | int | Sequence[int]) -> ir.Value:
        """The value itself, or an INT64 constant."""
        return item if isinstance(item, ir.Value) else self.constant(np.array(item, np.int64))

    def constant(self, array: np.ndarray) -> ir.Value:
        """A Constant that holds the array, shared with others that hold the same."""
        first, value = len(self.nodes), self._tracer.builder.constant(array)
        _name_after_operators(self.nodes[first:])
        return value

    def size(self, dim: Dim, sources: Sequence[ir.Value]) -> ir.Value:
        """An inferred size as a scalar, computed from the shapes of the sources."""
        self._scope.inputs = list(sources)  # That is where a size is looked for first.
        reason = f"no value has the size {dim}"
        return self.compute(lambda: require(compute_size(self._tracer, dim), reason))[0]

    def number(self, number: float, like: ir.Value) -> ir.Value:
        """A new scalar with the dtype of ``like``."""
        dtype = self.proofs.type_of(like).dtype or ir.DataType.FLOAT
        return self.op("Constant", value=np.array(number, dtype.numpy()))

    def unsqueeze(self, value: ir.Value, axes: Sequence[int]) -> ir.Value:
        """Add axes of size 1."""
        return self.compute(unsqueeze, value, axes)[0]

    def squeeze(self, value: ir.Value, axes: Sequence[int]) -> ir.Value:
        """Drop axes of size 1."""
        return self.compute(squeeze, value, axes)[0]

    def sum(self, value: ir.Value, axis: int) -> ir.Value:
        """Add up along an axis, which is dropped."""
        return self.compute(lambda terms: apply("ReduceSum", terms, [axis], keepdims=0), value)[0]

    def concat(self, values: Sequence[ir.Value], axis: int) -> ir.Value:
        """Join values along an axis. One value makes no node."""
        return values[0] if len(values) == 1 else self.op("Concat", *values, axis=axis)

    def cut(self, value: ir.Value, axis: int, start: int, stop: int) -> ir.Value:
        """A range along an axis."""
        if start == 0 and stop == self.proofs.required_shape(value)[axis]:
            return value
        return self.op("Slice", value, [start], [stop], [axis])

    def flip(self, value: ir.Value) -> ir.Value:
        """Reverse the first axis."""
        flipped = self.op("Slice", value, [-1], [-TO_THE_END], [0], [-1])
        if (shape := self.proofs.type_of(value).shape) is not None:
            self.proofs.set_shape(flipped, value, shape)
        return flipped

    def move_axis(self, value: ir.Value, source: int, target: int) -> ir.Value:
        """Put one axis in another place."""
        return self.compute(move_axis, value, source, target)[0]

    def merge_axes(self, value: ir.Value, axis: int) -> ir.Value:
        """Make one axis of this one and the next. Needs opset 14."""
        (result,) = self.compute(merge_axes, value, axis)
        shape = list(self.proofs.required_shape(value))
        shape[axis : axis + 2] = [shape[axis] * shape[axis + 1]]
        self.proofs.set_shape(result, value, shape)
        return result

    def copy(self, node: ir.Node, renamed: dict[ir.Value, ir.Value]) -> ir.Node:
        """Add a copy that reads ``renamed`` values, and enter its outputs there."""
        new, inferencer = copy_node(node, renamed), self.proofs.inferencer
        inferencer.types.update(
            zip(new.outputs, map(inferencer.type_of, node.outputs), strict=True)
        )
        self.nodes.append(new)
        if has_body(new):
            inferencer.infer_node(new)
        return new

    def scan(
        self,
        nodes: list[ir.Node],
        states: list[StateValue],
        scanned: list[ScannedInput],
        stacked: list[StackedOutput],
    ) -> LoopView:
        """Add a Scan over a body of these nodes. The caller types its outputs."""
        body = ir.Graph([], [], nodes=nodes, name="step")
        view = LoopView(ir.Node("", "Scan", [], name=""), body, states, scanned, stacked, None)
        self.nodes.append(rebuild_loop(view))
        for node in body:
            if node.op_type == "Identity" and node.outputs[0] not in self.proofs.inferencer.types:
                self.proofs.inferencer.infer_node(node)
        declare_ends(self.proofs, body)
        return view

    def keep(self, results: Iterable[ir.Value]) -> list[ir.Node]:
        """Throw away the nodes that the results do not need, and return the others."""
        kept = needed(self.nodes, results)
        for node in set(self.nodes).difference(kept):
            detach(node)
        self.nodes = kept
        return kept


def scan_of(
    emit: Emitter,
    step: Callable[..., list[ir.Value]],
    initial: Sequence[ir.Value],
    stacks: Sequence[ir.Value],
) -> Sequence[ir.Value]:
    """A Scan of ``step(body, *states, *slices)``, which gives the states and then what to stack."""
    context, body = emit.proofs, Emitter(emit.proofs)
    inner = [ir.Value(name=value.name) for value in (*initial, *stacks)]
    for index, (new, value) in enumerate(zip(inner, (*initial, *stacks), strict=True)):
        context.set_shape(new, value, context.required_shape(value)[index >= len(initial) :])
    results = step(body, *inner)
    states = [
        StateValue(*parts, ir.Value()) for parts in zip(initial, inner, results, strict=False)
    ]
    scanned = [ScannedInput(*parts) for parts in zip(stacks, inner[len(initial) :], strict=True)]
    stacked = [StackedOutput(value, ir.Value()) for value in results[len(initial) :]]
    node = emit.scan(body.nodes, states, scanned, stacked).node
    context.inferencer.infer_node(node)
    return node.outputs


def _name_after_operators(nodes: Iterable[ir.Node]) -> None:
    for node in nodes:
        node.name = ""
        for output in node.outputs:
            output.name = node.op_type.lower()


def declare_ends(proofs: Proofs, graph: ir.Graph) -> None:
    """Write the dtype and rank on a body's inputs and outputs, as some runtimes need them."""
    for value in (*graph.inputs, *graph.outputs):
        found = proofs.type_of(value)
        if found.dtype is not None:
            value.type = ir.TensorType(found.dtype)
        # A Loop that does not run takes the shapes that are declared of its outputs for its own.
        if found.rank is not None and not made_by(value, "Loop"):
            value.shape = ir.Shape([None] * found.rank)


def twin(proofs: Proofs, value: ir.Value) -> ir.Value:
    """A new value with the name and the type of this one."""
    new = ir.Value(name=value.name, type=value.type, shape=value.shape)
    proofs.inferencer.types[new] = proofs.inferencer.type_of(value)
    return new

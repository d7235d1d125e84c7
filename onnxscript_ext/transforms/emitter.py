"""Writing new nodes off to the side, so that a rewrite can be tried and thrown away."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscript_ext.errors import require
from onnxscript_ext.graphs.constants import TO_THE_END
from onnxscript_ext.graphs.loops import (
    LoopView,
    ScannedInput,
    StackedOutput,
    StateValue,
    rebuild_loop,
)
from onnxscript_ext.graphs.producers import made_by
from onnxscript_ext.graphs.walk import all_nodes, bodies, detach, has_body, reads
from onnxscript_ext.shapes.proofs import Proofs

Operand = ir.Value | int | Sequence[int] | None
"""Python integers stand for INT64 constants."""


class Emitter:
    """A list of typed nodes that belong to no graph yet."""

    def __init__(self, proofs: Proofs) -> None:
        self.proofs = proofs
        self.nodes: list[ir.Node] = []
        self._constants: dict[int | tuple[int, ...], ir.Value] = {}

    def op(self, op_type: str, *inputs: Operand, **attributes: Any) -> ir.Value:
        """Add a standard operator that has one output."""
        return self.node(op_type, inputs, attributes).outputs[0]

    def node(
        self,
        op_type: str,
        inputs: Sequence[Operand],
        attributes: Mapping[str, Any],
        outputs: int = 1,
    ) -> ir.Node:
        """Add a standard operator."""
        values = [None if operand is None else self.value(operand) for operand in inputs]
        node = ir.node(op_type, values, attributes, num_outputs=outputs, name="")
        for output in node.outputs:
            output.name = op_type.lower()
        self.nodes.append(node)
        self.proofs.inferencer.infer_node(node)
        return node

    def value(self, operand: ir.Value | int | Sequence[int]) -> ir.Value:
        if isinstance(operand, ir.Value):
            return operand
        key = operand if isinstance(operand, int) else tuple(operand)
        if key not in self._constants:
            self._constants[key] = self.constant(np.array(key, np.int64))
        return self._constants[key]

    def constant(self, array: np.ndarray) -> ir.Value:
        return self.op("Constant", value=ir.tensor(array))

    def number(self, number: float, like: ir.Value) -> ir.Value:
        """A scalar with the dtype of ``like``."""
        dtype = self.proofs.type_of(like).dtype or ir.DataType.FLOAT
        return self.constant(np.array(number, dtype.numpy()))

    def unsqueeze(self, value: ir.Value, axes: Sequence[int]) -> ir.Value:
        return self._with_axes("Unsqueeze", value, list(axes))

    def squeeze(self, value: ir.Value, axes: Sequence[int]) -> ir.Value:
        return self._with_axes("Squeeze", value, list(axes))

    def sum(self, value: ir.Value, axes: Sequence[int]) -> ir.Value:
        return self._with_axes("ReduceSum", value, list(axes), keepdims=0)

    def _with_axes(self, op_type: str, value: ir.Value, axes: list[int], **more: int) -> ir.Value:
        if not axes:
            return value
        if self.proofs.opset < 13:
            return self.op(op_type, value, axes=axes, **more)
        return self.op(op_type, value, axes, **more)

    def concat(self, values: Sequence[ir.Value], axis: int) -> ir.Value:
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
        if source == target:
            return value
        order = list(range(len(self.proofs.required_shape(value))))
        require(
            all(-len(order) <= a < len(order) for a in (source, target)), "an axis is out of range"
        )
        order.insert(target % len(order), order.pop(source))
        return value if order == sorted(order) else self.op("Transpose", value, perm=order)

    def dims(self, value: ir.Value, start: int, stop: int = TO_THE_END) -> ir.Value:
        """A part of the value's shape."""
        return self.op("Slice", self.op("Shape", value), [start], [stop])

    def reshape(self, value: ir.Value, *parts: ir.Value) -> ir.Value:
        """Reshape to the concatenated parts, in which 0 means 0. Needs opset 14."""
        return self.op("Reshape", value, self.concat(parts, 0), allowzero=1)

    def merge_axes(self, value: ir.Value, axis: int) -> ir.Value:
        """Make one axis of this one and the next."""
        sizes = self.dims(value, axis, axis + 1), self.dims(value, axis + 1, axis + 2)
        merged = self.op("Mul", *sizes)
        result = self.reshape(value, self.dims(value, 0, axis), merged, self.dims(value, axis + 2))
        shape = list(self.proofs.required_shape(value))
        shape[axis : axis + 2] = [shape[axis] * shape[axis + 1]]
        self.proofs.set_shape(result, value, shape)
        return result

    def copy(self, node: ir.Node, renamed: dict[ir.Value, ir.Value]) -> ir.Node:
        """Add a copy that reads ``renamed`` values, and enter its outputs there."""
        attributes = [
            ir.AttrGraph(name, attribute.value.clone(allow_outer_scope_values=True))
            if attribute.type == ir.AttributeType.GRAPH
            else attribute
            for name, attribute in node.attributes.items()
        ]
        outputs = [twin(self.proofs, value) for value in node.outputs]
        new = ir.Node(
            node.domain,
            node.op_type,
            node.inputs,
            attributes,
            overload=node.overload,
            outputs=outputs,
            name=node.name,
            metadata_props=dict(node.metadata_props),
        )
        new.meta.update(node.meta)
        for reader in (new, *(inner for body in bodies(new) for inner in all_nodes(body))):
            for index, value in enumerate(reader.inputs):
                if value is not None and value in renamed:
                    reader.replace_input_with(index, renamed[value])
        self.nodes.append(new)
        if has_body(new):
            self.proofs.inferencer.infer_node(new)
        renamed.update(zip(node.outputs, outputs, strict=True))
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
        self.nodes, self._constants = kept, {}
        return kept


def declare_ends(proofs: Proofs, graph: ir.Graph) -> None:
    """Some runtimes need a body's types. Simplifying fills in the dimensions that are proved."""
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


def needed(
    nodes: Sequence[ir.Node], results: Iterable[ir.Value], given: Container[ir.Value] = ()
) -> list[ir.Node]:
    """Those of the sorted nodes that compute the results from the given values, in order."""
    wanted = set(results)
    found = []
    for node in reversed(nodes):
        if any(value in wanted and value not in given for value in node.outputs):
            found.append(node)
            wanted.update(reads(node))
    return found[::-1]
